"""Arithmetic on many time intervals at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup

_BATCH_ROWS = 1 << 16  # Keeps the temporary arrays small.


@dataclass(frozen=True)
class Window:
    """The recorded time. It also lays the timelines of groups (threads, say) end to end on one axis."""

    start_ns: int
    end_ns: int

    @property
    def stride(self) -> int:
        return self.end_ns - self.start_ns + 1

    def clip(self, time_ns: Ints) -> Ints:
        clipped: Ints = np.clip(time_ns.astype(np.int64, copy=False), self.start_ns, self.end_ns)
        return clipped

    def key(self, group: Ints, time_ns: Ints) -> Ints:
        """Sorts by group, then time."""
        key: Ints = np.multiply(group, self.stride, dtype=np.int64)
        key -= self.start_ns
        key += self.clip(time_ns)
        return key

    def latest(self, groups: Ints, times_ns: Ints, group: Ints, time_ns: Ints) -> Ints:
        """For each (group, time), the group's last row of the sorted (groups, times) up to then, or -1."""
        row = np.searchsorted(self.key(groups, times_ns), self.key(group, time_ns), "right") - 1
        return np.where(lookup(groups, row, -1) == group, row, -1)


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """Repeat each row number `counts` times, and number each row's copies from 0."""
    rows = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return rows, np.arange(len(rows), dtype=np.int32) - (np.cumsum(counts) - counts).astype(np.int32)[rows]


def differs_from_previous(values: Ints) -> Mask:
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def differs_from_next(values: Ints) -> Mask:
    return np.roll(differs_from_previous(values), -1)


def sorted_edges(*positions: Ints) -> Ints:
    """As np.unique, but quick for what is nearly in order."""
    edges = np.sort(np.concatenate(positions), kind="stable")
    return edges[differs_from_previous(edges)]


class Overlaps(NamedTuple):
    query: Ints
    target: Ints
    start: Ints
    end: Ints


def overlaps(starts: Ints, ends: Ints, target_starts: Ints, target_ends: Ints) -> Overlaps:
    """Where each interval meets the targets, which are sorted and do not overlap one another."""
    first = np.searchsorted(target_ends, starts, "right").astype(np.int32)
    query, target = expand(np.maximum(np.searchsorted(target_starts, ends, "left") - first, 0))
    target += first[query]
    start = np.maximum(starts[query], target_starts[target])
    end = np.minimum(ends[query], target_ends[target])
    found, real = Overlaps(query, target, start, end), end > start
    return found if real.all() else Overlaps(*(column[real] for column in found))


def without_overlap(starts: Ints, ends: Ints) -> tuple[Ints, Ints, Ints]:
    """Sort intervals and give each instant to the earliest one. Returns their rows, starts and ends."""
    rows = np.argsort(starts, kind="stable")
    starts, ends = starts[rows], ends[rows]
    starts[1:] = np.maximum(starts[1:], np.maximum.accumulate(ends)[:-1])
    real = ends > starts
    return rows[real], starts[real], ends[real]


def without_seams(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Join each interval that begins where the one before it ends to that one. Most of a timeline's do."""
    is_apart = np.ones(len(starts) + 1, bool)
    is_apart[1:-1] = starts[1:] != ends[:-1]
    return starts[is_apart[:-1]], ends[is_apart[1:]]


class Coverage:
    """The union of some intervals."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        _, self._starts, ends = without_overlap(*without_seams(starts, ends))
        self._last_end = np.append(0, ends)  # By the number of intervals begun.
        self._before = np.append(0, np.cumsum(ends - self._starts))

    def _up_to(self, position: Ints) -> Ints:
        begun = np.searchsorted(self._starts, position, "right")
        covered: Ints = self._before[begun] - np.maximum(self._last_end[begun] - position, 0)
        return covered

    def within(self, starts: Ints, ends: Ints) -> Ints:
        covered = np.empty(len(starts), np.int64)
        for first in range(0, len(starts), _BATCH_ROWS):
            batch = slice(first, first + _BATCH_ROWS)
            covered[batch] = self._up_to(ends[batch]) - self._up_to(starts[batch])
        return covered


def nearest_in_group(groups: Ints, positions: Ints, group: Ints, position: Ints) -> Ints:
    """For each (group, position), that group's nearest row, or -1. `positions` is sorted across groups."""
    after = np.searchsorted(positions, position)
    before = after - 1
    after[after == len(positions)] = -1
    far = np.iinfo(np.int64).max
    gap_before = np.where(lookup(groups, before, -1) == group, position - lookup(positions, before, 0), far)
    gap_after = np.where(lookup(groups, after, -1) == group, lookup(positions, after, 0) - position, far)
    return np.where(np.minimum(gap_before, gap_after) == far, -1, np.where(gap_before <= gap_after, before, after))
