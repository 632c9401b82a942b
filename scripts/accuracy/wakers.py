"""Holds the wakers that perflat infers against those that the kernel reports. It needs root.

Run it from the repository's root, on an idle machine: python -m scripts.accuracy.wakers [PROGRAM...]
Each program is recorded once, and analysed with and without its table of wake-ups.
"""

import sys
import tempfile
from pathlib import Path

import click

from perflat.recording import tables
from perflat.recording.capabilities import Capability
from perflat.recording.file import Recording, read_recording
from tests.harness import USERS, WORKLOADS, Perflat
from tests.wakers import compare_wakers

MIN_AGREEING_PERCENT = 95
MAX_WRONG_PERCENT = 1
COMMANDS = {
    **{shape: ["overlap.py", shape] for shape in ("prefetch", "starved", "fanout", "bystander", "pipe")},
    **{loop: ["overlap_loader.py", loop] for loop in ("compute-bound", "input-bound")},
    # Not `make`: nearly all its waits end in an exit, of which the kernel reports no wake-up.
    **{shape: ["overlap_shapes.py", shape] for shape in ("pipeline", "barrier", "convoy")},
    "region": ["region_waits_for_process.py"],
    "joined": ["joined_thread_sleeps.py", "numpy"],
    "callbacks": ["callback_pipeline.py"],
    "stalls": ["dataloader_stalls.py"],
    "anyio": ["anyio_to_thread.py"],
    "trio": ["anyio_to_thread.py", "trio"],
    "polars": ["polars_udf.py"],
    "gil": ["gil_convoy.py"],
    "gevent": ["gevent_waits.py"],
}
HEADER = """\
Percent of the time in the waits that the kernel's records settle. To agree is to name the same thread, or none.

                 ------ all waits ------   -- ended by a thread --
program          seconds   agree   wrong   seconds   agree   wrong"""


def record(folder: Path, command: list[str], as_ordinary_user: bool) -> Recording:
    program = [sys.executable, str(WORKLOADS / command[0]), *command[1:]]
    if as_ordinary_user:
        program = Perflat(folder, "ordinary").argv("record", "-o", "ordinary.perflat", "--", *program)
    Perflat(folder, "root").run("record", "-o", "root.perflat", *["-F", "1"] * as_ordinary_user, "--", *program)
    roots = read_recording(folder / "root.perflat")
    if Capability.WAKERS not in roots.capabilities:
        raise click.ClickException("This host does not allow the tracepoint sched:sched_waking.")
    if not as_ordinary_user:
        return roots
    recording = read_recording(folder / "ordinary.perflat")
    recording.add_records(tables.WAKE_UPS, roots.table(tables.WAKE_UPS))
    return recording


@click.command(help=__doc__)
@click.argument("programs", nargs=-1, type=click.Choice(list(COMMANDS)))
@click.option("--ordinary", is_flag=True, help="Infer from an ordinary user's recording, made inside root's.")
def main(programs: tuple[str, ...], ordinary: bool) -> None:
    if "root" not in USERS:
        click.echo("Wakers are not measured: only root may see the kernel's.")
        return
    click.echo(HEADER)
    missed = []
    for name in programs or COMMANDS:
        with tempfile.TemporaryDirectory() as folder:
            whole, by_threads = compare_wakers(record(Path(folder), COMMANDS[name], ordinary))
        cells = (
            f"{part.seconds:10.1f}{part.agreeing_percent:8.1f}{part.wrong_percent:8.1f}" for part in (whole, by_threads)
        )
        click.echo(f"{name:14}{''.join(cells)}")
        if whole.agreeing_percent < MIN_AGREEING_PERCENT or whole.wrong_percent >= MAX_WRONG_PERCENT:
            missed.append(name)
    if missed:
        raise click.ClickException(
            f"Under {MIN_AGREEING_PERCENT}% agree, or {MAX_WRONG_PERCENT}% or more are wrong: {', '.join(missed)}."
        )


if __name__ == "__main__":
    main()
