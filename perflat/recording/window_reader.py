"""Reads one window of a recording, with what was under way at its start."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from perflat.recording import tables
from perflat.recording.file import Recording, Records
from perflat.recording.tables import SAMPLES, Source, Switch, Table, TaskEvent
from perflat.recording.windows import HELPERS_TABLES, TimeWindow

_ON_CPU = [Source.TIMER, Source.MISSED, Source.POLLED]
_OWN_STATE = [*_ON_CPU, Source.BLOCKED, Source.AWAITING]


class WindowReader:
    """One read serves a wait of any length, so a window also gets each living thread's last rows from before it."""

    def __init__(self, recording: Recording, whole: TimeWindow, windows: Iterable[TimeWindow]) -> None:
        self._recording, self._whole = recording, whole
        cuts_ns = np.unique([window.first_ns for window in windows if window.first_ns > whole.first_ns])
        carried = (SAMPLES, tables.WAIT_OBJECTS, tables.SCHEDSTATS, tables.TASKS)
        self._last_rows = {table: _LastRows(recording, table, cuts_ns) for table in carried if len(cuts_ns)}

    def read(self, window: TimeWindow) -> Recording:
        if window == self._whole:
            return self._recording
        # What lies beyond the recorded time belongs to the windows at its edges.
        first_ns = window.first_ns if window.first_ns > self._whole.first_ns else 0
        last_ns = window.last_ns if window.last_ns < self._whole.last_ns else 1 << 62
        earlier = self._rows_before(first_ns) if first_ns else {}
        rows = {
            table: _joined(table, [*earlier.get(table, []), *self._recording.batches(table, first_ns, last_ns)])
            for table in HELPERS_TABLES
        }
        if first_ns and self._recording.row_count(tables.SWITCHES):
            running = _running_throughout(rows[SAMPLES], rows[tables.SWITCHES], first_ns)
            rows[tables.SWITCHES] = _joined(tables.SWITCHES, [running, rows[tables.SWITCHES]])
        return self._recording.with_tables(rows)

    def _rows_before(self, time_ns: int) -> dict[Table, list[Records]]:
        earlier = {table: last.before(time_ns) for table, last in self._last_rows.items()}
        tasks = earlier.pop(tables.TASKS)
        earlier[SAMPLES], gone = _still_true(earlier[SAMPLES]), tasks["tid"][tasks["event"] == TaskEvent.EXIT]
        return {table: [rows[~np.isin(rows["tid"], gone)]] for table, rows in earlier.items()}


class _LastRows:
    """Each thread's last rows before any of some cuts. To keep them for all would take threads times cuts.

    So it keeps them for a few cuts, and reads on from the nearest for the group of cuts that is in use.
    """

    def __init__(self, recording: Recording, table: Table, cuts_ns: Records) -> None:
        self._recording, self._table = recording, table
        # Whoever asks begins with the last cut, and may need no other.
        firsts = np.arange(len(cuts_ns) - 1, 0, -math.isqrt(len(cuts_ns)))[::-1]
        self._groups = np.split(cuts_ns, firsts)
        self._group_starts_ns = cuts_ns[np.append(0, firsts)]
        self._coarse = self._read(0, self._group_starts_ns)
        self._group, self._fine = -1, self._coarse

    def before(self, cut_ns: int) -> Records:
        if (group := int(np.searchsorted(self._group_starts_ns, cut_ns, "right")) - 1) != self._group:
            since_ns, self._group = int(self._group_starts_ns[group]), group
            older = _latest(self._coarse[self._coarse["time_ns"] < since_ns])
            self._fine = _joined(self._table, [older, self._read(since_ns, self._groups[group])])
        return _latest(self._fine[self._fine["time_ns"] < cut_ns])

    def _read(self, since_ns: int, cuts_ns: Records) -> Records:
        parts, fresh_count = [np.zeros(0, self._table.dtype)], 0

        def thinned(rows: Records) -> Records:
            return _latest(rows, np.searchsorted(cuts_ns, rows["time_ns"].astype(np.int64), "right"))

        for rows in self._recording.batches(self._table, since_ns, int(cuts_ns[-1]) - 1):
            parts.append(
                thinned(rows.compress(np.isin(rows["source"], _OWN_STATE)) if self._table is SAMPLES else rows)
            )
            fresh_count += len(parts[-1])
            if fresh_count > len(parts[0]):
                parts, fresh_count = [thinned(_joined(self._table, parts))], 0
        return _joined(self._table, parts)


def _joined(table: Table, parts: Iterable[Records]) -> Records:
    """numpy would copy packed records field by field."""
    joined: Records = np.frombuffer(b"".join(rows.tobytes() for rows in parts), table.dtype)
    return joined


def _latest(rows: Records, stretch: Records | int = 0) -> Records:
    """The last of each stretch, thread and source."""
    source = rows["source"] if "source" in (rows.dtype.names or ()) else 0
    keys = (np.asarray(stretch, np.int64) << 32 | rows["tid"]) << 3 | source
    order = np.argsort(rows["time_ns"], kind="stable")
    latest: Records = rows.take(order[~pd.Index(keys[order]).duplicated("last")])
    return latest


def _still_true(samples: Records) -> Records:
    """A read is stale once its thread has been seen again. A last sample on a CPU stays as its best known stack."""
    seen_ns = pd.Series(samples["time_ns"]).groupby(samples["tid"]).transform("max").to_numpy()
    return samples.compress((samples["time_ns"] == seen_ns) | (samples["source"] == Source.TIMER))


def _running_throughout(samples: Records, switches: Records, first_ns: int) -> Records:
    """A switch-in for each thread that has been seen before, has samples, and never leaves its CPU."""
    is_earlier = samples["time_ns"] < first_ns
    unswitched = np.setdiff1d(samples["tid"][is_earlier], pd.unique(switches["tid"]))
    on_cpu = samples.compress(np.isin(samples["source"], _ON_CPU) & ~is_earlier & np.isin(samples["tid"], unswitched))
    on_cpu = on_cpu[np.unique(on_cpu["tid"], return_index=True)[1]]
    rows = np.zeros(len(on_cpu), tables.SWITCHES.dtype)
    rows["time_ns"], rows["tid"], rows["cpu"], rows["event"] = first_ns, on_cpu["tid"], on_cpu["cpu"], Switch.IN
    return rows
