"""`perflat ops`"""

import click

from perflat.cli.options import format_option, input_option
from perflat.errors import PerflatError


@click.command("ops")
@input_option
@click.option(
    "--view", type=click.Choice(["name", "shape", "order", "top", "type"]), default="name", show_default=True,
    help="A row for each name, each name and input shape, each node in run order or by time, or each type of node.",
)  # fmt: skip
@click.option("--region", metavar="NAME", help="Only the time within this region.")
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Leave out the first N calls of --region.",
)
@click.option("--limit", type=click.IntRange(min=0), metavar="ROWS", help="The most rows of text. 0 shows all.")
@format_option
def command(path: str, view: str, region: str | None, warmup: int, limit: int | None, output_format: str) -> None:
    """Show the time in each framework operator.

    It needs a recording made with `perflat record --ops`. To go from Python line to operator to native
    kernel, use `perflat report --sort line,op,symbol --hierarchy`.
    """
    from perflat.loading import load_profile
    from perflat.report.operators import write_operators
    from perflat.report.progress import analysis_progress

    if warmup and region is None:
        raise PerflatError("--warmup counts the calls of a region. Name it with --region.", 2)
    with analysis_progress([path]) as step_done:
        profile = load_profile(path, step_done=step_done)
    write_operators(profile, view, region, warmup, limit, output_format)
