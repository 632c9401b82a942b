"""Python beside native threads that never rest. Usage: side_by_side.py SCENE LIBRARY, built from c_threads.c."""

import ctypes
import json
import os
import resource
import sys
import threading
import time

from scenes import count

library = ctypes.CDLL(sys.argv[2])


def work(cpu_seconds):
    """A busy machine gives as many samples as an idle one. The clock is a system call, so it is seldom read."""
    end = time.thread_time() + cpu_seconds
    while time.thread_time() < end:
        count(0.05)


def alone():
    work(1)


def late_threads():
    """A second worker is born once the periods vary. Threads that yield have many short turns on a CPU."""
    library.start_computing(2000)
    work(2)
    late = threading.Thread(target=take_short_turns)
    late.start()
    late.join()
    print(json.dumps({"main": os.getpid(), "late": late.native_id}))


def take_short_turns():
    for _ in range(700):
        count(0.0011)
        time.sleep(0.0001)


def opposite_cpus():
    """Prints how often the caller was displaced, as a share of all displacements, on each of two CPUs."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    library.start_computing(60_000)
    (worker,) = {int(tid) for tid in os.listdir("/proc/self/task")} - {os.getpid()}
    shares = []
    for caller_cpu, worker_cpu in (cpus, cpus[::-1]):
        os.sched_setaffinity(0, {caller_cpu})
        os.sched_setaffinity(worker, {worker_cpu})
        before = displacements()
        count(1.5)
        of_caller, of_all = (now - then for now, then in zip(displacements(), before, strict=True))
        shares.append(of_caller / of_all)
    print(json.dumps(shares))


def displacements():
    return [resource.getrusage(who).ru_nivcsw for who in (resource.RUSAGE_THREAD, resource.RUSAGE_SELF)]


globals()[sys.argv[1]]()
