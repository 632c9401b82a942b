"""`perflat record`."""

import contextlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from perflat.cli.habits import MAX_HZ, Frequency, RecordingCommand
from perflat.cli.options import DEFAULT_RECORDING, split_list
from perflat.text import decode_argument, printable

if TYPE_CHECKING:
    from perflat.record.session import RecordResult

# Options stop at the command's name, so that its own need no `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}
BACKENDS = ["auto", "perf", "timer", "poll"]

_SECONDS_PER_UNIT = {"ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
_MAX_SECONDS = 366 * 86400


class Time(click.types.FloatParamType):
    name = "time"

    def __init__(self, default_unit: str, may_be_zero: bool) -> None:
        self._default_unit, self._may_be_zero = default_unit, may_be_zero

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(ms|s|min|m|h)?", str(value))
        if not match:
            self.fail(f"{printable(str(value))} is not a time such as 500ms, 2.5s or 10min.", param, ctx)
        seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2] or self._default_unit]
        if seconds > _MAX_SECONDS or (seconds < 1e-3 and not self._may_be_zero):
            self.fail(f"{value} is not between a millisecond and a year.", param, ctx)
        return seconds


def parse_pids(_context: click.Context, _parameter: click.Parameter, text: str | None) -> list[int]:
    items = split_list(text)
    if text is not None and not (items and all(re.fullmatch("[1-9][0-9]{0,18}", item) for item in items)):
        raise click.BadParameter(f"{printable(text)} is not a process id, or several with commas between.")
    return list(dict.fromkeys(map(int, items)))


_OPTIONS = [
    click.option(
        "-o", "--output", default=DEFAULT_RECORDING, show_default=True, metavar="FILE",
        help="The recording to write. {rank}, {host} and {pid} are filled in. An earlier one is kept as FILE.old.",
    ),
    click.option("--force", is_flag=True, help="Replace FILE and FILE.old even if they are not recordings."),
    click.option(
        "-F", "--freq", "frequency_hz", type=Frequency(), metavar="HZ",
        help="Samples per second of each running thread, as in 999, 2k or max. A round rate can lock on to a loop.  "
        "[default: 618 for 15 s, then falling to 52]",
    ),
    click.option(
        "-c", "--count", "period_ns", type=click.IntRange(10**9 // MAX_HZ, 10**9), metavar="NS",
        help="The same as a period, in nanoseconds.",
    ),
    click.option(
        "-p", "--pid", "pids", callback=parse_pids, metavar="PID[,PID]",
        help="Attach to running processes and their descendants. A COMMAND then only sets for how long.",
    ),
    click.option(
        "--duration", "duration_seconds", type=Time("s", may_be_zero=False), metavar="S",
        help="Stop recording after this many seconds. The target goes on.",
    ),
    click.option(
        "-D", "--delay", "delay_seconds", type=Time("ms", may_be_zero=True), default="0", metavar="MS",
        help="Leave out this many milliseconds at the start, or a time with a unit, such as 2s.",
    ),
    click.option("--ops", is_flag=True, help="Record the operators of torch, ONNX Runtime, LiteRT and TFLite."),
    click.option("--gpu", is_flag=True, help="As --ops, with the kernels and copies that torch runs on a GPU."),
    click.option(
        "--backend", type=click.Choice(BACKENDS), default="auto", show_default=True,
        help="Where perf events are denied, auto takes timer, or poll if that cannot be safe.",
    ),
    click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
    click.option("-g", is_flag=True, hidden=True, expose_value=False),  # perf needs these for what is always on here.
    click.option("--call-graph", hidden=True, expose_value=False),
    click.argument("command_words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]"),
]  # fmt: skip


def record_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the options whose values `make_recording` takes."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def say(sentence: str) -> None:
    with contextlib.suppress(OSError):  # A closed or full stderr must not change the exit status.
        click.echo(f"perflat: {printable(sentence)}", err=True)


def make_recording(
    command_words: tuple[str, ...], pids: list[int], frequency_hz: int | None, period_ns: int | None, quiet: bool,
    **settings: Any,
) -> "RecordResult":  # fmt: skip
    """Record, and return the result with those warnings that have not been printed yet."""
    from perflat.record import session

    if not command_words and not pids:
        raise click.UsageError("Name a command, as in `perflat record -- python infer.py`, or attach with -p PID.")
    if frequency_hz and period_ns:
        raise click.UsageError("-F and -c both set the rate. Give one of them.")
    if pids and (flag := "--gpu" if settings["gpu"] else "--ops" if settings["ops"] else None):
        raise click.UsageError(f"{flag} cannot reach into a running process. Launch it with perflat, or drop {flag}.")
    if frequency_hz or period_ns:
        settings["period_ns"] = round(1e9 / frequency_hz) if frequency_hz else period_ns
    options = session.RecordOptions(**settings)

    def on_attach() -> None:
        if not quiet:
            until = "" if options.duration_seconds or command_words else " Press Ctrl-C to stop."
            say(f"recording process {', '.join(map(str, pids))}.{until}")

    def on_early_end(result: "RecordResult") -> None:
        while result.warnings:
            say(result.warnings.pop(0))
        if not quiet:
            say(f"{decode_argument(result.path)} is finished. Waiting for the command to end.")

    if pids:
        return session.record_processes(pids, options, on_attach, command_words)
    return session.record_command(command_words, options, on_early_end=on_early_end)


@click.command(cls=RecordingCommand, context_settings=CONTEXT_SETTINGS)
@record_options
@click.option("--latency", is_flag=True, hidden=True, expose_value=False)  # As for -g.
def command(**arguments: Any) -> None:
    """Run a command, or attach to a process, and record it with all its threads and descendants.

    The command keeps its terminal, its signals and its exit status.

    \b
      perflat record -- python infer.py
      perflat record -p 1234 --duration 10
    """
    from perflat.record.command import exit_like

    result = make_recording(**arguments)
    for warning in result.warnings:
        say(warning)
    if result.is_readable and not arguments["quiet"]:
        say(
            f"wrote {decode_argument(result.path)} ({result.sample_count:,} samples in {result.wall_seconds:.2f} s, "
            f"{result.size_bytes / 1e6:.2f} MB, {result.backend} backend)."
        )
    exit_like(result.exit_code)
