"""How to run a workload under each profiler. Everything runs in the current folder, a temporary one."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "tests" / "workloads"
BIN = Path(sys.executable).parent
PERFLAT = str(BIN / "perflat")
PERF = str(ROOT / ".cache" / "perf" / "perf")
PYTHON_315 = str(ROOT / ".cache" / "pythons" / "3.15" / "bin" / "python")
DEFAULT_PERIOD = ["-c", "1618034"]


def perflat(*flags: str) -> list[str]:
    return [PERFLAT, "record", "-q", *flags, "--"]


def perf(*flags: str) -> list[str]:
    return [PERF, "record", "-q", "-o", "perf.data", "--no-buildid", "-e", "cpu-clock", *flags, "--"]


def py_spy(hz: int) -> list[str]:
    return [
        str(BIN / "py-spy"),
        "record",
        "--subprocesses",
        "--rate",
        str(hz),
        "-f",
        "raw",
        "-o",
        "py-spy.txt",
        "--",
    ]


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
    result = subprocess.run(argv, capture_output=True, text=True, check=False)  # Some peers fail after a good run.
    values = re.findall(rf'"{field}": ([-+.\de]+)', result.stdout)
    if not values:
        raise SystemExit(f"{' '.join(argv)} failed:\n{result.stderr}")
    return list(map(float, values))
