"""Writing to a fresh buffer is far slower than writing to a used one, because of page faults.

Needs: numpy. fresh and reused fill 64 MB alike; huge pages are off for numpy, as they were for the reporter's zeros.
Right result: both have their stopwatch times, and the difference shows as page faults beneath fresh.
"""

import os

os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
import numpy as np
from stopwatch import timed

N = 8_000_000
kept = np.ones(N)


def fresh():
    np.zeros(N).fill(2.0)


def reused():
    kept.fill(2.0)


for _ in range(25):
    timed("fresh", fresh)
    timed("reused", reused)
