"""Chooses how to make the timeline, by what the recording could see."""

import numpy as np

from perflat.analysis.core.columns import lookup
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.stacks import RUNNABLE
from perflat.analysis.spin.verdict import SpinVerdict
from perflat.analysis.timeline.blocked import off_cpu_spans
from perflat.analysis.timeline.polled import polled_spans
from perflat.analysis.timeline.running import CpuAxis, running_spans, ticked_spans
from perflat.analysis.timeline.switches import find_on_cpu_intervals
from perflat.analysis.timeline.thread_clocks import separate_steal
from perflat.analysis.timeline.ticks import clock_shares, intervals_from_ticks, read_cpu_clocks, running_rows
from perflat.recording.capabilities import Capability
from perflat.recording.tables import SampleFlag, Source


def build_timeline(observed: Observed, spin: SpinVerdict) -> Spans:
    is_scanned = Capability.THREAD_STATES in observed.capabilities
    timeline = _scanned_spans(observed, spin) if is_scanned else _switched_spans(observed, spin)
    timeline.reorder(np.argsort(observed.window.key(timeline.thread, timeline.start_ns), kind="stable"))
    separate_steal(observed, timeline)
    return timeline


def _switched_spans(observed: Observed, spin: SpinVerdict) -> Spans:
    """With neither switches nor states, each sample still proves a period on a CPU."""
    on_cpu = observed.rows_from(Source.TIMER, Source.MISSED)
    axis = CpuAxis(observed, find_on_cpu_intervals(observed, on_cpu))
    spans = running_spans(observed, spin, axis, on_cpu)
    spans.extend([off_cpu_spans(observed, axis, spans)])
    return spans


def _scanned_spans(observed: Observed, spin: SpinVerdict) -> Spans:
    """Without switches. A thread goes by the scans' states if they found it running, and it has no sample."""
    if Capability.INSTRUCTION_ADDRESSES not in observed.capabilities:
        return polled_spans(observed, spin, np.ones(len(observed.threads), bool), Spans.empty())
    rows, samples = running_rows(observed), observed.samples
    timer_count, polled_count = (
        np.bincount(samples.thread[rows[samples.source[rows] == source]], minlength=len(observed.threads))
        for source in (Source.TIMER, Source.POLLED)
    )
    is_polled, clocks = (polled_count > 0) & (timer_count == 0), read_cpu_clocks(observed)
    axis = CpuAxis(observed, intervals_from_ticks(observed, clocks, rows, ~is_polled))
    spans = ticked_spans(observed, spin, axis, rows)
    spans.cpu_seconds *= clock_shares(observed, clocks, axis.intervals)[spans.thread]
    off_cpu = off_cpu_spans(observed, axis, spans)
    _place_preemptions(observed, spans, off_cpu)
    spans.extend([off_cpu.take(~is_polled[off_cpu.thread])])
    return polled_spans(observed, spin, is_polled, spans)


def _place_preemptions(observed: Observed, running: Spans, off_cpu: Spans) -> None:
    """A tick preempts a thread before it takes its sample. So it waited for a CPU in that code, and not as it woke."""
    ready = np.flatnonzero(off_cpu.state == State.RUNNABLE)
    after = observed.window.latest(running.thread, running.start_ns, off_cpu.thread[ready], off_cpu.end_ns[ready])
    sample = lookup(running.sample, after, -1)
    is_moved = lookup(observed.samples.flags & SampleFlag.AFTER_PREEMPTION != 0, sample, False)
    is_moved &= lookup(running.start_ns, after, -1) == off_cpu.end_ns[ready]
    off_cpu.stack[ready[is_moved]] = observed.stacks.with_frame(running.stack[after[is_moved]], RUNNABLE)
    off_cpu.sample[ready[is_moved]] = sample[is_moved]
