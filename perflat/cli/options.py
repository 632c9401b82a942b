"""Options that several commands share, so that they agree in spelling and meaning."""

import functools
import glob
import math
import os
from collections.abc import Callable
from typing import Any

import click

from perflat.errors import PerflatError

DEFAULT_RECORDING = "perflat.data"


class FiniteRange(click.FloatRange):
    """click's own range lets "nan" through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = float(super().convert(value, param, ctx))
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


_input_flag = click.option(
    "-i", "--input", "path", metavar="FILE", help=f"The recording to read.  [default: {DEFAULT_RECORDING}]"
)


def input_option(function: Callable[..., None]) -> Callable[..., None]:
    """Gives the command its `path`, which may be typed with or without -i."""

    @functools.wraps(function)
    def with_path(path: str | None, bare_path: str | None, **flags: Any) -> None:
        if path and bare_path:
            raise click.UsageError("This command reads one recording.")
        function(path=path or bare_path or DEFAULT_RECORDING, **flags)

    return _input_flag(click.argument("bare_path", required=False, metavar="[FILE]")(with_path))


inputs_option = click.option(
    "-i", "--input", "paths", multiple=True, metavar="FILE",
    help=f"The recording to read. Repeat it for the ranks of one job.  [default: {DEFAULT_RECORDING}]",
)  # fmt: skip
# Lets a shell pattern follow -i, or stand alone.
more_inputs_argument = click.argument("more_paths", nargs=-1, metavar="[FILE]...")

format_option = click.option(
    "--format", "output_format", type=click.Choice(["text", "json", "csv"]), default="text",
    help="Text for people, or JSON or CSV with every row.",
)  # fmt: skip
time_option = click.option(
    "--time", "time_ranges", metavar="RANGES", help="Only START,STOP in seconds, or a share such as 50%-100%."
)
model_option = click.option(
    "--model", type=click.Choice(["wall", "perf"]), default="wall", help="perf is Linux perf's own rule."
)
event_option = click.option(
    "-e", "--event", metavar="NAME", help="In a perf.data file, the event to show.  [default: the first that is a time]"
)
spin_option = click.option(
    "--spin", multiple=True, metavar="[DSO:]SYMBOL", help="Count this code as spin. Takes * and ?."
)
interpreter_frames_option = click.option(
    "--interpreter-frames", is_flag=True, help="Show the interpreter's own C frames."
)
warmup_option = click.option(
    "--warmup", type=click.IntRange(0), default=0, metavar="N", help="Leave out the region's first N calls."
)
request_id_option = click.option("--request-id", type=click.IntRange(1), metavar="ID", help="Only this request.")
NO_CRITICAL_TIME = "perf's rule leaves waits out, so it has no critical time. Leave out --model perf."
TAIL_PERCENTILE = FiniteRange(50, 100)


def check_warmup(warmup: int, region: str | None) -> None:
    if warmup and region is None:
        raise PerflatError("--warmup counts the calls of a region. Name it with --region.", 2)


def input_paths(paths: tuple[str, ...], more_paths: tuple[str, ...]) -> list[str]:
    """A folder of traces stands for them, as torch.profiler writes one for each rank."""
    return [file for path in (*paths, *more_paths) for file in _traces_in(path) or [path]] or [DEFAULT_RECORDING]


def _traces_in(folder: str) -> list[str]:
    names = [name for pattern in ("*.json", "*.json.gz") for name in glob.glob(pattern, root_dir=folder or os.devnull)]
    return [os.path.join(folder, name) for name in sorted(names)]


def split_list(text: str | None) -> list[str]:
    """The items of a comma-separated flag."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]
