"""Whether the program's threads lacked CPUs, and why."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from perflat.analysis.core.intervals import Window
from perflat.analysis.core.occupancy import Occupancy
from perflat.analysis.core.profile import Spans, State

_NOTABLE_SHARE = 0.08


class Shortage(NamedTuple):
    share: float  # Of the wall clock, in which some thread was ready and not running.
    cause: str
    advice: str

    def warning(self) -> str:
        return (
            f"Threads lacked a CPU (runnable) for {self.share:.0%} of the time, which bends the result: "
            f"{self.cause}. {self.advice}."
        )


def find_shortage(meta: Mapping[str, Any], window: Window, timeline: Spans) -> Shortage | None:
    def occupancy(*states: State) -> Occupancy:
        rows = np.isin(timeline.state, states)
        return Occupancy(window, timeline.start_ns[rows], timeline.end_ns[rows])

    ready = occupancy(State.RUNNABLE)
    starved = np.flatnonzero(ready.level > 0)
    starved_ns = np.diff(ready.edges_ns)[starved]
    share = float(starved_ns.sum() / window.stride)
    if share <= _NOTABLE_SHARE:
        return None
    if meta.get("cpu_quota") and (meta.get("throttled_seconds") or 0) * 1e9 > starved_ns.sum() / 4:
        cause = f"the cgroup's quota of {meta['cpu_quota']:g} CPUs throttled them"
        return Shortage(share, cause, "Raise the quota, or use fewer threads")
    running = occupancy(State.RUNNING, State.SPINNING)
    own_cpus = running.level_at(ready.edges_ns[starved] + starved_ns // 2)
    # The program may have pinned itself to fewer CPUs than it was started with.
    cpus = _cpus_in_use(timeline) or int(meta.get("usable_cpus") or running.level.max())
    # Or another program may have crowded it on to them. Only the host's totals tell the two apart.
    on_cpu_ns = float((np.diff(running.edges_ns) * running.level).sum())
    by_others_ns = meta.get("host_busy_seconds", 0) * 1e9 - on_cpu_ns
    is_crowded = cpus < meta.get("usable_cpus", 0) and by_others_ns > starved_ns.sum() / 2
    if not is_crowded and starved_ns[own_cpus >= cpus].sum() > starved_ns.sum() * 0.75:
        cause = f"there were more busy threads than the {cpus} CPU{'s' * (cpus > 1)} that they ran on"
        return Shortage(share, cause, "Use fewer threads")
    return Shortage(share, "other load took the CPUs", "Measure again on a quiet machine")


def _cpus_in_use(timeline: Spans) -> int:
    """Leaves out CPUs that were barely touched, as before a program pins itself."""
    known = timeline.cpu >= 0
    seconds = np.bincount(timeline.cpu[known], timeline.cpu_seconds[known])
    return int(np.count_nonzero(seconds > seconds.max(initial=0) / 5))
