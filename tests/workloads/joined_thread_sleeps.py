"""The main thread joins a thread that computes and sleeps in turn. With the argument `numpy`, a pool idles beside."""

import sys
import threading
import time

from stopwatch import timed

if "numpy" in sys.argv:
    import numpy  # noqa: F401


def device():
    time.sleep(0.02)


def prepare():
    return sum(i * i for i in range(50_000))


def serve():
    for _ in range(40):
        timed("prepare", prepare)
        timed("device", device)


thread = threading.Thread(target=serve)
thread.start()
thread.join()
