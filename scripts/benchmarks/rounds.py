"""Interleaved rounds, and the figures made of them."""

import math
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

Series = list[float]


@dataclass(frozen=True)
class Figure:
    """One line of the table. With a `limit`, it is a target that the median must not exceed."""

    label: str
    values: Series
    unit: str
    limit: float | None = None

    def line(self) -> str:
        median, (low, high) = statistics.median(self.values), median_interval(self.values)
        interval = f"{low:.3g} to {high:.3g}" if len(self.values) > 1 else ""
        verdict = "" if self.limit is None else f"at most {self.limit:g}: {'met' if median <= self.limit else 'MISSED'}"
        return f"| {self.label} | {median:.3g} {self.unit} | {interval} | {len(self.values)} | {verdict} |"


TABLE_HEADER = "| What | Median | 95% interval | Rounds | Target |\n|---|---|---|---|---|"


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """By order statistics, which assume nothing of the distribution. Under 6 values it is their range."""
    ordered, count = sorted(values), len(values)
    left_out = 0
    while sum(math.comb(count, below) for below in range(left_out + 2)) <= 0.025 * 2**count:
        left_out += 1
    return ordered[left_out], ordered[-1 - left_out]


def interleave(measures: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, Series]:
    """Each round takes every measure once, in a new order, so that the host's drift favours none."""
    series: dict[str, Series] = {name: [] for name in measures}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(measures), len(measures)):
            series[name].append(measures[name]())
    return series


def differences(series: Series, baseline: Series) -> Series:
    return [value - base for value, base in zip(series, baseline, strict=True)]


def ratios(series: Series, baseline: Series) -> Series:
    return [value / base for value, base in zip(series, baseline, strict=True)]
