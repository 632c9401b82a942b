"""Marks CPU time on its main thread and on a second, then sleeps. Its argument begins the regions' names."""

import sys
import threading
import time

import perflat


def work(name):
    for _ in range(5):
        with perflat.region(name):
            end = time.thread_time() + 0.02
            while time.thread_time() < end:
                sum(range(3000))


work(f"{sys.argv[1]} main")
thread = threading.Thread(target=work, args=[f"{sys.argv[1]} thread"])
thread.start()
thread.join()
time.sleep(0.1)
