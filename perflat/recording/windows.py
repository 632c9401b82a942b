"""Cuts a recording's time into windows that each fit in memory, and reads one with what was under way at its start."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from perflat.recording import tables
from perflat.recording.events import EVENTS, OPERATORS
from perflat.recording.file import Recording, Records
from perflat.recording.request_events import REQUEST_EVENTS
from perflat.recording.tables import SAMPLES, Source, Switch, Table, TaskEvent

HELPERS_TABLES = (
    SAMPLES, tables.SWITCHES, tables.DISPLACEMENTS, tables.SCHEDSTATS, tables.CPU_CLOCKS, tables.STEALS,
    tables.WAKE_UPS, tables.PAGE_FAULTS, tables.WAIT_OBJECTS,
)  # fmt: skip
PROBES_TABLES = (EVENTS, OPERATORS, REQUEST_EVENTS)
_MOST_ROWS = 1_500_000  # Their analysis takes about 350 MB.
_MARGIN_SHARE = 1 / 24
_ON_CPU = [Source.TIMER, Source.MISSED, Source.POLLED]
_OWN_STATE = [*_ON_CPU, Source.BLOCKED, Source.AWAITING]


def most_rows() -> int:
    """In one window. The variable lets tests give a short recording many windows."""
    return int(os.environ.get("PERFLAT_WINDOW_ROWS", _MOST_ROWS))


class TimeWindow(NamedTuple):
    """It accounts for the time from `start_ns` to `end_ns`, and sees a margin on either side."""

    first_ns: int
    start_ns: int
    end_ns: int
    last_ns: int


class Planner:
    """Goes by the index alone. It takes each block's rows to be spread evenly over the block's time."""

    def __init__(
        self, recording: Recording, start_ns: int, end_ns: int, counted: Collection[Table], most_rows: int
    ) -> None:
        self.whole, self._most_rows = TimeWindow(start_ns, start_ns, end_ns, end_ns), most_rows
        earliest_ns, latest_ns, counts = map(np.concatenate, zip(*map(recording.blocks, counted), strict=True))
        self.fits_in_one = counts.sum() <= most_rows or end_ns == start_ns
        begins_ns = np.clip(earliest_ns, start_ns, max(end_ns - 1, start_ns))
        ends_ns = np.maximum(np.minimum(latest_ns, end_ns), begins_ns + 1)
        # The last block is of one row over all the time, so that the count always rises.
        begins_ns, ends_ns, counts = (
            np.append(begins_ns, start_ns),
            np.append(ends_ns, end_ns + 1),
            np.append(counts, 1),
        )
        edges_ns, place = np.unique(np.append(begins_ns, ends_ns), return_inverse=True)
        rates = counts / (ends_ns - begins_ns)
        rate = np.maximum(np.cumsum(np.bincount(place, np.append(rates, -rates)))[:-1], rates[-1])
        self._offsets_ns, self._rows = edges_ns - start_ns, np.append(0, np.cumsum(rate * np.diff(edges_ns)))

    def windows(self, start_ns: int, end_ns: int) -> list[TimeWindow]:
        """In order of time, each with as many rows."""
        low, high = self._rows_until(start_ns), self._rows_until(end_ns)
        cuts = np.linspace(low, high, math.ceil((high - low) / self._most_rows) + 1)[1:-1]
        return self.cut_at([start_ns, *(min(max(self._time_of(cut), start_ns), end_ns) for cut in cuts), end_ns])

    def leading_up_to(self, time_ns: int) -> list[TimeWindow]:
        """Those of all earlier time. The last are small, for whoever needs to look only a little way back."""
        rows = self._rows_until(time_ns)
        cuts_ns = [min(self._time_of(rows - self._most_rows * share), time_ns) for share in (1 / 4, 1 / 16)]
        return [*self.windows(self.whole.start_ns, cuts_ns[0]), *self.cut_at([*cuts_ns, time_ns])]

    def joined_where_near(self, ranges_ns: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        """Sorted ranges, with the gaps closed that would cost more to skip than to read."""
        joined: list[tuple[int, int]] = []
        for start_ns, end_ns in ranges_ns:
            if joined and self._rows_until(start_ns) - self._rows_until(joined[-1][1]) < self._most_rows / 4:
                start_ns = joined.pop()[0]
            joined.append((start_ns, end_ns))
        return joined

    def cut_at(self, edges_ns: Sequence[int]) -> list[TimeWindow]:
        margin_rows = self._most_rows * _MARGIN_SHARE
        return [
            TimeWindow(
                min(self._time_of(self._rows_until(start_ns) - margin_rows), start_ns),
                start_ns,
                end_ns,
                max(self._time_of(self._rows_until(end_ns) + margin_rows), end_ns),
            )
            for start_ns, end_ns in pairwise(edges_ns)
            if end_ns > start_ns
        ]

    def _rows_until(self, time_ns: int) -> float:
        return float(np.interp(time_ns - self.whole.start_ns, self._offsets_ns, self._rows))

    def _time_of(self, rows: float) -> int:
        return min(self.whole.start_ns + round(float(np.interp(rows, self._rows, self._offsets_ns))), self.whole.end_ns)


class WindowReader:
    """One read serves a wait of any length, so a window also gets each living thread's last rows from before it."""

    def __init__(self, recording: Recording, whole: TimeWindow, windows: Iterable[TimeWindow]) -> None:
        self._recording, self._whole = recording, whole
        cuts_ns = np.unique([window.first_ns for window in windows if window.first_ns > whole.first_ns])
        carried = (SAMPLES, tables.WAIT_OBJECTS, tables.SCHEDSTATS, tables.TASKS)
        self._last = {table: _last_rows(recording, table, cuts_ns) for table in carried if len(cuts_ns)}

    def read(self, window: TimeWindow) -> Recording:
        if window == self._whole:
            return self._recording
        # What lies beyond the recorded time belongs to the windows at its edges.
        first_ns = window.first_ns if window.first_ns > self._whole.first_ns else 0
        last_ns = window.last_ns if window.last_ns < self._whole.last_ns else 1 << 62
        rows = {table: list(self._recording.batches(table, first_ns, last_ns)) for table in HELPERS_TABLES}
        if first_ns:
            earlier = {table: _latest(last[last["time_ns"] < first_ns]) for table, last in self._last.items()}
            tasks = earlier.pop(tables.TASKS)
            earlier[SAMPLES] = _still_true(earlier[SAMPLES])
            for table, last in earlier.items():
                rows[table].insert(0, last[~np.isin(last["tid"], tasks["tid"][tasks["event"] == TaskEvent.EXIT])])
        joined = {table: np.concatenate([np.zeros(0, table.dtype), *rows.pop(table)]) for table in HELPERS_TABLES}
        if first_ns and self._recording.row_count(tables.SWITCHES):
            running = _running_throughout(joined[SAMPLES], joined[tables.SWITCHES], earlier[SAMPLES], first_ns)
            joined[tables.SWITCHES] = np.concatenate([running, joined[tables.SWITCHES]])
        return self._recording.with_tables(joined)


