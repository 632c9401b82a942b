"""Reads the events of some requests, and finds the legs of their critical paths from start to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Columns, Ints
from perflat.analysis.core.intervals import Window, differs_from_next, differs_from_previous
from perflat.analysis.ingest.threads import ThreadFinder
from perflat.analysis.requests.history import NEVER_NS, Events, replay
from perflat.analysis.requests.legs import Leg, Legs, find_legs
from perflat.analysis.requests.table import Requests
from perflat.recording.file import Recording, Records
from perflat.recording.request_events import REQUEST_EVENTS, Leaving, Outcome, RequestEvent

_BATCH_EVENTS = 1 << 17  # Keeps the temporary arrays small.
_REQUESTS_READ_AT_ONCE = 1 << 17


@dataclass
class BusyIntervals(Columns):
    """Stretches in which a thread worked for a request, or for a pool."""

    busy_for: Ints  # A row of Requests, or a pool's id.
    thread: Ints
    start_ns: Ints
    end_ns: Ints


@dataclass
class Trails:
    """Requests are the whole run's rows, threads are rows of Threads or -1, and sites are still texts' ids."""

    legs: Legs
    activations: BusyIntervals
    lost: Ints  # The requests that ended where they were not followed to.

    def during(self, window: Window) -> "Trails":
        """With the legs and activations that reach into it, uncut."""
        legs, busy = self.legs, self.activations
        return Trails(
            legs.take((legs.start_ns < window.end_ns) & (legs.end_ns > window.start_ns)),
            busy.take((busy.start_ns < window.end_ns) & (busy.end_ns > window.start_ns)),
            self.lost,
        )


def joined(parts: Sequence[Trails]) -> Trails:
    parts = parts or [Trails(Legs.empty(), BusyIntervals.empty(), np.zeros(0, np.int64))]
    return Trails(
        Legs.concatenate([part.legs for part in parts]),
        BusyIntervals.concatenate([part.activations for part in parts]),
        np.concatenate([part.lost for part in parts]),
    )


def follow(recording: Recording, finder: ThreadFinder, requests: Requests, rows: Ints) -> Iterator[Trails]:
    """It reads the time from the first one's begin to the last one's end."""
    for first_row in range(0, len(rows), _REQUESTS_READ_AT_ONCE):
        some = rows[first_row : first_row + _REQUESTS_READ_AT_ONCE]
        records, request, order = _events_of(recording, requests.take(some))
        firsts = np.append(np.flatnonzero(differs_from_previous(request[order])), len(order))
        bounds = np.flatnonzero(differs_from_previous(firsts[:-1] // _BATCH_EVENTS)).tolist()
        for first, last in pairwise([*bounds, len(some)]):
            batch = order[firsts[first] : firsts[last]]
            yield _trails(finder, requests, some[first:last], records.take(batch), request[batch] - first)


def _events_of(recording: Recording, requests: Requests) -> tuple[Records, Ints, Ints]:
    """Records; the request of each; and those from each one's BEGIN to its END, by request and then time."""
    keys, parts, found = pd.Index(requests.key), [], []
    for records in recording.batches(REQUEST_EVENTS, int(requests.begin_ns.min()), int(requests.end_ns.max())):
        row, time_ns = keys.get_indexer(pd.Index(records["request"])), records["time_ns"].astype(np.int64)
        # Work that a request started may outlive it.
        is_within = (row >= 0) & (requests.begin_ns[row] <= time_ns) & (time_ns <= requests.end_ns[row])
        parts.append(records.compress(is_within))
        found.append(row[is_within])
    records, request = np.concatenate(parts), np.concatenate(found)
    del parts, found
    order = np.lexsort((records["time_ns"], request))
    # Other events may share an instant with those two.
    kind, owner, place = records["kind"][order], request[order], np.arange(len(order))
    first, last = np.full((2, len(requests)), len(order))
    begins = np.flatnonzero(kind == RequestEvent.BEGIN)[::-1]
    first[owner[begins]] = begins
    ends = np.flatnonzero((kind == RequestEvent.END) & (place > first[owner]))[::-1]
    last[owner[ends]] = ends
    return records, request, order[(first[owner] <= place) & (place <= last[owner])]


def _trails(finder: ThreadFinder, every: Requests, rows: Ints, records: Records, request: Ints) -> Trails:
    requests = every.take(rows)
    begin_ns, end_ns = requests.begin_ns, requests.end_ns
    columns = (records[name] for name in ("first", "second", "tid", "detail", "kind"))
    events = Events(request, records["time_ns"].astype(np.int64) - begin_ns[request], *columns)
    history = replay(events, end_ns - begin_ns)

    legs, activations = find_legs(history), history.activations
    legs.start_ns, legs.end_ns = (edge + begin_ns[legs.request] for edge in (legs.start_ns, legs.end_ns))
    legs.thread = finder.rows(legs.thread, legs.end_ns)
    legs.extend([_arrivals(requests)])
    legs.request = rows[legs.request]

    origin_ns = begin_ns[activations.request]
    # A thread that blocks for a request does nothing else until it goes on.
    resumed_ns = np.where(differs_from_next(activations.strand), NEVER_NS, np.roll(activations.start_ns, -1))
    until_ns = np.where(activations.leaving == Leaving.BLOCKED, resumed_ns, activations.end_ns)
    start_ns, until_ns = origin_ns + activations.start_ns, np.minimum(origin_ns + until_ns, end_ns[activations.request])
    busy = BusyIntervals(rows[activations.request], finder.rows(activations.tid, start_ns), start_ns, until_ns)
    return Trails(legs, busy, rows[(requests.outcome != Outcome.OPEN) & (history.last < 0)])


def _arrivals(requests: Requests) -> Legs:
    """The time for which requests lay in the server before their handlers started."""
    rows = np.flatnonzero(requests.start_ns < requests.begin_ns)
    early = requests.take(rows)
    leg, none = np.where(early.arrived_at_loop, Leg.LOOP, Leg.SERVER).astype(np.int8), np.zeros(len(rows), np.uint64)
    return Legs(rows, early.start_ns, early.begin_ns, leg, early.thread, none, none.astype(np.int64))
