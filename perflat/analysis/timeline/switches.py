"""Rule 1: each thread's stretches on a CPU, from the context switches."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, lookup
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.ingest.observed import Observed
from perflat.recording import tables
from perflat.recording.tables import Switch


@dataclass
class OnCpuIntervals(Columns):
    """Sorted by thread and then time. An interval includes the moments in which the helper displaced the thread."""

    thread: Ints
    start_ns: Ints
    end_ns: Ints
    cpu: Ints
    ended_by: Ints  # A Switch. LOST also stands for not knowing.


def find_on_cpu_intervals(observed: Observed, on_cpu: Ints) -> OnCpuIntervals:
    """`on_cpu` are the samples taken on a CPU: each lies in one of the intervals returned."""
    intervals = _tidied(observed, _from_switches(observed))
    samples = observed.samples
    interval = observed.window.latest(
        intervals.thread, intervals.start_ns, samples.thread[on_cpu], samples.time_ns[on_cpu]
    )
    stray = (samples.time_ns[on_cpu] > lookup(intervals.end_ns, interval, 0)) & (
        samples.source[on_cpu] == tables.Source.TIMER
    )
    if not stray.any():
        return intervals
    # Their switch records were lost, or never asked for. The sample still proves a period on the CPU.
    rows, interval = on_cpu[stray], interval[stray]
    thread, time_ns = samples.thread[rows], samples.time_ns[rows]
    period_ns = observed.rates.period_ns(time_ns)
    start_ns = np.maximum(time_ns - period_ns, lookup(intervals.end_ns, interval, 0))
    previous_ns = np.where(differs_from_previous(thread), 0, np.roll(time_ns, 1))
    unbroken = start_ns - previous_ns < period_ns // 2
    start_ns = np.where(unbroken, np.maximum(previous_ns, lookup(intervals.end_ns, interval, 0)), start_ns)
    guessed = OnCpuIntervals(thread, start_ns, time_ns, samples.cpu[rows], np.full(len(rows), Switch.LOST, np.int8))
    return _tidied(observed, OnCpuIntervals.concatenate([intervals, guessed]))


def _from_switches(observed: Observed) -> OnCpuIntervals:
    """Follows each CPU, since a launched thread has no first switch-in and an exiting one no last out."""
    window, threads = observed.window, observed.threads
    records = observed.recording.table(tables.SWITCHES)
    # perf.data may not name the CPU. Then each thread is followed on its own.
    lane = np.where(records["cpu"] == tables.NO_CPU, tables.NO_CPU + records["tid"], records["cpu"])
    # Each CPU's rows are in order already, except in a damaged file or in one of perf's.
    order = np.argsort(lane.astype(np.min_scalar_type(lane.max(initial=0))), kind="stable")
    if ((np.diff(records["time_ns"][order].view(np.int64)) < 0) & ~differs_from_previous(lane[order])[1:]).any():
        order = np.lexsort((records["time_ns"], lane))
    time_ns = records["time_ns"][order].astype(np.int64)
    cpu, event = records["cpu"][order].astype(np.int16), records["event"][order].astype(np.int8)
    thread = observed.thread_at(records["tid"][order], time_ns).astype(np.int32)
    event[thread < 0] = Switch.LOST
    first, last = differs_from_previous(lane[order]), differs_from_next(lane[order])

    ins = np.flatnonzero(event == Switch.IN)
    following = np.minimum(ins + 1, len(event) - 1)
    paired = ~last[ins] & (event[following] != Switch.IN)
    paired &= (thread[following] == thread[ins]) | (event[following] == Switch.LOST)
    entered = OnCpuIntervals(
        thread[ins],
        time_ns[ins],
        np.where(last[ins], window.end_ns, time_ns[following]),
        cpu[ins],
        np.where(paired, event[following], Switch.LOST).astype(np.int8),
    )

    unpaired = (event == Switch.OUT_BLOCKED) | (event == Switch.OUT_PREEMPTED)
    unpaired[following[paired]] = False
    outs = np.flatnonzero(unpaired)
    # The thread came on at its birth if this is its first record. Otherwise its samples must say when.
    first_record_ns = np.full(len(threads), np.iinfo(np.int64).max)
    np.minimum.at(first_record_ns, thread[thread >= 0], time_ns[thread >= 0])
    from_birth = (first_record_ns[thread[outs]] == time_ns[outs]) & (first[outs] | (event[outs - 1] != Switch.LOST))
    free_since_ns = np.where(first[outs], window.start_ns, time_ns[outs - 1])
    start_ns = np.where(from_birth, free_since_ns, time_ns[outs] - 1)
    return OnCpuIntervals.concatenate(
        [entered, OnCpuIntervals(thread[outs], start_ns, time_ns[outs], cpu[outs], event[outs])]
    )


def _tidied(observed: Observed, intervals: OnCpuIntervals) -> OnCpuIntervals:
    """Sorted, within each thread's life, and never overlapping for one thread."""
    window, threads = observed.window, observed.lives
    intervals.start_ns = np.maximum(intervals.start_ns, threads.start_ns[intervals.thread])
    intervals.end_ns = np.minimum(intervals.end_ns, threads.end_ns[intervals.thread])
    intervals = intervals.take(intervals.end_ns > intervals.start_ns)
    intervals = intervals.take(np.argsort(window.key(intervals.thread, intervals.start_ns), kind="stable"))
    next_start_ns = np.where(differs_from_next(intervals.thread), window.end_ns, np.roll(intervals.start_ns, -1))
    intervals.end_ns = np.minimum(intervals.end_ns, next_start_ns)
    return intervals.take(intervals.end_ns > intervals.start_ns)
