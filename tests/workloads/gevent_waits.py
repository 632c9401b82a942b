"""One greenlet at a time waits in `fetch_user` and `fetch_price`, and computes in `render`."""

from gevent import monkey

monkey.patch_all()
import time  # noqa: E402

import gevent  # noqa: E402
from stopwatch import timed  # noqa: E402


def fetch_user():
    time.sleep(0.030)


def fetch_price():
    time.sleep(0.010)


def render():
    end = time.perf_counter() + 0.020
    while time.perf_counter() < end:
        sum(range(500))


def handle():
    timed("fetch_user", fetch_user)
    timed("fetch_price", fetch_price)
    timed("render", render)


for _ in range(50):
    gevent.spawn(handle).join()
