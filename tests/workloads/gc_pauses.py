"""The garbage collector's pauses land on whichever line happens to allocate.

Needs: nothing. The program keeps many small containers alive, so full collections dominate make_records.
Right result: the report names garbage collection, with about the time that the key "gc" holds.
"""

import gc
import time

import stopwatch
from stopwatch import timed

began = 0.0


def on_gc(phase, info):
    global began
    if phase == "start":
        began = time.perf_counter()
    else:
        stopwatch._seconds["gc"] = stopwatch._seconds.get("gc", 0.0) + time.perf_counter() - began


def make_records(n):
    return [[[i], [i]] for i in range(n)]


def score(n):
    total = 0
    for i in range(n):
        total += i * i
    return total


def main():
    gc.callbacks.append(on_gc)
    for _ in range(4):
        kept = timed("make_records", make_records, 400_000)
        timed("score", score, 1_400_000)
        timed("clear", clear, kept)
    gc.callbacks.remove(on_gc)


def clear(kept):
    kept.clear()


main()
