"""Who ended each wait, and how that is known. Evidence comes first, timing last, and doubt stays unknown."""

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.profile import Spans
from perflat.analysis.core.waits import Waits, WakerEvidence
from perflat.analysis.dependencies.roles import Roles
from perflat.analysis.dependencies.wakers.objects import WaitObjects, read_objects
from perflat.analysis.dependencies.wakers.runs import Runs
from perflat.analysis.dependencies.wakers.scopes import EVERYBODY, Scopes
from perflat.analysis.dependencies.wakers.timing import infer_from_timing
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.wake_ups import find_wake_ups, would_be_reported
from perflat.recording.tables import Reason, WakeContext

_ONLY_TIMERS_INTERRUPT = [Reason.SLEEP, Reason.LOCK, Reason.GIL]
_DYING_NS = 500_000  # What a killed thread runs.
_KILLING_NS = 20_000_000  # Until it has had a CPU for that.


def name_wakers(observed: Observed, timeline: Spans, waits: Waits, roles: Roles) -> None:
    """Sets `waker`, `woken_ns` and `evidence`; and `awaited`, which is also known where a peer can stand in."""
    runs = Runs(observed, timeline)
    resumed_ns = runs.resumption(waits.thread, waits.end_ns)
    objects = read_objects(observed, waits, resumed_ns, runs.resolution_ns(resumed_ns))
    # A span without a reason is one whose switch records were lost.
    is_open = (waits.reason != Reason.NONE) & (waits.end_ns < observed.lives.end_ns[waits.thread])
    interrupted = _take_the_kernels_word(observed, waits, resumed_ns, objects, is_open)

    for evidence, holds in (
        (WakerEvidence.TIMED_OUT, objects.has_timed_out),
        (WakerEvidence.OUTSIDE, objects.is_outside),
    ):
        waits.evidence[is_open & holds] = evidence
        is_open &= ~holds
    _follow_exits(observed, waits, resumed_ns, runs, is_open)
    _follow_group_exits(observed, waits, resumed_ns, runs, is_open)

    rows = np.flatnonzero(is_open)
    if len(rows):
        # One broadcast wakes all who wait in one place, and one write all of a process that watch a descriptor.
        is_on_descriptor = np.isin(waits.reason, [Reason.PIPE, Reason.SOCKET])
        runs.note_waits(
            waits,
            np.where(is_on_descriptor, -1 - observed.threads.process[waits.thread], waits.stack),
            objects.futex * ~objects.is_private,
        )
        scopes = Scopes(observed, runs, waits, objects, rows)
        unexplained = infer_from_timing(runs, scopes, waits, resumed_ns, rows, objects.odds_of_nobody[rows], roles)
        # None of its peers ran. It got a signal, or the peers were borrowed from a wait on something else.
        rows = unexplained[(scopes.of_wait[unexplained] != EVERYBODY) & ~objects.may_be_outside[unexplained]]
        scopes.of_wait[rows] = EVERYBODY
        infer_from_timing(runs, scopes, waits, resumed_ns, rows, np.ones(len(rows)), roles)
    # A soft interrupt is the work of the thread that had the CPU, or of nobody.
    is_refuted = (interrupted >= 0) & (waits.awaited >= 0) & (waits.awaited != interrupted)
    # Scans blur the edges of runs, but no path leads through a thread before its birth.
    is_refuted |= (waits.awaited >= 0) & (observed.threads.start_ns[waits.awaited] > waits.woken_ns)
    waits.waker[is_refuted] = waits.awaited[is_refuted] = -1
    waits.evidence[is_refuted] = WakerEvidence.UNKNOWN
    waits.woken_ns[is_refuted] = waits.end_ns[is_refuted]


def _name(waits: Waits, rows: Ints, waker: Ints, woken_ns: Ints, evidence: WakerEvidence) -> None:
    # The kernel wakes those who wait for an exit after it has reported that exit.
    waits.woken_ns[rows] = np.maximum(woken_ns, waits.start_ns[rows])
    waits.waker[rows], waits.awaited[rows], waits.evidence[rows] = waker, waker, evidence


