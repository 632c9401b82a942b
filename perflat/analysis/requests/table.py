"""Lists a whole run's requests from their first and last events, which may come in any order."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, lookup
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Threads
from perflat.analysis.ingest.threads import ThreadFinder
from perflat.recording.file import Records
from perflat.recording.request_events import REQUEST_EVENTS, Outcome, Queue, RequestEvent

UNKNOWN_TEXT = "[unknown]"


@dataclass
class Requests(Columns):
    """In the order in which they began. Users know the whole run's row i as request i + 1."""

    key: Ints  # What its events call it.
    name: Ints  # An index into the run's texts, as is `error`.
    error: Ints
    outcome: Ints
    thread: Ints  # Where it began: a row of Threads, or -1.
    start_ns: Ints  # When it reached the server, where that is known.
    begin_ns: Ints  # When its handler started.
    end_ns: Ints
    is_arrival_known: Mask
    arrived_at_loop: Mask  # Else it lay in the server until its handler started.

    @property
    def latency_seconds(self) -> Floats:
        seconds: Floats = (self.end_ns - self.start_ns) / 1e9
        return seconds


class RequestLister:
    def __init__(self, window: Window) -> None:
        self._window = window
        kinds = RequestEvent.BEGIN, RequestEvent.END, RequestEvent.ARRIVED
        self._events = {kind: [np.zeros(0, REQUEST_EVENTS.dtype)] for kind in kinds}
        self._keys_without_begin = [np.zeros(0, np.uint64)]

    def add(self, records: Records) -> None:
        time_ns = records["time_ns"]
        counts = (records["request"] != 0) & (time_ns >= self._window.start_ns) & (time_ns <= self._window.end_ns)
        for kind, parts in self._events.items():
            parts.append(records.compress(counts & (records["kind"] == kind)))
        keys = pd.Index(pd.unique(records["request"][counts]))
        self._keys_without_begin.append(keys[~keys.isin(self._events[RequestEvent.BEGIN][-1]["request"])].to_numpy())

    def finish(self, threads: Threads, texts: Mapping[int, str]) -> tuple[Requests, list[str], int]:
        """Also returns their texts, of which the first is empty, and how many began before the recording did."""
        begins = np.concatenate(self._events.pop(RequestEvent.BEGIN))
        order = np.lexsort((begins["request"], begins["time_ns"]))
        begins = begins.take(order[~pd.Index(begins["request"][order]).duplicated()])
        key, name, tid = (begins[field].copy() for field in ("request", "first", "tid"))
        keys, begin_ns = pd.Index(key), begins["time_ns"].astype(np.int64)
        del begins
        thread = ThreadFinder(threads, self._window).rows(tid, begin_ns)

        end_ns = np.maximum(self._latest_ends(threads, thread), begin_ns)
        error, outcome = np.zeros_like(name), np.full(len(key), Outcome.OPEN, np.int8)
        rows, ends = self._latest_first(RequestEvent.END, keys, begin_ns, np.full(len(key), self._window.end_ns))
        name[rows], error[rows], end_ns[rows] = ends["first"], ends["second"], ends["time_ns"]
        outcome[rows] = np.minimum(ends["detail"], Outcome.CANCELLED)
        del ends

        start_ns, is_known, at_loop = begin_ns.copy(), np.zeros(len(key), bool), np.zeros(len(key), bool)
        rows, arrivals = self._latest_first(RequestEvent.ARRIVED, keys, begin_ns, end_ns)
        start_ns[rows] = np.clip(arrivals["first"].astype(np.int64), self._window.start_ns, begin_ns[rows])
        is_known[rows[arrivals["second"] == 1]], at_loop[rows] = True, arrivals["detail"] == Queue.LOOP
        del arrivals

        numbers = {"": 0}
        name_number, error_number = (numbered(ids, texts, numbers) for ids in (name, error))
        missed = np.sum(keys.get_indexer(pd.Index(pd.unique(np.concatenate(self._keys_without_begin)))) < 0)
        columns = key, name_number, error_number, outcome, thread, start_ns, begin_ns, end_ns
        return Requests(*columns, is_known, at_loop), list(numbers), int(missed)

    def _latest_first(self, kind: RequestEvent, keys: pd.Index, from_ns: Ints, until_ns: Ints) -> tuple[Ints, Records]:
        """The events within their request's time, and its row. Assigned in this order, each one's first stays."""
        events = np.concatenate(self._events.pop(kind))
        row, time_ns = keys.get_indexer(pd.Index(events["request"])), events["time_ns"].astype(np.int64)
        kept = np.flatnonzero((row >= 0) & (lookup(from_ns, row, 0) <= time_ns) & (time_ns <= lookup(until_ns, row, 0)))
        kept = kept[np.argsort(time_ns[kept], kind="stable")[::-1]]
        return row[kept], events.take(kept)

    def _latest_ends(self, threads: Threads, began_on: Ints) -> Ints:
        """A request that stays open ends with its process."""
        _, process = np.unique(threads.pid, return_inverse=True)
        process_end_ns = np.zeros(len(threads), np.int64)
        np.maximum.at(process_end_ns, process, threads.end_ns)
        return self._window.clip(lookup(process_end_ns[process], began_on, self._window.end_ns))


def numbered(ids: Ints, texts: Mapping[int, str], numbers: dict[str, int]) -> Ints:
    """The number of each id's text. `numbers` gains those that are new to it."""
    codes, distinct = pd.factorize(ids, size_hint=1024)
    found = [texts.get(text, UNKNOWN_TEXT) if text else "" for text in distinct.tolist()]
    result: Ints = np.array([numbers.setdefault(text, len(numbers)) for text in found], np.int32)[codes]
    return result
