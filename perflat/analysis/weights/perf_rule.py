"""`--model perf`: Linux perf's own rule. Spinning counts as work, and idle time is left out."""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints
from perflat.analysis.core.occupancy import Occupancy
from perflat.analysis.core.profile import Charges, Spans, State
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.spin.verdict import SpinVerdict
from perflat.errors import PerflatError
from perflat.recording import tables
from perflat.recording.capabilities import Capability
from perflat.recording.file import Recording
from perflat.recording.tables import Source, Switch, TaskEvent

_MAX_LEVEL = np.iinfo(np.int16).max


def weigh_as_perf(observed: Observed, spin: SpinVerdict, timeline: Spans) -> Charges:
    """A sample weighs its period, divided by the number of threads on a CPU."""
    recording, samples = observed.recording, observed.samples
    if Capability.INSTRUCTION_ADDRESSES not in observed.capabilities:
        backend = recording.meta.get("backend")
        raise PerflatError(
            f"--model perf needs samples, and this was recorded with the {backend} backend. Leave out --model."
        )
    rows = observed.rows_from(Source.TIMER)
    time_ns = samples.time_ns[rows]
    if recording.meta.get("origin") == "perf.data":
        running = _perf_counter_at(recording, time_ns)
    else:  # The timeline gives the same count, and stays right after an attach or a lost record.
        on_cpu = timeline.state <= State.SPINNING
        running = Occupancy(observed.window, timeline.start_ns[on_cpu], timeline.end_ns[on_cpu]).level_at(time_ns)
    parallelism = np.clip(running, 1, _highest_level(recording)).astype(np.int16)
    period_ns = _periods_ns(observed, rows)
    return Charges(
        thread=samples.thread[rows],
        owner=samples.thread[rows],
        start_ns=observed.window.clip(time_ns - period_ns.astype(np.int64)),
        end_ns=time_ns,
        instant_ns=time_ns,
        stack=samples.stack[rows],
        kind=spin.kind_of(rows),
        reason=np.zeros(len(rows), np.int8),
        sample=rows,
        cpu=samples.cpu[rows],
        parallelism=parallelism,
        team_call=np.full(len(rows), -1, np.int32),
        critical_seconds=np.zeros(len(rows)),
        latency_seconds=period_ns / 1e9 / parallelism,
        cpu_seconds=period_ns / 1e9,
    )


def _perf_counter_at(recording: Recording, time_ns: Ints) -> Ints:
    """perf keeps one counter. It starts at 1, since a command that perf launches has no first switch-in."""
    switches, tasks = recording.table(tables.SWITCHES), recording.table(tables.TASKS)

    def count_so_far(event_ns: Ints) -> Ints:
        return np.searchsorted(np.sort(event_ns.astype(np.int64)), time_ns, "right")

    event = switches["event"]
    return (
        1
        + count_so_far(switches["time_ns"][event == Switch.IN])
        - count_so_far(switches["time_ns"][(event == Switch.OUT_BLOCKED) | (event == Switch.OUT_PREEMPTED)])
        - count_so_far(tasks["time_ns"][tasks["event"] == TaskEvent.EXIT])
    )


def _highest_level(recording: Recording) -> int:
    cpus = recording.meta.get("possible_cpus")
    return min(cpus, _MAX_LEVEL) if isinstance(cpus, int) and cpus > 0 else _MAX_LEVEL


def _periods_ns(observed: Observed, rows: Ints) -> Floats:
    """perf's periods may be in cycles. Their proportions are kept, and their mean is the sampling period."""
    periods = observed.recording.table(tables.PERIODS)["period"]
    if len(periods) != len(observed.samples) or not periods[rows].any():
        return observed.periods_ns(rows).astype(np.float64)
    chosen: Floats = periods[rows].astype(np.float64)
    return chosen * (observed.rates.first_period_ns / float(chosen.mean()))
