"""A loop whose first phase takes 40% of each trip. Usage: paced_loop.py MILLISECONDS work|clock|sleep SECONDS

With `work`, each phase does a fixed amount, so the loop drifts. With `clock`, each runs until a deadline, and with
`sleep` the second sleeps until its own. Those two keep time exactly, as a sampler's timer does.
"""

import sys
import time

from stopwatch import timed

length, pace, seconds = float(sys.argv[1]) / 1000, sys.argv[2], float(sys.argv[3])


def first(deadline, steps):
    for _ in range(steps):
        pass
    while time.perf_counter() < deadline:
        pass


def second(deadline, steps):
    if pace == "sleep":
        time.sleep(max(deadline - time.perf_counter(), 0))
        return
    for _ in range(steps):
        pass
    while time.perf_counter() < deadline:
        pass


start = time.thread_time()
for _ in range(300_000):
    pass
steps = length * 300_000 / (time.thread_time() - start) * (pace == "work")
start = trip = time.perf_counter()
while time.perf_counter() < start + seconds:
    timed("first", first, (trip + 0.4 * length) * (pace != "work"), round(0.4 * steps))
    trip += length
    timed("second", second, trip * (pace != "work"), round(0.6 * steps))
