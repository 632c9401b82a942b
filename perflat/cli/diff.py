"""`perflat diff`."""

import glob
import os
import sys
from collections.abc import Sequence
from functools import partial

import click

from perflat.cli.options import (
    FiniteRange,
    check_warmup,
    event_option,
    format_option,
    interpreter_frames_option,
    model_option,
    spin_option,
    split_list,
    warmup_option,
)
from perflat.errors import PerflatError
from perflat.text import decode_argument, printable

MAX_RECORDINGS = 200  # A side. The sums of all are in memory at once.
_SEPARATOR = "vs"


@click.command("diff")
@click.argument("paths", nargs=-1, metavar="BEFORE AFTER")
@click.option("-s", "--sort", metavar="KEYS", help="The keys of `perflat report`.  [default: function,symbol]")
@click.option("--children", is_flag=True, help="Include in each row all that it calls.")
@click.option("--region", metavar="NAME", help="Compare this region only, per call.")
@warmup_option
@click.option(
    "--fail-above", type=FiniteRange(0), metavar="PERCENT",
    help="Exit with 1 if the total latency grew by more than this, and significantly.",
)  # fmt: skip
@click.option("--html", metavar="FILE", help="Also write a page with a differential flame graph.")
@click.option("--force", is_flag=True, help="Replace the file even if it is not a page that perflat wrote.")
@event_option
@model_option
@spin_option
@interpreter_frames_option
@format_option
def command(
    paths: tuple[str, ...],
    sort: str | None,
    children: bool,
    region: str | None,
    warmup: int,
    fail_above: float | None,
    html: str | None,
    force: bool,
    event: str | None,
    model: str,
    spin: tuple[str, ...],
    interpreter_frames: bool,
    output_format: str,
) -> None:
    """Compare recordings from before and after a change.

    Several recordings a side bring in the noise between runs. A side is a file, a folder or a quoted pattern,
    or a list with `vs` between the sides:

    \b
      perflat diff old.data new.data
      perflat diff old/ new/ --fail-above 5
      perflat diff old-*.data vs new-*.data
    """
    from perflat.analysis.build import Analysis
    from perflat.analysis.compare.diff import DEFAULT_KEYS, compare
    from perflat.analysis.query.keys import checked_keys
    from perflat.files.kinds import PAGE
    from perflat.files.writing import OutputFile
    from perflat.loading import openers_of
    from perflat.report.diff_runs import gather_runs
    from perflat.report.narrowing import Narrowing
    from perflat.report.terminal.diff import gate_verdict, print_comparison, write_comparison
    from perflat.report.writing.output import make_console, print_warnings
    from perflat.report.writing.progress import analysis_progress

    keys = checked_keys(split_list(sort)) or list(DEFAULT_KEYS)
    check_warmup(warmup, region)
    page_file = OutputFile(html, PAGE, force) if html else None
    if page_file:
        page_file.check()
    before, after = map(_files_of, _sides(paths))
    with analysis_progress([*before, *after]) as step_done:
        openers = openers_of([*before, *after], model, step_done, event)
        analyse = partial(Analysis, model=model, spin_rules=spin, interpreter_frames=interpreter_frames)
        runs = gather_runs(openers, analyse, Narrowing(region=region, warmup=warmup), keys, children, step_done)
    comparison = compare(runs[: len(before)], runs[len(before) :], keys, children, region)

    if output_format == "text":
        print_comparison(make_console(), comparison)
    else:
        write_comparison(comparison, output_format)
    if output_format == "csv":
        print_warnings(make_console(sys.stderr), comparison.warnings)
    if page_file:
        from perflat.report.page import diff_page, show_page

        page = diff_page(comparison)
        with page_file.open() as file:
            file.write(page)
        show_page(page_file.path)
    if fail_above is not None:
        passes, reason = gate_verdict(comparison, fail_above)
        if not passes:
            raise PerflatError(reason)
        click.echo(f"perflat: {printable(reason)}", err=True)


def _sides(paths: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    if _SEPARATOR in paths[1:-1]:
        split = paths.index(_SEPARATOR, 1)
        return paths[:split], paths[split + 1 :]
    if len(paths) != 2:
        raise PerflatError(
            f"diff needs two sides, and got {len(paths)}. Write `perflat diff BEFORE AFTER`, "
            "or for several recordings a side, `perflat diff A1 A2 A3 vs B1 B2 B3`.",
            2,
        )
    return paths[:1], paths[1:]


def _files_of(side: Sequence[str]) -> list[str]:
    files = []
    for path in side:
        # `perf record --threads` makes one recording that is a folder with a file named data.
        if os.path.isdir(path) and not os.path.isfile(os.path.join(path, "data")):
            found = sorted(glob.glob(os.path.join(glob.escape(path), "*.data")))
            absence = "holds no recording named *.data"
        else:
            found = [path] if os.path.exists(path) else sorted(glob.glob(path))
            absence = "does not exist"
        if not found:
            raise PerflatError(f"{decode_argument(path)} {absence}. Make one with `perflat record -o FILE -- COMMAND`.")
        files += found
    # A file counted twice would pass for two runs that agree.
    files = list({os.path.realpath(path): path for path in files}.values())
    if len(files) > MAX_RECORDINGS:
        raise PerflatError(f"A side has {len(files):,} recordings. Give at most {MAX_RECORDINGS}.", 2)
    return files
