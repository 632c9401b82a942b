"""A steady loop: 40% serial Python, then a pool's job. Usage: pool_loop.py MILLISECONDS LIBRARY SECONDS

LIBRARY is built from uneven_pool.c. A sample of the caller delays the first phase and not the second.
"""

import ctypes
import sys
import time
import timeit

from stopwatch import timed

length, library, seconds = float(sys.argv[1]) / 1000, ctypes.CDLL(sys.argv[2]), float(sys.argv[3])


def first(steps):
    for _ in range(steps):
        pass


def second(steps):
    library.run_job(steps)


def steps_in(share, function):
    return round(share * length * 20_000 / min(timeit.repeat(lambda: function(20_000), number=1, repeat=5)))


phases = {first: steps_in(0.4, first), second: steps_in(0.6, library.work)}
library.start()
end = time.perf_counter() + seconds
while time.perf_counter() < end:
    for phase, steps in phases.items():
        timed(phase.__name__, phase, steps)
