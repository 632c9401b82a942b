"""`perflat requests`"""

import click

from perflat.cli.options import TAIL_PERCENTILE, format_option, input_option, request_id_option, spin_option


@click.command("requests")
@input_option
@click.option("--request", "name", metavar="NAME", help="Show only the requests of this name.")
@request_id_option
@click.option(
    "--tail", type=TAIL_PERCENTILE, default=99, show_default=True, metavar="PERCENTILE",
    help="Compare the requests from this percentile up with the median ones.",
)  # fmt: skip
@spin_option
@format_option
def command(
    path: str, name: str | None, request_id: int | None, tail: float, spin: tuple[str, ...], output_format: str
) -> None:
    """Show why single requests were slow.

    Each request's latency is split along its critical path into queued, running, gil, runnable and
    waiting. Mark requests with `with perflat.request("name"):`, perflat.ASGIMiddleware or
    perflat.WSGIMiddleware.
    """
    from perflat.loading import open_analysis
    from perflat.report.terminal.requests import gather_requests, write_requests
    from perflat.report.writing.progress import analysis_progress

    with analysis_progress([path]) as step_done:
        analysis = open_analysis(path, spin_rules=spin, step_done=step_done)
        gathered = gather_requests(analysis, name, request_id, tail, output_format, step_done)
    write_requests(gathered, output_format)
