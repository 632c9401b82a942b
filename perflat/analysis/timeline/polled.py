"""The time of the threads that were polled, from the states that scans of /proc found.

The states say when a thread was ready, and the scheduler's totals for how much of that it had a CPU.
"""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Mask, lookup, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Kind, Spans, State
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.scheduler import read_schedstats
from perflat.analysis.ingest.stacks import NATIVE_CODE, RUNNABLE, UNSAMPLED
from perflat.analysis.spin.verdict import SpinVerdict
from perflat.analysis.timeline.blocked import wait_kind
from perflat.recording.tables import Source

_SPIN = marker("[spin, estimated]", "[native]")
# A running thread's totals advance only at the scheduler's tick, so they are read over longer stretches.
_SMOOTHING_NS = 100_000_000
_UNCONTENDED = 0.9  # The poller itself takes a little.


def polled_spans(observed: Observed, spin: SpinVerdict, is_polled: Mask, sampled: Spans) -> Spans:
    """Adds the spans of the polled threads to those of the others, which may have been polled for a while too."""
    held = _held_states(observed, is_polled)
    blocked = held.state == State.BLOCKED
    held.stack[blocked] = observed.stacks.with_wait(held.stack[blocked], held.reason[blocked])
    spans = Spans.concatenate([held, sampled])
    _mark_unseen_code(observed, spin, spans)
    spans, sampled = spans.take(is_polled[spans.thread]), spans.take(~is_polled[spans.thread])
    readings = _Readings(observed)
    spans = Spans.concatenate(
        [*_take_turns(observed, spans, readings.cpu_share(spans)), _never_polled(observed, spans, is_polled)]
    )
    on_cpu_ns = (spans.end_ns - spans.start_ns) * (spans.state <= State.SPINNING)
    seen_ns = sum_by(spans.thread, on_cpu_ns, len(observed.threads))
    scale = np.where(readings.has_total, ratio(readings.total_run_ns, seen_ns), 1)
    spans.cpu_seconds = on_cpu_ns * scale[spans.thread] / 1e9
    spans.extend([sampled])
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
        stolen_seconds=np.zeros(count, np.float32),
    )


def _held_states(observed: Observed, is_polled: Mask) -> Spans:
    """A thread stays as it was found until it is found otherwise."""
    samples, threads, window = observed.samples, observed.lives, observed.window
    rows = observed.rows_from(Source.POLLED, Source.BLOCKED)
    awaiting = observed.rows_from(Source.AWAITING)
    replaced = window.latest(
        samples.thread[rows], samples.time_ns[rows], samples.thread[awaiting], samples.time_ns[awaiting]
    )
    rows[replaced[replaced >= 0]] = awaiting[replaced >= 0]
    rows = rows[is_polled[samples.thread[rows]]]
    thread = samples.thread[rows]
    found_ns = np.clip(samples.time_ns[rows], threads.start_ns[thread], threads.end_ns[thread])
    start_ns = np.where(differs_from_previous(thread), threads.start_ns[thread], found_ns)
    end_ns = np.where(differs_from_next(thread), threads.end_ns[thread], np.roll(found_ns, -1))
    spans = _spans(thread, start_ns, end_ns, rows, samples.stack[rows])

    blocked = samples.source[rows] != Source.POLLED
    spans.instant_ns = np.where(blocked, (start_ns + end_ns) // 2, found_ns)
    spans.state[blocked], spans.reason[blocked] = State.BLOCKED, samples.reason[rows[blocked]]
    spans.kind = np.where(blocked, wait_kind(spans.reason), samples.kind[rows]).astype(np.int8)
    return spans.take(end_ns > start_ns)


def _mark_unseen_code(observed: Observed, spin: SpinVerdict, spans: Spans) -> None:
    is_unseen = lookup(observed.samples.source == Source.POLLED, spans.sample, False) & (spans.state <= State.SPINNING)
    named = np.flatnonzero(is_unseen)
    named = named[spin.kind_of(spans.sample[named]) == Kind.SPIN]  # By a user's rule for a Python function.
    spans.state[named], spans.kind[named] = State.SPINNING, Kind.SPIN
    idle = spin.idle_pool_spans(spans)
    idle = idle[is_unseen[idle]]
    spans.state[idle], spans.kind[idle] = State.SPINNING, Kind.SPIN
    spans.stack[idle] = observed.stacks.with_frame(spans.stack[idle], _SPIN)
    is_native = is_unseen & (spans.kind == Kind.NATIVE)
    spans.stack[is_native] = observed.stacks.with_frame(spans.stack[is_native], NATIVE_CODE)


class _Readings:
    """The kernel's totals of each thread's time on a CPU and in the run queue."""

    def __init__(self, observed: Observed) -> None:
        self._window, readings = observed.window, read_schedstats(observed)
        self._readings = readings.take(readings.time_ns <= observed.window.end_ns)
        self.total_run_ns = sum_by(self._readings.thread, self._readings.run_ns, len(observed.threads))
        self.has_total = self.total_run_ns > 0

    def cpu_share(self, spans: Spans) -> Floats:
        """For each span, how much of the time that its thread was ready it had a CPU."""
        readings = self._readings
        stretch = self._window.key(readings.thread, readings.time_ns) // _SMOOTHING_NS
        stretches, group = np.unique(stretch, return_inverse=True)
        run_ns, queued_ns = (sum_by(group, column, len(stretches)) for column in (readings.run_ns, readings.queued_ns))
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
            part.state[:], part.kind[:] = State.RUNNABLE, Kind.RUNNABLE
            part.stack = observed.stacks.with_frame(part.stack, RUNNABLE)
        parts.append(part)
    return parts


def _never_polled(observed: Observed, spans: Spans, is_polled: Mask) -> Spans:
    threads = observed.lives
    unseen = (np.bincount(spans.thread, minlength=len(threads)) == 0) & (threads.end_ns > threads.start_ns)
    thread = np.flatnonzero(unseen & is_polled).astype(np.int32)
    stack = observed.stacks.with_frame(thread * 0, UNSAMPLED)
    result = _spans(thread, threads.start_ns[thread], threads.end_ns[thread], thread * 0 - 1, stack)
    result.state[:] = State.BLOCKED
    return result
