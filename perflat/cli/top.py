"""`perflat top`."""

import os
import shutil
import signal
import sys
import time
from collections import deque
from typing import TYPE_CHECKING

import click

from perflat.cli.habits import Frequency, RecordingCommand
from perflat.cli.record import BACKENDS, CONTEXT_SETTINGS, Time, parse_pids, say
from perflat.errors import PerflatError
from perflat.live.watch import Watch
from perflat.record.command import catching_signals, exit_like
from perflat.record.recorder import DEFAULT_PERIOD_NS, RecordOptions
from perflat.report.terminal.top_keys import QUIT_KEYS, VIEW_KEYS, reading_keys
from perflat.text import decode_argument

if TYPE_CHECKING:
    from perflat.report.terminal.top import Choice, Summary

_POLL_SECONDS = 0.1
_LONGEST_WINDOW_SECONDS = 600


@click.command(cls=RecordingCommand, context_settings=CONTEXT_SETTINGS)
@click.option("-p", "--pid", "pids", callback=parse_pids, metavar="PID[,PID]", help="Watch running processes.")
@click.option(
    "--window", "window_seconds", type=Time("s", may_be_zero=False), default="5", metavar="S", show_default=True,
    help="How many seconds each table covers.",
)  # fmt: skip
@click.option(
    "-d", "--interval", "interval_seconds", type=Time("s", may_be_zero=False), default="1", metavar="S",
    show_default=True, help="Seconds between tables, or more if analysing them is slow.",
)  # fmt: skip
@click.option("-n", "--iterations", type=click.IntRange(1), metavar="N", help="Print N tables as plain text, and quit.")
@click.option("--view", type=click.Choice(list(VIEW_KEYS.values())), default="lines", help="The first table to show.")
@click.option("-F", "--freq", "frequency_hz", type=Frequency(), metavar="HZ", help="As in `perflat record`.")
@click.option("--backend", type=click.Choice(BACKENDS), default="auto", help="As in `perflat record`.")
@click.argument("command_words", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def command(
    pids: list[int], command_words: tuple[str, ...], window_seconds: float, interval_seconds: float,
    iterations: int | None, view: str, frequency_hz: int | None, backend: str,
) -> None:  # fmt: skip
    """Show where the last few seconds of a process or a command went, live.

    Quitting leaves the target running, a command too. A command's output goes to a file, and is shown if it ends.

    \b
      perflat top -p 1234
      perflat top -- python train.py
    """
    if bool(pids) == bool(command_words):
        raise click.UsageError("Name either a process, as in `perflat top -p 1234`, or a command after --.")
    if not 0.5 <= window_seconds <= _LONGEST_WINDOW_SECONDS:
        raise click.UsageError(f"--window is from 0.5 to {_LONGEST_WINDOW_SECONDS} s. For more, use `perflat record`.")
    options = RecordOptions(period_ns=round(1e9 / frequency_hz) if frequency_hz else DEFAULT_PERIOD_NS, backend=backend)
    signals: list[int] = []
    with catching_signals((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), signals.append):
        watch = Watch(pids, command_words, options, window_seconds)
        try:
            with watch:
                _show(watch, view, interval_seconds, iterations, signals)
        finally:
            if watch.log_path:
                _hand_back_command(watch, watch.log_path)
    if watch.failure:
        raise watch.failure
    if watch.target_ended:
        exit_like(watch.exit_code)
    if watch.was_cut_short:
        raise PerflatError("The helper stopped while the target was running. Start `perflat top -p PID` again.")


def _show(watch: Watch, view: str, interval_seconds: float, iterations: int | None, signals: list[int]) -> None:
    from perflat.report.terminal.top import Choice, print_summary, summarise
    from perflat.report.writing.output import make_console

    console, choice = make_console(), Choice(view)
    summaries: deque[Summary] = deque(maxlen=1)
    watch.start(lambda profile: summaries.append(summarise(profile)), interval_seconds)
    if iterations is None and console.is_terminal and not console.is_dumb_terminal:
        _run_screen(watch, summaries, choice, signals)
        if summaries and watch.has_ended:
            print_summary(console, summaries[0], choice)
        return
    printed = 0
    while not signals and printed != iterations and (not watch.has_ended or summaries):
        if summaries:
            print_summary(console, summaries.pop(), choice)
            console.file.flush()
            printed += 1
        else:
            time.sleep(_POLL_SECONDS)


def _run_screen(watch: Watch, summaries: "deque[Summary]", choice: "Choice", signals: list[int]) -> None:
    from rich.live import Live

    from perflat.analysis.query.rows import Measure
    from perflat.report.terminal.top import screen
    from perflat.report.writing.output import make_console

    console = make_console()
    shown, drawn_size, is_paused, keys = None, None, False, ""
    live = Live(console=console, screen=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    with reading_keys() as wait_for_keys, live:
        while not signals and not watch.has_ended and not set(keys) & set(QUIT_KEYS):
            for key in keys:
                choice.view = VIEW_KEYS.get(key, choice.view)
                is_paused ^= key in "p "
                if key == "c":
                    choice.order = Measure.LATENCY if choice.order == Measure.CPU else Measure.CPU
            latest = summaries[0] if summaries and not is_paused else shown
            if keys or latest is not shown or console.size != drawn_size:
                shown, drawn_size = latest, console.size
                live.update(screen(console, shown, choice, is_paused), refresh=True)
            keys = wait_for_keys(_POLL_SECONDS)


def _hand_back_command(watch: Watch, log_path: str) -> None:
    if not watch.target_ended:
        say(f"the command runs on as process {watch.pid}, and writes to {decode_argument(log_path)}")
        say(f"to end it: kill -- -{watch.group}")
        return
    with open(log_path, "rb") as log:
        sys.stdout.flush()
        shutil.copyfileobj(log, sys.stdout.buffer)
        sys.stdout.flush()
    os.unlink(log_path)
