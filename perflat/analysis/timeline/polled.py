"""The timeline of a recording without switches, from the states that scans of /proc found.

The states say when a thread was ready, and the scheduler's totals for how much of that it had a CPU. What it ran
comes from its nearest sample or, where there are no instruction addresses, from the scan itself.
"""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous, nearest_in_group
from perflat.analysis.core.profile import Kind, Spans, State
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.scheduler import read_schedstats
from perflat.analysis.ingest.stacks import NATIVE_CODE, RUNNABLE, UNSAMPLED
from perflat.analysis.spin.verdict import SpinVerdict
from perflat.analysis.timeline.blocked import wait_kind
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Source

_SPIN = marker("[spin, estimated]", "[native]")
# A running thread's totals advance only at the scheduler's tick, so they are read over longer stretches.
_SMOOTHING_NS = 100_000_000
_UNCONTENDED = 0.9  # The poller itself takes a little.


def polled_spans(observed: Observed, spin: SpinVerdict) -> Spans:
    spans = _held_states(observed)
    if Capability.INSTRUCTION_ADDRESSES in observed.capabilities:
        _take_sampled_stacks(observed, spin, spans)
    else:
        _mark_unseen_code(observed, spin, spans)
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
        stolen_seconds=np.zeros(count, np.float32),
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
    spans.instant_ns = np.where(blocked, (start_ns + end_ns) // 2, found_ns)
    spans.state[blocked], spans.reason[blocked] = State.BLOCKED, samples.reason[rows[blocked]]
    spans.kind = np.where(blocked, wait_kind(spans.reason), samples.kind[rows]).astype(np.int8)
    return spans.take(end_ns > start_ns)


def _take_sampled_stacks(observed: Observed, spin: SpinVerdict, spans: Spans) -> None:
    samples, window, stacks = observed.samples, observed.window, observed.stacks
    ready, taken = np.flatnonzero(spans.state == State.RUNNING), observed.rows_from(Source.TIMER)
    thread, middle_ns = spans.thread[ready], (spans.start_ns[ready] + spans.end_ns[ready]) // 2
    taken_at = window.key(samples.thread[taken], samples.time_ns[taken])
    nearest = nearest_in_group(samples.thread[taken], taken_at, thread, window.key(thread, middle_ns))
    rows, sample, unsampled = ready[nearest >= 0], taken[nearest[nearest >= 0]], ready[nearest < 0]
    spans.sample[rows], spans.instant_ns[rows] = sample, samples.time_ns[sample]
    spans.stack[rows], spans.kind[rows] = samples.stack[sample], spin.kind_of(sample)
    spans.state[spans.kind == Kind.SPIN] = State.SPINNING
    spans.stack[unsampled], spans.kind[unsampled] = stacks.with_frame(spans.stack[unsampled], UNSAMPLED), Kind.UNKNOWN


def _mark_unseen_code(observed: Observed, spin: SpinVerdict, spans: Spans) -> None:
    is_named = spin.kind_of(spans.sample) == Kind.SPIN  # By a user's rule for a Python function.
    spans.state[is_named], spans.kind[is_named] = State.SPINNING, Kind.SPIN
    idle = spin.idle_pool_spans(spans)
    spans.state[idle], spans.kind[idle] = State.SPINNING, Kind.SPIN
    spans.stack[idle] = observed.stacks.with_frame(spans.stack[idle], _SPIN)
    is_native = spans.kind == Kind.NATIVE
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


def _never_polled(observed: Observed, spans: Spans) -> Spans:
    threads = observed.threads
    unseen = (np.bincount(spans.thread, minlength=len(threads)) == 0) & (threads.end_ns > threads.start_ns)
    thread = np.flatnonzero(unseen).astype(np.int32)
    stack = observed.stacks.with_frame(thread * 0, UNSAMPLED)
    result = _spans(thread, threads.start_ns[thread], threads.end_ns[thread], thread * 0 - 1, stack)
    result.state[:] = State.BLOCKED
    return result
