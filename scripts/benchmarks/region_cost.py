"""Measures what entering and leaving a region costs: python scripts/benchmarks/region_cost.py

Each round runs the cases in a fresh process, once alone and once under `perflat record`. A figure is the wall
time of a loop over its count, with the loop and the sampling included, as the median of the rounds.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import perflat

ROUNDS = 9
REPEATS = 100_000


class Empty:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


def empty() -> None:
    manager = Empty()
    for _ in range(REPEATS):
        with manager:
            pass


def region() -> None:
    for _ in range(REPEATS):
        with perflat.region("name"):
            pass


def with_flops() -> None:
    for _ in range(REPEATS):
        with perflat.region("name", flops=1e6):
            pass


async def in_task() -> None:
    region()


CASES: dict[str, Callable[[], None]] = {
    "empty context manager": empty,
    "region": region,
    "region with flops=": with_flops,
    "region in a task": lambda: asyncio.run(in_task()),
}


def measure_ns() -> dict[str, float]:
    costs = {}
    for name, case in CASES.items():
        start_ns = time.perf_counter_ns()
        case()
        costs[name] = (time.perf_counter_ns() - start_ns) / REPEATS
    return costs


def main() -> None:
    command = [sys.executable, __file__, "--measure"]
    with tempfile.TemporaryDirectory() as folder:
        recorder = [sys.executable, "-m", "perflat", "record", "--quiet", "-o", os.path.join(folder, "data"), "--"]
        rounds = [
            [json.loads(subprocess.check_output([*prefix, *command])) for prefix in ([], recorder)]
            for _ in range(ROUNDS)
        ]
    print(f"{'nanoseconds':24}{'not recording':>14}{'recording':>11}  range when recording")
    for name in CASES:
        off, on = ([pair[side][name] for pair in rounds] for side in (0, 1))
        print(f"{name:24}{statistics.median(off):14.0f}{statistics.median(on):11.0f}  {min(on):.0f} to {max(on):.0f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure_ns()))
    else:
        main()
