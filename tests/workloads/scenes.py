"""Small programs that each put one situation before the profiler. Usage: scenes.py NAME [ARGUMENT]."""

import ctypes
import os
import sys
import threading
import time

from stopwatch import timed


def count(seconds, clock=time.perf_counter):
    end = clock() + seconds
    while clock() < end:
        state = 0
        for step in range(2000):
            state += step


def back_off(seconds):
    time.sleep(seconds)


def idle_blas():
    import numpy as np

    matrix = np.ones((400, 400))
    for _ in range(10):
        matrix @ matrix  # Wakes the pool, which then spins through the loop.
        timed("count", count, 0.08, time.thread_time)  # So a busy machine gives as many samples.


def multiply(matrix):
    return matrix @ matrix


def matmuls():
    import numpy as np

    matrix = np.ones((700, 700))
    for _ in range(80):
        timed("multiply", multiply, matrix)


def parked(threads):
    for _ in range(int(threads)):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    for _ in range(5):
        timed("count", count, 0.1, time.thread_time)
        timed("back_off", back_off, 0.1)


def join_c_thread(library):
    timed("join_c_thread", ctypes.CDLL(library).compute_and_join, 800)


def pinned(library):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    threads = [threading.Thread(target=ctypes.CDLL(library).compute, args=(300,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def short_threads(library):
    ctypes.CDLL(library).start_short_threads(2000, 200)


def read_zeros(descriptor, buffer):
    for _ in range(40):
        os.readv(descriptor, [buffer])


def add_up():
    return sum(step for step in range(6000))


def brief_system_calls(seconds):
    """Both phases are shorter than the sampling period, and one gives an ordinary user no samples."""
    descriptor, buffer = os.open("/dev/zero", os.O_RDONLY), bytearray(1 << 18)
    end = time.perf_counter() + float(seconds)
    while time.perf_counter() < end:
        timed("read_zeros", read_zeros, descriptor, buffer)
        timed("add_up", add_up)


def wait_for_each(folder):
    import contextlib
    import signal
    import socket
    import subprocess

    def on_socket():
        ours, _theirs = socket.socketpair()
        ours.settimeout(0.2)
        try:
            ours.recv(1)
        except OSError:
            return

    def on_lock():
        threading.Event().wait(0.2)

    def on_child():
        subprocess.run(["sleep", "0.2"], check=True)

    def on_file():
        """A timer ends it. The wait of a thread that did would take its place on the critical path."""
        os.mkfifo(f"{folder}/fifo")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            os.open(f"{folder}/fifo", os.O_RDONLY)

    for wait in (on_socket, on_lock, on_child, on_file):
        timed(wait.__name__, wait)
    timed("back_off", back_off, 0.2)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
