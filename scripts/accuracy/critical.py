"""Holds critical time against experiments: each stage is made 25% faster, and the run is timed without perflat.

Run it from the repository's root, on an idle machine: python -m scripts.accuracy.critical [SHAPE...]
docs/accuracy.md explains the columns.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import click

from tests.accuracy import inclusive_seconds
from tests.harness import USERS, WORKLOADS, Perflat

FACTOR = 0.75
MAX_ERROR_POINTS = {"perf": 5, "timer": 10, "poll": 10}
MEASURES = ("critical_seconds", "latency_seconds", "cpu_seconds")


class Shape(NamedTuple):
    script: str
    stages: tuple[str, ...] = ("load", "train")


SHAPES = {
    **{name: Shape("overlap.py") for name in ("prefetch", "starved", "bystander", "pipe")},
    "fanout": Shape("overlap.py", ("load", "train", "report")),
    "make": Shape("overlap_shapes.py", ("load", "train", "report")),
    **{name: Shape("overlap_shapes.py") for name in ("pipeline", "barrier", "convoy", "watched", "stopped")},
    **{name: Shape("overlap_loader.py", ("augment", "train_step")) for name in ("compute-bound", "input-bound")},
}
HEADER = """\
Percent of the timed wall clock. An experiment's figure is 4 times what the faster stage saved: the median of its
interleaved rounds, and their range.

shape         stage       experiment (range)     user      backend  critical  error  latency    CPU"""


def command_of(name: str) -> list[str]:
    return [sys.executable, str(WORKLOADS / SHAPES[name].script), name]


def experiments(name: str, rounds: int) -> dict[str, list[float]]:
    def seconds(*settings: str) -> float:
        return float(subprocess.check_output([*command_of(name), *settings], text=True).split()[0])

    percents: dict[str, list[float]] = {stage: [] for stage in SHAPES[name].stages}
    for _ in range(rounds):
        usual_seconds = seconds()
        for stage, found in percents.items():
            found.append(100 * (1 - seconds(f"{stage}={FACTOR}") / usual_seconds) / (1 - FACTOR))
    return percents


def profiled(name: str, user: str, backend: str) -> dict[str, list[float]]:
    """Per stage, each measure in percent."""
    with tempfile.TemporaryDirectory() as folder:
        perflat = Perflat(Path(folder), user)
        seconds, *window = perflat.run("record", "--backend", backend, "--", *command_of(name)).stdout.split()
        narrowing = ["--time", *window] if window else []
        rows = perflat.json("report", "--children", "--sort", "function", *narrowing)["rows"]
    totals = [inclusive_seconds(rows, measure) for measure in MEASURES]
    return {stage: [100 * total.get(stage, 0) / float(seconds) for total in totals] for stage in SHAPES[name].stages}


@click.command(help=__doc__)
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1), help="Rounds of each experiment.")
@click.option(
    "--backend", "backends", multiple=True, default=["perf", "timer"], type=click.Choice(list(MAX_ERROR_POINTS))
)
def main(shapes: tuple[str, ...], rounds: int, backends: tuple[str, ...]) -> None:
    click.echo(HEADER)
    # Only the perf backend sees more as root.
    setups = [(user, backend) for backend in backends for user in USERS if backend == "perf" or user == "ordinary"]
    missed = []
    for name in shapes or SHAPES:
        results = {setup: profiled(name, *setup) for setup in setups}
        for stage, percents in experiments(name, rounds).items():
            truth = statistics.median(percents)
            label = f"{name:14}{stage:12}{truth:6.1f} ({min(percents):.0f} to {max(percents):.0f})"
            for (user, backend), result in results.items():
                critical, latency, cpu = result[stage]
                click.echo(
                    f"{label:49}{user:10}{backend:9}{critical:8.1f}{critical - truth:+7.1f}{latency:9.1f}{cpu:7.1f}"
                )
                label = ""
                if abs(critical - truth) > MAX_ERROR_POINTS[backend]:
                    missed.append(f"{stage} of {name} ({user}, {backend})")
    if missed:
        raise click.ClickException(f"Too far from the experiment: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
