"""What all windows share of a run's requests. It takes one pass over their events, and none over the samples.

A request's path depends on all its events. So a window reads on beyond its edges for the short requests that
cross them, and the long ones are followed once for all windows.
"""

from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Threads
from perflat.analysis.ingest.threads import ThreadFinder
from perflat.analysis.requests.following import Trails, follow, joined
from perflat.analysis.requests.pool_jobs import PoolJobs
from perflat.analysis.requests.table import RequestLister, Requests
from perflat.errors import PerflatError
from perflat.recording.events import read_texts
from perflat.recording.file import Recording
from perflat.recording.request_events import REQUEST_EVENTS
from perflat.recording.windows import most_rows

HOW_TO_MARK = (
    'Mark them with `with perflat.request("name"):`, perflat.ASGIMiddleware or perflat.WSGIMiddleware, '
    "and start the program under `perflat record`."
)
_NAMES_LISTED = 10
_READ_BEYOND_SHARE = 1 / 8  # Of a window's rows.
_TICKS_OF_A_LONG_REQUEST = 32


class RunRequests:
    def __init__(self, recording: Recording, threads: Threads, window: Window) -> None:
        self.recording, self.threads, self.window = recording, threads, window
        self._finder, lister = ThreadFinder(threads, window), RequestLister(window)
        rows_per_tick = int(most_rows() * _READ_BEYOND_SHARE / _TICKS_OF_A_LONG_REQUEST) + 1
        self.pool_jobs = PoolJobs(recording, self._finder, rows_per_tick * _TICKS_OF_A_LONG_REQUEST)
        ticks_ns = [np.zeros(0, np.int64)]
        for records in recording.batches(REQUEST_EVENTS):
            lister.add(records)
            self.pool_jobs.add(records)
            ticks_ns.append(records["time_ns"][::rows_per_tick].astype(np.int64))
        self.recorded_texts = read_texts(recording)  # By the ids that the events hold.
        self.requests, self.texts, self._missed_count = lister.finish(threads, self.recorded_texts)
        self.latency_seconds = self.requests.latency_seconds
        clock = np.sort(np.concatenate(ticks_ns))
        ticks = np.searchsorted(clock, self.requests.end_ns) - np.searchsorted(clock, self.requests.begin_ns)
        self._is_long = ticks > _TICKS_OF_A_LONG_REQUEST

    def touching(self, window: Window) -> Ints:
        """Both of its ends count."""
        return np.flatnonzero((self.requests.start_ns <= window.end_ns) & (self.requests.end_ns >= window.start_ns))

    def trails(self, window: Window) -> Trails:
        rows = self.touching(window)
        parts = follow(self.recording, self._finder, self.requests, rows[~self._is_long[rows]])
        found = [part.during(window) for part in parts]
        if self._is_long[rows].any():
            found += [part.during(window) for part in self._long_trails]
        return joined(found)

    @cached_property
    def _long_trails(self) -> list[Trails]:
        return list(follow(self.recording, self._finder, self.requests, np.flatnonzero(self._is_long)))

    def by_name(self, rows: Ints) -> dict[str, Ints]:
        return by_name(self.requests, self.texts, rows)

    def tail(self, rows: Ints, percentile: float) -> Ints:
        """Those of the requests that are at least as slow as that percentile of them."""
        latency = self.latency_seconds[rows]
        return rows[latency >= np.percentile(latency, percentile)]

    def select(self, name: str | None, request_id: int | None, tail: float | None) -> Ints:
        """The rows that the filters leave. The tail is taken within each name."""
        recording = self.recording.name
        if not len(self.requests):
            raise PerflatError(f"{recording} holds no requests. {HOW_TO_MARK}")
        groups = self.by_name(np.arange(len(self.requests)))
        if name is not None and name not in groups:
            listed = ", ".join(map(repr, list(groups)[:_NAMES_LISTED]))
            more = f" and {len(groups) - _NAMES_LISTED} more" if len(groups) > _NAMES_LISTED else ""
            raise PerflatError(f"{recording} has no request named {name!r}. Choose from {listed}{more}.")
        if request_id is not None and not 1 <= request_id <= len(self.requests):
            raise PerflatError(
                f"{recording} has no request {request_id}: its ids run from 1 to {len(self.requests)}. "
                "`perflat requests` shows them."
            )
        chosen = list(groups.values()) if name is None else [groups[name]]
        rows = np.sort(np.concatenate([rows if tail is None else self.tail(rows, tail) for rows in chosen]))
        if request_id is None:
            return rows
        if request_id - 1 not in rows:
            raise PerflatError(f"Request {request_id} does not pass the other request filters. Leave them out.")
        return np.array([request_id - 1])

    def warnings(self, lost_count: int) -> list[str]:
        found = []
        if self._missed_count:
            found.append(
                f"Left out, because they began before the recording did: {self._missed_count:,} of the requests."
            )
        if lost_count:
            found.append(
                f"perflat lost track of {lost_count:,} of the requests, and shows that time as `waiting`. "
                "For a queue of your own, use perflat.hand_over()."
            )
        return found


def by_name(requests: Requests, texts: list[str], rows: Ints) -> dict[str, Ints]:
    """These requests by their name, the name with the most time first."""
    order = rows[np.argsort(requests.name[rows], kind="stable")]
    names, firsts = np.unique(requests.name[order], return_index=True)
    groups = zip(names.tolist(), np.split(order, firsts[1:]), strict=False)
    ranked = sorted(groups, key=lambda group: -(requests.end_ns[group[1]] - requests.start_ns[group[1]]).sum())
    return {texts[name]: rows for name, rows in ranked}
