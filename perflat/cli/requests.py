"""`perflat requests`"""

import click

from perflat.cli.options import FiniteRange, format_option, input_option


@click.command("requests")
@input_option
@click.option("--request", "name", metavar="NAME", help="Show only the requests of this name.")
@click.option("--request-id", type=click.IntRange(min=1), metavar="ID", help="Show one request.")
@click.option(
    "--tail", type=FiniteRange(50, 100), default=99, show_default=True, metavar="PERCENTILE",
    help="Compare the requests from this percentile up with the median ones.",
)  # fmt: skip
@format_option
def command(path: str, name: str | None, request_id: int | None, tail: float, output_format: str) -> None:
    """Show why single requests were slow.

    Each request's latency is split along its critical path into queued, running, gil, runnable and
    waiting. Mark requests with `with perflat.request("name"):`, perflat.ASGIMiddleware or
    perflat.WSGIMiddleware.
    """
    from perflat.loading import load_profile
    from perflat.report.requests import write_requests

    write_requests(load_profile(path), name, request_id, tail, output_format)
