"""Which work each synchronising call, and each piece of work on another stream, waited for.

The profiler's records say so where there are any. Otherwise it is the work that was launched earlier and ended last.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.gpu import GpuSyncs
from perflat.analysis.core.tree import ROOT
from perflat.analysis.gpu.events import GpuEvents
from perflat.analysis.marks.nesting import NO_CALL
from perflat.recording.gpu_events import SyncKind

CLOCK_SLACK_NS = 10_000  # The GPU's times are converted to the host's clock, with about this much error.
HANDOVER_NS = 30_000  # Work that is ready starts within this time.
_SYNCHRONISES = re.compile(r"^(cu|cuda|hip)(Stream|Device|Event|Ctx|Thread)Synchronize")
_FREES = re.compile(r"^(cudaFree|cuMemFree|hipFree)(Host)?(_v\d+)?$")  # These wait for the whole device first.
_ANY = -1


class _Queue(NamedTuple):
    """One stream's work, with times that never decrease."""

    stream: int
    first: int  # Its first row of the work.
    called_ns: Ints
    end_ns: Ints
    launches: Ints  # How many recorded launches there are before each row, and in all.


def _queues(events: GpuEvents) -> Iterator[_Queue]:
    work = events.work
    bounds = np.searchsorted(work.stream, np.arange(len(events.streams) + 1)).tolist()
    for stream in range(len(events.streams)):
        rows = slice(bounds[stream], bounds[stream + 1])
        called_ns, end_ns = np.maximum.accumulate(work.called_ns[rows]), np.maximum.accumulate(work.end_ns[rows])
        yield _Queue(stream, rows.start, called_ns, end_ns, np.append(0, np.cumsum(events.launch[rows] >= 0)))


def find_syncs(events: GpuEvents) -> tuple[GpuSyncs, Ints]:
    """The synchronising calls, and their rows among all calls."""
    calls, work, names = events.calls, events.work, events.names
    is_explicit = names.matching(_SYNCHRONISES)[calls.name] | (calls.copy >= 0)
    rows = np.flatnonzero((is_explicit | names.matching(_FREES)[calls.name]) & (calls.thread >= 0))
    rows = rows[np.lexsort((calls.start_ns[rows], calls.thread[rows]))]
    syncs = calls.take(rows)

    records = events.sync_records.take(events.sync_records.kind != SyncKind.STREAM_WAITS)
    record = np.full(len(calls), -1)
    record[records.call] = np.arange(len(records))
    record = record[rows]
    stream = lookup(np.where(records.kind == SyncKind.EVENT, records.event_stream, records.stream), record, _ANY)
    stream = np.where(syncs.copy >= 0, lookup(work.stream, syncs.copy, _ANY), stream)
    device_id, event_call = lookup(records.device_id, record, _ANY), lookup(records.event_call, record, -1)
    bound_ns = np.where(event_call >= 0, lookup(calls.start_ns, event_call, 0), syncs.start_ns) + (syncs.copy >= 0)
    # Only the wait for an event can end while earlier launches are still to run.
    drains = ~names.matching("Event")[syncs.name] & (stream == _ANY)

    awaited, awaited_end_ns = np.full(len(rows), -1), syncs.start_ns.copy()
    for queue in _queues(events):
        launched = np.searchsorted(queue.called_ns, bound_ns)
        done = np.minimum(launched, np.searchsorted(queue.end_ns, syncs.end_ns + CLOCK_SLACK_NS, "right"))
        fits = (syncs.pid == events.stream_pid[queue.stream]) & ((stream == _ANY) | (stream == queue.stream))
        fits &= (device_id == _ANY) | (device_id == events.streams.device_id[queue.stream])
        fits &= ~drains | (queue.launches[launched] == queue.launches[done])
        fits &= lookup(queue.end_ns, done - 1, 0) > awaited_end_ns
        awaited[fits], awaited_end_ns[fits] = queue.first + done[fits] - 1, queue.end_ns[done[fits] - 1]
    found = GpuSyncs(
        thread=syncs.thread,
        start_ns=syncs.start_ns,
        end_ns=syncs.end_ns,
        name=syncs.name,
        awaited=awaited,
        is_recorded=(record >= 0) | (syncs.copy >= 0),
        stack=np.full(len(rows), ROOT, np.int32),
        op=np.full(len(rows), -1, np.int32),
        op_call=np.full(len(rows), NO_CALL),
    )
    is_kept = is_explicit[rows] | (awaited >= 0)
    return found.take(is_kept), rows[is_kept]


def find_event_waits(events: GpuEvents, ready_ns: Ints) -> tuple[Ints, Mask]:
    """Per piece of work: that of another stream which it waited for past `ready_ns`, or -1. And if a record says so."""
    work, calls = events.work, events.calls
    awaited, awaited_end_ns = np.full(len(work), -1), ready_ns.copy()

    def offer(waiting: Ints, other: Ints) -> None:
        end_ns = work.end_ns[other]
        fits = (end_ns <= work.start_ns[waiting] + CLOCK_SLACK_NS) & (work.start_ns[other] < work.start_ns[waiting])
        rows = np.flatnonzero(fits & (end_ns > awaited_end_ns[waiting]) & (work.stream[other] != work.stream[waiting]))
        rows = rows[np.argsort(end_ns[rows], kind="stable")]
        awaited[waiting[rows]], awaited_end_ns[waiting[rows]] = other[rows], end_ns[rows]

    records = events.sync_records
    records = records.take((records.kind == SyncKind.STREAM_WAITS) & (records.event_call >= 0))
    waiting, other = np.full(len(records), -1), np.full(len(records), -1)
    for queue in _queues(events):
        rows = np.flatnonzero(records.stream == queue.stream)
        place = np.searchsorted(queue.called_ns, calls.start_ns[records.call[rows]])
        waiting[rows] = np.where(place < len(queue.called_ns), queue.first + place, -1)
        rows = np.flatnonzero(records.event_stream == queue.stream)
        place = np.searchsorted(queue.called_ns, calls.start_ns[records.event_call[rows]]) - 1
        other[rows] = np.where(place >= 0, queue.first + place, -1)
    is_whole = (waiting >= 0) & (other >= 0)
    offer(waiting[is_whole], other[is_whole])
    is_recorded = awaited >= 0

    # No record tells of the branches of a graph, or of the default stream's waits.
    late = np.flatnonzero(work.start_ns - awaited_end_ns > HANDOVER_NS)
    before = awaited.copy()
    for queue in _queues(events):
        launched = np.searchsorted(queue.called_ns, work.called_ns[late], "right")
        done = np.minimum(launched, np.searchsorted(queue.end_ns, work.start_ns[late], "right")) - 1
        fits = (done >= 0) & (work.start_ns[late] - queue.end_ns[done] <= HANDOVER_NS)
        fits &= events.stream_pid[work.stream[late]] == events.stream_pid[queue.stream]
        offer(late[fits], queue.first + done[fits])
    return awaited, is_recorded & (awaited == before)
