"""`perflat export`."""

import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any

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
    from perflat.analysis.advice.path_trust import all_warnings
    from perflat.analysis.core.profile import Profile
    from perflat.analysis.query.filters import during
    from perflat.files.kinds import EXPORT
    from perflat.files.writing import OutputFile
    from perflat.loading import load_profiles, stream_profiles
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

        def load(some_paths: Sequence[str]) -> list[Profile]:
            loaded = load_profiles(
                some_paths, flags["model"], flags["spin"], flags["interpreter_frames"], step_done, flags["event"]
            )
            if flags["time_ranges"] is not None:
                loaded = [during(profile, flags["time_ranges"]) for profile in loaded]
            warnings.extend(warning for profile in loaded for warning in all_warnings(profile))
            return loaded

        profiles: Iterable[Profile] = stream_profiles(paths, load) if output_format == "parquet" else load(paths)
        if is_partitioned:
            omissions = writer.write_partitions(profiles, output, force)
        else:
            with export_file.open() as file:
                omissions = writer.write(profiles, file, **options.get(output_format, {})) or []
    print_warnings(make_console(sys.stderr), dict.fromkeys([*warnings, *omissions]))
