"""Which of two jitted functions, called from a third, takes the time?

Needs: numba. pipeline() calls heavy() and light(), which run the same loop 3 and 1 times as long.
Right result: run_pipeline has its stopwatch time, and beneath it heavy has 75% and light 25%, by name.
"""

import math

import numba
from stopwatch import timed


@numba.njit
def heavy(n):
    x = 0.0
    for i in range(3 * n):
        x = math.sqrt(x + i)
    return x


@numba.njit
def light(n):
    x = 1.0
    for i in range(n):
        x = math.sqrt(x + i)
    return x


@numba.njit
def pipeline(n):
    return heavy(n) + light(n)


def compile_all():
    pipeline(1)


def run_pipeline():
    pipeline(5_000_000)


timed("compile_all", compile_all)
for _ in range(20):
    timed("run_pipeline", run_pipeline)
