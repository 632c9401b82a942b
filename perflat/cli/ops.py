"""`perflat ops`"""

import click

from perflat.cli.options import check_warmup, format_option, input_option, spin_option, warmup_option


@click.command("ops")
@input_option
@click.option(
    "--view", type=click.Choice(["name", "shape", "order", "top", "type"]), default="name", show_default=True,
    help="A row for each name, each name and input shape, each node in run order or by time, or each type of node.",
)  # fmt: skip
@click.option("--region", metavar="NAME", help="Only the time within this region.")
@warmup_option
@click.option("--limit", type=click.IntRange(min=0), metavar="ROWS", help="The most rows of text. 0 shows all.")
@spin_option
@format_option
def command(
    path: str, view: str, region: str | None, warmup: int, limit: int | None, spin: tuple[str, ...], output_format: str
) -> None:
    """Show the time in each framework operator.

    It needs a recording made with `perflat record --ops`. To go from Python line to operator to native
    kernel, use `perflat report --sort line,op,symbol --hierarchy`.
    """
    from perflat.analysis.query.operators import OperatorSums
    from perflat.loading import open_analysis
    from perflat.report.call_sums import sum_calls
    from perflat.report.terminal.operators import write_operators
    from perflat.report.writing.progress import analysis_progress

    check_warmup(warmup, region)
    sums = OperatorSums(view, region, warmup)
    with analysis_progress([path]) as step_done:
        run = sum_calls(open_analysis(path, spin_rules=spin, step_done=step_done), sums.add, step_done)
    write_operators(sums, run, limit, output_format)
