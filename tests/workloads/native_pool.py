"""Serial Python alternating with a build of native_pool.c. Usage: native_pool.py LIBRARY"""

import ctypes
import sys
import time

from stopwatch import timed

library = ctypes.CDLL(sys.argv[1])


def preprocess():
    state = 0
    for step in range(300_000):
        state = (state * 31 + step) % 1_000_003


def forward():
    library.parallel()


# By CPU time, so that a busy machine gives as many samples as an idle one.
while time.thread_time() < 1.2:
    timed("forward", forward)
    timed("preprocess", preprocess)
