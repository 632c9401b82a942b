"""Chooses how to make the timeline, by what the recording could see."""

import numpy as np

from perflat.analysis.core.profile import Spans
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.spin.verdict import SpinVerdict
from perflat.analysis.timeline.blocked import off_cpu_spans
from perflat.analysis.timeline.polled import polled_spans
from perflat.analysis.timeline.running import CpuAxis, running_spans
from perflat.analysis.timeline.switches import find_on_cpu_intervals
from perflat.analysis.timeline.thread_clocks import separate_steal
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Source


def build_timeline(observed: Observed, spin: SpinVerdict) -> Spans:
    is_polled = Capability.THREAD_STATES in observed.capabilities
    timeline = polled_spans(observed, spin) if is_polled else _switched_spans(observed, spin)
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
