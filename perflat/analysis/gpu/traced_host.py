"""The timeline and the waits of a trace's threads.

A trace has no switches, so a thread counts as running unless the call that it is in is known to wait. Outside any call
only the main thread runs, and torch's own threads during a backward pass.
"""

import re
from collections.abc import Callable

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.gpu import GpuSyncs
from perflat.analysis.core.intervals import Coverage, differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Frame, FrameType, Kind, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import SLIGHT_SHARE, Dependencies, Link, Waits
from perflat.analysis.dependencies.waits import blank_waits
from perflat.analysis.gpu.events import GpuEvents
from perflat.analysis.gpu.streams import certain_waits, plain_spans
from perflat.analysis.gpu.traced_stacks import BUILT_IN_DSO, OPERATOR_DSO, RUNTIME_DSO, TracedStacks
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason

MOST_SPANS = 1_000_000
_BATCHES = 16  # Keeps the temporary arrays small.
BETWEEN_OPERATORS = marker("[between operators]", "[python]")
_BACKWARD = "autograd::engine::evaluate_function"
_WAITING_BUILT_INS = {
    Reason.SLEEP: re.compile(r"<built-in function sleep>"),
    Reason.LOCK: re.compile(r"<built-in method (acquire of _thread\.|get of _queue\.|join of _thread\.)"),
    Reason.CHILD: re.compile(r"<built-in function wait(pid|id|4)?>"),
    Reason.SOCKET: re.compile(r"<built-in method (recv\w*|_accept|connect) of \S*[sS]ocket"),
    Reason.OTHER: re.compile(r"<built-in (function select|method (poll|select) of select\.)"),
}


