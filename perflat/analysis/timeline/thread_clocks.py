"""Holds the timeline against the kernel's own clock of each thread's CPU time, and takes stolen time out of it.

The two differ both ways. The thread's clock stands still while a hypervisor has the CPU, and it runs through the
context switch that comes before each on-CPU interval.
"""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup, ratio, sum_by
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.scheduler import Steals, read_schedstats, read_steals
from perflat.recording.capabilities import Capability

_STEAL_UNIT_SECONDS = 0.01  # /proc/stat counts in these, so each CPU may have lost one more than it says.
_MOST_STOLEN_SHARE = 0.999  # Later stages know a wait by its having no CPU time.


class ThreadClocks:
    """A stretch is the time between two readings of one thread's clock."""

    def __init__(self, observed: Observed, timeline: Spans) -> None:
        self._window, readings = observed.window, read_schedstats(observed)
        last_ns = observed.threads.end_ns[readings.thread]
        self._stretches = readings.take((readings.since_ns < readings.time_ns) & (readings.time_ns <= last_ns))
        self.thread, stretches = self._stretches.thread, self._stretches
        edges_ns = np.append(stretches.since_ns, stretches.time_ns)
        before, after = np.split(self._cpu_seconds_until(timeline, np.tile(self.thread, 2), edges_ns), 2)
        # Per stretch: the timeline's CPU time, and how much more that is than the clock's.
        self.seen_seconds: Floats = after - before
        self.excess_seconds: Floats = self.seen_seconds - stretches.run_ns / 1e9
        # A running thread's clock lags a little, which evens out over its stretches.
        self.thread_excess_seconds = sum_by(self.thread, self.excess_seconds, len(observed.threads))

    def stretch_at(self, thread: Ints, time_ns: Ints) -> Ints:
        """-1 where the thread's clock was not read both before and after."""
        stretch = self._window.latest(self.thread, self._stretches.since_ns, thread, time_ns)
        return np.where(time_ns < lookup(self._stretches.time_ns, stretch, 0), stretch, -1)

    def _cpu_seconds_until(self, timeline: Spans, thread: Ints, time_ns: Ints) -> Floats:
        if not len(thread) or not len(timeline):
            return np.zeros(len(thread))
        span = self._window.latest(timeline.thread, timeline.start_ns, thread, time_ns)
        to_come = ratio(timeline.end_ns[span] - time_ns, timeline.end_ns[span] - timeline.start_ns[span])
        seconds: Floats = np.cumsum(timeline.cpu_seconds)[span] - timeline.cpu_seconds[span] * np.maximum(to_come, 0)
        return seconds


def host_stolen_seconds(observed: Observed, timeline: Spans) -> float:
    """All that the program's CPUs lost, whoever was on them or about to be."""
    return float(_steals_of_its_cpus(observed, timeline).stolen_ns.sum() / 1e9)


def _steals_of_its_cpus(observed: Observed, timeline: Spans) -> Steals:
    steals = read_steals(observed)
    if not len(steals):
        return steals
    cpus = np.unique(timeline.cpu[timeline.cpu >= 0])
    return steals.take(np.isin(steals.cpu, cpus)) if len(cpus) else steals


def separate_steal(observed: Observed, timeline: Spans) -> None:
    """Sets `stolen_seconds`. Only as much is called stolen as the host's own count allows."""
    steals = _steals_of_its_cpus(observed, timeline)
    if not len(steals):
        return
    rows = np.flatnonzero(timeline.state <= State.SPINNING)
    has_switches = Capability.SWITCHES in observed.capabilities
    if has_switches:
        stolen = timeline.cpu_seconds[rows] * _stolen_share(observed, timeline, rows, steals)
    else:  # Its CPU time comes from the threads' clocks already.
        stolen = np.maximum((timeline.end_ns[rows] - timeline.start_ns[rows]) / 1e9 - timeline.cpu_seconds[rows], 0)
    most_seconds = steals.stolen_ns.sum() / 1e9 + _STEAL_UNIT_SECONDS * len(np.unique(steals.cpu))
    timeline.stolen_seconds[rows] = stolen * (most_seconds / max(stolen.sum(), most_seconds))
    if has_switches:
        timeline.cpu_seconds[rows] -= timeline.stolen_seconds[rows]


def _stolen_share(observed: Observed, timeline: Spans, rows: Ints, steals: Steals) -> Floats:
    """By the thread's clock where that was read, and elsewhere the share that its CPU lost at the time."""
    clocks, window = ThreadClocks(observed, timeline), observed.window
    gross = np.maximum(clocks.excess_seconds, 0)
    net_share = ratio(np.maximum(clocks.thread_excess_seconds, 0), sum_by(clocks.thread, gross, len(observed.threads)))
    by_clock = ratio(gross * net_share[clocks.thread], clocks.seen_seconds)

    middle_ns = (timeline.start_ns[rows] + timeline.end_ns[rows]) // 2
    steal = window.latest(steals.cpu, steals.start_ns, timeline.cpu[rows], middle_ns)
    steal[middle_ns >= lookup(steals.end_ns, steal, 0)] = -1
    by_cpu = lookup(ratio(steals.stolen_ns, steals.end_ns - steals.start_ns), steal, 0)
    stretch = clocks.stretch_at(timeline.thread[rows], middle_ns)
    share: Floats = np.minimum(np.where(stretch >= 0, lookup(by_clock, stretch, 0), by_cpu), _MOST_STOLEN_SHARE)
    return share
