"""The timeline of a recording made without perf events, from states polled in /proc.

Such a recording shows no instruction of a running thread. So a Python thread that runs without the GIL is
in native code, and a pool that runs while no Python thread is in a native call is taken to be spinning.
"""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Kind, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.dependencies.callers import Libraries, apply_choice, callers_at, choose
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.stacks import RUNNABLE, UNSAMPLED
from perflat.analysis.timeline.blocked import wait_kind
from perflat.recording import tables
from perflat.recording.tables import Reason, SampleFlag, Source

_NATIVE = marker("[native code]", "[native]")
_SPIN = marker("[spin, estimated]", "[native]")
# A running thread's totals advance only at the scheduler's tick, so they are read over longer stretches.
_SMOOTHING_NS = 100_000_000
_UNCONTENDED = 0.9  # The poller itself takes a little.


def polled_timeline(observed: Observed) -> Spans:
    spans = _held_states(observed)
    _tell_pools_work_from_spin(observed, spans)
    blocked = spans.state == State.BLOCKED
    spans.stack[blocked] = observed.stacks.with_wait(spans.stack[blocked], spans.reason[blocked])
    readings = _Readings(observed)
    spans = Spans.concatenate(
        [*_take_turns(observed, spans, readings.cpu_share(spans)), _never_polled(observed, spans)]
    )
    on_cpu_ns = (spans.end_ns - spans.start_ns) * (spans.state <= State.SPINNING)
    seen_ns = sum_by(spans.thread, on_cpu_ns, len(observed.threads))
    scale = np.where(readings.has_total, ratio(readings.total_run_ns, seen_ns), 1)
    spans.cpu_seconds = on_cpu_ns * scale[spans.thread] / 1e9
    return spans


def _spans(thread: Ints, start_ns: Ints, end_ns: Ints, sample: Ints, stack: Ints) -> Spans:
    count = len(thread)
    return Spans(
        thread=thread,
        start_ns=start_ns,
        end_ns=end_ns,
        state=np.full(count, State.RUNNING, np.int8),
        kind=np.full(count, Kind.UNKNOWN, np.int8),
        reason=np.zeros(count, np.int8),
        stack=stack,
        owner=thread.copy(),
        sample=sample,
        instant_ns=start_ns.copy(),
        cpu=np.full(count, -1, np.int16),
        cpu_seconds=np.zeros(count),
    )


