"""A pool of 2 serves 8 clients, and each request times its own parts. Writes them to $TRUTH."""

import argparse
import ctypes
import json
import os
import platform
import random
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import perflat

this_thread = threading.local()


def open_task_clock():
    """A counter of this thread's time on a CPU. Unlike thread_time, it runs on while a hypervisor takes the CPU."""
    number = {"x86_64": 298, "aarch64": 241}[platform.machine()]
    software, task_clock, exclude_kernel = 1, 1, 1 << 5  # The flag is for permission: the count is the same.
    attributes = struct.pack("IIQ24xQ16x", software, 64, task_clock, exclude_kernel)
    descriptor = ctypes.PyDLL(None).syscall(number, attributes, 0, -1, -1, ctypes.c_long(0))
    assert descriptor >= 0
    return descriptor


def clocks():
    """What any thread needs to read this one's totals."""
    if not hasattr(this_thread, "clocks"):
        schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        this_thread.clocks = time.pthread_getcpuclockid(threading.get_ident()), schedstat, open_task_clock()
    return this_thread.clocks


def totals(cpu_clock, schedstat, task_clock):
    """Seconds on a CPU, as thread_time gives them; seconds ready for one; and seconds stolen while on one."""
    running = time.clock_gettime(cpu_clock)
    stolen = struct.unpack("Q", os.read(task_clock, 8))[0] / 1e9 - running
    return running, int(os.pread(schedstat, 200, 0).split()[1]) / 1e9, stolen


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(2000))


def slow_path():
    burn(0.15)


def handle(submitted, client_clocks, work_seconds, sleep_seconds, is_slow):
    queued = time.monotonic() - submitted
    before = totals(*clocks())
    burn(work_seconds)
    if is_slow:
        slow_path()
    time.sleep(sleep_seconds)
    burn(work_seconds)
    # The request goes on in its client, whose totals count from here.
    return queued, before, totals(*client_clocks), totals(*clocks())


def client(pool, numbers, options, truths):
    rng = random.Random(numbers[0])
    for number in numbers:
        work, sleep = (time_ms / 1e3 * rng.uniform(0.5, 1.5) for time_ms in (options.work, options.sleep))
        is_slow = options.plant and number % 50 == 25
        own_clocks = clocks()
        with perflat.request("predict"):
            start = time.monotonic()
            job = pool.submit(handle, start, own_clocks, work, sleep, is_slow)
            queued, worker_before, client_before, worker_after = job.result()
            client_after = totals(*own_clocks)
            latency = time.monotonic() - start
        running, runnable, stolen = (
            worker_after[field] - worker_before[field] + client_after[field] - client_before[field]
            for field in range(3)
        )
        # Stolen time is no wait for the GIL, so it must stay out of the rest.
        parts = {"queued": queued, "running": running + stolen, "runnable": runnable, "waiting": sleep}
        truths.append({"latency": latency, **parts, "gil": latency - sum(parts.values())})
        time.sleep(options.think / 1e3 * rng.uniform(0, 2))


def unrelated_thread(stop):
    while not stop.is_set():
        sum(range(2000))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--requests", type=int, default=160)
    parser.add_argument("--work", type=float, default=3, help="milliseconds, before and after the sleep")
    parser.add_argument("--sleep", type=float, default=6, help="milliseconds")
    parser.add_argument("--think", type=float, default=0, help="a client's milliseconds between requests")
    parser.add_argument("--busy-thread", action="store_true")
    parser.add_argument("--plant", action="store_true", help="send 2%% of the requests down slow_path")
    options = parser.parse_args()
    truths, stop = [], threading.Event()
    if options.busy_thread:
        threading.Thread(target=unrelated_thread, args=(stop,)).start()
    with ThreadPoolExecutor(2) as pool:
        clients = [
            threading.Thread(target=client, args=(pool, range(first, options.requests, 8), options, truths))
            for first in range(8)
        ]
        for thread in clients:
            thread.start()
        for thread in clients:
            thread.join()
    stop.set()
    with open(os.environ["TRUTH"], "w") as file:
        json.dump(truths, file)


main()
