"""Sweeps the length of a two-phase loop, to find where samples lock on to it. A report must be right, or say so.

Run it from the repository's root, on an idle machine: python -m scripts.accuracy.loops [MILLISECONDS...]
"""

import sys
import tempfile
from pathlib import Path

import click

from scripts.accuracy.stopwatch import MAX_ERROR_POINTS
from tests.accuracy import errors_in_points
from tests.harness import WORKLOADS, Perflat

LENGTHS_MS = (0.3, 0.5, 0.7, 1, 1.5, 2, 3, 4, 5, 6, 8, 10)
PACES = ("work", "clock", "sleep", "pool")


def measure(backend: str, length_ms: float, pace: str, seconds: float) -> tuple[float, float, bool]:
    """The error and the report's margin, in points, and whether it warns of a lock-on."""
    with tempfile.TemporaryDirectory() as folder:
        perflat = Perflat(Path(folder), "ordinary")
        command = [sys.executable, "-S", WORKLOADS / "paced_loop.py", length_ms, pace, seconds]
        if pace == "pool":
            library = perflat.compile("uneven_pool.c", "-shared", "-fPIC")
            command = [sys.executable, "-S", WORKLOADS / "pool_loop.py", length_ms, library, seconds]
        truth = perflat.record_timed(*command, flags=["--backend", backend])
        report = perflat.json("report", "--children", "--sort", "function")
    is_warned = any("keeps step" in warning for warning in report["warnings"])
    return errors_in_points(report["rows"], truth)["first"], report["margin_points"], is_warned


@click.command(help=__doc__)
@click.argument("lengths_ms", nargs=-1, type=float)
@click.option("--backend", "backends", multiple=True, default=["perf", "timer", "poll"], show_default=True)
@click.option("--pace", "paces", multiple=True, default=PACES, type=click.Choice(PACES))
@click.option("--seconds", default=5.0, show_default=True, help="Of each run.")
def main(lengths_ms: tuple[float, ...], backends: tuple[str, ...], paces: tuple[str, ...], seconds: float) -> None:
    setups = [(backend, pace) for backend in backends for pace in paces]
    click.echo("Error of the first phase, in points. A star marks a report that warns of a lock-on.\n")
    click.echo("loop, ms" + "".join(f"{backend + ' ' + pace:>13}" for backend, pace in setups))
    missed = []
    for length_ms in lengths_ms or LENGTHS_MS:
        line = f"{length_ms:8g}"
        for backend, pace in setups:
            error, margin, is_warned = measure(backend, length_ms, pace, seconds)
            line += f"{error:+12.1f}{'*' if is_warned else ' '}"
            if abs(error) > MAX_ERROR_POINTS + margin and not is_warned:
                missed.append(f"{length_ms:g} ms ({backend}, {pace})")
        click.echo(line)
    if missed:
        raise click.ClickException(f"Off without a warning: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
