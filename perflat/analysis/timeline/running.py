"""Rules 1 and 3: gives every moment on a CPU to a sample, or marks it as one that no sample covers.

All runs are laid end to end on one axis, on which a thread's samples should come once a period. Each owns
the stretch that is nearer to it than to its neighbours. Where they come more seldom, ticks were dropped:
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
from perflat.analysis.ingest.stacks import UNSAMPLED, UNSAMPLED_KERNEL
from perflat.analysis.timeline.switches import Runs
from perflat.analysis.timeline.yielding import in_yield_loop, yield_while_idle
from perflat.recording import tables
from perflat.recording.tables import Source

_LATE_TICK_PERIODS = 1.5  # Beyond the timer's jitter.
_WHOLE_PERIOD = 0.95


class CpuAxis:
    """Positions are nanoseconds along the runs, laid end to end."""

    def __init__(self, observed: Observed, runs: Runs) -> None:
        self._window, self.runs = observed.window, runs
        self.run_end = np.cumsum(runs.end_ns - runs.start_ns)
        self.run_start = self.run_end - (runs.end_ns - runs.start_ns)
        lengths = np.zeros(len(observed.threads), np.int64)
        np.add.at(lengths, runs.thread, runs.end_ns - runs.start_ns)
        self.thread_end = np.cumsum(lengths)
        self.thread_start = self.thread_end - lengths

        records = observed.recording.table(tables.DISPLACEMENTS)
        time_ns = records["time_ns"].astype(np.int64)
        run, start = self.place(observed.census.finder.rows(records["tid"], time_ns), time_ns)
        inside = run >= 0
        end = np.minimum(start + records["duration_ns"], lookup(self.run_end, run, 0))
        self.displaced = Coverage(start[inside], end[inside])

    def place(self, thread: Ints, time_ns: Ints) -> tuple[Ints, Ints]:
        """The run (-1 if the thread was off the CPU) and the position of each moment."""
        run = self._window.latest(self.runs.thread, self.runs.start_ns, thread, time_ns)
        offset_ns = time_ns - lookup(self.runs.start_ns, run, 0)
        run[(offset_ns < 0) | (time_ns > lookup(self.runs.end_ns, run, 0))] = -1
        return run.astype(np.int32), lookup(self.run_start, run, 0) + offset_ns

    def cpu_ns(self, start: Ints, end: Ints) -> Ints:
        return end - start - self.displaced.within(start, end)


@dataclass
class _Ticks(Columns):
    sample: Ints
    thread: Ints
    run: Ints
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


def running_spans(observed: Observed, axis: CpuAxis, tick_rows: Ints) -> Spans:
    ticks = _place_ticks(observed, axis, tick_rows)
    ticks, unexplained_ns, doubt = _without_false_alarms(observed, axis, ticks)
    cells = _Cells.concatenate(
        [*_cells(observed, axis, ticks, unexplained_ns, doubt), _never_sampled(observed, axis, ticks)]
    )
    del ticks
    cells.reorder(np.argsort(cells.start, kind="stable"))
    cell, run, start, end = overlaps(cells.start, cells.end, axis.run_start, axis.run_end)
    cpu_seconds = axis.cpu_ns(start, end) / 1e9
    start_ns, end_ns = start, end
    for edge in (start_ns, end_ns):
        edge += (axis.runs.start_ns - axis.run_start)[run]
    sample, kind, thread = cells.sample[cell], cells.kind[cell], axis.runs.thread[run]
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
        cpu=axis.runs.cpu[run],
        cpu_seconds=cpu_seconds,
    )


def _place_ticks(observed: Observed, axis: CpuAxis, rows: Ints) -> _Ticks:
    samples = observed.samples
    thread = samples.thread[rows]
    run, position = axis.place(thread, samples.time_ns[rows])
    is_missed = samples.source[rows] == Source.MISSED_TICK
    # The reader may have displaced the thread to look, and not have been folded into its run.
    nearby, earlier = axis.place(thread[run < 0], samples.time_ns[rows[run < 0]] - observed.period_ns // 8)
    position[run < 0], run[run < 0] = earlier, nearby
    ticks = _Ticks(rows, thread, run, position, is_missed, is_missed.copy()).take(run >= 0)
    if (np.diff(ticks.position) < 0).any():
        ticks = ticks.take(np.argsort(ticks.position, kind="stable"))
    last_sample = np.maximum.accumulate(np.where(ticks.is_missed, 0, ticks.position))[ticks.is_missed]
    quiet_since = np.maximum(last_sample, axis.run_start[ticks.run[ticks.is_missed]])
    quiet_ns = axis.cpu_ns(quiet_since, ticks.position[ticks.is_missed])
    ticks.is_proven[ticks.is_missed] = quiet_ns >= _WHOLE_PERIOD * observed.periods_ns(ticks.sample[ticks.is_missed])
    return ticks


def _without_false_alarms(observed: Observed, axis: CpuAxis, ticks: _Ticks) -> tuple[_Ticks, Floats, Mask]:
    """Keep as many unproven missed ticks as each thread really lacks.

    Each CPU has its own timer, so a thread that moves can go two periods without a sample and lose nothing.
    Also returns the time that each thread's ticks leave unexplained, and where that need not be the kernel's.
    """
    count = len(observed.threads)
    periods_sum_ns = sum_by(ticks.thread, observed.periods_ns(ticks.sample), count)
    period_ns = ratio(periods_sum_ns, np.bincount(ticks.thread, minlength=count), observed.period_ns)
    suspect = ticks.is_missed & ~ticks.is_proven
    timed = np.bincount(ticks.thread[~ticks.is_missed], minlength=count)
    certain = np.bincount(ticks.thread[~suspect], minlength=count)
    visits = np.unique(axis.runs.thread.astype(np.int64) << 16 | axis.runs.cpu.astype(np.uint16)) >> 16
    expected = axis.cpu_ns(axis.thread_start, axis.thread_end) / period_ns
    lacking = np.maximum(expected - certain - np.bincount(visits, minlength=count) / 2, 0)
    keep_rate = np.where(timed > 0, ratio(lacking, np.bincount(ticks.thread[suspect], minlength=count)), 1)
    keep = ~suspect
    keep[suspect] = evenly_spread(int(suspect.sum())) < keep_rate[ticks.thread[suspect]]
    lacking -= np.bincount(ticks.thread[suspect & keep], minlength=count)

    # Threads that take turns on a CPU can swap timers: one gets the samples that the other lacks.
    surplus = np.maximum(timed - expected, 0).sum()
    swapped = surplus > np.maximum(expected - certain, 0).sum() / 2
    doubt = (timed == 0) & (certain == 0) | swapped
    return ticks.take(keep), np.maximum(lacking, 0) * period_ns, doubt


def _uncovered_ns(
    observed: Observed, axis: CpuAxis, ticks: _Ticks, unexplained_ns: Floats
) -> tuple[Ints, Ints, Mask, Mask]:
    """How much of each tick's cell, at its start and at its end, is too far from any tick. And if surely so."""
    first, last = differs_from_previous(ticks.thread), differs_from_next(ticks.thread)
    closing = np.flatnonzero(last)
    # A gap before each tick, then one after each thread's last.
    thread = np.concatenate([ticks.thread, ticks.thread[closing]])
    previous = np.where(first, axis.thread_start[ticks.thread], np.roll(ticks.position, 1))
    start = np.concatenate([previous, ticks.position[closing]])
    end = np.concatenate([ticks.position, axis.thread_end[ticks.thread[closing]]])
    run = np.concatenate([ticks.run, ticks.run[closing]])
    unbroken = (axis.run_start[run] <= start) & (end <= axis.run_end[run])
    period_ns = observed.periods_ns(np.concatenate([ticks.sample, ticks.sample[closing]]))
    excess = np.maximum(axis.cpu_ns(start, end) - period_ns, 0)
    excess[unbroken & (excess < (_LATE_TICK_PERIODS - 1) * period_ns)] = 0
    del period_ns

    count = len(observed.threads)
    left_ns = np.maximum(unexplained_ns - sum_by(thread, excess * unbroken, count), 0)
    if observed.recording.meta.get("origin") != "perf.data":
        # The helper would have noticed a stay in the kernel. Here it stood still too: the host paused us.
        between_samples = ~first & ~ticks.is_missed & ~np.roll(ticks.is_missed, 1)
        excess[: len(ticks)][between_samples & unbroken[: len(ticks)]] = 0
    share = np.minimum(ratio(left_ns, sum_by(thread, excess * ~unbroken, count)), 1)
    excess[~unbroken] = excess[~unbroken] * share[thread[~unbroken]]

    before, sure_before = excess[: len(ticks)], unbroken[: len(ticks)]
    at_end, sure_after = np.roll(before, -1) // 2, np.roll(sure_before, -1)
    at_end[closing], sure_after[closing] = excess[len(ticks) :], unbroken[len(ticks) :]
    return np.where(first, before, before // 2), at_end, sure_before, sure_after


def _spin_beside(is_spin: Mask, is_yield: Mask, before: Ints, after: Ints) -> Ints:
    """For unsampled time between two samples (ticks, or -1), the tick that makes it spin, or -1."""
    spins_before, spins_after = lookup(is_spin, before, False), lookup(is_spin, after, False)
    between = (spins_before | (before < 0)) & (spins_after | (after < 0))
    # A sched_yield loop is mostly in the kernel, so one of its samples vouches for the time beside it.
    from_before = between & spins_before | lookup(is_yield, before, False)
    from_after = between & spins_after | lookup(is_yield, after, False)
    return np.where(from_before, before, np.where(from_after, after, -1))


def _neighbouring_samples(ticks: _Ticks, rows: Ints) -> tuple[Ints, Ints]:
    """For these places among the ticks, the thread's last real sample up to there and its next from there."""
    real = np.flatnonzero(~ticks.is_missed)
    before = lookup(real, np.searchsorted(real, rows, "right") - 1, -1)
    after = np.append(real, -1)[np.searchsorted(real, rows, "left")]
    own = [np.where(ticks.thread[side] == ticks.thread[rows], side, -1) for side in (before, after)]
    return own[0], own[1]


def _cells(observed: Observed, axis: CpuAxis, ticks: _Ticks, unexplained_ns: Floats, doubt: Mask) -> list[_Cells]:
    samples = observed.samples
    first, last = differs_from_previous(ticks.thread), differs_from_next(ticks.thread)
    start = np.where(first, axis.thread_start[ticks.thread], (ticks.position + np.roll(ticks.position, 1)) // 2)
    end = np.where(last, axis.thread_end[ticks.thread], np.roll(start, -1))
    at_start, at_end, sure_before, sure_after = _uncovered_ns(observed, axis, ticks, unexplained_ns)
    stack, kind = samples.stack[ticks.sample], samples.kind[ticks.sample]
    is_spin = (kind == Kind.SPIN) & ~ticks.is_missed
    is_yield = in_yield_loop(observed, ticks.sample)
    sees_kernel = bool(observed.recording.meta.get("kernel_samples"))

    def unsampled(rows: Ints, start: Ints, end: Ints, sure: Mask, side: int) -> _Cells:
        beside = np.clip(rows + side, 0, len(ticks) - 1)
        at_edge = (beside == rows) | (ticks.thread[beside] != ticks.thread[rows])
        before, after = _neighbouring_samples(ticks, rows)
        far_before, far_after = _neighbouring_samples(ticks, beside)
        if side < 0:
            before = np.where(at_edge, -1, far_before)
        elif side > 0:
            after = np.where(at_edge, -1, far_after)
        spin = _spin_beside(is_spin, is_yield, before, after)
        if side == 0:
            spin = np.where(spin >= 0, spin, yield_while_idle(observed, ticks.sample, rows))
        in_kernel = (sure | ~doubt[ticks.thread[rows]]) & (not sees_kernel)
        known = observed.stacks.python_part(stack[rows])
        # Without Python, the stack of the nearest sample is the best that is known.
        nearest = np.where(before >= 0, before, after)
        known = np.where((known == ROOT) & ~lookup(is_spin, nearest, True), stack[nearest], known)
        known[in_kernel] = observed.stacks.with_frame(known[in_kernel], UNSAMPLED_KERNEL)
        known[~in_kernel] = observed.stacks.with_frame(known[~in_kernel], UNSAMPLED)
        kinds = np.where(spin >= 0, Kind.SPIN, np.where(in_kernel, Kind.KERNEL, Kind.UNKNOWN)).astype(np.int8)
        known = np.where(spin >= 0, stack[spin], known)
        return _Cells(start, end, ticks.sample[rows], known, kinds, np.full(len(rows), side == 0))

    heads, tails, missed = np.flatnonzero(at_start), np.flatnonzero(at_end), np.flatnonzero(ticks.is_missed)
    own = _Cells(start + at_start, end - at_end, ticks.sample, stack, kind, np.ones(len(ticks), bool))
    return [
        own.take(~ticks.is_missed),
        unsampled(missed, own.start[missed], own.end[missed], ticks.is_proven[missed], 0),
        unsampled(heads, start[heads], own.start[heads], sure_before[heads], -1),
        unsampled(tails, own.end[tails], end[tails], sure_after[tails], 1),
    ]


def _never_sampled(observed: Observed, axis: CpuAxis, ticks: _Ticks) -> _Cells:
    """Threads too short for a sample. Where one was read while it waited, that is its best known stack."""
    samples = observed.samples
    has_ticks = np.bincount(ticks.thread, minlength=len(observed.threads)) > 0
    thread = np.flatnonzero(~has_ticks & (axis.thread_end > axis.thread_start))
    reads = observed.rows_from(Source.BLOCKED)
    read_thread = samples.thread[reads].astype(np.int64)
    read = lookup(reads, nearest_in_group(read_thread, read_thread, thread, thread), -1)
    stack = observed.stacks.with_frame(observed.stacks.python_part(lookup(samples.stack, read, ROOT)), UNSAMPLED)
    none = np.full(len(thread), -1, np.int32)
    kind = np.full(len(thread), Kind.UNKNOWN, np.int8)
    return _Cells(axis.thread_start[thread], axis.thread_end[thread], none, stack, kind, none >= 0)
