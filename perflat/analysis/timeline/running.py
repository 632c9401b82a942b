"""Rule 1: gives every moment on a CPU to a sample, or marks it as one that no sample covers.

All intervals are laid end to end on one axis, on which a thread's samples should come once a period. Each owns
the stretch that is nearer to it than to its neighbours. Where they come more seldom, samples were dropped:
an ordinary user gets none in the kernel.
"""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, evenly_spread, lookup, ratio, sum_by
from perflat.analysis.core.intervals import (
    Coverage,
    differs_from_next,
    differs_from_previous,
    nearest_in_group,
    overlaps,
)
from perflat.analysis.core.profile import Kind, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.scheduler import read_displacements
from perflat.analysis.ingest.stacks import UNSAMPLED, UNSAMPLED_KERNEL
from perflat.analysis.spin.verdict import SpinVerdict
from perflat.analysis.timeline.switches import OnCpuIntervals
from perflat.recording.capabilities import Capability
from perflat.recording.tables import SampleFlag, Source

_LATE_SAMPLE_PERIODS = 1.5  # Beyond the timer's jitter.
_WHOLE_PERIOD = 0.95
_BRIEF_PERIODS, _FEWEST_LENDERS = 2, 5


class CpuAxis:
    """Positions are nanoseconds along the intervals, laid end to end."""

    def __init__(self, observed: Observed, intervals: OnCpuIntervals) -> None:
        self._window, self.intervals = observed.window, intervals
        self.interval_end = np.cumsum(intervals.end_ns - intervals.start_ns)
        self.interval_start = self.interval_end - (intervals.end_ns - intervals.start_ns)
        lengths = np.zeros(len(observed.threads), np.int64)
        np.add.at(lengths, intervals.thread, intervals.end_ns - intervals.start_ns)
        self.thread_end = np.cumsum(lengths)
        self.thread_start = self.thread_end - lengths

        self.displacements = read_displacements(observed)
        interval, start = self.place(self.displacements.thread, self.displacements.time_ns)
        inside = interval >= 0
        end = np.minimum(start + self.displacements.duration_ns, lookup(self.interval_end, interval, 0))
        self.displaced = Coverage(start[inside], end[inside])

    def place(self, thread: Ints, time_ns: Ints) -> tuple[Ints, Ints]:
        """The interval (-1 if the thread was off the CPU) and the position of each moment."""
        interval = self._window.latest(self.intervals.thread, self.intervals.start_ns, thread, time_ns)
        offset_ns = time_ns - lookup(self.intervals.start_ns, interval, 0)
        interval[(offset_ns < 0) | (time_ns > lookup(self.intervals.end_ns, interval, 0))] = -1
        return interval.astype(np.int32), lookup(self.interval_start, interval, 0) + offset_ns

    def cpu_ns(self, start: Ints, end: Ints) -> Ints:
        return end - start - self.displaced.within(start, end)


@dataclass
class _PlacedSamples(Columns):
    sample: Ints
    thread: Ints
    interval: Ints
    position: Ints
    is_missed: Mask
    is_proven: Mask  # A whole period on one CPU passed without a sample.


@dataclass
class _Cells(Columns):
    start: Ints
    end: Ints
    sample: Ints
    stack: Ints
    kind: Ints
    is_sampled: Mask


def running_spans(observed: Observed, spin: SpinVerdict, axis: CpuAxis, rows: Ints) -> Spans:
    placed = _place_samples(observed, axis, rows)
    placed, unexplained_ns, doubt = _without_false_alarms(observed, axis, placed)
    cells = _Cells.concatenate(
        [*_cells(observed, spin, axis, placed, unexplained_ns, doubt), _never_sampled(observed, spin, axis, placed)]
    )
    del placed
    return _spans_of_cells(observed, axis, cells)


