"""Whom a blocked thread waited for. The kernel does not say who woke it, so this goes by evidence."""

import numpy as np

from perflat.analysis.core.columns import Ints, lookup
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason

_WAKE_UP_NS = 300_000  # From the waker's last moment on a CPU to the woken thread's first.
_WAKERS_LOOKED_AT = 4
_WOKEN_BY_A_THREAD = [Reason.LOCK, Reason.PIPE, Reason.SOCKET]


class Waitees:
    def __init__(self, observed: Observed, timeline: Spans) -> None:
        self._observed, self._timeline = observed, timeline
        threads, window, process = observed.threads, observed.window, observed.threads.process
        children = np.flatnonzero((threads.pid == threads.tid) & (threads.creator >= 0))
        self._children = children[np.argsort(window.key(process[threads.creator[children]], threads.end_ns[children]))]

        is_active = timeline.state != State.BLOCKED
        joins_previous = ~differs_from_previous(timeline.thread) & np.roll(is_active, 1)
        joins_next = ~differs_from_next(timeline.thread) & np.roll(is_active, -1)
        first, last = np.flatnonzero(is_active & ~joins_previous), np.flatnonzero(is_active & ~joins_next)
        thread, following = timeline.thread[first], np.minimum(last + 1, len(timeline) - 1)
        # A thread that wakes and goes back to the very same wait has finished nothing that others wait for.
        is_periodic = (timeline.thread[first - 1] == thread) & (timeline.thread[following] == thread)
        is_periodic &= (timeline.stack[first - 1] == timeline.stack[following]) & (following > last)
        is_periodic &= timeline.end_ns[last] - timeline.start_ns[first] < observed.period_ns
        order = np.flatnonzero(~is_periodic)[np.argsort(timeline.end_ns[last[~is_periodic]], kind="stable")]
        self._burst_thread = thread[order]
        self._burst_start_ns, self._burst_end_ns = (
            timeline.start_ns[first[order]],
            timeline.end_ns[last[order]],
        )

    def of(self, spans: Ints) -> Ints:
        """For these blocked spans of the timeline, the thread waited for, or -1."""
        observed, timeline = self._observed, self._timeline
        thread, end_ns, reason = timeline.thread[spans], timeline.end_ns[spans], timeline.reason[spans]
        subject = lookup(observed.samples.subject, timeline.sample[spans], 0)
        waitee = observed.thread_at(subject, end_ns)
        waitee[(subject == 0) | ~np.isin(reason, [Reason.CHILD, Reason.LOCK])] = -1
        for_child = (waitee < 0) & (reason == Reason.CHILD)
        waitee[for_child] = self._child_that_ended(
            thread[for_child], timeline.start_ns[spans[for_child]], end_ns[for_child]
        )
        woken = (waitee < 0) & np.isin(reason, _WOKEN_BY_A_THREAD) & (end_ns < observed.window.end_ns)
        waitee[woken] = self._waker(thread[woken], end_ns[woken])
        return np.where(waitee == thread, -1, waitee)

    def _child_that_ended(self, thread: Ints, start_ns: Ints, end_ns: Ints) -> Ints:
        threads, process = self._observed.threads, self._observed.threads.process
        exit_ns = threads.end_ns[self._children]
        parent = process[threads.creator[self._children]]
        child = self._observed.window.latest(parent, exit_ns, process[thread], end_ns)
        return np.where(lookup(exit_ns, child, 0) > start_ns, lookup(self._children, child, -1), -1)

    def _waker(self, thread: Ints, woken_ns: Ints) -> Ints:
        """The one other thread that was active just before, or of several, one that then ended."""
        first = np.searchsorted(self._burst_end_ns, woken_ns - _WAKE_UP_NS)
        only, ended = np.full(len(thread), -1), np.full(len(thread), -1)
        several = np.zeros(len(thread), bool)
        for step in range(_WAKERS_LOOKED_AT):
            burst = np.where(first + step < len(self._burst_thread), first + step, -1)
            other = lookup(self._burst_thread, burst, -1)
            fits = (other >= 0) & (other != thread) & (lookup(self._burst_start_ns, burst, 0) < woken_ns)
            several |= fits & (only >= 0) & (only != other)
            only[fits] = other[fits]
            has_ended = fits & (self._observed.threads.end_ns[other] <= woken_ns + _WAKE_UP_NS)
            ended[has_ended] = other[has_ended]
        return np.where(several, ended, only)
