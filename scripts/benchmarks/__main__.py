"""`make bench`: perflat's costs beside its peers', as the table of docs/performance.md."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator

import click

from scripts.benchmarks import (
    footprint,
    live_cost,
    many_marks,
    overhead,
    report_cost,
    request_scale,
    scale_cost,
    storm_cost,
    turns,
)
from scripts.benchmarks.rounds import TABLE_HEADER, Figure

# Each benchmark, with its number of rounds.
BENCHMARKS: dict[str, tuple[Callable[[int], Iterator[Figure]], int]] = {
    "default-rate": (overhead.default_rate, 30),
    "long-runs": (turns.long_runs, 200),
    "sleepy-threads": (overhead.sleepy_threads, 9),
    "other-rates": (overhead.other_rates, 30),
    "python-3.15": (overhead.python_315, 30),
    "parked": (overhead.parked_threads, 60),
    "ping-pong": (overhead.ping_pong, 30),
    "torch": (turns.full_rate, 100),
    "size": (footprint.recording_size, 1),
    "exit-to-report": (footprint.exit_to_report, 9),
    "memory": (footprint.helper_memory, 1),
    "reports": (report_cost.large_reports, 5),
    "dump": (live_cost.dump_time, 15),
    "top": (live_cost.top_footprint, 1),
    "storm": (storm_cost.switch_storm, 3),
    "minutes": (scale_cost.minutes, 1),
    "hour": (scale_cost.hour, 1),
    "ranks": (scale_cost.many_ranks, 1),
    "requests": (request_scale.many_requests, 1),
    "regions": (many_marks.regions, 1),
    "operators": (many_marks.operators, 1),
    "help": (footprint.help_time, 30),
}
# `costs` is the main table alone, with as many rounds as fit in about five minutes.
COSTS = {"default-rate": 9, "long-runs": 50, "sleepy-threads": 3}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*BENCHMARKS, "costs"]))
@click.option("--rounds", type=click.IntRange(1), help="In place of each benchmark's own number.")
def main(names: tuple[str, ...], rounds: int | None) -> None:
    """Run the benchmarks named, or all of them. Keep the machine idle meanwhile."""
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory(prefix="perflat-bench-") as folder, contextlib.chdir(folder):
        for name in names or BENCHMARKS:
            for part, usual_rounds in (COSTS if name == "costs" else {name: BENCHMARKS[name][1]}).items():
                for figure in BENCHMARKS[part][0](rounds or usual_rounds):
                    print(figure.line(), flush=True)


main()
