"""Runs one worker process, and gathers what it reports."""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from perflat.bench.plan import Point, Settings
from perflat.bench.worker.commands import describe_exit
from perflat.bench.worker.timing import REPORT_INTERVAL_NS
from perflat.record.leftovers import swept_if_killed
from perflat.text import decode_name

_LAUNCHER = Path(__file__).parent / "worker" / "launch.py"
_POLL_SECONDS = REPORT_INTERVAL_NS / 1e9
_EXIT_SECONDS = 10  # A thread that the target left running must not hold the sweep up.
_RECORDER_EXIT_SECONDS = 600  # The recorder names its addresses after the target has ended.
_OUTPUT_KEPT_BYTES = 1 << 20
_LAST_LINES = 3


@dataclass
class Phase:
    durations_ns: "array[int]" = field(default_factory=lambda: array("q"))
    start_ns: int = 0
    end_ns: int = 0  # Stays 0 if the phase was cut short.
    cpu_seconds: float = 0.0
    peak_bytes: int | None = None


@dataclass
class Round:
    """What one process has reported so far."""

    init_seconds: float | None = None
    init_peak_bytes: int | None = None
    warmup: Phase = field(default_factory=Phase)
    measured: Phase = field(default_factory=Phase)
    notes: list[str] = field(default_factory=list)
    error: str | None = None

    def take(self, message: dict[str, Any]) -> None:
        if message["event"] == "ready":
            self.init_seconds, self.init_peak_bytes = message["seconds"], message["peak_bytes"]
            self.notes = message["notes"]
            return
        phase = self.warmup if message["phase"] == "warmup" else self.measured
        if message["event"] == "runs":
            phase.durations_ns.frombytes(base64.b64decode(message["ns"]))
        else:
            phase.start_ns, phase.end_ns = message["start_ns"], message["end_ns"]
            phase.cpu_seconds, phase.peak_bytes = message["cpu_seconds"], message["peak_bytes"]


def run_round(
    point: Point,
    job: dict[str, Any],
    settings: Settings,
    result: Round,
    on_progress: Callable[[], None],
    recorder: Sequence[str] = (),
) -> None:
    """Fill `result` in as the worker goes, so that Ctrl-C loses nothing. `recorder` is a command prefix."""
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="perflat-bench-")))
        cleanup.enter_context(swept_if_killed(str(folder)))
        # A channel of its own keeps the target's output out of the results, and survives the recorder.
        os.mkfifo(folder / "channel")
        channel = os.open(folder / "channel", os.O_RDWR)
        cleanup.callback(os.close, channel)
        (folder / "job.json").write_text(json.dumps({**job, "channel": str(folder / "channel")}))
        output = cleanup.enter_context(open(folder / "stderr", "a+b", buffering=0))
        try:
            process = subprocess.Popen(
                [*recorder, *point.target.interpreter(), _LAUNCHER, folder / "job.json"],
                env={**os.environ, **point.environment()},
                stdin=subprocess.DEVNULL,
                stdout=2 if settings.show_output else subprocess.DEVNULL,
                stderr=2 if settings.show_output else output,
                start_new_session=True,
            )
        except OSError as error:
            result.error = f"Cannot start {point.target.interpreter()[0]}: {error.strerror}."
            return
        cleanup.callback(_end, process)

        heard_at = time.monotonic()
        for message in _messages(channel, process):
            if message is None:
                silence = time.monotonic() - heard_at - _POLL_SECONDS - max(settings.run_delay, 0)
                if settings.timeout and silence > settings.timeout:
                    stage = "The set-up or first run" if result.init_seconds is None else "A run"
                    result.error = f"{stage} took over {settings.timeout:g} s, the limit set by --timeout."
                    return
            elif message["event"] in ("done", "error"):
                break
            else:
                result.take(message)
                heard_at = time.monotonic()
            if os.fstat(output.fileno()).st_size > _OUTPUT_KEPT_BYTES:
                output.truncate(0)
            on_progress()
        else:
            hint = " The model may be damaged." if point.target.is_model and not recorder else ""
            result.error = f"The process {describe_exit(process.returncode)}.{hint}{_last_words(output)}"
            return
        if message["event"] == "error":
            result.error = message["message"] + (_last_words(output) if message["add_output"] else "")
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_RECORDER_EXIT_SECONDS if recorder else _EXIT_SECONDS)


def _messages(channel: int, process: subprocess.Popen[bytes]) -> Iterator[dict[str, Any] | None]:
    """The worker's messages until it ends, and None for each silent interval."""
    pending = b""
    while True:
        has_ended = process.poll() is not None
        if select.select([channel], [], [], 0 if has_ended else _POLL_SECONDS)[0]:
            *lines, pending = (pending + os.read(channel, 1 << 20)).split(b"\n")
            yield from map(json.loads, lines)
        elif has_ended:
            return
        else:
            yield None


def _end(process: subprocess.Popen[bytes]) -> None:
    """End a worker that is still running, with all that it started."""
    if process.poll() is not None:
        return
    os.killpg(process.pid, signal.SIGTERM)
    # Left unreaped, the worker keeps its group's id from being used again.
    deadline = time.monotonic() + 2
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        if time.monotonic() > deadline:
            break
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _last_words(output: BinaryIO) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - 1000))
    lines = [line.strip() for line in decode_name(output.read()).splitlines() if line.strip()]
    # A command that fails says the same as in the runs before.
    last = list(dict.fromkeys(lines[-_LAST_LINES:]))
    return f" It last wrote: {' | '.join(last)}" if last else ""
