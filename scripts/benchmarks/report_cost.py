"""How long a report on millions of samples takes, and how much memory, beside perf's."""

import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from scripts.benchmarks.capped import forget_own_peak
from scripts.benchmarks.large_recording import write_large_recording
from scripts.benchmarks.profilers import PERF, PERFLAT, WORKLOADS, perf
from scripts.benchmarks.rounds import Figure, Series, interleave, ratios

_PERF_PERIOD_NS = 50_000
_MILLION = 1_000_000


def timed_seconds(argv: list[str], peaks_mb: Series) -> float:
    forget_own_peak()
    start = time.perf_counter()
    pid = os.posix_spawn(argv[0], argv, os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)])
    _, status, usage = os.wait4(pid, 0)
    if status:
        raise SystemExit(f"{' '.join(argv)} failed.")
    peaks_mb.append(usage.ru_maxrss * 1024 / 1e6)
    return time.perf_counter() - start


def _record_with_perf() -> None:
    subprocess.run(["cc", "-O1", "-fno-omit-frame-pointer", "-o", "calls", WORKLOADS / "varied_calls.c"], check=True)
    cpu_seconds = str(_MILLION * _PERF_PERIOD_NS / 2e9)
    subprocess.run([*perf("--latency", "-g", "-c", str(_PERF_PERIOD_NS)), "./calls", cpu_seconds], check=True)


def large_reports(rounds: int) -> Iterator[Figure]:
    write_large_recording(Path("million.data"), _MILLION, cpus=8)
    write_large_recording(Path("ten-million.data"), 10 * _MILLION, cpus=128)
    _record_with_perf()
    commands = {
        "million": [PERFLAT, "report", "--latency", "-i", "million.data"],
        "ten": [PERFLAT, "report", "--latency", "-i", "ten-million.data"],
        "perf": [PERF, "report", "--latency", "--stdio", "-i", "perf.data"],
    }
    peaks_mb: dict[str, Series] = {name: [] for name in commands}
    seconds = interleave(
        {name: partial(timed_seconds, argv, peaks_mb[name]) for name, argv in commands.items()}, rounds
    )
    yield Figure("Report on 1 million samples", seconds["million"], "s")
    yield Figure("The same over perf report --latency", ratios(seconds["million"], seconds["perf"]), "times", 1)
    yield Figure("Its peak memory", peaks_mb["million"], "MB", 500)
    yield Figure(
        "Report on 10 million samples of 128 CPUs, over 1 million",
        ratios(seconds["ten"], seconds["million"]),
        "times",
        12,
    )
    yield Figure("Its peak memory", [peak / 1e3 for peak in peaks_mb["ten"]], "GB", 3)
