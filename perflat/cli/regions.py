"""`perflat regions`"""

import click

from perflat.cli.options import format_option, input_option, spin_option


@click.command("regions")
@input_option
@click.option("--region", metavar="NAME", help="Only this region, and those inside it.")
@click.option(
    "--warmup", type=click.IntRange(min=0), default=0, metavar="N",
    help="Leave out the first N calls of --region, or without it, of each region.",
)  # fmt: skip
@click.option(
    "--limit", type=click.IntRange(min=0), default=50, show_default=True, metavar="ROWS",
    help="The most rows of text. 0 shows all.",
)  # fmt: skip
@spin_option
@format_option
def command(path: str, region: str | None, warmup: int, limit: int, spin: tuple[str, ...], output_format: str) -> None:
    """Show the time in each perflat.region().

    Mark regions with `with perflat.region("name"):`, or with the same as a decorator. To see the code
    within one, use `perflat report --region NAME`.
    """
    from perflat.analysis.query.regions import RegionSums
    from perflat.loading import open_analysis
    from perflat.report.call_sums import sum_calls
    from perflat.report.terminal.regions import write_regions
    from perflat.report.writing.progress import analysis_progress

    sums = RegionSums(region, warmup)
    with analysis_progress([path]) as step_done:
        run = sum_calls(open_analysis(path, spin_rules=spin, step_done=step_done), sums.add, step_done)
    write_regions(sums.table(), run, warmup, limit, output_format)
