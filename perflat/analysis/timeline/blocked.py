"""Each thread's time off the CPU: blocked, with a stack and a reason, or ready and kept waiting."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Kind, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.scheduler import Displacements, read_schedstats
from perflat.analysis.ingest.stacks import RUNNABLE
from perflat.analysis.ingest.wake_ups import find_wake_ups
from perflat.analysis.timeline.running import CpuAxis
from perflat.analysis.timeline.unread_waits import is_in_its_phase, lenders
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Reason, Source, Switch

_NOTABLE_QUEUEING_NS = 20_000  # Less is what any wake-up takes.


@dataclass
class _OffCpuIntervals(Columns):
    thread: Ints
    start_ns: Ints
    end_ns: Ints
    began_with: Ints  # A Switch.


def off_cpu_spans(observed: Observed, axis: CpuAxis, running: Spans) -> Spans:
    gaps = _find_gaps(observed, axis)
    read, is_own = _reads(observed, gaps)
    # Where switch records were lost, a read still shows that the thread was blocked.
    gaps.began_with[is_own] = Switch.OUT_BLOCKED
    is_blocked = gaps.began_with == Switch.OUT_BLOCKED
    woken_ns = np.where(is_blocked, _woken_ns(observed, gaps, axis.displacements), gaps.start_ns)

    samples, stacks = observed.samples, observed.stacks
    before = observed.window.latest(running.thread, running.start_ns, gaps.thread, gaps.start_ns)
    after = observed.window.latest(running.thread, running.start_ns, gaps.thread, gaps.end_ns)
    beside = np.where(before >= 0, before, after)
    stack = lookup(running.stack, beside, ROOT)
    # The thread has left whatever native code its last sample was in, unless it was preempted there.
    python = stacks.python_part(stack)
    moved_on = (gaps.began_with != Switch.OUT_PREEMPTED) | (lookup(running.kind, beside, 0) == Kind.UNKNOWN)
    stack = np.where(read >= 0, lookup(samples.stack, read, ROOT), np.where(moved_on, python, stack))
    sample = np.where((read >= 0) | moved_on, read, lookup(running.sample, beside, -1)).astype(np.int32)
    reason = lookup(samples.reason, read, Reason.OTHER)

    def spans(rows: Mask, start_ns: Ints, end_ns: Ints, state: State, kind: Ints | Kind, stack: Ints) -> Spans:
        count, thread = int(rows.sum()), gaps.thread[rows].astype(np.int32)
        return Spans(
            thread=thread,
            start_ns=start_ns[rows],
            end_ns=end_ns[rows],
            state=np.full(count, state, np.int8),
            kind=np.full(count, kind, np.int8),
            reason=(reason * is_blocked)[rows] * np.int8(state == State.BLOCKED),
            stack=stack,
            owner=thread,
            sample=sample[rows],
            instant_ns=(start_ns[rows] + end_ns[rows]) // 2,
            cpu=np.full(count, -1, np.int16),
            cpu_seconds=np.zeros(count),
            stolen_seconds=np.zeros(count, np.float32),
        )

    waits, lost = is_blocked & (woken_ns > gaps.start_ns), gaps.began_with == Switch.LOST
    ready = ~lost & (gaps.end_ns > woken_ns)
    wait_stack, lost_stack = stacks.with_wait(stack[waits], reason[waits]), stack[lost]
    lost_stack = stacks.with_frame(lost_stack, marker("[no switch records]"))
    return Spans.concatenate(
        [
            spans(waits, gaps.start_ns, woken_ns, State.BLOCKED, wait_kind(reason[waits]), wait_stack),
            spans(lost, gaps.start_ns, gaps.end_ns, State.BLOCKED, Kind.UNKNOWN, lost_stack),
            spans(
                ready,
                woken_ns,
                gaps.end_ns,
                State.RUNNABLE,
                Kind.RUNNABLE,
                stacks.with_frame(stack[ready], RUNNABLE),
            ),
        ]
    )


def wait_kind(reason: Ints) -> Ints:
    return np.where(reason == Reason.GIL, Kind.GIL, Kind.WAIT).astype(np.int8)


def _find_gaps(observed: Observed, axis: CpuAxis) -> _OffCpuIntervals:
    intervals, threads = axis.intervals, observed.lives
    next_start_ns = np.where(
        differs_from_next(intervals.thread), threads.end_ns[intervals.thread], np.roll(intervals.start_ns, -1)
    )
    first = differs_from_previous(intervals.thread)
    first_on_cpu_ns = threads.end_ns.copy()
    first_on_cpu_ns[intervals.thread[first]] = intervals.start_ns[first]
    # A new thread is ready from birth. One that was there before we looked is taken to be asleep.
    is_new = observed.threads.is_forked & (threads.start_ns > observed.window.start_ns)
    at_birth = np.where(is_new, Switch.OUT_PREEMPTED, Switch.OUT_BLOCKED).astype(np.int8)
    if not observed.capabilities & (Capability.SWITCHES | Capability.THREAD_STATES):
        at_birth[:] = Switch.LOST
    gaps = _OffCpuIntervals.concatenate(
        [
            _OffCpuIntervals(np.arange(len(threads), dtype=np.int32), threads.start_ns, first_on_cpu_ns, at_birth),
            _OffCpuIntervals(intervals.thread, intervals.end_ns, next_start_ns, intervals.ended_by),
        ]
    )
    gaps = gaps.take(gaps.end_ns > gaps.start_ns)
    return gaps.take(np.argsort(observed.window.key(gaps.thread, gaps.start_ns), kind="stable"))


def _reads(observed: Observed, gaps: _OffCpuIntervals) -> tuple[Ints, Mask]:
    """The sample that stands for each block, or -1, and whether it was read in that very block."""
    samples = observed.samples
    read = np.full(len(gaps), -1, np.int32)
    for source in (Source.BLOCKED, Source.AWAITING):
        rows = observed.rows_from(source)
        gap = observed.window.latest(gaps.thread, gaps.start_ns, samples.thread[rows], samples.time_ns[rows])
        inside = (gap >= 0) & (samples.time_ns[rows] <= lookup(gaps.end_ns, gap, 0))
        inside &= lookup(gaps.began_with, gap, 0) != Switch.OUT_PREEMPTED
        read[gap[inside]] = rows[inside]
    is_own = read >= 0
    length_ns = gaps.end_ns - gaps.start_ns
    short = np.flatnonzero(
        (gaps.began_with == Switch.OUT_BLOCKED) & (length_ns < observed.rates.surely_read_ns(gaps.start_ns))
    )
    read[short] = lookup(read[short], lenders(is_own[short], gaps.thread[short], length_ns[short]), -1)
    if len(lent := np.flatnonzero((read >= 0) & ~is_own)):
        tree, python = observed.stacks.tree, observed.stacks.python_part(samples.stack)
        periods = np.ones(len(samples))
        periods[read[is_own]] += length_ns[is_own] / observed.rates.period_ns(gaps.start_ns[is_own])
        fits = is_in_its_phase(tree, python, samples.time_ns, periods, python[read[lent]], gaps.start_ns[lent])
        read[lent[~fits]] = -1
    return read, is_own


def _woken_ns(observed: Observed, gaps: _OffCpuIntervals, displaced: Displacements) -> Ints:
    """When each block's thread was awake again, and began to wait for a CPU."""
    blocks = np.flatnonzero(gaps.began_with == Switch.OUT_BLOCKED)
    found = find_wake_ups(observed, gaps.thread[blocks], gaps.start_ns[blocks], gaps.end_ns[blocks])
    rows = blocks[found.wait]
    queued_ns = (gaps.end_ns - gaps.start_ns) * (gaps.began_with == Switch.OUT_PREEMPTED)
    # However soon it is woken, the wait stays on the timeline, for another thread ended it.
    queued_ns[rows] = gaps.end_ns[rows] - np.maximum(found.time_ns, gaps.start_ns[rows] + 1)
    is_unreported = gaps.began_with == Switch.OUT_BLOCKED
    is_unreported[rows] = False
    queued_ns += _unreported_queueing_ns(observed, gaps, displaced, queued_ns, is_unreported)
    return gaps.end_ns - np.where(queued_ns >= _NOTABLE_QUEUEING_NS, queued_ns, 0)


