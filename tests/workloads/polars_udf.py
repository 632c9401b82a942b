"""A Python function that polars maps over columns on its own pool, then pure Rust, then serial Python."""

import numpy as np
import polars as pl
from stopwatch import timed

frame = pl.DataFrame({f"c{i}": np.random.default_rng(i).random(300_000) for i in range(8)})


def slow_udf(column):
    total = 0
    for i in range(300_000):
        total += i * i
    return column


def with_udf():
    frame.select(pl.all().map_batches(slow_udf, return_dtype=pl.Float64))


def native_sort():
    frame.select(pl.all().sort())


def tidy():
    return sum(i * i for i in range(500_000))


for _ in range(8):
    timed("with_udf", with_udf)
    timed("native_sort", native_sort)
    timed("tidy", tidy)
