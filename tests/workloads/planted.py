"""Two functions that work until a deadline, so that a slowdown can be planted exactly on a noisy machine.

Usage: planted.py PARSE_SECONDS CALLS. Each call of the region `step` runs parse, and then infer for 0.1 s.
"""

import sys
import time

from stopwatch import timed

import perflat


def parse(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        sum(range(1000))


def infer(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        sum(range(1000))


for _ in range(int(sys.argv[2])):
    with perflat.region("step"):
        timed("parse", parse, float(sys.argv[1]))
        timed("infer", infer, 0.1)
