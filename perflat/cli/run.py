"""`perflat run`."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import click

from perflat.cli.habits import RecordingCommand
from perflat.cli.options import format_option, split_list
from perflat.cli.record import CONTEXT_SETTINGS, make_recording, record_options


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """JSON and CSV have standard output to themselves."""
    saved_fd = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved_fd, 1)
        os.close(saved_fd)


@click.command("run", cls=RecordingCommand, context_settings=CONTEXT_SETTINGS)
@record_options
@click.option("-s", "--sort", metavar="KEYS", help="As for `perflat report`.")
@format_option
@click.option("--latency", is_flag=True, help="Sort by latency, even where critical time differs from it.")
@click.option("--critical-path", is_flag=True, help="Sort by critical time: what held the run up.")
@click.pass_context
def command(
    context: click.Context, /, sort: str | None, latency: bool, critical_path: bool, output_format: str, **flags: Any
) -> None:
    """Record a command, then report on its wall-clock time. Ends as the command did."""
    from perflat.cli import report
    from perflat.record.command import exit_like

    if latency and critical_path:
        raise click.UsageError("--latency and --critical-path are different orders. Choose one.")
    if sort:  # A typing error must not cost the run.
        from perflat.analysis.query.keys import checked_keys

        checked_keys(split_list(sort))
    with contextlib.nullcontext() if output_format == "text" else _stdout_to_stderr():
        result = make_recording(**flags)
    if result.is_readable:
        view = {"sort": sort, "latency": latency, "critical_path": critical_path, "output_format": output_format}
        context.invoke(report.command, paths=(str(result.path),), follows_recording=True, **view)
    exit_like(result.exit_code)
