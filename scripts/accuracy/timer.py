"""Holds the timer backend against each workload's stopwatch, and against the perf backend's spin and top kernel.

It runs as an ordinary user to whom perf_event_open is denied, so `auto` must choose it.
Run it from the repository's root, on an idle machine: python -m scripts.accuracy.timer [WORKLOAD...]
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from scripts.accuracy.stopwatch import COMMANDS, MAX_ERROR_POINTS, prepared
from tests.accuracy import errors_in_points
from tests.harness import WORKLOADS, Perflat

MAX_SPIN_POINTS = 5
# Kernels whose times are this close may change places from run to run.
_RIVAL_SHARE = 0.7
HEADER = """\
                  error, points    spin, % of CPU
workload        preproc forward     timer    perf   top native function (the perf backend's, if it differs)"""


class Result(NamedTuple):
    errors: dict[str, float]
    spin_percent: float
    native_seconds: dict[str, float]  # Useful CPU time by function, the largest first.


def measure(command: list[str], backend: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        perflat = Perflat(Path(folder), "ordinary")
        if backend == "timer":
            perflat.prefix = [*perflat.prefix, str(perflat.compile("deny_perf.c"))]
        truth = perflat.record_timed(sys.executable, WORKLOADS / command[0], *command[1:])
        report = perflat.json("report", "--children", "--sort", "function")
        rows = perflat.json("report", "--sort", "kind,symbol")["rows"]
    if report["backend"] != backend:
        raise click.ClickException(f"`auto` chose {report['backend']}, not {backend}. Check this host: perflat doctor")
    spin_seconds = sum(row["cpu_seconds"] for row in rows if row["kind"] == "spin")
    rows.sort(key=lambda row: -row["cpu_seconds"])
    return Result(
        errors_in_points(report["rows"], truth),
        100 * spin_seconds / sum(row["cpu_seconds"] for row in rows),
        {row["symbol"]: row["cpu_seconds"] for row in rows if row["kind"] == "native"},
    )


@click.command(help=__doc__)
@click.argument("workloads", nargs=-1, type=click.Choice(list(COMMANDS)))
def main(workloads: tuple[str, ...]) -> None:
    click.echo(HEADER)
    missed = []
    for name in prepared(workloads):
        timer, perf = measure(COMMANDS[name], "timer"), measure(COMMANDS[name], "perf")
        top, perfs_top = next(iter(timer.native_seconds)), next(iter(perf.native_seconds))
        click.echo(
            f"{name:16}{timer.errors['preprocess']:+7.1f}{timer.errors['forward']:+8.1f}{timer.spin_percent:10.1f}"
            f"{perf.spin_percent:8.1f}   {top[:60]}" + (f" ({perfs_top[:60]})" if top != perfs_top else "")
        )
        faults = {
            "latency": max(map(abs, timer.errors.values())) > MAX_ERROR_POINTS,
            "spin": abs(timer.spin_percent - perf.spin_percent) > MAX_SPIN_POINTS,
            "top function": perf.native_seconds.get(top, 0) < _RIVAL_SHARE * perf.native_seconds[perfs_top],
        }
        missed += [f"{what} of {name}" for what, is_off in faults.items() if is_off]
    if missed:
        raise click.ClickException(f"Too far off: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
