"""When each pool's threads were busy, in any stretch of a run."""

import numpy as np
import pandas as pd

from perflat.analysis.core.intervals import Window, differs_from_next, differs_from_previous
from perflat.analysis.ingest.threads import ThreadFinder
from perflat.analysis.requests.following import BusyIntervals
from perflat.recording.file import Recording, Records
from perflat.recording.request_events import REQUEST_EVENTS, RequestEvent


class PoolJobs:
    """A job may be of any length, so it keeps each worker's last event before each of some cuts in time."""

    def __init__(self, recording: Recording, finder: ThreadFinder, rows_between_cuts: int) -> None:
        self._recording, self._finder = recording, finder
        earliest_ns, _, counts = recording.blocks(REQUEST_EVENTS)
        order = np.argsort(earliest_ns)
        is_cut = differs_from_previous(np.cumsum(counts[order]) // rows_between_cuts)
        self._cuts_ns = np.append(0, earliest_ns[order][is_cut])
        self._last = [np.zeros(0, REQUEST_EVENTS.dtype)]

    def add(self, records: Records) -> None:
        events = _of_workers(records)
        order = np.argsort(events["time_ns"], kind="stable")
        stretch = np.searchsorted(self._cuts_ns, events["time_ns"][order].astype(np.int64), "right")
        self._last.append(events.take(order[~pd.Index(stretch << 32 | events["tid"][order]).duplicated("last")]))

    def during(self, window: Window) -> BusyIntervals:
        cut_ns = int(self._cuts_ns[self._cuts_ns <= window.start_ns][-1])
        earlier = np.concatenate(self._last)
        read = map(_of_workers, self._recording.batches(REQUEST_EVENTS, cut_ns, window.end_ns))
        events = np.concatenate([earlier.compress(earlier["time_ns"] < cut_ns), *read])
        events = events.take(np.lexsort((events["time_ns"], events["tid"])))
        time_ns, tid = events["time_ns"].astype(np.int64), events["tid"]
        next_ns = np.where(differs_from_next(tid), window.end_ns, np.roll(time_ns, -1))
        jobs = BusyIntervals(events["second"].astype(np.int64), self._finder.rows(tid, time_ns), time_ns, next_ns)
        return jobs.take((events["kind"] == RequestEvent.WORKER_BUSY) & (next_ns > window.start_ns))


def _of_workers(records: Records) -> Records:
    kind = records["kind"]
    return records.compress((kind == RequestEvent.WORKER_BUSY) | (kind == RequestEvent.WORKER_IDLE))
