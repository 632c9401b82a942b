"""Each thread's stretches on a CPU, from samples at the scheduler's ticks and readings of its CPU clock.

All CPUs tick together, so the samples of one tick show who ran beside whom. Each stands for the period around it:
that is right on average, however short the thread's bursts are. Next to a wait of a period or more, the CPU clock is
better. The thread ran on from its last sample for just as long as its clock says, and likewise up to its next.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, lookup, ratio, sum_by
from perflat.analysis.core.intervals import Coverage, differs_from_next, differs_from_previous
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.timeline.switches import OnCpuIntervals
from perflat.recording import tables
from perflat.recording.tables import PollCause, SampleFlag, Source, Switch

_UNKNOWN = -1
_LEAST_DEVIATIONS, _LEAST_LOCKED_SHARE = 3, 0.1
_MOST_UNWATCHED_NS = 65_535_000  # Its field holds no more.
_SHORTEST_GAP_NS = 50_000  # Interrupts, and the reading of two clocks, take up to that.


class _Seen(IntEnum):
    START = 0
    CLOCK = 1  # Its birth, an exec or its end: it is on a CPU, but that is no sample.
    SAMPLED = 2
    POLLED = 3
    BLOCKED = 4
    END = 5


@dataclass
class _Sightings(Columns):
    """What is known of a thread at a moment, sorted by thread and then time."""

    thread: Ints
    time_ns: Ints
    seen: Ints
    run_ns: Ints  # Its CPU clock, or _UNKNOWN.
    period_ns: Ints
    flags: Ints
    unwatched_ns: Ints  # For a wait: how long before this a scan had last looked.


@dataclass
class CpuClocks(Columns):
    """Sorted by thread and then time."""

    thread: Ints
    time_ns: Ints
    run_ns: Ints


def read_cpu_clocks(observed: Observed) -> CpuClocks:
    records, window = observed.recording.table(tables.CPU_CLOCKS), observed.window
    time_ns = records["time_ns"].astype(np.int64)
    clocks = CpuClocks(observed.thread_at(records["tid"], time_ns), time_ns, records["run_ns"].astype(np.int64))
    clocks = clocks.take((clocks.thread >= 0) & (time_ns >= window.start_ns) & (time_ns <= window.end_ns))
    return clocks.take(np.lexsort((clocks.time_ns, clocks.thread)))


def running_rows(observed: Observed) -> Ints:
    """The samples and polls of running threads. One that was polled for its silence may only have been in a call."""
    samples, rows = observed.samples, observed.rows_from(Source.TIMER, Source.POLLED)
    taken = np.flatnonzero(samples.source[rows] == Source.TIMER)
    following = np.append(rows[taken], -1)[np.searchsorted(taken, np.arange(len(rows)))]
    ends_in_call = lookup(samples.flags & SampleFlag.IN_SYSTEM_CALL != 0, following, False)
    is_silent = (samples.source[rows] == Source.POLLED) & (samples.subject[rows] == PollCause.SILENT)
    kept: Ints = rows[~(is_silent & ends_in_call & (samples.thread[following] == samples.thread[rows]))]
    return kept


def _sightings(observed: Observed, clocks: CpuClocks, running: Ints, is_wanted: Mask) -> _Sightings:
    samples, threads = observed.samples, observed.lives

    def plain(thread: Ints, time_ns: Ints, seen: _Seen, run_ns: Ints | int = _UNKNOWN) -> _Sightings:
        ones = np.ones(len(thread), np.int64)
        period_ns = observed.rates.period_ns(time_ns) * ones
        return _Sightings(thread * ones, time_ns, seen * ones, run_ns * ones, period_ns, 0 * ones, 0 * ones)

    rows = np.append(running, observed.rows_from(Source.BLOCKED))
    read = plain(samples.thread[rows], samples.time_ns[rows], _Seen.SAMPLED)
    read.seen[samples.source[rows] == Source.POLLED] = _Seen.POLLED
    read.seen[samples.source[rows] == Source.BLOCKED] = _Seen.BLOCKED
    clock = observed.window.latest(clocks.thread, clocks.time_ns, read.thread, read.time_ns)
    clock[lookup(clocks.time_ns, clock, -1) != read.time_ns] = -1
    read.run_ns, read.period_ns = lookup(clocks.run_ns, clock, _UNKNOWN), observed.periods_ns(rows)
    read.flags[:], read.unwatched_ns = samples.flags[rows], 1000 * samples.delay_us[rows].astype(np.int64)

    alone = clocks.take(np.bincount(clock[clock >= 0], minlength=len(clocks)) == 0)
    every = np.arange(len(threads))
    is_new = threads.is_forked & (threads.start_ns > observed.window.start_ns)
    parts = [
        plain(every, threads.start_ns, _Seen.START, np.where(is_new, 0, _UNKNOWN)),
        plain(alone.thread, alone.time_ns, _Seen.CLOCK, alone.run_ns),
        read,
        plain(every, threads.end_ns, _Seen.END),
    ]
    found = _Sightings.concatenate(parts)
    found.time_ns = np.clip(found.time_ns, threads.start_ns[found.thread], threads.end_ns[found.thread])
    found = found.take((is_wanted & (threads.end_ns > threads.start_ns))[found.thread])
    return found.take(np.lexsort((found.time_ns, found.thread)))


def _to_next(found: _Sightings) -> tuple[Ints, Ints]:
    """The time to each one's next sighting, and for how much of it the thread ran, or _UNKNOWN."""
    wall_ns = np.where(differs_from_next(found.thread), 0, np.roll(found.time_ns, -1) - found.time_ns)
    next_run_ns = np.roll(found.run_ns, -1)
    is_known = (found.run_ns != _UNKNOWN) & (next_run_ns != _UNKNOWN)
    return wall_ns, np.where(is_known, np.clip(next_run_ns - found.run_ns, 0, wall_ns), _UNKNOWN)


