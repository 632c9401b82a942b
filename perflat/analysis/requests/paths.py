"""Reads a recording's requests, and the legs of their critical paths."""

from array import array
from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, lookup
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Profile
from perflat.analysis.ingest.threads import ThreadFinder
from perflat.analysis.requests.history import replay
from perflat.analysis.requests.walk import LEG_FIELDS, Walk
from perflat.recording.file import Records
from perflat.recording.request_events import Outcome, RequestEvent

UNKNOWN_TEXT = "[unknown]"


@dataclass
class Requests(Columns):
    """In the order in which they began. Users know row i as request i + 1."""

    name: Ints  # An index into Paths.texts, as is `error`.
    error: Ints
    outcome: Ints
    thread: Ints  # Where it began: a row of Threads, or -1.
    start_ns: Ints
    end_ns: Ints


@dataclass
class Legs(Columns):
    request: Ints
    start_ns: Ints
    end_ns: Ints
    leg: Ints  # Leg.
    thread: Ints  # The thread that ran it or that it was queued for, or -1.
    site: Ints  # Where the request waits meanwhile: an index into Paths.texts.
    pool: Ints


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
    legs: Legs
    activations: BusyIntervals  # All activations of each request, whether on its critical path or not.
    jobs: BusyIntervals  # When each pool's threads were busy.
    texts: list[str]  # The first is empty.
    warnings: list[str]


def read_paths(profile: Profile) -> Paths:
    events = profile.probes.requests
    events = events[events["time_ns"] <= profile.end_ns]
    finder = ThreadFinder(profile.threads, Window(profile.start_ns, profile.end_ns))
    known_texts = profile.probes.texts
    text_rows = {0: 0}
    found, legs, activations = array("q"), array("q"), array("q")
    unfollowed = 0
    ordered, bounds, limits_ns, missed = _events_by_request(profile, finder, events)
    for (first, last), limit_ns in zip(bounds, limits_ns, strict=True):
        history = replay(ordered[first:last].tolist())
        row, begin = len(found) // 6, history.activations[0]
        end_ns = max(limit_ns, begin.start_ns) if history.outcome == Outcome.OPEN else history.end_ns
        unfollowed += history.outcome != Outcome.OPEN and history.last_activation is None
        for activation in history.activations:
            activation.site = text_rows.setdefault(activation.site, len(text_rows))
            activations.extend((row, activation.tid, activation.start_ns, min(activation.end_ns, end_ns)))
        Walk(legs, row, history, end_ns).finish()
        name, error = (text_rows.setdefault(text, len(text_rows)) for text in (history.name, history.error))
        found.extend((name, error, history.outcome, begin.tid, begin.start_ns, end_ns))

    texts = ["", *(known_texts.get(text, UNKNOWN_TEXT) for text in list(text_rows)[1:])]
    paths = Paths(
        Requests(*_columns(found, 6)), Legs(*_columns(legs, LEG_FIELDS)), BusyIntervals(*_columns(activations, 4)),
        _pool_jobs(profile, events), texts, _warnings(missed, unfollowed),
    )  # fmt: skip
    for table in (paths.requests, paths.activations, paths.jobs):
        table.thread = finder.rows(table.thread, table.start_ns)
    paths.legs.thread = finder.rows(paths.legs.thread, paths.legs.end_ns)
    return paths


def _columns(values: "array[int]", count: int) -> list[Ints]:
    return list(np.array(values, np.int64).reshape(-1, count).T.copy())


def _events_by_request(
    profile: Profile, finder: ThreadFinder, events: Records
) -> tuple[Records, list[list[int]], list[int], int]:
    """The sorted events; each request's range in them and latest possible end; how many began early."""
    events = events[events["request"] != 0]
    events = events[np.lexsort((events["time_ns"], events["request"]))]
    _, firsts, counts = np.unique(events["request"], return_index=True, return_counts=True)
    begin_ns = events["time_ns"][firsts].astype(np.int64)
    is_whole = (events["kind"][firsts] == RequestEvent.BEGIN) & (begin_ns >= profile.start_ns)
    missed = int(np.sum(~is_whole & (events["time_ns"][firsts + counts - 1] >= profile.start_ns)))
    rows = np.flatnonzero(is_whole)[np.argsort(begin_ns[is_whole], kind="stable")]

    threads = profile.threads
    _, process = np.unique(threads.pid, return_inverse=True)
    process_end_ns = np.zeros(len(threads), np.int64)
    np.maximum.at(process_end_ns, process, threads.end_ns)
    began_on = finder.rows(events["tid"][firsts[rows]], begin_ns[rows])
    limits_ns = np.minimum(lookup(process_end_ns[process], began_on, profile.end_ns), profile.end_ns)

    bounds = np.column_stack([firsts, firsts + counts])[rows]
    fields = ["time_ns", "first", "second", "tid", "detail", "kind"]
    return events[fields], bounds.tolist(), limits_ns.tolist(), missed


def _pool_jobs(profile: Profile, events: Records) -> BusyIntervals:
    events = events[np.isin(events["kind"], [RequestEvent.WORKER_BUSY, RequestEvent.WORKER_IDLE])]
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
            "It does not follow greenlets or trio. For a queue of your own, use perflat.hand_over()."
        )
    return warnings