def ticked_spans(observed: Observed, spin: SpinVerdict, axis: CpuAxis, rows: Ints) -> Spans:
    """For a source that drops no sample. One that came during a system call was taken as the call returned."""
    placed = _place_samples(observed, axis, rows)
    stack, kind = observed.samples.stack[placed.sample], spin.kind_of(placed.sample)
    in_kernel = (observed.samples.flags[placed.sample] & SampleFlag.IN_SYSTEM_CALL != 0) & (kind != Kind.SPIN)
    stack[in_kernel], kind[in_kernel] = observed.stacks.with_frame(stack[in_kernel], UNSAMPLED_KERNEL), Kind.KERNEL
    own = _Cells(*_stretches_since_last(observed, axis, placed), placed.sample, stack, kind, np.ones(len(placed), bool))
    unsampled = _never_sampled(observed, spin, axis, placed)
    _lend_to_brief_threads(observed, axis, placed, own, unsampled)
    return _spans_of_cells(observed, axis, _Cells.concatenate([own.take(own.end > own.start), unsampled]))


def _lend_to_brief_threads(
    observed: Observed, axis: CpuAxis, placed: _PlacedSamples, own: _Cells, unsampled: _Cells
) -> None:
    """Ticks hit brief threads in proportion to their CPU time, so those that one thread made stand for each other."""
    period_ns = observed.rates.period_ns(observed.threads.start_ns)
    is_brief = axis.thread_end - axis.thread_start < _BRIEF_PERIODS * period_ns
    thread, creator = np.searchsorted(axis.thread_end, unsampled.start, "right"), observed.threads.creator + 1
    hits = np.flatnonzero(is_brief[placed.thread] & (creator[placed.thread] > 0))
    hits = hits[np.lexsort((placed.thread[hits], creator[placed.thread[hits]]))]
    first, end = (np.searchsorted(creator[placed.thread[hits]], creator[thread], side) for side in ("left", "right"))
    rows = np.flatnonzero(is_brief[thread] & (end - first >= _FEWEST_LENDERS) & (unsampled.sample < 0))
    lender = hits[first[rows] + (evenly_spread(len(rows)) * (end - first)[rows]).astype(np.int64)]
    unsampled.stack[rows], unsampled.kind[rows] = own.stack[lender], own.kind[lender]


