"""Arithmetic on intervals that each belong to a thread."""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup
from perflat.analysis.core.intervals import Overlaps, Window, overlaps, without_overlap


class ThreadIntervals:
    """Finds the intervals that meet others. Where two of one thread overlap, the earlier one counts."""

    def __init__(self, window: Window, thread: Ints, start_ns: Ints, end_ns: Ints) -> None:
        self._window = window
        self._rows, self._starts, self._ends = without_overlap(window.key(thread, start_ns), window.key(thread, end_ns))

    def row_at(self, thread: Ints, time_ns: Ints) -> Ints:
        """The interval that holds each instant, or -1."""
        keys = self._window.key(thread, time_ns)
        found = np.searchsorted(self._starts, keys, "right") - 1
        return np.where((found >= 0) & (keys < lookup(self._ends, found, 0)), lookup(self._rows, found, -1), -1)

    def meet(self, thread: Ints, start_ns: Ints, end_ns: Ints) -> Overlaps:
        """Every overlap with the intervals asked about, in their order and then in order of time."""
        key = self._window.key
        query, target, start, end = overlaps(key(thread, start_ns), key(thread, end_ns), self._starts, self._ends)
        origin_ns, stride = self._window.start_ns, self._window.stride
        return Overlaps(query, self._rows[target], origin_ns + start % stride, origin_ns + end % stride)


def outside(start_ns: Ints, end_ns: Ints, other_start_ns: Ints, other_end_ns: Ints) -> tuple[Ints, Ints]:
    """The parts of some intervals that none of the others holds."""
    _, starts, ends = without_overlap(other_start_ns, other_end_ns)
    found = overlaps(start_ns, end_ns, np.append(0, ends), np.append(starts, np.iinfo(np.int64).max))
    return found.start, found.end


def share_waits(wait_start_ns: Ints, wait_end_ns: Ints, start_ns: Ints, end_ns: Ints) -> Floats:
    """Share each instant of each wait equally among the intervals that hold it. Returns their seconds."""
    if not len(start_ns) or not len(wait_start_ns):
        return np.zeros(len(start_ns))
    edges = np.unique(np.concatenate([wait_start_ns, wait_end_ns, start_ns, end_ns]))

    def open_after_edges(starts: Ints, ends: Ints) -> Ints:
        count: Ints = np.searchsorted(np.sort(starts), edges[:-1], "right")
        return count - np.searchsorted(np.sort(ends), edges[:-1], "right")

    waiting, busy = open_after_edges(wait_start_ns, wait_end_ns), open_after_edges(start_ns, end_ns)
    earned = np.append(0.0, np.cumsum(np.diff(edges) / 1e9 * waiting / np.maximum(busy, 1)))
    seconds: Floats = earned[np.searchsorted(edges, end_ns)] - earned[np.searchsorted(edges, start_ns)]
    return seconds
