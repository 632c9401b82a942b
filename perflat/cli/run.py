"""`perflat run`."""

from typing import Any

import click

from perflat.cli.options import format_option, split_list
from perflat.cli.record import CONTEXT_SETTINGS, make_recording, record_options


@click.command("run", context_settings=CONTEXT_SETTINGS)
@record_options
@click.option("-s", "--sort", metavar="KEYS", help="As for `perflat report`.")
@format_option
@click.pass_context
def command(context: click.Context, /, sort: str | None, output_format: str, **flags: Any) -> None:
    """Record a command, then report on it, sorted by latency. Ends as the command did."""
    from perflat.cli import report
    from perflat.record.command import exit_like

    if sort:  # A typing error must not cost the run.
        from perflat.analysis.keys import checked_keys

        checked_keys(split_list(sort))
    result = make_recording(**flags)
    if result.is_readable:
        context.invoke(report.command, paths=(str(result.path),), latency=True, sort=sort, output_format=output_format)
    exit_like(result.exit_code)
