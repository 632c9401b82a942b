"""Reads the rows of regions and operators for a stretch of time, with all from elsewhere that bears on it.

Time is cut into cells. Most calls begin and end in one. A pass over the recording keeps the other events, the
*loose* ones, so that a replay of some cells and of their share of those gives what a replay of the whole run would.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Threads
from perflat.analysis.marks.nesting import Axis, signed
from perflat.analysis.marks.pairing import MarkEvents
from perflat.recording import windows
from perflat.recording.events import EVENTS, OPERATORS, Event, OperatorKind, read_texts
from perflat.recording.file import Recording, Records
from perflat.recording.stored import FOREVER_NS
from perflat.recording.tables import Table

MARKS_TABLES = (EVENTS, OPERATORS)
_CELLS_PER_WINDOW = 16


class MarkedRows:
    """All windows of a recording share it. It reads nothing until it is asked."""

    def __init__(self, recording: Recording, threads: Threads, run: Window) -> None:
        self._recording, self._threads, self._run = recording, threads, run

    @cached_property
    def texts(self) -> dict[int, str]:
        return read_texts(self._recording)

    @cached_property
    def cuts_ns(self) -> Ints:
        """Between the cells."""
        run, rows_per_cell = self._run, max(windows.most_rows() // _CELLS_PER_WINDOW, 1)
        planner = windows.Planner(self._recording, run.start_ns, run.end_ns, MARKS_TABLES, rows_per_cell)
        cells = [] if planner.fits_in_one else planner.windows(run.start_ns, run.end_ns)
        return np.array([cell.start_ns for cell in cells[1:]], np.int64)

    def axis(self, window: Window) -> Axis:
        return Axis(self._threads, self._unknown_tids, window)

    def reach(self, window: Window, spare_cells: int) -> Window:
        """The whole cells that hold the window, and some on either side."""
        first, last = np.searchsorted(self.cuts_ns, [window.start_ns, window.end_ns - 1], "right").tolist()
        return self._cells(max(first - spare_cells, 0), last + spare_cells)

    def operators(self, reach: Window, kind: OperatorKind | None = None) -> Records:
        batches = self._recording.batches(OPERATORS, reach.start_ns, reach.end_ns)
        return _joined(OPERATORS, (rows if kind is None else rows.compress(rows["kind"] == kind) for rows in batches))

    def has_operator_around(self, tid: int, outer: Window, inner: Window) -> bool:
        """Whether the thread has a call within the outer one that is not within the inner one."""
        for start_ns, end_ns in ((outer.start_ns, inner.start_ns), (inner.end_ns, outer.end_ns)):
            for rows in self._recording.batches(OPERATORS, start_ns, end_ns):
                calls = rows[(rows["tid"] == tid) & (rows["kind"] <= OperatorKind.PLACED_OPERATOR)]
                since_ns, until_ns = signed(calls["start_ns"]), signed(calls["end_ns"])
                is_child = (since_ns >= outer.start_ns) & (since_ns < outer.end_ns) & (until_ns <= outer.end_ns)
                is_child &= until_ns - since_ns < outer.end_ns - outer.start_ns
                is_beside = (since_ns < inner.start_ns) | (since_ns >= inner.end_ns) | (until_ns > inner.end_ns)
                if (is_child & is_beside).any():
                    return True
        return False

    def events(self, reach: Window) -> Records:
        own = self._own_events(reach)
        if reach == Window(0, FOREVER_NS):
            return own
        loose, partner, until_ns = self._loose
        is_needed = (loose.time_ns <= reach.end_ns) & (until_ns >= reach.start_ns)
        if len(loose.turns):
            begins = loose.begins_of(MarkEvents(loose.axis, own).mentioned_id)
            is_needed[begins[begins >= 0]] = True
            is_needed[self._turns_at_edges(loose, reach, is_needed)] = True
        is_needed = _with_context(loose, partner, is_needed)
        is_needed &= (loose.time_ns < reach.start_ns) | (loose.time_ns > reach.end_ns)
        return _joined(EVENTS, [loose.events[is_needed], own])

    def _own_events(self, reach: Window) -> Records:
        return _joined(EVENTS, self._recording.batches(EVENTS, reach.start_ns, reach.end_ns))

    def _cells(self, first: int, last: int) -> Window:
        """Both ends count. What lies beyond the recorded time belongs to the cells at its edges."""
        cuts_ns = self.cuts_ns
        return Window(
            int(cuts_ns[first - 1]) if first else 0, int(cuts_ns[last]) - 1 if last < len(cuts_ns) else FOREVER_NS
        )

    @cached_property
    def _unknown_tids(self) -> Ints:
        """The helper may miss a brief thread, or know it by another id. Its calls still have their times."""
        tids = np.zeros(0, np.int64)
        for table in MARKS_TABLES:
            for rows in self._recording.batches(table):
                tids = np.union1d(tids, pd.unique(rows["tid"]))
        tids = np.setdiff1d(tids, self._threads.tid)
        if (len(self._threads) + len(tids)) * self._run.stride >= 1 << 62:
            raise self._recording.damaged("its threads times its length pass the limit of 140 years")
        return tids

    @cached_property
    def _loose(self) -> tuple[MarkEvents, Ints, Ints]:
        """With each one's partner, and for a begin the time at which its call ends."""
        axis, parts, wanted_ids = self.axis(self._run), [], np.zeros(0, np.uint64)
        # Backwards, as a task may name a call that ended long ago.
        for number in reversed(range(len(self.cuts_ns) + 1)):
            marks = MarkEvents(axis, self._own_events(cell := self._cells(number, number)))
            partner = _both_ways(marks.plain_closing())
            is_loose = (partner < 0) & (marks.kind != Event.TASK_RESUME) & (marks.kind != Event.TASK_SUSPEND)
            if marks.is_in_loop.any():
                begins = marks.begins_of(wanted_ids)
                is_loose[begins[begins >= 0]] = True
                is_loose[self._turns_at_edges(marks, cell, is_loose)] = True
                is_loose = _with_context(marks, partner, is_loose)
                wanted_ids = np.union1d(wanted_ids[begins < 0], marks.mentioned_id[marks.mentioned < 0])
            parts.append(marks.events[is_loose])
        loose = MarkEvents(axis, _joined(EVENTS, reversed(parts)))
        closing, until_ns = loose.closing(), loose.time_ns.copy()
        begins = np.append(np.flatnonzero(loose.kind == Event.BEGIN), loose.task_begins)
        until_ns[begins] = loose.end_ns(begins, closing)
        return loose, _both_ways(closing), until_ns

    def _turns_at_edges(self, marks: MarkEvents, reach: Window, is_crossing: Mask) -> Ints:
        """They say which task a loop was in at the edges, and when each call began that crosses one."""
        axis, turns = marks.axis, marks.turns
        threads, begins = np.unique(marks.thread[turns]), is_crossing & (marks.kind == Event.BEGIN)
        calls = self.operators(reach)
        calls = calls[(calls["start_ns"] < reach.start_ns) | (calls["end_ns"] > reach.end_ns)]
        start_ns = signed(calls["start_ns"])
        moments = [
            axis.window.key(threads, np.full(len(threads), reach.start_ns - 1)),
            axis.window.key(threads, np.full(len(threads), reach.end_ns)),
            axis.window.key(marks.thread[begins], marks.time_ns[begins]),
            axis.window.key(axis.threads(calls["tid"], start_ns), start_ns),
        ]
        position = axis.window.key(marks.thread[turns], marks.time_ns[turns])
        after = np.searchsorted(position, np.concatenate(moments), "right")
        found = np.append(after - 1, after)
        return turns[found[(found >= 0) & (found < len(turns))]]


def _joined(table: Table, parts: Iterable[Records]) -> Records:
    found = [rows for rows in parts if len(rows)] or [np.zeros(0, table.dtype)]
    # As bytes, because numpy would copy field by field.
    whole_rows = np.dtype((np.void, table.dtype.itemsize))
    return found[0] if len(found) == 1 else np.concatenate([rows.view(whole_rows) for rows in found]).view(table.dtype)


def _both_ways(closing: Ints) -> Ints:
    partner, begins = closing.copy(), np.flatnonzero(closing >= 0)
    partner[closing[begins]] = begins
    return partner


def _with_context(marks: MarkEvents, partner: Ints, is_chosen: Mask) -> Mask:
    """Adds the other end of each call, and the calls that the events are inside of."""
    is_chosen, fresh = is_chosen.copy(), np.flatnonzero(is_chosen)
    while len(fresh):
        fresh = np.union1d(partner[fresh], marks.mentioned[fresh])
        fresh = fresh[(fresh >= 0) & ~is_chosen[fresh]]
        is_chosen[fresh] = True
    return is_chosen
