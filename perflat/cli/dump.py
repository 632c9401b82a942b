"""`perflat dump`."""

import json

import click

from perflat.live.progress import judge_progress
from perflat.live.snapshot import take_snapshot
from perflat.report.terminal.dump import dump_document, dump_lines

_PROCESS_ID = click.IntRange(1, 2**31 - 1)


@click.command()
@click.option("-p", "--pid", type=_PROCESS_ID, metavar="PID", help="The process. Its descendants are shown too.")
@click.argument("bare_pid", type=_PROCESS_ID, required=False, metavar="")
@click.option(
    "--format", "output_format", type=click.Choice(["text", "json"]), default="text",
    help="Text for people, or JSON with a row for each thread.",
)  # fmt: skip
@click.option("--interpreter-frames", is_flag=True, help="Show all of the interpreter's own C frames.")
def command(pid: int | None, bare_pid: int | None, output_format: str, interpreter_frames: bool) -> None:
    """Print the stack of every thread and asyncio task of a running process, and say whether it makes progress.

    The process is not stopped. Stacks are outermost first, as in a traceback.
    """
    if (pid is None) == (bare_pid is None):
        raise click.UsageError("Name one process, as in `perflat dump -p 1234`.")
    snapshot = take_snapshot(pid or bare_pid or 0, interpreter_frames)
    progress = judge_progress(snapshot)
    if output_format == "json":
        click.echo(json.dumps(dump_document(snapshot, progress)))
    else:
        click.echo("\n".join(dump_lines(snapshot, progress)))
