"""Runs a command under a cap on its memory, so that a miss cannot take the machine down."""

import contextlib
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

_CAP_OVER_LIMIT = 1.5


class Cost(NamedTuple):
    seconds: float
    peak_mb: float  # Of all its processes together. Pages that they share count once.


def forget_own_peak() -> None:
    """A child's peak memory starts at its parent's, which may have just made a large recording."""
    Path("/proc/self/clear_refs").write_text("5")


def run_capped(argv: Sequence[str], limit_mb: float) -> Cost:
    forget_own_peak()
    start, peak_bytes = time.perf_counter(), 0
    command = psutil.Popen(argv, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(command.pid, os.WNOHANG))[0]:
        with contextlib.suppress(psutil.Error):
            children = command.children(recursive=True)
            used = [each.memory_full_info().pss for each in (command, *children)] if children else []
            peak_bytes = max(peak_bytes, sum(used) or command.memory_info().rss)
            if peak_bytes > _CAP_OVER_LIMIT * limit_mb * 1e6:
                for each in (command, *children):
                    each.kill()
        time.sleep(min(0.01 + (time.perf_counter() - start) / 200, 0.5))
    if ended[1]:
        raise SystemExit(f"{' '.join(argv)} failed, with {peak_bytes / 1e6:.0f} MB in use.")
    return Cost(time.perf_counter() - start, max(peak_bytes, ended[2].ru_maxrss * 1024) / 1e6)