def _held_states(observed: Observed) -> Spans:
    """A thread stays as it was found until it is found otherwise."""
    samples, threads, window = observed.samples, observed.threads, observed.window
    rows = observed.rows_from(Source.POLLED, Source.BLOCKED)
    awaiting = observed.rows_from(Source.AWAITING)
    replaced = window.latest(
        samples.thread[rows], samples.time_ns[rows], samples.thread[awaiting], samples.time_ns[awaiting]
    )
    rows[replaced[replaced >= 0]] = awaiting[replaced >= 0]
    thread = samples.thread[rows]
    found_ns = np.clip(samples.time_ns[rows], threads.start_ns[thread], threads.end_ns[thread])
    start_ns = np.where(differs_from_previous(thread), threads.start_ns[thread], found_ns)
    end_ns = np.where(differs_from_next(thread), threads.end_ns[thread], np.roll(found_ns, -1))
    spans = _spans(thread, start_ns, end_ns, rows, samples.stack[rows])

    blocked = samples.source[rows] != Source.POLLED
    has_python = observed.stacks.python_part(spans.stack) != ROOT
    native = ~blocked & ((samples.flags[rows] & SampleFlag.HOLDS_GIL == 0) | ~has_python)
    spans.instant_ns = np.where(blocked, (start_ns + end_ns) // 2, found_ns)
    spans.state[blocked], spans.reason[blocked] = State.BLOCKED, samples.reason[rows[blocked]]
    spans.kind = np.where(blocked, wait_kind(spans.reason), np.where(native, Kind.NATIVE, Kind.PYTHON)).astype(np.int8)
    return spans.take(end_ns > start_ns)


def _tell_pools_work_from_spin(observed: Observed, spans: Spans) -> None:
    stacks = observed.stacks
    is_native = spans.kind == Kind.NATIVE
    pool = np.flatnonzero(is_native & observed.may_serve_python[spans.thread])
    waits_in_library = Libraries(observed, spans.stack[pool]).of_stack[spans.stack] != 0
    calling = np.flatnonzero(is_native | waits_in_library & (spans.reason != Reason.GIL))
    candidates = callers_at(observed, spans, calling, spans.thread[pool], spans.instant_ns[pool])
    idle = pool[np.bincount(candidates.work, minlength=len(pool)) == 0]
    spans.state[idle], spans.kind[idle], is_native[idle] = State.SPINNING, Kind.SPIN, False
    spans.stack[idle] = stacks.with_frame(spans.stack[idle], _SPIN)
    spans.stack[is_native] = stacks.with_frame(spans.stack[is_native], _NATIVE)
    apply_choice(observed, spans, pool, choose(observed, candidates, spans.thread[pool]))


class _Readings:
    """The kernel's totals of each thread's time on a CPU and in the run queue."""

    def __init__(self, observed: Observed) -> None:
        self._window = window = observed.window
        records = observed.recording.table(tables.SCHEDSTATS)
        time_ns = records["time_ns"].astype(np.int64)
        thread = observed.thread_at(records["tid"], time_ns)
        known = np.flatnonzero((thread >= 0) & (time_ns <= window.end_ns))
        order = known[np.lexsort((time_ns[known], thread[known]))]
        self._thread, self._time_ns = thread[order], time_ns[order]
        first, count = differs_from_previous(self._thread), len(observed.threads)
        from_birth = observed.threads.is_forked[self._thread]
        inside = self._time_ns > window.start_ns

        def growth(field: str) -> Ints:
            total = records[field][order].astype(np.int64)
            grown: Ints = np.maximum(np.where(first, total * from_birth, total - np.roll(total, 1)), 0) * inside
            return grown

        self._run_ns, self._queued_ns = growth("run_ns"), growth("queued_ns")
        self.total_run_ns = sum_by(self._thread, self._run_ns, count)
        self.has_total = self.total_run_ns > 0

    def cpu_share(self, spans: Spans) -> Floats:
        """For each span, how much of the time that its thread was ready it had a CPU."""
        stretch = self._window.key(self._thread, self._time_ns) // _SMOOTHING_NS
        stretches, group = np.unique(stretch, return_inverse=True)
        run_ns, queued_ns = (sum_by(group, column, len(stretches)) for column in (self._run_ns, self._queued_ns))
        wanted = self._window.key(spans.thread, spans.start_ns) // _SMOOTHING_NS
        row = np.searchsorted(stretches, wanted, "right") - 1
        share = lookup(ratio(run_ns, run_ns + queued_ns, 1), np.where(lookup(stretches, row, -1) == wanted, row, -1), 1)
        return np.where((share > _UNCONTENDED) | (spans.state == State.BLOCKED), 1, share)


def _take_turns(observed: Observed, spans: Spans, cpu_share: Floats) -> list[Spans]:
    """Splits ready time into running and runnable.

    /proc does not say which of the ready threads had a CPU. The shares of one scan are laid end to end and
    wrapped round, so that as many run at once as the shares add up to.
    """
    contended = np.flatnonzero(cpu_share < 1)
    contended = contended[np.lexsort((spans.state[contended], spans.start_ns[contended]))]
    ready, share = spans.take(contended), cpu_share[contended]
    before = np.cumsum(share) - share
    turn = np.modf(before - before[np.searchsorted(ready.start_ns, ready.start_ns)])[0]
    wrapped = np.maximum(turn + share - 1, 0)
    edges = [np.zeros(len(turn)), wrapped, turn, np.minimum(turn + share, 1), np.ones(len(turn))]
    edges_ns = [ready.start_ns + np.round(edge * (ready.end_ns - ready.start_ns)).astype(np.int64) for edge in edges]
    parts = [spans.take(cpu_share >= 1)]
    for number in range(4):
        real = edges_ns[number + 1] > edges_ns[number]
        part = ready.take(real)
        part.start_ns, part.end_ns = edges_ns[number][real], edges_ns[number + 1][real]
        if number % 2:
            part.state[:], part.kind[:], part.owner = State.RUNNABLE, Kind.RUNNABLE, part.thread
            part.stack = observed.stacks.with_frame(part.stack, RUNNABLE)
        parts.append(part)
    return parts


def _never_polled(observed: Observed, spans: Spans) -> Spans:
    threads = observed.threads
    unseen = (np.bincount(spans.thread, minlength=len(threads)) == 0) & (threads.end_ns > threads.start_ns)
    thread = np.flatnonzero(unseen).astype(np.int32)
    stack = observed.stacks.with_frame(thread * 0, UNSAMPLED)
    result = _spans(thread, threads.start_ns[thread], threads.end_ns[thread], thread * 0 - 1, stack)
    result.state[:] = State.BLOCKED
    return result
