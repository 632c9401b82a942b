"""What long recordings of many CPUs cost to read, and those of many ranks."""

import os
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks.busy_server import write_busy_server
from scripts.benchmarks.capped import run_capped
from scripts.benchmarks.large_recording import PERIOD_NS, write_large_recording
from scripts.benchmarks.profilers import PERFLAT
from scripts.benchmarks.rounds import Figure

_LIMIT_MB = 2000
_RANKS, _CPUS_PER_RANK = 256, 2


def _busy_server(seconds: int) -> Iterator[Figure]:
    write_busy_server(path := Path("server.data"), seconds)
    label = f"{seconds // 60} min of 64 busy CPUs"
    yield Figure(f"The recording of {label}", [path.stat().st_size / 1e6], "MB")
    whole = run_capped([PERFLAT, "report", "-i", str(path)], _LIMIT_MB)
    yield Figure("Its report", [whole.seconds], "s")
    yield Figure("Its peak memory", [whole.peak_mb], "MB", _LIMIT_MB)
    part = run_capped([PERFLAT, "report", "-i", str(path), "--time", "70%-71%"], _LIMIT_MB)
    yield Figure("The report on a hundredth of it, over the whole's", [part.seconds / whole.seconds], "times", 0.1)
    page = run_capped([PERFLAT, "view", "-i", str(path), "--no-source", "--no-open"], _LIMIT_MB)
    yield Figure("Its page", [page.seconds], "s")
    yield Figure("Its peak memory", [page.peak_mb], "MB", _LIMIT_MB)


def minutes(_: int) -> Iterator[Figure]:
    return _busy_server(180)


def hour(_: int) -> Iterator[Figure]:
    return _busy_server(3600)


def many_ranks(_: int) -> Iterator[Figure]:
    write_large_recording(Path("rank.data"), round(60e9 / PERIOD_NS) * _CPUS_PER_RANK, _CPUS_PER_RANK)
    cores, one = len(os.sched_getaffinity(0)), run_capped([PERFLAT, "report", "rank.data"], _LIMIT_MB)
    every = run_capped([PERFLAT, "report", *["rank.data"] * _RANKS], _LIMIT_MB * cores)
    yield Figure("Peak memory of a report on one rank of a minute", [one.peak_mb], "MB")
    yield Figure(f"Report on {_RANKS} such ranks, on {cores} cores", [every.seconds], "s")
    yield Figure("Its peak memory for each core, over one rank's", [every.peak_mb / cores / one.peak_mb], "times", 1)
