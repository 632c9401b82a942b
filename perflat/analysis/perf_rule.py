"""`--model perf`: Linux perf's own rule, for comparison. Spinning counts as work, and idle time is left out."""

import numpy as np

from perflat.analysis.observed import Observed
from perflat.analysis.occupancy import Occupancy
from perflat.analysis.profile import Charges, Spans, State
from perflat.errors import PerflatError
from perflat.recording import tables
from perflat.recording.tables import Source


def weigh_as_perf(observed: Observed, timeline: Spans) -> Charges:
    """A sample weighs its period, divided by the number of threads on a CPU."""
    recording, samples = observed.recording, observed.samples
    if recording.meta.get("backend") == "poll":
        raise PerflatError("--model perf needs perf's samples, and this was recorded with the poll backend.")
    rows = observed.rows_from(Source.TIMER)
    periods = recording.table(tables.PERIODS)["period"]
    period_ns = periods[rows].astype(np.int64) if len(periods) == len(samples) else observed.period_ns
    on_cpu = timeline.state <= State.SPINNING
    occupancy = Occupancy(observed.window, timeline.start_ns[on_cpu], timeline.end_ns[on_cpu])
    time_ns = samples.time_ns[rows]
    parallelism = np.maximum(occupancy.level_at(time_ns), 1).astype(np.int16)
    cpu_seconds = np.full(len(rows), period_ns) / 1e9
    return Charges(
        thread=samples.thread[rows],
        owner=samples.thread[rows],
        start_ns=observed.window.clip(time_ns - period_ns),
        end_ns=time_ns,
        instant_ns=time_ns,
        stack=samples.stack[rows],
        kind=samples.kind[rows],
        reason=np.zeros(len(rows), np.int8),
        sample=rows,
        cpu=samples.cpu[rows],
        parallelism=parallelism,
        latency_seconds=cpu_seconds / parallelism,
        cpu_seconds=cpu_seconds,
    )
