"""`perflat export`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from perflat.cli.options import (
    NO_CRITICAL_TIME,
    event_option,
    input_paths,
    inputs_option,
    interpreter_frames_option,
    model_option,
    more_inputs_argument,
    spin_option,
    time_option,
)
from perflat.errors import PerflatError

if TYPE_CHECKING:
    from perflat.analysis.core.profile import Profile
    from perflat.export.job import Rank
    from perflat.progress import StepDone
    from perflat.recording.file import Recording

_FORMATS = ("folded", "speedscope", "pprof", "perfetto", "parquet")
_TEXT_FORMATS = ("folded", "speedscope")


@click.command("export")
@inputs_option
@more_inputs_argument
@click.option("--format", "output_format", type=click.Choice(_FORMATS), required=True, help="The format to write.")
@click.option("-o", "--output", default="-", metavar="OUT", help="The file to write.  [default: standard output]")
@click.option("--force", is_flag=True, help="Replace the file even if it is not an export that perflat wrote.")
@click.option(
    "--weight", type=click.Choice(["latency", "cpu", "critical"]), help="What folded stacks count.  [default: latency]"
)
@time_option
@event_option
@model_option
@spin_option
@interpreter_frames_option
def command(output_format: str, output: str, force: bool, weight: str | None, **flags: Any) -> None:
    """Convert a recording for other tools.

    \b
      folded      flamegraph.pl, inferno
      speedscope  speedscope.app
      pprof       go tool pprof, Pyroscope
      perfetto    ui.perfetto.dev; an OUT that ends in .json gets Trace Event JSON
      parquet     DuckDB, Spark, pandas; an OUT that ends in / gets a file for each rank
    """
    from perflat.files.kinds import EXPORT
    from perflat.files.writing import OutputFile
    from perflat.loading import openers_of, rank_numbers
    from perflat.report.writing.output import make_console, print_warnings
    from perflat.report.writing.progress import analysis_progress

    if weight and output_format != "folded":
        raise PerflatError(f"--weight is for folded stacks. {output_format} holds every weight, so leave it out.", 2)
    if weight == "critical" and flags["model"] == "perf":
        raise PerflatError(NO_CRITICAL_TIME, 2)
    if output == "-" and output_format not in _TEXT_FORMATS and sys.stdout.isatty():
        raise PerflatError(f"{output_format} is a binary format. Name a file with -o.", 2)
    writer = importlib.import_module(f"perflat.export.{output_format}")
    options: dict[str, dict[str, Any]] = {
        "folded": {"weight": weight or "latency"},
        "perfetto": {"as_json": output.endswith(".json")},
    }
    paths = input_paths(flags["paths"], flags["more_paths"])
    export_file = OutputFile(output, EXPORT, force)
    is_partitioned = output_format == "parquet" and output.endswith("/")
    if not is_partitioned:
        export_file.check()
    warnings: list[str] = []
    with analysis_progress(paths) as step_done:
        openers = openers_of(paths, flags["model"], step_done, flags["event"])
        job = [
            partial(_open_rank, opener, number, writer.KEYS, flags, step_done, warnings)
            for opener, number in zip(openers, rank_numbers(opener() for opener in openers), strict=True)
        ]
        if is_partitioned:
            omissions = writer.write_partitions(job, output, force)
        else:
            with export_file.open() as file:
                omissions = writer.write(job, file, **options.get(output_format, {})) or []
    print_warnings(make_console(sys.stderr), dict.fromkeys([*warnings, *omissions]))


def _open_rank(
    opener: Callable[[], Recording],
    number: int,
    keys: Sequence[str],
    flags: Mapping[str, Any],
    step_done: StepDone,
    warnings: list[str],
) -> Rank:
    """Adds to `warnings` once its windows have been read."""
    from perflat.analysis.advice.path_trust import all_warnings
    from perflat.analysis.build import Analysis
    from perflat.analysis.core.intervals import Window
    from perflat.analysis.query.excerpt import Excerpt
    from perflat.analysis.query.filters import time_ranges_ns
    from perflat.export.job import Rank
    from perflat.report.narrowing import NarrowedWindows, Narrowing

    analysis = Analysis(opener(), flags["model"], flags["spin"], flags["interpreter_frames"])
    analysis.recording.meta["rank"], span = number, analysis.run.window
    if flags["time_ranges"] is not None:
        starts_ns, ends_ns = time_ranges_ns(flags["time_ranges"], span)
        span = Window(int(starts_ns[0]), int(ends_ns[-1]))
    narrowed = NarrowedWindows(analysis, Narrowing(time_ranges=flags["time_ranges"]), keys, step_done)

    def windows() -> Iterator[Profile]:
        excerpt = Excerpt(len(narrowed.plan))
        for profile in narrowed:
            excerpt.add(profile)
            yield profile
            del profile
        warnings.extend(all_warnings(excerpt.profile()))

    return Rank(analysis.recording, span, analysis.run.stacks.frames, len(narrowed.plan), windows())
