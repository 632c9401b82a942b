"""Cuts a recording's time into windows that each fit in memory."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from perflat.recording import tables
from perflat.recording.events import EVENTS, OPERATORS
from perflat.recording.file import Recording
from perflat.recording.request_events import REQUEST_EVENTS
from perflat.recording.tables import SAMPLES, Table

HELPERS_TABLES = (
    SAMPLES, tables.SWITCHES, tables.DISPLACEMENTS, tables.SCHEDSTATS, tables.CPU_CLOCKS, tables.STEALS,
    tables.WAKE_UPS, tables.PAGE_FAULTS, tables.WAIT_OBJECTS,
)  # fmt: skip
PROBES_TABLES = (EVENTS, OPERATORS, REQUEST_EVENTS)
_MOST_ROWS = 1_500_000  # Their analysis takes up to 550 MB.
_WINDOW_SHARE = 1 / 3  # Of that, in a longer recording. It holds two windows at times, and an excerpt.
_MARGIN_SHARE = 1 / 16  # Of a window.


def most_rows() -> int:
    """That a recording of one window has. The variable lets tests give a short recording many windows."""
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
        self.whole, self._window_rows = TimeWindow(start_ns, start_ns, end_ns, end_ns), most_rows * _WINDOW_SHARE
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
        cuts = np.linspace(low, high, math.ceil((high - low) / self._window_rows) + 1)[1:-1]
        return self.cut_at([start_ns, *(min(max(self._time_of(cut), start_ns), end_ns) for cut in cuts), end_ns])

    def leading_up_to(self, time_ns: int) -> list[TimeWindow]:
        """Those of all earlier time. The last are small, for whoever needs to look only a little way back."""
        rows = self._rows_until(time_ns)
        cuts_ns = [min(self._time_of(rows - self._window_rows * share), time_ns) for share in (1 / 4, 1 / 16)]
        return [*self.windows(self.whole.start_ns, cuts_ns[0]), *self.cut_at([*cuts_ns, time_ns])]

    def joined_where_near(self, ranges_ns: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        """Sorted ranges, with the gaps closed that would cost more to skip than to read."""
        joined: list[tuple[int, int]] = []
        for start_ns, end_ns in ranges_ns:
            if joined and self._rows_until(start_ns) - self._rows_until(joined[-1][1]) < self._window_rows / 4:
                start_ns = joined.pop()[0]
            joined.append((start_ns, end_ns))
        return joined

    def cut_at(self, edges_ns: Sequence[int]) -> list[TimeWindow]:
        margin_rows = self._window_rows * _MARGIN_SHARE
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