def _take_the_kernels_word(
    observed: Observed, waits: Waits, resumed_ns: Ints, objects: WaitObjects, is_open: Mask
) -> Ints:
    """Settles the waits that the kernel's records can. Where a soft interrupt leaves doubt, returns on whom it ran.

    A packet on a loopback socket is delivered in its sender's soft interrupt. So are a network card's packets and
    some timers, in that of whoever has the CPU. Only the socket's peers tell the two apart.
    """
    threads, found = observed.threads, find_wake_ups(observed, waits.thread, waits.start_ns, resumed_ns)
    is_silent = is_open & would_be_reported(observed, waits.thread, waits.start_ns, resumed_ns)
    is_silent[found.wait] = False
    # A busy host hands soft interrupts to a thread of the kernel's.
    is_silent &= ~(objects.is_for_peers_only & (waits.reason == Reason.SOCKET) & ~objects.may_be_outside)
    is_timer = objects.has_timed_out | np.isin(waits.reason, _ONLY_TIMERS_INTERRUPT)
    by_nobody = np.where(is_timer, WakerEvidence.TIMED_OUT, WakerEvidence.OUTSIDE)
    waits.evidence[is_silent], is_open[is_silent] = by_nobody[is_silent], False

    found = found.take(is_open[found.wait])
    rows, reason = found.wait, waits.reason[found.wait]
    is_other = (found.waker >= 0) & (found.waker != waits.thread[rows])
    may_be_packet = (found.context == WakeContext.SOFT_INTERRUPT) & ~objects.has_timed_out[rows]
    may_be_packet &= ~objects.is_outside[rows] & (~objects.is_own[rows] | ~np.isin(reason, _ONLY_TIMERS_INTERRUPT))
    is_from_peer = may_be_packet & objects.has_peer(rows, threads.pid[found.waker]) & (reason == Reason.SOCKET)
    is_named = is_other & ((found.context == WakeContext.THREAD) | is_from_peer)
    woken_ns = np.minimum(found.time_ns, threads.end_ns[found.waker])
    _name(waits, rows[is_named], found.waker[is_named], woken_ns[is_named], WakerEvidence.RECORDED)

    is_nobodys = ~is_named & ~may_be_packet
    by_nobody[rows[found.context == WakeContext.THREAD]] = WakerEvidence.OUTSIDE
    waits.evidence[rows[is_nobodys]] = by_nobody[rows[is_nobodys]]
    is_open[rows[is_named | is_nobodys]] = False
    interrupted = np.full(len(waits), -1, np.int32)
    is_undecided = ~is_named & may_be_packet & is_other
    interrupted[rows[is_undecided]] = found.waker[is_undecided]
    return interrupted


def _follow_exits(observed: Observed, waits: Waits, resumed_ns: Ints, runs: Runs, is_open: Mask) -> None:
    """A join is ended by the joined thread, and a wait for a child by the last of its threads.

    One that outlasts the recording is given the thread that would end it.
    """
    is_unfinished = waits.end_ns >= observed.window.end_ns
    is_asked = is_open | is_unfinished
    threads, subject = observed.threads, lookup(observed.samples.subject, waits.sample, 0)
    rows = np.flatnonzero(is_asked & (subject != 0) & np.isin(waits.reason, [Reason.LOCK, Reason.CHILD]))
    other = observed.thread_at(subject[rows], resumed_ns[rows])
    other = np.where(
        (waits.reason[rows] == Reason.CHILD) & (other >= 0), runs.last_thread[threads.process[other]], other
    )

    # A wait for any child.
    children = np.flatnonzero((threads.pid == threads.tid) & (threads.creator >= 0))
    parent, last = threads.process[threads.creator[children]], runs.last_thread[threads.process[children]]
    order = np.argsort(observed.window.key(parent, threads.end_ns[last]), kind="stable")
    parent, last = parent[order], last[order]
    for_child = np.flatnonzero(is_asked & (waits.reason == Reason.CHILD) & (subject == 0))
    ended = observed.window.latest(
        parent, threads.end_ns[last], threads.process[waits.thread[for_child]], resumed_ns[for_child]
    )

    rows, other = np.append(rows, for_child), np.append(other, lookup(last, ended, -1))
    exit_ns = threads.end_ns[other]
    fits = (other >= 0) & (exit_ns > waits.start_ns[rows]) & (exit_ns <= resumed_ns[rows] + runs.resolution_ns(exit_ns))
    fits &= (other != waits.thread[rows]) & ((exit_ns < observed.window.end_ns) | is_unfinished[rows])
    rows, woken_ns = rows[fits], np.minimum(exit_ns, resumed_ns[rows])[fits]
    _name(waits, rows, other[fits], woken_ns, WakerEvidence.SHARED_OBJECT)
    is_open[rows] = False


def _follow_group_exits(observed: Observed, waits: Waits, resumed_ns: Ints, runs: Runs, is_open: Mask) -> None:
    """A main thread that ends its process wakes all the others, which do nothing more but die."""
    threads = observed.threads
    last_ns = np.zeros(len(threads), np.int64)  # When each thread last resumed.
    last_ns[waits.thread] = resumed_ns
    is_killed = threads.end_ns - last_ns < _DYING_NS + runs.resolution_ns(last_ns)
    main = threads.process[waits.thread]
    fits = is_open & (resumed_ns == last_ns[waits.thread]) & is_killed[waits.thread] & (main != waits.thread)
    fits &= (last_ns[main] < resumed_ns) & (np.abs(threads.end_ns[main] - resumed_ns) < _KILLING_NS)
    fits &= ~is_killed[main] | (threads.end_ns[main] < resumed_ns)
    rows = np.flatnonzero(fits)
    _name(waits, rows, main[rows], np.minimum(threads.end_ns[main], waits.end_ns)[rows], WakerEvidence.TIMING)
    is_open[rows] = False