def _last_rows(recording: Recording, table: Table, cuts_ns: Records) -> Records:
    """Those that can be their thread's last before one of the cuts."""
    parts, fresh_count = [np.zeros(0, table.dtype)], 0

    def thinned(rows: Records) -> Records:
        return _latest(rows, np.searchsorted(cuts_ns, rows["time_ns"].astype(np.int64), "right"))

    for rows in recording.batches(table, 0, int(cuts_ns[-1]) - 1):
        parts.append(thinned(rows[np.isin(rows["source"], _OWN_STATE)] if table is SAMPLES else rows))
        fresh_count += len(parts[-1])
        if fresh_count > len(parts[0]):
            parts, fresh_count = [thinned(np.concatenate(parts))], 0
    return np.concatenate(parts)


def _latest(rows: Records, stretch: Records | int = 0) -> Records:
    """The last of each stretch, thread and source."""
    source = rows["source"] if "source" in (rows.dtype.names or ()) else 0
    keys = (np.asarray(stretch, np.int64) << 32 | rows["tid"]) << 3 | source
    order = np.argsort(rows["time_ns"], kind="stable")
    return rows.take(order[~pd.Index(keys[order]).duplicated("last")])


def _still_true(samples: Records) -> Records:
    """A read is stale once its thread has been seen again. A last sample on a CPU stays as its best known stack."""
    seen_ns = pd.Series(samples["time_ns"]).groupby(samples["tid"]).transform("max").to_numpy()
    return samples.compress((samples["time_ns"] == seen_ns) | (samples["source"] == Source.TIMER))


def _running_throughout(samples: Records, switches: Records, earlier: Records, first_ns: int) -> Records:
    """A switch-in for each thread that has been seen before, has samples, and never leaves its CPU."""
    on_cpu = samples[np.isin(samples["source"], _ON_CPU) & (samples["time_ns"] >= first_ns)]
    on_cpu = _latest(on_cpu[np.isin(on_cpu["tid"], np.setdiff1d(earlier["tid"], pd.unique(switches["tid"])))])
    on_cpu = on_cpu[np.unique(on_cpu["tid"], return_index=True)[1]]
    rows = np.zeros(len(on_cpu), tables.SWITCHES.dtype)
    rows["time_ns"], rows["tid"], rows["cpu"], rows["event"] = first_ns, on_cpu["tid"], on_cpu["cpu"], Switch.IN
    return rows
