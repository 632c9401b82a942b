"""Under perflat.profile(), gives work to a child of every kind. Usage: profiled_children.py BACKEND...

It saves BACKEND.data, and prints as JSON who may read which process's memory.
"""

import ctypes
import json
import multiprocessing
import os
import subprocess
import sys
import time


def work():
    end, rounds = time.thread_time() + 0.4, 0
    while (rounds := rounds + 1) < 50 or time.thread_time() < end:
        sum(range(3000))


def in_earlier_child(orders):
    while orders.recv():
        work()
        orders.send(True)


def in_fork():
    work()


def in_spawn():
    work()


def in_forkserver():
    work()


def in_subprocess():
    work()


def run(method, target):
    process = multiprocessing.get_context(method).Process(target=target)
    process.start()
    process.join()
    assert process.exitcode == 0


def others_can_read(pid):
    return subprocess.call(["sh", "-c", f": < /proc/{pid}/mem"], stderr=subprocess.DEVNULL) == 0


def main(backends):
    import perflat

    ours, theirs = multiprocessing.Pipe()
    earlier = multiprocessing.get_context("fork").Process(target=in_earlier_child, args=[theirs], daemon=True)
    earlier.start()
    run("forkserver", os.getpid)  # The server is older than the profile.
    facts, environment = {"open_during": [], "child_open_during": []}, dict(os.environ)
    for backend in backends:
        with perflat.profile(backend=backend, frequency_hz=49) as profile:
            work()
            ours.send(True)
            ours.recv()
            run("fork", in_fork)
            run("spawn", in_spawn)
            run("forkserver", in_forkserver)
            subprocess.check_call([sys.executable, __file__])
            facts["open_during"].append(others_can_read(os.getpid()))
            facts["child_open_during"].append(others_can_read(earlier.pid))
        profile.save(f"{backend}.data")
    facts["environment_is_restored"] = dict(os.environ) == environment

    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Any tracer, as Open MPI asks.
    with perflat.profile(backend="poll", frequency_hz=49):
        facts["own_choice_stands"] = others_can_read(os.getpid())
    print(json.dumps(facts))


if __name__ == "__main__":
    main(sys.argv[1:]) if sys.argv[1:] else in_subprocess()
