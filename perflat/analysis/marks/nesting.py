"""Calls that nest on a thread, such as regions and operators, and the one that is innermost at any time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, lookup
from perflat.analysis.core.intervals import Window, sorted_edges
from perflat.analysis.core.profile import Threads
from perflat.analysis.core.tree import StackTree
from perflat.analysis.ingest.threads import ThreadFinder

NO_CALL = -1


class Axis:
    """Lays the threads' timelines end to end, so that one number is both a thread and a time."""

    def __init__(self, threads: Threads, unknown_tids: Ints, window: Window) -> None:
        self.window, self._threads, self._unknown_tids = window, threads, unknown_tids

    @cached_property
    def _finder(self) -> ThreadFinder:
        return ThreadFinder(self._threads, self.window)

    def threads(self, tid: Ints, time_ns: Ints) -> Ints:
        rows = self._finder.rows(tid, time_ns)
        return np.where(rows >= 0, rows, len(self._threads) + np.searchsorted(self._unknown_tids, tid))

    def tids(self, thread: Ints) -> Ints:
        tids: Ints = np.append(self._threads.tid, self._unknown_tids).astype(np.int64)[thread]
        return tids

    def pids(self, thread: Ints) -> Ints:
        pids: Ints = np.append(self._threads.pid, self._unknown_tids).astype(np.int64)[thread]
        return pids

    def lifetimes_ns(self, thread: Ints) -> tuple[Ints, Ints]:
        known = np.where(thread < len(self._threads), thread, -1)
        return (
            lookup(self._threads.start_ns, known, self.window.start_ns),
            lookup(self._threads.end_ns, known, self.window.end_ns),
        )

    def thread_at(self, position: Ints) -> Ints:
        return position // self.window.stride

    def time_ns_at(self, position: Ints) -> Ints:
        return position % self.window.stride + self.window.start_ns

    def seconds_at(self, position: Ints) -> Floats:
        """Since the recording began."""
        return position % self.window.stride / 1e9


@dataclass
class Stretches(Columns):
    """Sorted pieces of the axis that do not overlap, each with its innermost call."""

    start: Ints
    end: Ints
    call: Ints
    waiting_call: Ints  # Whose a wait is. Between an event loop's steps, that is the task that resumes next.

    def __post_init__(self) -> None:
        self.surroundings: Surroundings | None = None  # If they were cut to a window.

    def at(self, position: Ints, is_waiting: Mask | bool = False) -> Ints:
        row = np.searchsorted(self.start, position, "right") - 1
        row[lookup(self.end, row, 0) <= position] = -1
        return np.where(is_waiting, lookup(self.waiting_call, row, NO_CALL), lookup(self.call, row, NO_CALL))


class Surroundings(NamedTuple):
    uncut: Stretches
    whole: Window  # Of their axis.
    reach: Window  # In which they are complete.


@dataclass(frozen=True)
class Nest:
    """Intervals of the axis, sorted by start. A parent holds its children, and comes before them."""

    start: Ints
    end: Ints
    parent: Ints

    @classmethod
    def by_containment(cls, start: Ints, end: Ints) -> "Nest":
        """The intervals must be in `nesting_order`."""
        parent = np.arange(len(start)) - 1
        rows = np.arange(1, len(start))
        while len(rows := rows[end[parent[rows]] < np.maximum(end[rows], start[rows] + 1)]):
            parent[rows] = parent[parent[rows]]
            rows = rows[parent[rows] != NO_CALL]
        return cls(start, end, parent)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def seconds(self) -> Floats:
        return (self.end - self.start) / 1e9

    @cached_property
    def levels(self) -> list[Ints]:
        """The outermost calls, then their children, and so on."""
        tree = StackTree(np.append(0, self.parent + 1), np.zeros(len(self) + 1, np.int8))
        return [nodes - 1 for nodes in tree.levels]

    def still_open(self, call: Ints, position: Ints) -> Ints:
        """Each call, or its nearest ancestor, that has not ended by its position."""
        call = call.copy()
        rows = np.flatnonzero(call != NO_CALL)
        while len(rows := rows[self.end[call[rows]] <= position[rows]]):
            call[rows] = self.parent[call[rows]]
            rows = rows[call[rows] != NO_CALL]
        return call

    def stretches(self) -> Stretches:
        """For calls that nest by time alone."""
        edges = sorted_edges(self.start, self.end)
        call = self.still_open(np.searchsorted(self.start, edges[:-1], "right") - 1, edges[:-1])
        return Stretches(edges[:-1], edges[1:], call, call).take(call != NO_CALL)

    def with_ancestors(self, call: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Yields the rows of `call` that have a call, and those calls; then their parents; and so on."""
        rows = np.arange(len(call))
        while len(rows := rows[(found := call != NO_CALL)]):
            yield rows, call[found]
            call = self.parent[call[found]]

    def totals(self, own: Floats) -> Floats:
        """Each call's own value, plus those of all calls inside it."""
        totals = own.astype(np.float64)
        for calls in reversed(self.levels[1:]):
            np.add.at(totals, self.parent[calls], totals[calls])
        return totals

    def totals_unless_given(self, given: Floats, counts: Mask, own: Floats | float = 0.0) -> Floats:
        """The same, except that a value given for a call covers all that is inside it, and is 0 unless it `counts`."""
        totals = np.zeros(len(self)) + own
        for calls in reversed(self.levels):
            totals[calls] = np.where(given[calls] > 0, given[calls] * counts[calls], totals[calls])
            inner = calls[self.parent[calls] != NO_CALL]
            np.add.at(totals, self.parent[inner], totals[inner])
        return totals

    def inside(self, marked: Mask) -> Mask:
        """The marked calls, and all calls inside them."""
        result = marked.copy()
        for calls in self.levels[1:]:
            result[calls] |= result[self.parent[calls]]
        return result

    def outermost(self) -> Ints:
        """For each call, the outermost call that it is part of."""
        result = np.arange(len(self))
        for calls in self.levels[1:]:
            result[calls] = result[self.parent[calls]]
        return result


def nesting_order(start: Ints, end: Ints) -> Ints:
    return np.lexsort((-end, start))


def per_call(call: Ints, values: Floats | Ints, count: int) -> Floats:
    """Sums values by their call, leaving out those of no call."""
    return np.bincount(call + 1, values, minlength=count + 1)[1:].astype(np.float64, copy=False)


def signed(values: Ints) -> Ints:
    """Times as int64. One that is too large for that stays the latest possible."""
    clipped: Ints = np.minimum(values, np.iinfo(np.int64).max).astype(np.int64)
    return clipped
