"""Rule 4: gives each instant without useful work to the stack that holds the program up."""

import re
from dataclasses import dataclass, replace

import numpy as np

from perflat.analysis.core.columns import Columns, Ints
from perflat.analysis.core.intervals import Coverage, differs_from_previous, overlaps, without_overlap
from perflat.analysis.core.profile import Charges, Kind, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.dependencies.waitees import Waitees
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.stacks import RUNNABLE
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Reason

_LONGEST_CHAIN = 16
_WAITS_FOR_THE_PROGRAM = [Reason.LOCK, Reason.GIL, Reason.CHILD, Reason.PIPE]
_GPU_LIBRARY = re.compile(r"lib(cuda|nccl|amdhip|hsa-runtime|ze_|nvidia-)")
SPIN_WAIT = marker("[wait: spinning]", "[wait]")


@dataclass
class _Waits(Columns):
    """Stretches of idle time, each within one span of the thread that it has been followed to."""

    start_ns: Ints
    end_ns: Ints
    span: Ints
    outer: Ints  # The stacks of the threads that wait for this one.
    owner: Ints  # The first Python thread of the chain, or -1.
    reason: Ints  # Why the last Python thread of the chain waits, or -1.


class IdleTime:
    def __init__(self, observed: Observed, timeline: Spans) -> None:
        self._observed, self._timeline = observed, timeline
        self._window, self._stacks = observed.window, observed.stacks

    def charges(self, start_ns: Ints, end_ns: Ints) -> Charges:
        timeline, threads = self._timeline, self._observed.threads
        none = np.full(len(start_ns), -1, np.int32)
        rest = _Waits(start_ns, end_ns, none, np.full(len(none), ROOT, np.int32), none, none)
        is_spinning_caller = (timeline.state == State.SPINNING) & self._observed.is_caller[timeline.thread]
        waits, rest = self._split(rest, np.flatnonzero(is_spinning_caller))
        parts = [self._charge(waits)]

        root_pid = self._observed.recording.meta.get("root_pid", threads.pid[0])
        in_root = np.flatnonzero(threads.pid == root_pid)
        mains = in_root[threads.tid[in_root] == root_pid]
        # Once the main thread has gone, the others hold the program up, and then the other processes.
        for group in (mains, in_root, np.flatnonzero(self._observed.is_caller)):
            if len(rest):
                waits, rest = self._split(rest, np.flatnonzero(np.isin(timeline.thread, group)))
                parts.append(self._charge(self._to_preempted(self._followed(waits))))
        parts.append(self._after_exit(int(mains[-1]) if len(mains) else 0, rest.start_ns, rest.end_ns))
        return Charges.concatenate(parts)

    def _split(self, waits: _Waits, spans: Ints, descend: bool = False) -> tuple[_Waits, _Waits]:
        """The parts of the waits that lie within these spans, moved to them, and the parts that do not."""
        rows, span_start, span_end = without_overlap(self._timeline.start_ns[spans], self._timeline.end_ns[spans])
        holes = np.append(self._window.start_ns, span_end), np.append(span_start, self._window.end_ns)
        inside = overlaps(waits.start_ns, waits.end_ns, span_start, span_end)
        outside = overlaps(waits.start_ns, waits.end_ns, *holes)
        moved, left = (
            replace(waits.take(part.query), start_ns=part.start, end_ns=part.end) for part in (inside, outside)
        )
        if descend:
            self._descend(moved)
        moved.span = spans[rows[inside.target]]
        return moved, left

    def _descend(self, waits: _Waits) -> None:
        """Makes each wait's thread the one that waits for whoever comes next."""
        self._note_python_thread(waits)
        waits.outer = self._stacks.beneath(waits.outer, self._timeline.stack[waits.span])

    def _to_preempted(self, waits: _Waits) -> _Waits:
        """A wait for some part of the program, while a thread is kept from its work, is a wait for that one."""
        timeline = self._timeline
        was_working = ~differs_from_previous(timeline.thread) & np.roll(timeline.state == State.RUNNING, 1)
        preempted = np.flatnonzero((timeline.state == State.RUNNABLE) & was_working)
        is_internal = np.isin(timeline.reason[waits.span], _WAITS_FOR_THE_PROGRAM)
        return _Waits.concatenate(
            [waits.take(~is_internal), *self._split(waits.take(is_internal), preempted, descend=True)]
        )

    def _followed(self, waits: _Waits) -> _Waits:
        """Follows each wait to the thread waited for, for as long as that is known."""
        timeline, window, threads = self._timeline, self._window, self._observed.threads
        if not len(waits) or len(threads) == 1:
            return waits
        waitees, done = Waitees(self._observed, timeline), []
        span_keys = (
            window.key(timeline.thread, timeline.start_ns),
            window.key(timeline.thread, timeline.end_ns),
        )
        for _ in range(_LONGEST_CHAIN):
            waitee = np.full(len(waits), -1)
            is_blocked = timeline.state[waits.span] == State.BLOCKED
            waitee[is_blocked] = waitees.of(waits.span[is_blocked])
            waitee[waitee == waits.owner] = -1
            done.append(waits.take(waitee < 0))
            waits, waitee = waits.take(waitee >= 0), waitee[waitee >= 0]
            if not len(waits):
                break
            born_ns = np.clip(threads.start_ns[waitee], waits.start_ns, waits.end_ns)
            gone_ns = np.clip(threads.end_ns[waitee], born_ns, waits.end_ns)
            for start_ns, end_ns in ((waits.start_ns, born_ns), (gone_ns, waits.end_ns)):
                alone = _Waits(start_ns, end_ns, waits.span, waits.outer, waits.owner, waits.reason)
                done.append(alone.take(end_ns > start_ns))
            self._descend(waits)
            found = overlaps(window.key(waitee, born_ns), window.key(waitee, gone_ns), *span_keys)
            waits = waits.take(found.query)
            waits.span = found.target
            waits.start_ns = timeline.start_ns[found.target] + (found.start - span_keys[0][found.target])
            waits.end_ns = waits.start_ns + (found.end - found.start)
        return _Waits.concatenate([*done, waits])

    def _note_python_thread(self, waits: _Waits) -> None:
        timeline = self._timeline
        in_python = self._stacks.python_part(timeline.stack[waits.span]) != ROOT
        waits.owner = np.where(in_python & (waits.owner < 0), timeline.thread[waits.span], waits.owner)
        waits.reason = np.where(in_python, timeline.reason[waits.span], waits.reason)

    def _charge(self, waits: _Waits) -> Charges:
        self._note_python_thread(waits)
        spans, stacks = self._timeline.take(waits.span), self._stacks
        is_spinning = spans.state == State.SPINNING
        starved_until_ns = waits.start_ns + self._starved_ns(waits, spans)
        reason = np.where(waits.reason > 0, waits.reason, spans.reason).astype(np.int8)
        reason[is_spinning] = self._spin_reason(spans.stack[is_spinning])
        # A row names why its Python line waited, and not what the tool that it started was doing.
        renamed = (spans.kind == Kind.WAIT) & (reason != spans.reason)
        spans.stack[renamed] = stacks.with_wait(stacks.tree.parent[spans.stack[renamed]], reason[renamed])

        def part(start_ns: Ints, end_ns: Ints, is_starved: bool) -> Charges:
            rows = np.flatnonzero(end_ns > start_ns)
            stack, kind = spans.stack[rows], spans.kind[rows]
            if is_starved:
                stack, kind[:] = stacks.with_frame(stack, RUNNABLE), Kind.RUNNABLE
            else:
                spin = is_spinning[rows]
                stack[spin], kind[spin] = stacks.with_frame(stack[spin], SPIN_WAIT), Kind.WAIT
            charges = idle_charges(
                spans.thread[rows],
                start_ns[rows],
                end_ns[rows],
                stacks.beneath(waits.outer[rows], stack),
                kind,
            )
            charges.owner = np.where(waits.owner >= 0, waits.owner, spans.thread)[rows].astype(np.int32)
            charges.reason = reason[rows] * (kind != Kind.RUNNABLE)
            charges.sample = spans.sample[rows]
            return charges

        return Charges.concatenate(
            [part(waits.start_ns, starved_until_ns, True), part(starved_until_ns, waits.end_ns, False)]
        )

    def _spin_reason(self, stack: Ints) -> Ints:
        tree = self._stacks.tree
        in_driver = np.array([bool(_GPU_LIBRARY.match(frame.dso)) for frame in self._stacks.frames], bool)
        return np.where(tree.innermost(tree.per_node(in_driver))[stack] != ROOT, Reason.GPU, Reason.OTHER)

    def _starved_ns(self, waits: _Waits, spans: Spans) -> Ints:
        """For how much of each spinning wait a thread of the same process was ready but had no CPU."""
        timeline, window, process = self._timeline, self._window, self._observed.threads.process
        ready = timeline.take(timeline.state == State.RUNNABLE)
        ready_in, waiting_in = process[ready.thread], process[spans.thread]
        starved = Coverage(window.key(ready_in, ready.start_ns), window.key(ready_in, ready.end_ns))
        starved_ns = starved.within(window.key(waiting_in, waits.start_ns), window.key(waiting_in, waits.end_ns))
        return np.where(spans.state == State.SPINNING, starved_ns, 0)

    def _after_exit(self, thread: int, start_ns: Ints, end_ns: Ints) -> Charges:
        """The kernel frees a process's memory after its last record, and before its parent hears of it."""
        frame, kind = marker("[process exit]", "[kernel]"), Kind.KERNEL
        is_polled = Capability.THREAD_STATES in self._observed.capabilities
        # Gaining privileges looks like an exit, and polling cannot tell.
        if is_polled or self._observed.recording.meta.get("escaped_processes"):
            frame, kind = marker("[not recorded]"), Kind.UNKNOWN
        count = len(start_ns)
        stack = self._stacks.with_frame(np.zeros(count, np.int32), frame)
        return idle_charges(np.full(count, thread, np.int32), start_ns, end_ns, stack, np.full(count, kind, np.int8))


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
        latency_seconds=(end_ns - start_ns) / 1e9,
        cpu_seconds=np.zeros(count),
    )
