"""Makes each stream a thread, with spans on the timeline and waits in the table of dependencies.

Every link is CERTAIN. The near-tie rule guards against a busy bystander, and a stream is none: it runs only what it
was given, and hands the path back at the first kernel that waited for its launch. The rule would also misjudge a host
that a full queue of launches holds back, as that shows no wait.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.gpu import GpuActivity, GpuSyncs, short_kernel_name
from perflat.analysis.core.intervals import Coverage, Window, differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Frame, FrameType, Kind, Spans, State, ThreadNames, Threads
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import Dependencies, Link, Waits, WakerEvidence
from perflat.analysis.dependencies.waits import blank_waits
from perflat.analysis.gpu.awaiting import find_event_waits
from perflat.analysis.gpu.events import GpuEvents, Operators
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason

FIRST_STREAM_TID = 1 << 30  # Above every id that Linux gives out.
LONGEST_LATENCY_NS = 1_000_000  # Work that starts later than this after its launch stood behind something unseen.
NO_LAUNCH = marker("[launch not recorded]", "[gpu]")
_LAUNCH_LATENCY = marker("[launch latency]", "[gpu]")
_QUEUED = marker("[queued on the GPU]", "[gpu]")
_IDLE = marker("[stream idle]", "[wait]")


class Host(Protocol):
    def stacks_of_calls(self, calls: Ints, operators: Operators) -> Ints:
        """The stacks from which these rows of the GPU's calls were made, with their operators."""


def add_streams(
    observed: Observed,
    timeline: Spans,
    dependencies: Dependencies,
    events: GpuEvents,
    syncs: tuple[GpuSyncs, Ints],
    host: Host,
) -> GpuActivity:
    """Extends the threads, the timeline and the dependencies in place."""
    work, window, operators = events.work, observed.window, Operators(observed, events.names)
    found, sync_calls = syncs
    launched = np.flatnonzero(work.launcher >= 0)
    work.stack[:] = observed.stacks.with_frame(np.zeros(1, np.int32), NO_LAUNCH)
    for table, rows, calls in ((work, launched, events.launch[launched]), (found, np.arange(len(found)), sync_calls)):
        table.stack[rows] = host.stacks_of_calls(calls, operators)
        table.op_call[rows] = operators.around(window.key(events.calls.thread[calls], events.calls.start_ns[calls]))
        table.op[:] = lookup(operators.name, table.op_call, -1)
    if len(work):
        _add_threads(observed, dependencies, events)
        spans, waits = _tracks(observed, events)
        timeline.extend([spans])
        _add_waits(window, dependencies.waits, [waits, _host_waits(events, found)])
    return GpuActivity(events.streams, work, found, events.names.texts)


def plain_spans(thread: Ints, start_ns: Ints, end_ns: Ints, stack: Ints, state: State, kind: Kind) -> Spans:
    """Spans that have no sample and no CPU time."""
    count = len(thread)
    return Spans(
        thread=thread.astype(np.int32),
        start_ns=start_ns,
        end_ns=end_ns,
        state=np.full(count, state, np.int8),
        kind=np.full(count, kind, np.int8),
        reason=np.zeros(count, np.int8),
        stack=stack.astype(np.int32),
        owner=thread.astype(np.int32),
        sample=np.full(count, -1, np.int32),
        instant_ns=start_ns + (end_ns - start_ns) // 2,
        cpu=np.full(count, -1, np.int16),
        cpu_seconds=np.zeros(count),
        stolen_seconds=np.zeros(count, np.float32),
    )


def certain_waits(thread: Ints, start_ns: Ints, end_ns: Ints, awaited: Ints, is_recorded: Mask | bool = True) -> Waits:
    """They have no site, so nothing is put beneath them: a kernel stands beneath its launch."""
    waits = blank_waits(thread, start_ns, end_ns)
    waits.waker[:] = waits.awaited[:] = awaited
    waits.reason[:], waits.link[:] = Reason.GPU, Link.CERTAIN
    waits.evidence[:] = np.where(is_recorded, WakerEvidence.RECORDED, WakerEvidence.TIMING)
    return waits


def _add_threads(observed: Observed, dependencies: Dependencies, events: GpuEvents) -> None:
    threads, streams, window, count = observed.threads, events.streams, observed.window, len(events.streams)
    if (len(threads) + count) * window.stride >= 1 << 62:
        raise observed.recording.damaged("its streams times its length pass the limit of 140 years")
    by_pid = dict(zip(threads.pid.tolist(), threads.process.tolist(), strict=True))
    main = int(threads.process[dependencies.main_thread])
    process = np.array([by_pid.get(pid, main) for pid in events.stream_pid.tolist()], np.int32)
    start_ns, end_ns, no = np.full(count, window.start_ns), np.full(count, window.end_ns), np.zeros(count, bool)
    tid, none = FIRST_STREAM_TID + np.arange(count), np.full(count, -1)
    threads.extend([Threads(threads.pid[process], tid, start_ns, end_ns, none, process, no, none)])
    observed.thread_names.extend([ThreadNames(streams.thread, start_ns, len(observed.comms) + np.arange(count))])
    ids = zip(streams.device_id.tolist(), streams.stream_id.tolist(), strict=True)
    observed.comms.extend(f"GPU {device} stream {stream}" for device, stream in ids)
    observed.is_caller = np.append(observed.is_caller, no)
    observed.may_serve_python = np.append(observed.may_serve_python, no)
    dependencies.peer_group = np.append(dependencies.peer_group, dependencies.peer_group.max() + 1 + np.arange(count))
    dependencies.is_pool_thread = observed.may_serve_python
    dependencies.takes_jobs = np.append(dependencies.takes_jobs, no)
    dependencies.runs_python = np.append(dependencies.runs_python, dependencies.runs_python[process])


