"""How to run a workload under each profiler. Everything runs in the current folder, a temporary one."""

import re
import subprocess
import sys
from pathlib import Path

from perflat.record.recorder import DEFAULT_PERIOD_NS

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests" / "workloads"
BIN = Path(sys.executable).parent
PERFLAT = str(BIN / "perflat")
PERF = str(ROOT / ".cache" / "perf" / "perf")
PYTHON_315 = str(ROOT / ".cache" / "pythons" / "3.15" / "bin" / "python")
DEFAULT_PERIOD = ["-c", str(DEFAULT_PERIOD_NS)]
AT_THE_FLOOR = ["env", "PERFLAT_FULL_RATE_SECONDS=0.001"]  # The rate of the third minute, within a second.
_LAUNCH_ATTEMPTS = 3  # Now and then Austin finds no Python in the process that it has just started.


def perflat(*flags: str) -> list[str]:
    return [PERFLAT, "record", "-q", *flags, "--"]


def perf(*flags: str) -> list[str]:
    return [PERF, "record", "-q", "-o", "perf.data", "--no-buildid", "-e", "cpu-clock", *flags, "--"]


def empty_reader(period_ns: int = DEFAULT_PERIOD_NS) -> list[str]:
    source = Path(__file__).with_name("empty_reader.c")
    subprocess.run(["cc", "-O2", "-Wall", "-Werror", "-pthread", "-o", "empty_reader", source], check=True)
    return ["./empty_reader", str(period_ns)]


def py_spy(hz: int) -> list[str]:
    return [str(BIN / "py-spy"), "record", "--subprocesses", "--rate", str(hz), "-f", "raw", "-o", "py-spy.txt", "--"]


def austin(hz: int) -> list[str]:
    return [str(BIN / "austin"), "--children", "--interval", str(10**6 // hz), "-o", "austin.txt"]


def python_sampling(hz: int) -> list[str]:
    """CPython's own profiler, in place of the interpreter: a script's path follows."""
    flags = ["--subprocesses", "-r", str(hz), "--collapsed", "-o", "sampling.txt"]
    return [PYTHON_315, "-m", "profiling.sampling", "run", *flags]


def workload(name: str, *arguments: object) -> list[str]:
    return [str(WORKLOADS / name), *map(str, arguments)]


def printed_values(argv: list[str], field: str) -> list[float]:
    """The values of a JSON field in the workload's output, among whatever the profiler printed."""
    for _ in range(_LAUNCH_ATTEMPTS if "austin" in argv[0] else 1):
        result = subprocess.run(argv, capture_output=True, text=True, check=False)  # Some fail after a good run.
        if values := re.findall(rf'"{field}": ([-+.\de]+)', result.stdout):
            return list(map(float, values))
    raise SystemExit(f"{' '.join(argv)} failed:\n{result.stderr}")