def _without_short_waits(found: _Sightings, is_locked: Mask) -> tuple[_Sightings, Mask]:
    """Those are left to the ticks, unless one bounds a long wait or a poll. Also says where the clock decides."""
    wall_ns, run_ns = _to_next(found)
    is_blocked = found.seen == _Seen.BLOCKED
    is_exact = (is_blocked & (wall_ns - np.maximum(run_ns, 0) >= found.period_ns)) | (found.seen == _Seen.CLOCK)
    is_exact |= is_blocked & is_locked[found.thread]
    is_polled = found.seen == _Seen.POLLED
    is_kept = ~is_blocked | is_exact | np.roll(is_exact | is_polled, 1) | np.roll(is_exact | is_polled, -1)
    return found.take(is_kept), is_exact[is_kept]


def _into_period_ns(observed: Observed, found: _Sightings) -> Ints:
    """How far into its period each sample is. Where a period has several ticks, it is at a random one of them."""
    tick_ns = observed.recording.meta.get("tick_ns", 0)
    is_on_grid = (found.seen == _Seen.SAMPLED) & (tick_ns > 0) & (found.period_ns > tick_ns)
    return np.where(is_on_grid, (found.time_ns + tick_ns // 2) % found.period_ns, found.period_ns // 2)


def intervals_from_ticks(observed: Observed, clocks: CpuClocks, running: Ints, is_wanted: Mask) -> OnCpuIntervals:
    """For the wanted threads. Where one sleeps in step with the tick, its clock refutes the ticks, and then decides."""
    found = _sightings(observed, clocks, running, is_wanted)
    intervals = _intervals(observed, found, np.zeros(len(is_wanted), bool))
    seen_ns, run_ns = _seen_and_run_ns(observed, clocks, intervals)
    period_ns = np.zeros(len(is_wanted), np.int64)
    np.maximum.at(period_ns, found.thread, found.period_ns)
    larger_ns = np.maximum(seen_ns, run_ns)
    allowed_ns = np.maximum(_LEAST_DEVIATIONS * np.sqrt(larger_ns * period_ns), _LEAST_LOCKED_SHARE * larger_ns)
    is_locked = is_wanted & (np.abs(seen_ns - run_ns) > allowed_ns)
    return _intervals(observed, found, is_locked) if is_locked.any() else intervals


def _intervals(observed: Observed, found: _Sightings, is_locked: Mask) -> OnCpuIntervals:
    """Between two sightings a thread runs at the start, at the end, or once between."""
    first, is_exact = _without_short_waits(found, is_locked)
    second = first.take(np.roll(np.arange(len(first)), -1))
    wall_ns, run_ns = _to_next(first)
    by_clock = (run_ns != _UNKNOWN) & (is_exact | np.roll(is_exact, -1) | (first.seen == _Seen.START))
    runs_on, runs_up = (np.isin(side.seen, [_Seen.SAMPLED, _Seen.CLOCK]) for side in (first, second))

    into_ns = _into_period_ns(observed, first)
    after_ns, before_ns = first.period_ns - into_ns, np.roll(into_ns, -1)

    # With a sample on one side only, the clock's time lies on that side.
    is_tail = runs_up & (~runs_on | (first.seen == _Seen.CLOCK) & (second.seen == _Seen.SAMPLED))
    head_ns = np.where(by_clock, run_ns * (runs_on & ~is_tail), after_ns * runs_on)
    tail_ns = np.where(by_clock, run_ns * is_tail, before_ns * runs_up)
    # A thread that was kept waiting for a CPU took longer than its clock says, and a scan may have seen that.
    is_watched = by_clock & runs_on & (second.seen == _Seen.BLOCKED) & (second.unwatched_ns > 0)
    is_watched &= second.unwatched_ns < _MOST_UNWATCHED_NS
    head_ns = np.where(is_watched, np.maximum(head_ns, wall_ns - second.unwatched_ns), head_ns)
    # All the ticks of a long system call give one sample, as it returns.
    ends_call = (second.flags & SampleFlag.IN_SYSTEM_CALL != 0) & (first.seen == _Seen.SAMPLED)
    tail_ns = np.where(ends_call, np.maximum(tail_ns, run_ns - head_ns), tail_ns)
    has_waited, was_preempted = (
        second.flags & flag != 0 for flag in (SampleFlag.AFTER_WAIT, SampleFlag.AFTER_PREEMPTION)
    )
    is_pair = (first.seen == _Seen.SAMPLED) & (second.seen == _Seen.SAMPLED)
    is_at_edge = (runs_on & (second.seen == _Seen.END)) | (runs_up & (first.seen == _Seen.START) & ~by_clock)
    is_unbroken = (is_pair | is_at_edge) & (wall_ns < after_ns + before_ns + second.period_ns // 2)
    is_split = is_pair & has_waited & is_locked[first.thread] & (run_ns != _UNKNOWN)
    head_ns, tail_ns = np.where(is_split, run_ns // 2, head_ns), np.where(is_split, run_ns // 2, tail_ns)
    is_unbroken &= ~is_split
    is_unbroken |= (is_pair & ~has_waited & ~was_preempted) | (first.seen == _Seen.POLLED)
    is_unbroken |= runs_on & (second.seen == _Seen.POLLED)  # It was taken to be sampled until then.
    is_unbroken |= (first.seen != _Seen.BLOCKED) & (head_ns + tail_ns > np.maximum(wall_ns - _SHORTEST_GAP_NS, 0))
    head_ns = np.where(is_unbroken, wall_ns, np.minimum(head_ns, wall_ns))
    head_ns -= (second.seen == _Seen.BLOCKED) & (head_ns == wall_ns) & (wall_ns > 0)  # The read lies in the wait.
    tail_ns = np.clip(tail_ns, 0, np.maximum(wall_ns - head_ns - (first.seen == _Seen.BLOCKED), 0))

    burst_ns = np.where(by_clock & ~runs_on & ~runs_up, np.minimum(run_ns, np.maximum(wall_ns - 2, 0)), 0)
    asleep_ns = np.clip((second.unwatched_ns - np.minimum(burst_ns, second.unwatched_ns // 2)) // 2, 1, None)
    burst_end_ns = second.time_ns - np.minimum(asleep_ns, wall_ns - burst_ns - 1)
    burst_end_ns = np.where(first.seen == _Seen.START, first.time_ns + burst_ns, burst_end_ns)

    start_ns = np.column_stack([first.time_ns, burst_end_ns - burst_ns, second.time_ns - tail_ns]).ravel()
    length_ns = np.column_stack([head_ns, burst_ns, tail_ns]).ravel()
    ended_by = np.where((second.seen == _Seen.SAMPLED) & ~has_waited, Switch.OUT_PREEMPTED, Switch.OUT_BLOCKED)
    return _joined(np.repeat(first.thread, 3), start_ns, length_ns, np.repeat(ended_by, 3), np.repeat(runs_on, 3))


def _joined(thread: Ints, start_ns: Ints, length_ns: Ints, ended_by: Ints, is_on_cpu: Mask) -> OnCpuIntervals:
    """Of each three pieces the first counts even if empty, where it is on a CPU: it says what ends that stretch."""
    real = np.flatnonzero((length_ns > 0) | (is_on_cpu & (np.arange(len(thread)) % 3 == 0)))
    thread, start_ns, end_ns = thread[real], start_ns[real], (start_ns + length_ns)[real]
    is_first = differs_from_previous(thread) | (start_ns > np.roll(end_ns, 1))
    is_last = np.roll(is_first, -1)
    cpu = np.full(int(is_first.sum()), -1, np.int16)
    intervals = OnCpuIntervals(
        thread[is_first].astype(np.int32),
        start_ns[is_first],
        end_ns[is_last],
        cpu,
        ended_by[real][is_last].astype(np.int8),
    )
    return intervals.take(intervals.end_ns > intervals.start_ns)


def _seen_and_run_ns(observed: Observed, clocks: CpuClocks, intervals: OnCpuIntervals) -> tuple[Floats, Floats]:
    """Per thread, from its clock's first reading to its last: its time in these intervals, and its CPU time."""
    window, count = observed.window, len(observed.threads)
    first, last = clocks.take(differs_from_previous(clocks.thread)), clocks.take(differs_from_next(clocks.thread))
    on_cpu = Coverage(window.key(intervals.thread, intervals.start_ns), window.key(intervals.thread, intervals.end_ns))
    seen_ns = on_cpu.within(window.key(first.thread, first.time_ns), window.key(last.thread, last.time_ns))
    return sum_by(first.thread, seen_ns, count), sum_by(first.thread, np.maximum(last.run_ns - first.run_ns, 0), count)


def clock_shares(observed: Observed, clocks: CpuClocks, intervals: OnCpuIntervals) -> Floats:
    """Per thread: its CPU time, over its time in these intervals."""
    seen_ns, run_ns = _seen_and_run_ns(observed, clocks, intervals)
    return np.where(run_ns > 0, ratio(run_ns, seen_ns, 1), 1)
