"""What recording costs the target."""

import os
import statistics
import sys
from collections.abc import Iterator
from functools import partial

from perflat.recording.file import read_recording
from scripts.benchmarks import profilers
from scripts.benchmarks.profilers import (
    AT_THE_FLOOR,
    DEFAULT_PERIOD,
    PYTHON_315,
    perf,
    perflat,
    printed_values,
    workload,
)
from scripts.benchmarks.rounds import Figure, Series, differences, interleave, ratios

PYTHON = sys.executable
GAP_METER = workload("gap_meter.py", 0.7, len(os.sched_getaffinity(0)))
_FALL_SECONDS = 1
# The pause lets the helper read each thread's stack, which it does once for each block.
WITH_PARKED_THREADS = """
import runpy, sys, threading, time
for _ in range(int(sys.argv.pop(1))):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
time.sleep(0.3)
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""


def _stolen_percent(launchers: dict[str, list[str]], rounds: int) -> dict[str, Series]:
    def measure(launcher: list[str]) -> float:
        warm_up = [str(_FALL_SECONDS)] if AT_THE_FLOOR[1] in launcher else []
        return statistics.mean(printed_values([*launcher, *GAP_METER, *warm_up], "stolen_percent"))

    return interleave({name: partial(measure, launcher) for name, launcher in launchers.items()}, rounds)


def _points(prefixes: dict[str, list[str]], rounds: int) -> dict[str, Series]:
    """Above what an unprofiled run loses in the same round."""
    stolen = _stolen_percent({name: [*prefix, PYTHON] for name, prefix in {"": [], **prefixes}.items()}, rounds)
    return {name: differences(stolen[name], stolen[""]) for name in prefixes}


def default_rate(rounds: int) -> Iterator[Figure]:
    ours, empty = "perflat at 618 Hz", "an empty reader at 618 Hz"
    setups: dict[str, tuple[list[str], float | None]] = {
        ours: (perflat("--backend", "perf"), 3.5),
        "perflat from the third minute": ([*AT_THE_FLOOR, *perflat("--backend", "perf")], 1.5),
        "perflat's timer backend at 250 Hz": (perflat("--backend", "timer"), 1),
        "perflat's poll backend at 618 Hz": (perflat("--backend", "poll"), None),
        empty: (profilers.empty_reader(), None),
        "perf at 618 Hz, DWARF, no Python stacks": (perf(*DEFAULT_PERIOD, "--call-graph", "dwarf"), None),
        "py-spy at 100 Hz": (profilers.py_spy(100), None),
        "Austin at 618 Hz": (profilers.austin(618), None),
    }
    points = _points({name: prefix for name, (prefix, _) in setups.items()}, rounds)
    for name, (_, limit) in setups.items():
        yield Figure(f"Time taken: {name}", points[name], "points", limit)
    # A single round's empty reader can come out at nothing, so all rounds are held against its median.
    over_empty = [value / statistics.median(points[empty]) for value in points[ours]]
    yield Figure(f"{ours} over {empty}", over_empty, "times", 1.2)


def other_rates(rounds: int) -> Iterator[Figure]:
    prefixes = {
        "perflat at 99 Hz": perflat("-F", "99"),
        "perflat at 999 Hz": perflat("-F", "999"),
        "Austin at 1 kHz": profilers.austin(1000),
        "an empty reader at 999 Hz": profilers.empty_reader(10**9 // 999),
        "perf at 618 Hz, no stacks": perf(*DEFAULT_PERIOD),
    }
    for name, points in _points(prefixes, rounds).items():
        yield Figure(f"Time taken: {name}", points, "points")


def python_315(rounds: int) -> Iterator[Figure]:
    launchers = {
        "perflat at 999 Hz": [*perflat("-F", "999"), PYTHON_315],
        "profiling.sampling at 1 kHz": profilers.python_sampling(1000),
    }
    stolen = _stolen_percent({"": [PYTHON_315], **launchers}, rounds)
    for name in launchers:
        yield Figure(f"Time taken on Python 3.15: {name}", differences(stolen[name], stolen[""]), "points")


def parked_threads(rounds: int) -> Iterator[Figure]:
    launchers = {count: [*perflat(), PYTHON, "-c", WITH_PARKED_THREADS, count] for count in ("0", "200")}
    stolen = _stolen_percent(launchers, rounds)
    yield Figure("More time taken with 200 parked threads", differences(stolen["200"], stolen["0"]), "points", 0.5)


def _seconds(prefix: list[str], name: str, repeats: int) -> float:
    return printed_values([*prefix, PYTHON, *workload("fixed_work.py", name, repeats)], "seconds")[0]


def sleepy_threads(rounds: int) -> Iterator[Figure]:
    command = [PYTHON, *workload("sleepy_threads.py", 2000)]

    def measure(prefix: list[str]) -> float:
        return printed_values([*prefix, *command], "seconds")[0]

    seconds = interleave({"alone": partial(measure, []), "perflat": partial(measure, perflat())}, rounds)
    slowdown = [100 * (ratio - 1) for ratio in ratios(seconds["perflat"], seconds["alone"])]
    yield Figure("Slowdown of 2,000 threads that each wake once a second", slowdown, "%")


def ping_pong(rounds: int) -> Iterator[Figure]:
    """On one CPU. Across two, the time is that of waking an idle CPU, which varies tenfold from run to run."""
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    lost_switches = []

    def measure(prefix: list[str]) -> float:
        return _seconds([*prefix, *pinned], "ping_pong", 100_000)

    def measure_perflat() -> float:
        seconds = measure(perflat())
        lost_switches.append(read_recording("perflat.data").meta["lost_switches"])
        return seconds

    under_perf = partial(measure, perf(*DEFAULT_PERIOD, "--latency"))
    seconds = interleave({"alone": partial(measure, []), "perflat": measure_perflat, "perf": under_perf}, rounds)
    yield Figure("Pipe ping-pong: perflat over alone", ratios(seconds["perflat"], seconds["alone"]), "times")
    yield Figure(
        "Pipe ping-pong: perflat over perf --latency",
        ratios(seconds["perflat"], seconds["perf"]),
        "times",
        1.2,
    )
    yield Figure("Pipe ping-pong: switch records lost in all", [sum(lost_switches)], "records", 0)
