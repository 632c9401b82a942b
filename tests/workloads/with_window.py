"""Runs a workload, and writes to $WINDOW when its timed calls began and ended, as `START,END` in seconds.

Usage: with_window.py WORKLOAD.py ARGUMENT...
"""

import os
import runpy
import sys
import time
from pathlib import Path

import stopwatch

window = {}
plain_timed = stopwatch.timed


def timed(*arguments):
    window.setdefault("start", time.monotonic())
    result = plain_timed(*arguments)
    window["end"] = time.monotonic()
    return result


stopwatch.timed = timed
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
Path(os.environ["WINDOW"]).write_text(f"{window['start']:.6f},{window['end']:.6f}")
