"""Whether the program's threads lacked CPUs, and why."""

from typing import NamedTuple

import numpy as np

from perflat.analysis.advice.margin import notable_share
from perflat.analysis.core.columns import ratio, sum_by
from perflat.analysis.core.intervals import Coverage, Window, differs_from_previous
from perflat.analysis.core.occupancy import Occupancy
from perflat.analysis.core.profile import Kind, Profile, Spans, State

_LEAST_SHARE = 0.05  # The loss is spread over the rows, so each moves by less.
AGAINST_STEAL = "Measure again later, or on dedicated CPUs"


class Shortage(NamedTuple):
    share: float  # Of the wall clock, that was lost to it.
    cause: str
    advice: str

    def warning(self) -> str:
        return (
            f"Threads lacked a CPU (runnable), which cost {self.share:.0%} of the wall clock and bends the result: "
            f"{self.cause}. {self.advice}."
        )


def find_shortage(profile: Profile) -> Shortage | None:
    share = min(_lost_seconds(profile) / max(profile.wall_seconds, 1e-9), 1)
    return Shortage(share, *_cause(profile)) if share > max(notable_share(profile), _LEAST_SHARE) else None


def _lost_seconds(profile: Profile) -> float:
    """The time in which the program stood still for a CPU, and each thread's latency times its rate of loss.

    So many threads that each lose a little lose a little in all, and one that holds nothing up loses nothing.
    """
    charges, timeline, count = profile.charges, profile.timeline, len(profile.threads)
    is_stall = (charges.kind == Kind.RUNNABLE) & (charges.latency_seconds > 0)
    ready = np.flatnonzero(timeline.state == State.RUNNABLE)
    was_spinning = (timeline.state[ready - 1] == State.SPINNING) & ~differs_from_previous(timeline.thread)[ready]
    ready = ready[~was_spinning]
    start_ns, end_ns = timeline.start_ns[ready], timeline.end_ns[ready]
    stalled_ns = Coverage(charges.start_ns[is_stall], charges.end_ns[is_stall]).within(start_ns, end_ns)
    denied_ns = sum_by(timeline.thread[ready], end_ns - start_ns - stalled_ns, count)
    worked_ns = sum_by(
        timeline.thread, (timeline.end_ns - timeline.start_ns) * (timeline.state == State.RUNNING), count
    )
    earned_seconds = sum_by(charges.thread, charges.latency_seconds * (charges.cpu_seconds > 0), count)
    return float(charges.latency_seconds[is_stall].sum() + earned_seconds @ ratio(denied_ns, denied_ns + worked_ns))


def _cause(profile: Profile) -> tuple[str, str]:
    """Who had the CPUs at the profile's starved moments. The host's totals and the other threads are the run's."""
    whole, meta = profile.whole, profile.recording.meta
    ns_per_second = 1e9 * min(whole.wall_seconds * 1e9 / whole.dependencies.window.stride, 1)  # Of the run's totals.

    def occupancy(timeline: Spans, *states: State) -> Occupancy:
        rows = np.isin(timeline.state, states)
        return Occupancy(Window(whole.start_ns, whole.end_ns), timeline.start_ns[rows], timeline.end_ns[rows])

    ever_ready = occupancy(whole.timeline, State.RUNNABLE)
    all_starved_ns = np.diff(ever_ready.edges_ns)[ever_ready.level > 0].sum()
    if meta.get("cpu_quota") and (meta.get("throttled_seconds") or 0) * ns_per_second > all_starved_ns / 4:
        cause = f"the cgroup's quota of {meta['cpu_quota']:g} CPUs throttled them"
        return cause, "Raise the quota, or use fewer threads"
    ready = occupancy(profile.timeline, State.RUNNABLE) if profile.scope else ever_ready
    starved = np.flatnonzero(ready.level > 0)
    starved_ns = np.diff(ready.edges_ns)[starved]
    running = occupancy(whole.timeline, State.RUNNING, State.SPINNING)
    own_cpus = running.level_at(ready.edges_ns[starved] + starved_ns // 2)
    # The program may have pinned itself to fewer CPUs than it was started with.
    cpus = _cpus_in_use(whole.timeline) or int(meta.get("usable_cpus") or running.level.max())
    # Or another program may have crowded it on to them. Only the host's totals tell the two apart.
    beside_helper_seconds = meta.get("host_busy_seconds", 0) - meta.get("helper_cpu_ns", 0) / 1e9
    by_others_ns = beside_helper_seconds * ns_per_second - whole.charges.cpu_seconds.sum() * 1e9
    is_crowded = cpus < meta.get("usable_cpus", 0) and by_others_ns > all_starved_ns / 2
    # What it stole while no thread of ours was on a CPU kept them from getting on to one.
    if (whole.host_stolen_seconds - whole.stolen_seconds) * 1e9 > all_starved_ns / 2:
        return "the hypervisor gave the CPUs to other machines", AGAINST_STEAL
    if not is_crowded and starved_ns[own_cpus >= cpus].sum() > starved_ns.sum() * 0.75:
        return (
            f"there were more busy threads than the {cpus} CPU{'s' * (cpus > 1)} that they ran on",
            "Use fewer threads",
        )
    if "host_busy_seconds" in meta and by_others_ns < all_starved_ns / 4:
        return "they queued behind each other and perflat, on a quiet machine", "Use more CPUs, or fewer threads"
    return "other load took the CPUs", "Measure again on a quiet machine"


def _cpus_in_use(timeline: Spans) -> int:
    """Leaves out CPUs that were barely touched, as before a program pins itself."""
    known = timeline.cpu >= 0
    seconds = np.bincount(timeline.cpu[known], timeline.cpu_seconds[known])
    return int(np.count_nonzero(seconds > seconds.max(initial=0) / 5))
