"""A command as a target: each run is a new process."""

from __future__ import annotations

import os
import signal
from typing import Any

from . import TargetError
from .timing import Prepared, take_own_peak_bytes


def describe_exit(status: int) -> str:
    """A status in the form of subprocess's `returncode`."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def load_command(job: dict[str, Any]) -> Prepared:
    argv, environment = job["argv"], dict(os.environb)
    peak_bytes = 0

    def run() -> None:
        nonlocal peak_bytes
        try:
            # Python ignores these two signals, and a command would inherit that.
            pid = os.posix_spawnp(argv[0], argv, environment, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
        except OSError as error:
            raise TargetError(
                f"Cannot run {argv[0]}: {error.strerror}. A target is a .onnx or .tflite model, "
                "FILE.py:FUNCTION, or a command, in quotes or after `--`."
            ) from None
        _, status, usage = os.wait4(pid, 0)
        if status:
            raise CommandFailed(f"The command {describe_exit(os.waitstatus_to_exitcode(status))}.")
        peak_bytes = max(peak_bytes, usage.ru_maxrss * 1024)

    def take_peak_bytes() -> int:
        nonlocal peak_bytes
        taken, peak_bytes = peak_bytes, 0
        return taken

    # The kernel starts a child's peak at its parent's, so this process's size is the least that can show.
    return Prepared(run, 0.0, take_own_peak_bytes(), take_peak_bytes=take_peak_bytes)


class CommandFailed(TargetError):
    """The command's own last words say why."""