def _unreported_queueing_ns(
    observed: Observed, gaps: _OffCpuIntervals, displaced: Displacements, known_ns: Ints, is_unreported: Mask
) -> Ints:
    """How long each block whose wake-up is not recorded ended in the run queue.

    The kernel adds up each thread's time there. What preemptions and recorded wake-ups do not explain of that
    belongs to the other blocks that ended between two readings.
    """
    window, readings = observed.window, read_schedstats(observed)
    thread, time_ns = readings.thread, readings.time_ns

    def reading_after(of_thread: Ints, at_ns: Ints) -> Ints:
        row = np.searchsorted(window.key(thread, time_ns), window.key(of_thread, at_ns))
        return np.where(np.append(thread, -1)[row] == of_thread, row, len(thread))

    count = len(thread) + 1
    reading, length_ns = reading_after(gaps.thread, gaps.end_ns), gaps.end_ns - gaps.start_ns
    explained_ns = sum_by(reading, known_ns, count)
    explained_ns += sum_by(reading_after(displaced.thread, displaced.time_ns), displaced.duration_ns, count)
    rest_ns = np.maximum(np.append(readings.queued_ns, 0) - explained_ns, 0)

    room_ns = np.minimum(length_ns, rest_ns[reading]) * is_unreported
    share = np.minimum(ratio(rest_ns, sum_by(reading, room_ns, count)), 1)
    queued_ns: Ints = (room_ns * share[reading]).astype(np.int64)
    return queued_ns
