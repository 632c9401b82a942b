"""`perflat view`."""

from typing import Any

import click

from perflat.cli.options import event_option, input_option, interpreter_frames_option, model_option, spin_option


@click.command("view")
@input_option
@click.option(
    "-o", "--output", default="perflat.html", show_default=True, metavar="OUT.html", help="The page to write."
)
@click.option("--force", is_flag=True, help="Replace the file even if it is not a page that perflat wrote.")
@click.option("--no-open", is_flag=True, help="Do not open it in a browser.")
@click.option("--no-source", is_flag=True, help="Leave Python source code out of the page.")
@event_option
@model_option
@spin_option
@interpreter_frames_option
def command(path: str, output: str, force: bool, no_open: bool, no_source: bool, **flags: Any) -> None:
    """Write an HTML page with flame graphs and a timeline.

    It is one file that works offline. It opens in a browser where there is a terminal and a display.
    """
    from perflat.files.kinds import PAGE
    from perflat.files.writing import OutputFile
    from perflat.loading import open_analysis
    from perflat.recording.windows import PROBES_TABLES
    from perflat.report.page import profile_page, show_page
    from perflat.report.writing.progress import analysis_progress

    page_file = OutputFile(output, PAGE, force)
    page_file.check()
    with analysis_progress([path]) as step_done:
        analysis = open_analysis(
            path, flags["model"], flags["spin"], flags["interpreter_frames"], step_done, flags["event"]
        )
        plan = analysis.plan(marks=PROBES_TABLES)
        page = profile_page(analysis.profiles(plan, step_done), len(plan), with_source=not no_source)
    with page_file.open() as file:
        file.write(page)
    if not no_source:
        click.echo("The page holds the source code of the sampled Python lines. --no-source leaves it out.", err=True)
    show_page(output, open_browser=not no_open)