class TracedHost:
    def __init__(self, observed: Observed, events: GpuEvents, syncs: GpuSyncs) -> None:
        self._observed, self._events, self._syncs, self._window = observed, events, syncs, observed.window
        self.stacks = TracedStacks(observed, events)
        self.notes: list[str] = []
        nest, count = self.stacks.nest, len(observed.threads)
        thread = nest.start // self._window.stride
        is_backward = self._beneath(lambda frame: frame.symbol.startswith(_BACKWARD))[self.stacks.stack]
        is_forward = self._beneath(lambda frame: frame.dso == OPERATOR_DSO)[self.stacks.stack] & ~is_backward
        forward, calls = np.bincount(thread[is_forward], minlength=count), np.bincount(thread, minlength=count)
        self._main = int(np.lexsort((calls, observed.threads.pid == observed.threads.tid, forward))[-1])
        own = thread == self._main
        self._main_end_ns = self._time_ns(nest.end[own].max(initial=self._main * self._window.stride))
        self._passes = self._backward_passes(own, is_backward & ~own)

    def _beneath(self, is_wanted: Callable[[Frame], bool]) -> Mask:
        stacks = self._observed.stacks
        marked = stacks.tree.per_node(np.array([is_wanted(frame) for frame in stacks.frames], bool))
        found: Mask = stacks.tree.innermost(marked) != ROOT
        return found

    def _time_ns(self, position: Ints) -> Ints:
        return position % self._window.stride + self._window.start_ns

    def _backward_passes(self, is_main: Mask, is_backward: Mask) -> Waits:
        """The main thread waits for the backward operators that run while it neither begins nor ends a call."""
        nest, window = self.stacks.nest, self._window
        edges_ns = np.sort(self._time_ns(np.append(nest.start[is_main], nest.end[is_main])))
        edges_ns = np.concatenate([[window.start_ns], edges_ns, [window.end_ns + 1]])
        rows = np.flatnonzero(is_backward & ~lookup(is_backward, nest.parent, False))
        next_edge_ns = edges_ns[np.searchsorted(edges_ns, self._time_ns(nest.start[rows]), "right")]
        rows = rows[self._time_ns(nest.end[rows]) <= next_edge_ns]
        start_ns, end_ns = self._time_ns(nest.start[rows]), self._time_ns(nest.end[rows])
        thread, pause = nest.start[rows] // window.stride, np.searchsorted(edges_ns, start_ns, "right")
        label = thread * len(edges_ns) + pause
        first, last = differs_from_previous(label), differs_from_next(label)
        passes = certain_waits(
            np.full(int(first.sum()), self._main), start_ns[first], end_ns[last], thread[first], False
        )
        passes.reason[:], passes.link[:], passes.is_own[:] = Reason.LOCK, Link.HANDED_OVER, True
        passes.site[:] = passes.counterpart[:] = 0
        return passes.take(passes.end_ns > passes.start_ns)

    def timeline(self) -> Spans:
        window, stacks, passes, syncs = self._window, self._observed.stacks, self._passes, self._syncs
        everyone = np.arange(len(self._observed.threads))
        synced = window.key(syncs.thread, syncs.start_ns), window.key(syncs.thread, syncs.end_ns)
        awaiting = window.key(passes.thread, passes.start_ns), window.key(passes.thread, passes.end_ns)
        serving = window.key(passes.awaited, passes.start_ns), window.key(passes.awaited, passes.end_ns)
        lives = everyone * window.stride, (everyone + 1) * window.stride - 1
        main_end = [self._main * window.stride + self._main_end_ns - window.start_ns]
        edges = np.unique(np.concatenate([self._call_edges(), *synced, *awaiting, *serving, *lives, main_end]))
        is_real = edges[:-1] % window.stride != window.stride - 1
        start, end = edges[:-1][is_real], edges[1:][is_real]
        thread, middle = start // window.stride, start + (end - start) // 2
        spans = plain_spans(
            thread, self._time_ns(start), self._time_ns(end), self.stacks.at(middle), State.RUNNING, Kind.NATIVE
        )

        def within(intervals: tuple[Ints, Ints]) -> Mask:
            found: Mask = Coverage(*intervals).within(middle, middle + 1) > 0
            return found

        is_main, frames, tree = thread == self._main, stacks.frames, stacks.tree
        is_native = np.array([frame.dso in (OPERATOR_DSO, BUILT_IN_DSO, RUNTIME_DSO) for frame in frames], bool)
        spans.kind[~tree.per_node(is_native)[spans.stack] & ~within(serving)] = Kind.PYTHON
        reason = tree.per_node(np.array([_waits_for(frame) for frame in frames], np.int8))[spans.stack]
        is_bare = ~tree.per_node(is_native | [frame.type == FrameType.PYTHON for frame in frames])[spans.stack]
        is_bare &= stacks.python_part(spans.stack) == ROOT
        # A call that began before the trace is not in it, so a thread that sleeps throughout shows only its caller.
        is_still = (spans.kind == Kind.PYTHON) & (end - start > (1 - SLIGHT_SHARE) * window.stride)
        reason[~is_main & (reason == Reason.NONE) & (is_bare | is_still) & ~within(serving)] = Reason.OTHER
        reason[within(awaiting)] = Reason.LOCK
        reason[is_main & (spans.start_ns >= self._main_end_ns)] = Reason.OTHER
        blocked, between = reason != Reason.NONE, is_bare & (reason == Reason.NONE)
        spans.stack[between] = stacks.with_frame(spans.stack[between], BETWEEN_OPERATORS)
        spans.stack[blocked] = stacks.with_wait(spans.stack[blocked], reason[blocked])
        spans.state[blocked], spans.kind[blocked], spans.reason = State.BLOCKED, Kind.WAIT, reason
        spinning = within(synced) & ~blocked  # As CUDA does, unless the program asks it to block.
        spans.state[spinning], spans.kind[spinning] = State.SPINNING, Kind.SPIN
        spans.cpu_seconds = (end - start) * ~blocked / 1e9
        return spans

    def _call_edges(self) -> Ints:
        """Too many are moved to a grid, which favours no call: it comes to sampling the stacks at the grid's step."""
        nest, stride = self.stacks.nest, self._window.stride
        edges, step_ns = np.concatenate([nest.start, nest.end]), 0
        edges.sort()
        kept = edges = edges[differs_from_previous(edges)]
        while len(kept) > MOST_SPANS and step_ns < stride:
            step_ns = int(max(step_ns, 700) * max(len(kept) / MOST_SPANS, 1.3)) | 1
            kept = np.concatenate([_on_grid(part, step_ns, stride) for part in np.array_split(edges, _BATCHES)])
        if step_ns:
            self.notes.append(
                f"The trace has {len(nest):,} calls, so the host's stacks are read every {step_ns / 1000:,.1f} µs. "
                "The times of operators and of the GPU stay exact."
            )
        return kept

    def dependencies(self, timeline: Spans) -> Dependencies:
        """With the waits between the host's threads, and the main thread's for what outlasts it."""
        window, passes, count = self._window, self._passes, len(self._observed.threads)
        # Of the threads of several GPUs, the one that ends last holds the pass up.
        by_end = passes.take(np.argsort(passes.end_ns, kind="stable"))
        awaiting = by_end.take(
            by_end.end_ns <= np.minimum.accumulate(np.append(by_end.start_ns, window.end_ns)[::-1])[::-1][1:]
        )
        awaiting.stack = timeline.stack[
            window.latest(timeline.thread, timeline.start_ns, awaiting.thread, awaiting.start_ns)
        ]
        begun = blank_waits(passes.awaited, passes.start_ns - 1, passes.start_ns)
        begun.waker[:], begun.awaited[:], begun.link[:] = self._main, self._main, Link.BIRTH
        # A path that reaches another thread through a launch must not stay in its idle time.
        idle = timeline.take((timeline.state == State.BLOCKED) & (timeline.thread != self._main))
        idle = idle.take(~np.isin(idle.thread, passes.awaited))
        doubtful = blank_waits(idle.thread, idle.start_ns, idle.end_ns)
        doubtful.link[:], doubtful.reason, doubtful.stack = Link.IN_DOUBT, idle.reason, idle.stack
        waits = Waits.concatenate([awaiting, begun, doubtful, self._last_wait()])
        waits.reorder(np.lexsort((waits.start_ns, waits.thread)))
        nobody = np.zeros(count, bool)
        return Dependencies(window, waits, self._main, np.arange(count), nobody, nobody.copy(), ~nobody)

    def _last_wait(self) -> Waits:
        work, streams = self._events.work, self._events.streams
        last = np.argsort(work.end_ns)[-1:]
        last = last[work.end_ns[last] > self._main_end_ns]
        main, since_ns = np.full(len(last), self._main), np.full(len(last), self._main_end_ns)
        return certain_waits(main, since_ns, work.end_ns[last], streams.thread[work.stream[last]])


def _on_grid(edges: Ints, step_ns: int, stride: int) -> Ints:
    time_ns = edges % stride
    moved = edges - time_ns + np.minimum((time_ns + step_ns // 2) // step_ns * step_ns, stride - 1)
    distinct: Ints = moved[differs_from_previous(moved)]
    return distinct


def _waits_for(frame: Frame) -> Reason:
    if frame.dso != BUILT_IN_DSO:
        return Reason.NONE
    return next((reason for reason, name in _WAITING_BUILT_INS.items() if name.match(frame.symbol)), Reason.NONE)
