"""`perflat view`."""

from typing import Any

import click

from perflat.cli.options import input_option, interpreter_frames_option, model_option, spin_option


@click.command("view")
@input_option
@click.option(
    "-o", "--output", default="perflat.html", show_default=True, metavar="OUT.html", help="The page to write."
)
@click.option("--no-open", is_flag=True, help="Do not open it in a browser.")
@click.option("--no-source", is_flag=True, help="Leave Python source code out of the page.")
@model_option
@spin_option
@interpreter_frames_option
def command(path: str, output: str, no_open: bool, no_source: bool, **flags: Any) -> None:
    """Write an HTML page with flame graphs and a timeline.

    It is one file that works offline. It opens in a browser where there is a terminal and a display.
    """
    from perflat.loading import load_profile
    from perflat.output_file import open_output
    from perflat.report.page import profile_page, show_page
    from perflat.report.writing.progress import analysis_progress

    with open_output(output) as file, analysis_progress([path]) as step_done:
        profile = load_profile(path, flags["model"], flags["spin"], flags["interpreter_frames"], step_done)
        file.write(profile_page(profile, with_source=not no_source))
    show_page(output, open_browser=not no_open)
