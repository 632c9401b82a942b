"""Finds the event that ends each call of a region."""

from functools import cached_property

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, Mask, group_rows, lookup
from perflat.analysis.marks.nesting import Axis, signed
from perflat.recording.events import Event
from perflat.recording.file import Records


class MarkEvents:
    """Rows of EVENTS, and how they refer to one another. Each property has a value for each row."""

    def __init__(self, axis: Axis, events: Records) -> None:
        self.axis, self.events = axis, events
        self.kind, self.time_ns = np.ascontiguousarray(events["kind"]), signed(events["time_ns"])
        self.thread = axis.threads(events["tid"], self.time_ns)
        self.is_in_loop: Mask = self.kind < Event.BEGIN

    @cached_property
    def task_begins(self) -> Ints:
        rows = np.flatnonzero(self.kind == Event.BEGIN_IN_LOOP)
        begins: Ints = rows[~pd.Index(self.events["subject"][rows]).duplicated()]
        return begins

    @cached_property
    def mentioned_id(self) -> Ints:
        """Of the call that an event in a loop happens inside of, or ends. Otherwise 0."""
        events = self.events
        return np.where(self.kind == Event.BEGIN_IN_LOOP, events["link"], events["subject"]) * self.is_in_loop

    def begins_of(self, call_ids: Ints) -> Ints:
        """Rows, or -1."""
        begins = self.task_begins
        return lookup(begins, pd.Index(self.events["subject"][begins]).get_indexer(pd.Index(call_ids)), -1)

    @cached_property
    def mentioned(self) -> Ints:
        """The row at which that call began, or -1. A forked child is inside none of its parent's calls."""
        found, rows = np.full(len(self.kind), -1), np.flatnonzero(self.is_in_loop)
        begin = self.begins_of(self.mentioned_id[rows])
        found[rows] = np.where(self.thread[begin] == self.thread[rows], begin, -1)
        return found

    @cached_property
    def turns(self) -> Ints:
        """The rows that say which call a loop is in from then on, by thread and time."""
        rows = np.flatnonzero(self.is_in_loop)
        if len(rows):
            rows = rows[(self.kind[rows] != Event.END_IN_LOOP) | (self.mentioned[rows] >= 0)]
        return rows[np.lexsort((self.time_ns[rows], self.thread[rows]))]

    @property
    def is_end_by_name(self) -> Mask:
        """It came in another task than its call's, and does not know the call's id."""
        is_by_name: Mask = (self.kind == Event.END_IN_LOOP) & (self.events["subject"] == 0)
        return is_by_name

    def plain_closing(self) -> Ints:
        """The ends that need no look at other threads, or at any time outside the call. Otherwise -1."""
        closing = self._closing_by_id()
        rows = np.flatnonzero((self.kind == Event.BEGIN) | (self.kind == Event.END))
        if (is_by_name := self.is_end_by_name).any():
            rows = rows[~np.isin(self.events["name"][rows], self.events["name"][is_by_name])]
        self._pair(closing, rows, self.thread[rows])
        return closing

    def closing(self) -> Ints:
        """The row of each begin's end, and otherwise -1."""
        closing, strays = self._closing_by_id(), np.flatnonzero(self.is_end_by_name)
        rows = np.append(self.task_begins[closing[self.task_begins] < 0], strays)
        rows = self._pair(closing, rows, np.zeros(len(rows), np.int8))
        # A region may have begun before its thread had a hub for greenlets, and then ends as if in a task.
        strays = rows[self.kind[rows] == Event.END_IN_LOOP]
        rows = np.append(np.flatnonzero((self.kind == Event.BEGIN) | (self.kind == Event.END)), strays)
        rows = self._pair(closing, rows, self.thread[rows])
        # A forked child also leaves the regions that it was born in, and must not end its parent's calls.
        self._pair(closing, rows, self.axis.pids(self.thread[rows]))
        return closing

    def end_ns(self, begins: Ints, closing: Ints) -> Ints:
        """A call that never ended lasts as long as its thread."""
        end_ns = self.time_ns[closing[begins]]
        unfinished = np.flatnonzero(closing[begins] < 0)
        end_ns[unfinished] = self.axis.lifetimes_ns(self.thread[begins[unfinished]])[1]
        return np.maximum(end_ns, self.time_ns[begins])

    def _closing_by_id(self) -> Ints:
        closing, ends = np.full(len(self.kind), -1), np.flatnonzero(self.kind == Event.END_IN_LOOP)
        if len(ends):
            ends = ends[self.mentioned[ends] >= 0]
            closing[self.mentioned[ends]] = ends
        return closing

    def _pair(self, closing: Ints, rows: Ints, place: Ints) -> Ints:
        """Matches the rows of each place and name like brackets, in `closing`. Returns those that are left."""
        group = _narrowest(group_rows(place, self.events["name"][rows])[0])
        order = np.lexsort((self.time_ns[rows], group))
        group, kind = group[order], self.kind[rows[order]]
        is_begin = (kind == Event.BEGIN) | (kind == Event.BEGIN_IN_LOOP)
        depth = np.cumsum(np.where(is_begin, 1, -1)) + ~is_begin
        depth = _narrowest(depth - depth.min(initial=0))
        # At one depth, begins and ends take turns.
        by_depth = np.argsort(depth, kind="stable")
        order, group, depth, is_begin = order[by_depth], group[by_depth], depth[by_depth], is_begin[by_depth]
        pairs = np.flatnonzero(is_begin[:-1] & ~is_begin[1:] & (group[:-1] == group[1:]) & (depth[:-1] == depth[1:]))
        first, second = order[pairs], order[pairs + 1]
        closing[rows[first]] = rows[second]
        is_left = np.ones(len(rows), bool)
        is_left[first] = is_left[second] = False
        return rows[is_left]


def _narrowest(counts: Ints) -> Ints:
    """numpy sorts integers of up to 16 bits in linear time."""
    narrow: Ints = counts.astype(np.min_scalar_type(counts.max(initial=0)))
    return narrow