def _stretches_since_last(observed: Observed, axis: CpuAxis, placed: _PlacedSamples) -> tuple[Ints, Ints]:
    """A sample stands for half a period after it at most. One that a system call delayed may have used that up."""
    first, last = differs_from_previous(placed.thread), differs_from_next(placed.thread)
    previous, half_ns = np.roll(placed.position, 1), observed.periods_ns(placed.sample) // 2
    start = np.minimum((placed.position + previous) // 2, previous + half_ns)
    was_delayed = np.roll(observed.samples.flags[placed.sample] & SampleFlag.IN_SYSTEM_CALL != 0, 1)
    start = np.where(was_delayed, np.minimum(start, placed.position - half_ns), start)
    start = np.maximum.accumulate(np.where(first, axis.thread_start[placed.thread], start))
    return start, np.where(last, axis.thread_end[placed.thread], np.roll(start, -1))


def _spans_of_cells(observed: Observed, axis: CpuAxis, cells: _Cells) -> Spans:
    cells.reorder(np.argsort(cells.start, kind="stable"))
    cell, interval, start, end = overlaps(cells.start, cells.end, axis.interval_start, axis.interval_end)
    cpu_seconds = axis.cpu_ns(start, end) / 1e9
    start_ns, end_ns = start, end
    for edge in (start_ns, end_ns):
        edge += (axis.intervals.start_ns - axis.interval_start)[interval]
    sample, kind, thread = cells.sample[cell], cells.kind[cell], axis.intervals.thread[interval]
    instant_ns = (start_ns + end_ns) // 2
    instant_ns[cells.is_sampled[cell]] = observed.samples.time_ns[sample[cells.is_sampled[cell]]]
    return Spans(
        thread=thread,
        start_ns=start_ns,
        end_ns=end_ns,
        state=np.where(kind == Kind.SPIN, np.int8(State.SPINNING), np.int8(State.RUNNING)),
        kind=kind,
        reason=np.zeros(len(cell), np.int8),
        stack=cells.stack[cell],
        owner=thread.copy(),
        sample=sample,
        instant_ns=instant_ns,
        cpu=axis.intervals.cpu[interval],
        cpu_seconds=cpu_seconds,
        stolen_seconds=np.zeros(len(cell), np.float32),
    )


def _place_samples(observed: Observed, axis: CpuAxis, rows: Ints) -> _PlacedSamples:
    samples = observed.samples
    thread = samples.thread[rows]
    interval, position = axis.place(thread, samples.time_ns[rows])
    is_missed = samples.source[rows] == Source.MISSED
    # The reader may have displaced the thread to look, and not have been folded into its interval.
    earlier_ns = samples.time_ns[rows[interval < 0]] - observed.rates.first_period_ns // 8
    nearby, earlier = axis.place(thread[interval < 0], earlier_ns)
    position[interval < 0], interval[interval < 0] = earlier, nearby
    placed = _PlacedSamples(rows, thread, interval, position, is_missed, is_missed.copy()).take(interval >= 0)
    if (np.diff(placed.position) < 0).any():
        placed = placed.take(np.argsort(placed.position, kind="stable"))
    last_sample = np.maximum.accumulate(np.where(placed.is_missed, 0, placed.position))[placed.is_missed]
    quiet_since = np.maximum(last_sample, axis.interval_start[placed.interval[placed.is_missed]])
    quiet_ns = axis.cpu_ns(quiet_since, placed.position[placed.is_missed])
    placed.is_proven[placed.is_missed] = quiet_ns >= _WHOLE_PERIOD * observed.periods_ns(
        placed.sample[placed.is_missed]
    )
    return placed


def _lanes(observed: Observed, thread: Ints, time_ns: Ints) -> Ints:
    """A lane is one thread's time at one sampling rate. What it lacks in one says nothing of another."""
    return thread + len(observed.threads) * observed.rates.level(time_ns)


def _lane_cpu_ns(observed: Observed, axis: CpuAxis) -> Floats:
    intervals, rates = axis.intervals, observed.rates
    cpu_share = ratio(axis.cpu_ns(axis.thread_start, axis.thread_end), axis.thread_end - axis.thread_start)
    parts_ns = (
        rates.time_at_level_ns(level, intervals.start_ns, intervals.end_ns) for level in range(len(rates.levels_ns))
    )
    return np.concatenate([sum_by(intervals.thread, part_ns, len(cpu_share)) * cpu_share for part_ns in parts_ns])


def _without_false_alarms(
    observed: Observed, axis: CpuAxis, placed: _PlacedSamples
) -> tuple[_PlacedSamples, Floats, Mask]:
    """Keep as many unproven missed samples as each thread really lacks.

    Each CPU has its own timer, so a thread that moves can go two periods without a sample and lose nothing.
    Also returns the time that each lane's samples leave unexplained, and the threads for which that need not be
    the kernel's.
    """
    lane, intervals = _lanes(observed, placed.thread, observed.samples.time_ns[placed.sample]), axis.intervals
    usual_ns = np.repeat(observed.rates.levels_ns, len(observed.threads))
    count = len(usual_ns)
    period_ns = ratio(sum_by(lane, observed.periods_ns(placed.sample), count), np.bincount(lane, minlength=count))
    period_ns = np.where(period_ns > 0, period_ns, usual_ns)
    suspect = placed.is_missed & ~placed.is_proven
    timed = np.bincount(lane[~placed.is_missed], minlength=count)
    certain = np.bincount(lane[~suspect], minlength=count)
    visits = np.unique(_lanes(observed, intervals.thread, intervals.start_ns) << 16 | intervals.cpu.astype(np.uint16))
    expected = _lane_cpu_ns(observed, axis) / period_ns
    lacking = np.maximum(expected - certain - np.bincount(visits >> 16, minlength=count) / 2, 0)
    keep_rate = np.where(timed > 0, ratio(lacking, np.bincount(lane[suspect], minlength=count)), 1)
    keep = ~suspect
    keep[suspect] = evenly_spread(int(suspect.sum())) < keep_rate[lane[suspect]]
    lacking -= np.bincount(lane[suspect & keep], minlength=count)

    # Threads that take turns on a CPU can swap timers: one gets the samples that the other lacks.
    swapped = np.maximum(timed - expected, 0) @ period_ns > np.maximum(expected - certain, 0) @ period_ns / 2
    doubt = (np.bincount(placed.thread[~suspect], minlength=len(observed.threads)) == 0) | swapped
    return placed.take(keep), np.maximum(lacking, 0) * period_ns, doubt


def _uncovered_ns(
    observed: Observed, axis: CpuAxis, placed: _PlacedSamples, unexplained_ns: Floats
) -> tuple[Ints, Ints, Mask, Mask]:
    """How much of each sample's cell, at its start and at its end, is too far from any sample. And if surely so."""
    first, last = differs_from_previous(placed.thread), differs_from_next(placed.thread)
    closing = np.flatnonzero(last)
    # A gap before each sample, then one after each thread's last.
    lane = _lanes(observed, placed.thread, observed.samples.time_ns[placed.sample])
    changed = np.flatnonzero(differs_from_previous(lane) & ~first)
    lane = np.concatenate([lane, lane[closing]])
    previous = np.where(first, axis.thread_start[placed.thread], np.roll(placed.position, 1))
    start = np.concatenate([previous, placed.position[closing]])
    end = np.concatenate([placed.position, axis.thread_end[placed.thread[closing]]])
    interval = np.concatenate([placed.interval, placed.interval[closing]])
    unbroken = (axis.interval_start[interval] <= start) & (end <= axis.interval_end[interval])
    period_ns = observed.periods_ns(np.concatenate([placed.sample, placed.sample[closing]]))
    period_ns[changed] += period_ns[changed - 1]  # A new rate restarts the timer in the middle of a period.
    excess = np.maximum(axis.cpu_ns(start, end) - period_ns, 0)
    excess[unbroken & (excess < (_LATE_SAMPLE_PERIODS - 1) * period_ns)] = 0
    del period_ns

    count = len(unexplained_ns)
    left_ns = np.maximum(unexplained_ns - sum_by(lane, excess * unbroken, count), 0)
    if Capability.MISSED_SAMPLES in observed.capabilities:
        # The helper would have noticed a stay in the kernel. Here it stood still too: the host paused us.
        between_samples = ~first & ~placed.is_missed & ~np.roll(placed.is_missed, 1)
        excess[: len(placed)][between_samples & unbroken[: len(placed)]] = 0
    share = np.minimum(ratio(left_ns, sum_by(lane, excess * ~unbroken, count)), 1)
    excess[~unbroken] = excess[~unbroken] * share[lane[~unbroken]]

    before, sure_before = excess[: len(placed)], unbroken[: len(placed)]
    at_end, sure_after = np.roll(before, -1) // 2, np.roll(sure_before, -1)
    at_end[closing], sure_after[closing] = excess[len(placed) :], unbroken[len(placed) :]
    return np.where(first, before, before // 2), at_end, sure_before, sure_after


def _neighbouring_samples(placed: _PlacedSamples, rows: Ints) -> tuple[Ints, Ints]:
    """For these places among the placed samples, the thread's last real sample up to there and its next from there."""
    real = np.flatnonzero(~placed.is_missed)
    before = lookup(real, np.searchsorted(real, rows, "right") - 1, -1)
    after = np.append(real, -1)[np.searchsorted(real, rows, "left")]
    own = [np.where(placed.thread[side] == placed.thread[rows], side, -1) for side in (before, after)]
    return own[0], own[1]


def _cells(
    observed: Observed, spin: SpinVerdict, axis: CpuAxis, placed: _PlacedSamples, unexplained_ns: Floats, doubt: Mask
) -> list[_Cells]:
    samples = observed.samples
    first, last = differs_from_previous(placed.thread), differs_from_next(placed.thread)
    start = np.where(first, axis.thread_start[placed.thread], (placed.position + np.roll(placed.position, 1)) // 2)
    end = np.where(last, axis.thread_end[placed.thread], np.roll(start, -1))
    at_start, at_end, sure_before, sure_after = _uncovered_ns(observed, axis, placed, unexplained_ns)
    stack, kind = samples.stack[placed.sample], spin.kind_of(placed.sample)
    unsampled_spin = spin.among(placed.sample)
    sees_kernel = Capability.KERNEL_FRAMES in observed.capabilities

    def unsampled(rows: Ints, start: Ints, end: Ints, sure: Mask, side: int) -> _Cells:
        beside = np.clip(rows + side, 0, len(placed) - 1)
        at_edge = (beside == rows) | (placed.thread[beside] != placed.thread[rows])
        before, after = _neighbouring_samples(placed, rows)
        far_before, far_after = _neighbouring_samples(placed, beside)
        if side < 0:
            before = np.where(at_edge, -1, far_before)
        elif side > 0:
            after = np.where(at_edge, -1, far_after)
        spun = unsampled_spin.between(before, after) if side else unsampled_spin.at_missed(rows, before, after)
        in_kernel = (sure | ~doubt[placed.thread[rows]]) & (not sees_kernel)
        # All that is known of such time is that it gave no sample. A missed sample beside it says where that happens.
        lender = np.where(~at_edge & placed.is_missed[beside] & ~placed.is_missed[rows], beside, rows)
        known = observed.stacks.python_part(stack[lender])
        # Without Python, the stack of the nearest sample is the best that is known.
        nearest = np.where(before >= 0, before, after)
        known = np.where((known == ROOT) & (lookup(kind, nearest, Kind.SPIN) != Kind.SPIN), stack[nearest], known)
        known[in_kernel] = observed.stacks.with_frame(known[in_kernel], UNSAMPLED_KERNEL)
        known[~in_kernel] = observed.stacks.with_frame(known[~in_kernel], UNSAMPLED)
        kinds = np.where(spun >= 0, Kind.SPIN, np.where(in_kernel, Kind.KERNEL, Kind.UNKNOWN)).astype(np.int8)
        known = np.where(spun >= 0, stack[spun], known)
        return _Cells(start, end, placed.sample[lender], known, kinds, np.full(len(rows), side == 0))

    heads, tails, missed = np.flatnonzero(at_start), np.flatnonzero(at_end), np.flatnonzero(placed.is_missed)
    own = _Cells(start + at_start, end - at_end, placed.sample, stack, kind, np.ones(len(placed), bool))
    return [
        own.take(~placed.is_missed),
        unsampled(missed, own.start[missed], own.end[missed], placed.is_proven[missed], 0),
        unsampled(heads, start[heads], own.start[heads], sure_before[heads], -1),
        unsampled(tails, own.end[tails], end[tails], sure_after[tails], 1),
    ]


def _never_sampled(observed: Observed, spin: SpinVerdict, axis: CpuAxis, placed: _PlacedSamples) -> _Cells:
    """Threads too short for a sample. Where one was read while it waited, that is its best known stack.

    One that has a sample from an earlier window goes on as it was then.
    """
    samples = observed.samples
    is_sampled = np.bincount(placed.thread, minlength=len(observed.threads)) > 0
    thread = np.flatnonzero(~is_sampled & (axis.thread_end > axis.thread_start))
    reads = observed.rows_from(Source.BLOCKED)
    read_thread = samples.thread[reads].astype(np.int64)
    read = lookup(reads, nearest_in_group(read_thread, read_thread, thread, thread), -1)
    stack = observed.stacks.with_frame(observed.stacks.python_part(lookup(samples.stack, read, ROOT)), UNSAMPLED)
    kind, sample = np.full(len(thread), Kind.UNKNOWN, np.int8), np.full(len(observed.threads) + 1, -1, np.int32)
    if observed.begins_midway:
        earlier = np.flatnonzero((samples.source == Source.TIMER) & (samples.time_ns < observed.window.start_ns))
        sample[samples.thread[earlier]] = earlier
    sample = sample[thread]
    stack[sample >= 0], kind[sample >= 0] = samples.stack[sample[sample >= 0]], spin.kind_of(sample[sample >= 0])
    return _Cells(axis.thread_start[thread], axis.thread_end[thread], sample, stack, kind, np.zeros(len(thread), bool))
