"""A region that mostly waits for a worker process, as a training loop waits for its loader."""

import multiprocessing
import time

import perflat


def burn(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        sum(range(1000))


def load(_):
    burn(0.1)


def train_step():
    burn(0.02)


def next_batch(pool):
    pool.apply(load, (0,))


with multiprocessing.Pool(1) as pool:
    start = time.perf_counter()
    with perflat.region("epoch"):
        for _ in range(15):
            next_batch(pool)
            train_step()
    print(f"STOPWATCH epoch {time.perf_counter() - start:.2f} s, of which train_step 0.30")
