"""Makes charges of the time in which the thread on a path does no work."""

import re

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.intervals import Coverage, overlaps
from perflat.analysis.core.profile import Charges, Kind, Profile, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import Legs, Link
from perflat.analysis.ingest.editing import StackEditor
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.stacks import RUNNABLE
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Reason

_GPU_LIBRARY = re.compile(r"lib(cuda|nccl|amdhip|hsa-runtime|ze_|nvidia-)|\[gpu runtime\]")
SPIN_WAIT = marker("[wait: spinning]", "[wait]")


class WaitingTime:
    """Each charge has the whole of its time as latency."""

    def __init__(self, stacks: StackEditor, profile: Profile) -> None:
        self._stacks, self._profile = stacks, profile
        self._timeline, self._window = profile.timeline, profile.dependencies.window

    def along(self, legs: Legs) -> Charges:
        timeline, window = self._timeline, self._window
        rows = np.flatnonzero((timeline.state != State.RUNNING) & np.isin(timeline.thread, np.unique(legs.thread)))
        start, end = (window.key(timeline.thread[rows], edge[rows]) for edge in (timeline.start_ns, timeline.end_ns))
        found = overlaps(window.key(legs.thread, legs.start_ns), window.key(legs.thread, legs.end_ns), start, end)
        span = rows[found.target]
        start_ns = timeline.start_ns[span] + (found.start - start[found.target])
        return Charges.concatenate(
            [self.within(span, start_ns, start_ns + (found.end - found.start)), self._outside_lives(legs)]
        )

    def within(self, span: Ints, start_ns: Ints, end_ns: Ints) -> Charges:
        """For a piece of each of these spans."""
        spans, stacks = self._timeline.take(span), self._stacks
        is_spinning = spans.state == State.SPINNING
        starved_until_ns = start_ns + self._starved_ns(spans, start_ns, end_ns)
        spans.reason[is_spinning] = self._spin_reason(spans.stack[is_spinning])

        def part(start_ns: Ints, end_ns: Ints, is_starved: bool) -> Charges:
            rows = np.flatnonzero(end_ns > start_ns)
            stack, kind = spans.stack[rows], spans.kind[rows]
            if is_starved:
                stack, kind[:] = stacks.with_frame(stack, RUNNABLE), Kind.RUNNABLE
            else:
                spin = is_spinning[rows]
                stack[spin], kind[spin] = stacks.with_frame(stack[spin], SPIN_WAIT), Kind.WAIT
            charges = idle_charges(spans.thread[rows], start_ns[rows], end_ns[rows], stack, kind)
            charges.reason, charges.sample = spans.reason[rows] * (kind != Kind.RUNNABLE), spans.sample[rows]
            on_gpu = kind == Kind.GPU
            charges.owner[on_gpu], charges.instant_ns[on_gpu] = (
                spans.owner[rows[on_gpu]],
                spans.instant_ns[rows[on_gpu]],
            )
            return charges

        return Charges.concatenate([part(start_ns, starved_until_ns, True), part(starved_until_ns, end_ns, False)])

    def _spin_reason(self, stack: Ints) -> Ints:
        tree = self._stacks.tree
        in_driver = np.array([bool(_GPU_LIBRARY.match(frame.dso)) for frame in self._stacks.frames], bool)
        return np.where(tree.innermost(tree.per_node(in_driver))[stack] != ROOT, Reason.GPU, Reason.OTHER)

    def _starved_ns(self, spans: Spans, start_ns: Ints, end_ns: Ints) -> Ints:
        """For how much of each wait for a pool a thread of the same process was ready but had no CPU."""
        timeline, window, process = self._timeline, self._window, self._profile.threads.process
        rows = np.flatnonzero((spans.state == State.SPINNING) | self._is_served(spans))
        starved_ns = np.zeros(len(spans), np.int64)
        if len(rows):
            ready = timeline.take(timeline.state == State.RUNNABLE)
            ready_in, within = process[ready.thread], process[spans.thread[rows]]
            starved = Coverage(window.key(ready_in, ready.start_ns), window.key(ready_in, ready.end_ns))
            starved_ns[rows] = starved.within(window.key(within, start_ns[rows]), window.key(within, end_ns[rows]))
        return starved_ns

    def _is_served(self, spans: Spans) -> Mask:
        waits = self._profile.dependencies.waits
        wait = self._window.latest(waits.thread, waits.start_ns, spans.thread, spans.start_ns)
        is_served: Mask = (lookup(waits.link, wait, Link.NONE) == Link.SERVED) & (spans.state == State.BLOCKED)
        return is_served

    def _outside_lives(self, legs: Legs) -> Charges:
        """The kernel frees a process's memory after its last record, and before its parent hears of it."""
        profile = self._profile
        born_ns, gone_ns = (
            np.clip(edge[legs.thread], legs.start_ns, legs.end_ns)
            for edge in (profile.threads.start_ns, profile.threads.end_ns)
        )
        unrecorded = marker("[not recorded]"), Kind.UNKNOWN
        # Gaining privileges looks like an exit, and polling cannot tell.
        is_doubtful = Capability.THREAD_STATES in profile.capabilities or profile.recording.meta.get(
            "escaped_processes"
        )
        exiting = unrecorded if is_doubtful else (marker("[process exit]", "[kernel]"), Kind.KERNEL)
        parts = []
        for start_ns, end_ns, (frame, kind) in ((legs.start_ns, born_ns, unrecorded), (gone_ns, legs.end_ns, exiting)):
            rows = np.flatnonzero(end_ns > start_ns)
            stack, kinds = (
                self._stacks.with_frame(np.zeros(len(rows), np.int32), frame),
                np.full(len(rows), kind, np.int8),
            )
            parts.append(idle_charges(legs.thread[rows].astype(np.int32), start_ns[rows], end_ns[rows], stack, kinds))
        return Charges.concatenate(parts)


def idle_charges(thread: Ints, start_ns: Ints, end_ns: Ints, stack: Ints, kind: Ints) -> Charges:
    """Charges that have the whole of their time as latency, and use no CPU."""
    count = len(thread)
    return Charges(
        thread=thread,
        owner=thread.copy(),
        start_ns=start_ns,
        end_ns=end_ns,
        instant_ns=(start_ns + end_ns) // 2,
        stack=stack,
        kind=kind,
        reason=np.zeros(count, np.int8),
        sample=np.full(count, -1, np.int32),
        cpu=np.full(count, -1, np.int16),
        parallelism=np.zeros(count, np.int16),
        team_call=np.full(count, -1, np.int32),
        latency_seconds=(end_ns - start_ns) / 1e9,
        critical_seconds=np.zeros(count),
        cpu_seconds=np.zeros(count),
    )
