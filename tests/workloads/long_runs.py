"""Programs for a falling sampling rate. Usage: long_runs.py SCENE"""

import os
import sys
import threading
import time


def work(cpu_seconds):
    """The CPU clock is seldom read: on a busy CPU that ends the thread's turns before a tick can sample it."""
    end = time.thread_time() + cpu_seconds
    while (left_seconds := end - time.thread_time()) > 0:
        until = time.perf_counter() + left_seconds
        while time.perf_counter() < until:
            for _ in range(20_000):
                pass


def brief():
    work(0.4)


def parent_and_child():
    child = os.fork()
    time.sleep(0.4)
    work(0.7)
    if child:
        os.wait()


def steady_births():
    """Processes, since threads that take turns on a CPU can swap timers. They all live to the end."""
    go, give_go = os.pipe()
    for _ in range(10):
        if os.fork() == 0:
            os.close(give_go)
            os.read(go, 1)
            work(0.15)
            os._exit(0)
        time.sleep(0.05)
    os.close(give_go)
    for _ in range(10):
        os.wait()


def brief_threads():
    for _ in range(300):
        thread = threading.Thread(target=work, args=(0.005,))
        thread.start()
        thread.join()


globals()[sys.argv[1]]()