def _tracks(observed: Observed, events: GpuEvents) -> tuple[Spans, Waits]:
    """Before each piece of work, its stream is idle until the work is ready, and then the work is about to start."""
    work, window, stacks = events.work, observed.window, observed.stacks
    thread = events.streams.thread[work.stream]
    # A kernel may begin before the one ahead of it has quite ended.
    end_ns = np.maximum.accumulate(window.key(work.stream, work.end_ns)) % window.stride + window.start_ns
    free_ns = np.where(differs_from_previous(work.stream), window.start_ns, np.roll(end_ns, 1))
    start_ns = np.maximum(work.start_ns, free_ns)
    launched_ns = np.clip(work.launched_ns, free_ns, start_ns)
    other, is_recorded = find_event_waits(events, launched_ns)
    ready_ns = np.where(other >= 0, np.minimum(work.end_ns[other], start_ns), launched_ns)
    awaited = np.where(other >= 0, thread[other], work.launcher)
    waits = certain_waits(thread, free_ns, ready_ns, awaited, is_recorded | (other < 0))

    names, name = np.unique(work.name, return_inverse=True)
    frames = [Frame(FrameType.NATIVE, short_kernel_name(events.names.texts[code]), "[gpu]") for code in names.tolist()]
    running = plain_spans(
        thread, start_ns, end_ns, stacks.with_frames(work.stack, frames, name), State.BLOCKED, Kind.GPU
    )
    is_latency = (other < 0) & (launched_ns > free_ns) & (start_ns - ready_ns <= LONGEST_LATENCY_NS)
    delay_stack = stacks.with_frames(work.stack, [_QUEUED, _LAUNCH_LATENCY], is_latency.astype(np.int8))
    delays = plain_spans(thread, ready_ns, start_ns, delay_stack, State.BLOCKED, Kind.GPU)
    delays.reason[:] = Reason.GPU
    for spans in (running, delays):  # So that it is part of the operator and the region that launched it.
        spans.owner[work.launcher >= 0] = work.launcher[work.launcher >= 0]
        spans.instant_ns[work.launcher >= 0] = work.called_ns[work.launcher >= 0]
    last = differs_from_next(work.stream)
    idle_thread = np.append(thread, thread[last])
    idle = plain_spans(
        idle_thread,
        np.append(free_ns, end_ns[last]),
        np.append(ready_ns, np.full(int(last.sum()), window.end_ns)),
        np.full(len(idle_thread), stacks.with_frame(np.full(1, ROOT), _IDLE)[0]),
        State.BLOCKED,
        Kind.WAIT,
    )
    spans = Spans.concatenate([part.take(part.end_ns > part.start_ns) for part in (idle, delays, running)])
    spans.reorder(np.argsort(window.key(spans.thread, spans.start_ns)))
    return spans, waits.take((ready_ns > free_ns) & (awaited >= 0))


def _host_waits(events: GpuEvents, syncs: GpuSyncs) -> Waits:
    work = events.work
    # A call of the runtime may hold the driver's call that does the waiting.
    is_inner = ~differs_from_previous(syncs.thread) & (syncs.start_ns < np.roll(syncs.end_ns, 1))
    syncs = syncs.take((syncs.awaited >= 0) & ~is_inner & (syncs.end_ns > syncs.start_ns))
    end_ns = np.minimum(work.end_ns[syncs.awaited], syncs.end_ns)
    awaited = events.streams.thread[work.stream[syncs.awaited]]
    waits = certain_waits(syncs.thread, syncs.start_ns, end_ns, awaited, syncs.is_recorded)
    return replace(waits, stack=syncs.stack, is_own=np.ones(len(waits), bool))


def _add_waits(window: Window, waits: Waits, parts: list[Waits]) -> None:
    """They take the place of what was guessed about a thread that blocked in such a call."""
    added = Waits.concatenate(parts)
    covered = Coverage(window.key(added.thread, added.start_ns), window.key(added.thread, added.end_ns))
    inside_ns = covered.within(window.key(waits.thread, waits.start_ns), window.key(waits.thread, waits.end_ns))
    waits.reorder(np.flatnonzero(2 * inside_ns <= waits.end_ns - waits.start_ns))
    waits.extend([added])
    waits.reorder(np.lexsort((waits.start_ns, waits.thread)))
