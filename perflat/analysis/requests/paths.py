"""Reads a recording's requests, and the legs of their critical paths."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup
from perflat.analysis.core.intervals import Window, differs_from_next, differs_from_previous, expand
from perflat.analysis.core.profile import Profile
from perflat.analysis.ingest.threads import ThreadFinder
from perflat.analysis.requests.history import NEVER_NS, Events, replay
from perflat.analysis.requests.legs import Leg, Legs, find_legs
from perflat.recording.file import Records
from perflat.recording.request_events import Leaving, Outcome, Queue, RequestEvent

_BATCH_EVENTS = 1 << 17  # Keeps the temporary arrays small.
UNKNOWN_TEXT = "[unknown]"


@dataclass
class Requests(Columns):
    """In the order in which they began. Users know row i as request i + 1."""

    name: Ints  # An index into Paths.texts, as is `error`.
    error: Ints
    outcome: Ints
    thread: Ints  # Where it began: a row of Threads, or -1.
    start_ns: Ints  # When it reached the server, where that is known.
    end_ns: Ints
    is_arrival_known: Mask


@dataclass
class BusyIntervals(Columns):
    """Stretches in which a thread worked for a request, or for a pool."""

    busy_for: Ints  # A row of Requests, or a pool's id.
    thread: Ints
    start_ns: Ints
    end_ns: Ints


@dataclass
class Paths:
    requests: Requests
    legs: Legs  # By request. A thread is a row of Threads, or -1, and a site an index into `texts`.
    activations: BusyIntervals  # All activations of each request, whether on its critical path or not.
    jobs: BusyIntervals  # When each pool's threads were busy.
    texts: list[str]  # The first is empty.
    warnings: list[str]


@dataclass
class _Batch:
    """Its threads are still tids, and its texts still ids."""

    requests: Requests
    legs: Legs
    activations: BusyIntervals
    unfollowed: int


def read_paths(profile: Profile) -> Paths:
    records = profile.probes.requests
    finder = ThreadFinder(profile.threads, Window(profile.start_ns, profile.end_ns))
    order, firsts, counts, missed = _records_by_request(profile, records)
    limits_ns = _latest_ends(profile, finder, records[order[firsts]])
    bounds = [0, *np.flatnonzero(np.diff(np.cumsum(counts) // _BATCH_EVENTS)).tolist(), len(counts)]
    batches = []
    for first, last in pairwise(bounds):
        request, offset = expand(counts[first:last])
        batch = _read_batch(profile, records[order[firsts[first + request] + offset]], request, limits_ns[first:last])
        batch.legs.request += first
        batch.activations.busy_for += first
        batches.append(batch)
    requests = Requests.concatenate([batch.requests for batch in batches])
    legs = Legs.concatenate([batch.legs for batch in batches])
    activations = BusyIntervals.concatenate([batch.activations for batch in batches])
    warnings = _warnings(missed, sum(batch.unfollowed for batch in batches))
    del batches

    codes, ids = pd.factorize(np.concatenate([np.zeros(1, np.uint64), requests.name, requests.error, legs.site]))
    _, requests.name, requests.error, legs.site = np.split(codes, np.cumsum([1, len(requests), len(requests)]))
    texts = ["", *(profile.probes.texts.get(text, UNKNOWN_TEXT) for text in ids[1:].tolist())]
    paths = Paths(requests, legs, activations, _pool_jobs(profile, records), texts, warnings)
    for table in (requests, activations, paths.jobs):
        table.thread = finder.rows(table.thread, table.start_ns)
    legs.thread = finder.rows(legs.thread, legs.end_ns)
    return paths


def _records_by_request(profile: Profile, records: Records) -> tuple[Ints, Ints, Ints, int]:
    """The records' order; each request's first place in that and its count; how many began early."""
    order = np.flatnonzero((records["request"] != 0) & (records["time_ns"] <= profile.end_ns))
    order = order[np.lexsort((records["time_ns"][order], records["request"][order]))]
    firsts = np.flatnonzero(differs_from_previous(records["request"][order]))
    stops = np.append(firsts, len(order))[1:]
    begin_ns = records["time_ns"][order[firsts]]
    is_whole = (records["kind"][order[firsts]] == RequestEvent.BEGIN) & (begin_ns >= profile.start_ns)
    missed = int(np.sum(~is_whole & (records["time_ns"][order[stops - 1]] >= profile.start_ns)))
    # Work that a request started may outlive it.
    ends = np.append(np.flatnonzero(records["kind"][order] == RequestEvent.END), len(order))
    stops = np.minimum(stops, ends[np.searchsorted(ends, firsts)] + 1)
    rows = np.flatnonzero(is_whole)[np.argsort(begin_ns[is_whole], kind="stable")]
    return order, firsts[rows], (stops - firsts)[rows], missed


def _latest_ends(profile: Profile, finder: ThreadFinder, begins: Records) -> Ints:
    """A request that stays open ends with its process."""
    threads = profile.threads
    _, process = np.unique(threads.pid, return_inverse=True)
    process_end_ns = np.zeros(len(threads), np.int64)
    np.maximum.at(process_end_ns, process, threads.end_ns)
    began_on = finder.rows(begins["tid"], begins["time_ns"].astype(np.int64))
    limits_ns: Ints = np.minimum(lookup(process_end_ns[process], began_on, profile.end_ns), profile.end_ns)
    return limits_ns


def _read_batch(profile: Profile, records: Records, request: Ints, limits_ns: Ints) -> _Batch:
    time_ns, is_first = records["time_ns"].astype(np.int64), differs_from_previous(request)
    begins, lasts, begin_ns = records[is_first], records[np.roll(is_first, -1)], time_ns[is_first]
    has_ended = lasts["kind"] == RequestEvent.END
    last_ns = lasts["time_ns"].astype(np.int64)
    end_ns = np.where(has_ended, last_ns, np.maximum(limits_ns, begin_ns))
    columns = (records[name] for name in ("first", "second", "tid", "detail", "kind"))
    events = Events(request, np.minimum(time_ns, end_ns[request]) - begin_ns[request], *columns)
    history = replay(events, end_ns - begin_ns)

    legs, activations = find_legs(history), history.activations
    legs.start_ns, legs.end_ns = (edge + begin_ns[legs.request] for edge in (legs.start_ns, legs.end_ns))
    arrivals = _arrivals(profile, events, begins)
    legs.extend([arrivals])
    legs.reorder(np.lexsort((legs.start_ns, legs.request)))
    start_ns = begin_ns.copy()
    start_ns[arrivals.request] = arrivals.start_ns
    is_from_kernel = (events.kind == RequestEvent.ARRIVED) & (events.second == 1)
    requests = Requests(
        name=np.where(has_ended, lasts["first"], begins["first"]),
        error=lasts["second"] * has_ended,
        outcome=np.where(has_ended, np.minimum(lasts["detail"], Outcome.CANCELLED), Outcome.OPEN).astype(np.int8),
        thread=begins["tid"].copy(),
        start_ns=start_ns,
        end_ns=end_ns,
        is_arrival_known=np.isin(np.arange(len(begins)), request[is_from_kernel]),
    )
    origin_ns = begin_ns[activations.request]
    # A thread that blocks for a request does nothing else until it goes on.
    resumed_ns = np.where(differs_from_next(activations.strand), NEVER_NS, np.roll(activations.start_ns, -1))
    until_ns = np.where(activations.leaving == Leaving.BLOCKED, resumed_ns, activations.end_ns)
    busy_until_ns = np.minimum(origin_ns + until_ns, end_ns[activations.request])
    busy = BusyIntervals(activations.request, activations.tid, origin_ns + activations.start_ns, busy_until_ns)
    return _Batch(requests, legs, busy, int(np.sum(has_ended & (history.last < 0))))


def _arrivals(profile: Profile, events: Events, begins: Records) -> Legs:
    """The time for which requests lay in the server before their handlers started."""
    arrived = events.take(events.kind == RequestEvent.ARRIVED)
    arrived = arrived.take(differs_from_previous(arrived.request))
    begun = begins[arrived.request]
    start_ns, end_ns = np.maximum(arrived.first.astype(np.int64), profile.start_ns), begun["time_ns"].astype(np.int64)
    leg, none = np.where(arrived.detail == Queue.LOOP, Leg.LOOP, Leg.SERVER), np.zeros_like(arrived.second)
    legs = Legs(arrived.request, start_ns, end_ns, leg.astype(np.int8), begun["tid"], none, none.astype(np.int64))
    return legs.take(start_ns < end_ns)


def _pool_jobs(profile: Profile, events: Records) -> BusyIntervals:
    events = events[np.isin(events["kind"], [RequestEvent.WORKER_BUSY, RequestEvent.WORKER_IDLE])]
    events = events[events["time_ns"] <= profile.end_ns]
    events = events[np.lexsort((events["time_ns"], events["tid"]))]
    time_ns, tid = events["time_ns"].astype(np.int64), events["tid"].astype(np.int64)
    next_ns = np.where(np.append(tid[1:], -1) == tid, np.roll(time_ns, -1), profile.end_ns)
    jobs = BusyIntervals(events["second"].astype(np.int64), tid, time_ns, next_ns)
    return jobs.take(events["kind"] == RequestEvent.WORKER_BUSY)


def _warnings(missed: int, unfollowed: int) -> list[str]:
    warnings = []
    if missed:
        warnings.append(f"Left out, because they began before the recording did: {missed:,} of the requests.")
    if unfollowed:
        warnings.append(
            f"perflat lost track of {unfollowed:,} of the requests, and shows that time as `waiting`. "
            "For a queue of your own, use perflat.hand_over()."
        )
    return warnings
