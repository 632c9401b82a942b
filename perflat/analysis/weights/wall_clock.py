"""Weighs a timeline: the wall-clock model."""

from collections.abc import Sequence

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import overlaps
from perflat.analysis.core.occupancy import Occupancy
from perflat.analysis.core.profile import Charges, Profile, Spans, State
from perflat.analysis.dependencies.beneath import put_beneath_waiters
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.weights.critical import weigh_path
from perflat.analysis.weights.idle import idle_time
from perflat.analysis.weights.teams import settle_teams

# Cutting spans wherever the level changes can multiply them by the number of CPUs. Past this many extra
# rows, a span has the level of its middle. Its latency is exact either way.
_MOST_CUTS = 1_000_000


def weigh(observed: Observed, profile: Profile, switching: Sequence[Charges]) -> None:
    """Gives a profile that has its timeline and its path its charges, which include those of context switches."""
    timeline = profile.timeline
    useful = timeline.state == State.RUNNING
    occupancy = Occupancy(observed.window, timeline.start_ns[useful], timeline.end_ns[useful])
    profile.charges = work = _on_cpu_charges(timeline, occupancy)
    idle = idle_time(observed, profile, *occupancy.idle())
    parts = [idle]
    if (work.owner != work.thread).any():
        unearned, profile.teams = settle_teams(observed, timeline, occupancy, work, idle)
        parts.append(unearned)
    work.extend([*parts, weigh_path(observed.stacks, profile), *switching])
    put_beneath_waiters(observed.stacks, profile.dependencies, profile.threads, work)


def _cut_at_levels(timeline: Spans, occupancy: Occupancy) -> tuple[Ints, Ints, Ints]:
    rows = np.flatnonzero(timeline.state <= State.SPINNING).astype(np.int32)
    start_ns, end_ns, edges_ns = timeline.start_ns[rows], timeline.end_ns[rows], occupancy.edges_ns
    if occupancy.step_at(end_ns - 1).sum() - occupancy.step_at(start_ns).sum() > _MOST_CUTS:
        return rows, start_ns, end_ns
    pieces = overlaps(start_ns, end_ns, edges_ns[:-1], edges_ns[1:])
    return rows[pieces.query], pieces.start, pieces.end


def _on_cpu_charges(timeline: Spans, occupancy: Occupancy) -> Charges:
    rows, start_ns, end_ns = _cut_at_levels(timeline, occupancy)
    portion = (end_ns - start_ns) / (timeline.end_ns[rows] - timeline.start_ns[rows])
    return Charges(
        thread=timeline.thread[rows],
        owner=timeline.owner[rows],
        start_ns=start_ns,
        end_ns=end_ns,
        instant_ns=timeline.instant_ns[rows],
        stack=timeline.stack[rows],
        kind=timeline.kind[rows],
        reason=timeline.reason[rows],
        sample=timeline.sample[rows],
        cpu=timeline.cpu[rows],
        parallelism=occupancy.level_at((start_ns + end_ns) // 2).astype(np.int16),
        team_call=np.full(len(rows), -1, np.int32),
        critical_seconds=np.zeros(len(rows)),
        latency_seconds=occupancy.share_ns(start_ns, end_ns) * (timeline.state[rows] == State.RUNNING) / 1e9,
        cpu_seconds=timeline.cpu_seconds[rows] * portion,
    )
