"""How large a change must be to stand out from the noise. docs/diff.md gives the reasoning."""

import math
from statistics import NormalDist

import numpy as np

from perflat.analysis.core.columns import Floats

_EVEN_PART = 0.1  # Of the allowance, shared equally, so that no row is left with none.


def share_allowance(false_alarm_rate: float, sizes: Floats) -> Floats:
    """Split a table's chance of a false alarm among its rows (weighted Bonferroni).

    Weighing by size keeps a thousand tiny rows from hiding a change in a large one. The size must be the mean
    of all recordings, which says nothing about the difference between the sides.
    """
    even = np.full(len(sizes), 1 / max(len(sizes), 1))
    by_size = sizes / sizes.sum() if sizes.sum() > 0 else even
    rates: Floats = false_alarm_rate * (_EVEN_PART * even + (1 - _EVEN_PART) * by_size)
    return rates


def margins(before: Floats, after: Floats, sampling_variance: Floats, false_alarm_rates: Floats) -> Floats:
    """For each column, the change that noise exceeds at that rate. `before` and `after` have a row a run.

    `sampling_variance` is that of the difference of the means.
    """
    normal = np.array([-NormalDist().inv_cdf(rate / 2) for rate in false_alarm_rates])
    by_sampling: Floats = normal * np.sqrt(sampling_variance)
    freedom = len(before) + len(after) - 2
    if not freedom:
        return by_sampling
    # An unchanged program is equally noisy on both sides, so the pooled test is exact where it matters.
    squares = len(before) * before.var(axis=0) + len(after) * after.var(axis=0)
    error = np.sqrt(squares / freedom * (1 / len(before) + 1 / len(after)))
    # A few runs can agree by luck, but never more closely than sampling allows.
    margin: Floats = np.maximum(student_threshold(false_alarm_rates, freedom) * error, by_sampling)
    return margin


def student_threshold(tail: Floats, freedom: int) -> Floats:
    """The t that |T| exceeds with this probability. It would be scipy's only use in perflat."""
    low, high = np.zeros(len(tail)), np.full(len(tail), math.pi / 2)
    for _ in range(52):
        angle = (low + high) / 2
        is_below = _student_within(angle, freedom) < 1 - tail
        low, high = np.where(is_below, angle, low), np.where(is_below, high, angle)
    threshold: Floats = math.sqrt(freedom) * np.tan(high)
    return threshold


def _student_within(angle: Floats, freedom: int) -> Floats:
    """P(|T| < sqrt(freedom) * tan(angle)), which is a finite series for whole degrees of freedom."""
    cosine, is_odd = np.cos(angle), freedom % 2
    term, total = cosine**is_odd, np.zeros(len(angle))
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term = term * cosine**2 * (power + 1) / (power + 2)
    within: Floats = 2 / math.pi * (angle + np.sin(angle) * total) if is_odd else np.sin(angle) * total
    return within
