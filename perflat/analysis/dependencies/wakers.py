"""Who ended each wait, and how that is known."""

import numpy as np

from perflat.analysis.core.columns import lookup
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.waits import Waits, WakerEvidence
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason

_WAKE_UP_NS = 300_000  # From the waker's last moment on a CPU to the woken thread's first.
_NEIGHBOURS = 4


def name_wakers(observed: Observed, timeline: Spans, waits: Waits) -> None:
    """Sets `waker`, `woken_ns` and `evidence`."""
    waits.evidence[waits.reason == Reason.SLEEP] = WakerEvidence.TIMED_OUT
    waits.evidence[np.isin(waits.reason, [Reason.FILE, Reason.GPU])] = WakerEvidence.OUTSIDE
    on_cpu = timeline.take(timeline.state <= State.SPINNING)
    is_apart = differs_from_previous(on_cpu.thread) | (on_cpu.start_ns != np.roll(on_cpu.end_ns, 1))
    first, last = np.flatnonzero(is_apart), np.flatnonzero(np.roll(is_apart, -1) | differs_from_next(on_cpu.thread))
    order = np.argsort(on_cpu.end_ns[last], kind="stable")
    thread, start_ns, end_ns = on_cpu.thread[first[order]], on_cpu.start_ns[first[order]], on_cpu.end_ns[last[order]]

    # A thread that wakes from a sleep and goes back to it has finished nothing that others wait for.
    before = observed.window.latest(waits.thread, waits.start_ns, thread, start_ns - 1)
    is_beat = (lookup(waits.reason, before, 0) == Reason.SLEEP) & (end_ns - start_ns < observed.period_ns)
    is_beat &= lookup(waits.site, before, -1) == lookup(np.roll(waits.site, -1), before, -2)
    thread, start_ns, end_ns = thread[~is_beat], start_ns[~is_beat], end_ns[~is_beat]

    rows = np.flatnonzero(np.isin(waits.reason, [Reason.LOCK, Reason.PIPE, Reason.CHILD, Reason.OTHER]))
    rows = rows[waits.end_ns[rows] < observed.threads.end_ns[waits.thread[rows]]]
    nearest = np.searchsorted(end_ns, waits.end_ns[rows] - _WAKE_UP_NS)
    shortest_ns = np.full(len(rows), np.iinfo(np.int64).max)
    for step in range(_NEIGHBOURS):
        run = np.where(nearest + step < len(thread), nearest + step, -1)
        length_ns = lookup(end_ns - start_ns, run, 0)
        fits = (run >= 0) & (lookup(thread, run, -1) != waits.thread[rows]) & (length_ns < shortest_ns)
        fits &= (lookup(start_ns, run, 0) < waits.end_ns[rows]) & (lookup(end_ns, run, 0) > waits.start_ns[rows])
        found, run, shortest_ns[fits] = rows[fits], run[fits], length_ns[fits]
        waits.waker[found], waits.evidence[found] = thread[run], WakerEvidence.TIMING
        waits.woken_ns[found] = np.minimum(end_ns[run], waits.end_ns[found])

    threads, window = observed.threads, observed.window
    children = np.flatnonzero((threads.pid == threads.tid) & (threads.creator >= 0))
    children = children[np.argsort(window.key(threads.process[threads.creator[children]], threads.end_ns[children]))]
    rows, exit_ns = np.flatnonzero(waits.reason == Reason.CHILD), threads.end_ns[children]
    parent = threads.process[threads.creator[children]]
    child = window.latest(parent, exit_ns, threads.process[waits.thread[rows]], waits.end_ns[rows])
    has_ended = lookup(exit_ns, child, 0) > waits.start_ns[rows]
    rows, child = rows[has_ended], child[has_ended]
    waits.waker[rows], waits.woken_ns[rows] = children[child], exit_ns[child]
    waits.evidence[rows] = WakerEvidence.SHARED_OBJECT

    subject = lookup(observed.samples.subject, waits.sample, 0)
    rows = np.flatnonzero((subject != 0) & np.isin(waits.reason, [Reason.CHILD, Reason.LOCK]))
    other = observed.thread_at(subject[rows], waits.end_ns[rows])
    rows, other = (column[(other >= 0) & (other != waits.thread[rows])] for column in (rows, other))
    waits.waker[rows], waits.evidence[rows] = other, WakerEvidence.SHARED_OBJECT
    waits.woken_ns[rows] = np.clip(observed.threads.end_ns[other], waits.start_ns[rows], waits.end_ns[rows])
