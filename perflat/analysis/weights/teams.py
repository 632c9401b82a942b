"""Keeps the weights right where phases are shorter than the sampling period.

Whether a pool thread spins is known only at its own samples, so the count of useful CPUs at another thread's
sample can be wrong, and it errs towards serial code looking parallel. The caller's own timeline has no such
bias. So each Python stack gets the latency that the caller and its pool threads (a team) earned while the caller
was in it, and that is shared out among the samples taken under that stack.
"""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Mask, evenly_spread, group_rows, ratio, sum_by
from perflat.analysis.core.intervals import Coverage, differs_from_previous, without_seams
from perflat.analysis.core.occupancy import Occupancy
from perflat.analysis.core.profile import Charges, Kind, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import TeamSpans
from perflat.analysis.dependencies.choice import POOL_THREAD
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.weights.waiting import SPIN_WAIT, idle_charges

# Where the totals had to be moved by more than this, the instant-by-instant counts are noise.
_TRUSTED_CORRECTION = 0.05
_BLUR_PERIODS = 3


def settle_teams(
    observed: Observed, timeline: Spans, occupancy: Occupancy, work: Charges, idle: Charges
) -> tuple[Charges, TeamSpans]:
    """Corrects `work` and `idle` in place. Returns charges for the waits that had passed for work, and the teams."""
    has_team = np.zeros(len(observed.threads), bool)
    has_team[work.owner[(work.owner != work.thread) & (work.kind != Kind.SPIN)]] = True
    calling = np.flatnonzero(has_team[timeline.thread])
    members = np.flatnonzero(has_team[work.owner] & (work.kind != Kind.SPIN)).astype(np.int32)
    blurred = np.flatnonzero(_is_blurred(observed, timeline, occupancy, idle, has_team))
    owners = np.concatenate([timeline.thread[calling], work.owner[members], idle.owner[blurred]])
    is_working = timeline.state[calling] == State.RUNNING
    calls = [
        _call_of(observed, timeline.stack[calling], is_working),
        _call_of(observed, work.stack[members], True),
        _call_of(observed, idle.stack[blurred], False),
    ]
    groups, example = group_rows(owners.astype(np.int64) << 32 | np.concatenate(calls))
    count = len(example)
    del owners, calls
    calling_group, member_group, blurred_group = np.split(
        groups.astype(np.int32), np.cumsum([len(calling), len(members)])
    )

    earned = _earned_by_pool(timeline, calling, work, occupancy)
    start_ns, end_ns = timeline.start_ns[calling], timeline.end_ns[calling]
    while_working = sum_by(calling_group, (earned + occupancy.share_ns(start_ns, end_ns) / 1e9) * is_working, count)
    while_working += sum_by(member_group, _outliving_caller(observed, work, members, occupancy), count)
    while_waiting = sum_by(calling_group, earned * ~is_working, count)
    while_waiting += sum_by(blurred_group, idle.latency_seconds[blurred], count)

    # While the caller waited, its pool threads can have earned no more than the time they were seen working.
    seconds = (work.end_ns[members] - work.start_ns[members]) / 1e9
    by_pool = sum_by(member_group, seconds * (work.thread[members] != work.owner[members]), count)
    worked_share = np.minimum(ratio(by_pool, while_waiting), 1)
    work.team_call[members] = member_group
    teams = TeamSpans(timeline.thread[calling], start_ns, end_ns, calling_group, worked_share[calling_group])
    teams.working_share *= _seen_working_share(observed, teams, work, members, idle.take(blurred))
    teams.working_share[is_working] = 1
    idle.latency_seconds[blurred] *= 1 - worked_share[blurred_group]
    _raise_level(work, idle.take(blurred[worked_share[blurred_group] > 0.5]))
    _share_out(work, members, member_group, while_working + while_waiting * worked_share, int(occupancy.level.max()))

    unearned = earned * ~is_working * (1 - worked_share[calling_group])
    return _waits(observed, timeline.take(calling[unearned > 1e-12]), unearned[unearned > 1e-12]), teams


def _seen_working_share(observed: Observed, teams: TeamSpans, work: Charges, members: Ints, blurred: Charges) -> Floats:
    """For how much of each of its callers' spans a pool was seen at work, or was likely to be."""
    window, helping = observed.window, members[work.thread[members] != work.owner[members]]
    owner = np.append(work.owner[helping], blurred.owner)
    start = window.key(owner, np.append(work.start_ns[helping], blurred.start_ns))
    end = window.key(owner, np.append(work.end_ns[helping], blurred.end_ns))
    own_start, own_end = window.key(teams.thread, teams.start_ns), window.key(teams.thread, teams.end_ns)
    return ratio(Coverage(start, end).within(own_start, own_end), own_end - own_start)


def _call_of(observed: Observed, stack: Ints, is_working: Mask | bool) -> Ints:
    """The stack that a team's total is kept for. Without Python, all that a team does together is one."""
    stacks, tree = observed.stacks, observed.stacks.tree
    # A pool thread may call back into Python.
    in_pool = tree.outermost(stacks.nodes_of(POOL_THREAD))[stack]
    python = stacks.python_part(np.where(in_pool != ROOT, in_pool, stack))
    if not len(observed.team_frames):
        return python
    is_serial = (tree.innermost(np.isin(tree.frame, observed.team_frames)) == ROOT)[stack] & is_working
    return np.where((python == ROOT) & is_serial, stack, python)


def _is_blurred(observed: Observed, timeline: Spans, occupancy: Occupancy, idle: Charges, has_team: Mask) -> Mask:
    """Moments in which a caller waits and its pool seems to spin: likely the pool's work, between samples."""
    window, process = observed.window, observed.threads.process
    spin = np.flatnonzero((timeline.state == State.SPINNING) & ~observed.is_caller[timeline.thread])
    spin_in, idle_in = process[timeline.thread[spin]], process[idle.thread]
    pool_spins = Coverage(window.key(spin_in, timeline.start_ns[spin]), window.key(spin_in, timeline.end_ns[spin]))
    spun_ns = pool_spins.within(window.key(idle_in, idle.start_ns), window.key(idle_in, idle.end_ns))
    stretch = np.searchsorted(occupancy.edges_ns, idle.start_ns, "right") - 1
    is_brief = np.diff(occupancy.edges_ns)[stretch] < _BLUR_PERIODS * observed.rates.period_ns(idle.start_ns)
    blurred: Mask = has_team[idle.thread] & (idle.kind == Kind.WAIT)
    return blurred & is_brief & (2 * spun_ns > idle.end_ns - idle.start_ns)


def _raise_level(work: Charges, worked: Charges) -> None:
    """Spin in moments that turned out to hold work was not at level 0 after all."""
    rows = np.flatnonzero(work.parallelism == 0)
    work.parallelism[rows] = Coverage(worked.start_ns, worked.end_ns).within(work.start_ns[rows], work.end_ns[rows]) > 0


def _earned_by_pool(timeline: Spans, calling: Ints, work: Charges, occupancy: Occupancy) -> Floats:
    """The latency that each caller's pool threads earned during each of its spans."""
    helping = np.flatnonzero((work.owner != work.thread) & (work.kind != Kind.SPIN))
    helping = helping[np.argsort(work.owner[helping], kind="stable")]
    owner, thread = work.owner[helping], timeline.thread[calling]
    # On this axis every working CPU earns at the rate of one.
    start, end = (occupancy.share_until_ns(edge[calling]) for edge in (timeline.start_ns, timeline.end_ns))
    earned = np.zeros(len(calling))
    for caller in thread[differs_from_previous(thread)]:
        spans, helpers = (slice(*np.searchsorted(column, [caller, caller + 1])) for column in (thread, owner))
        stretches = without_seams(work.start_ns[helping[helpers]], work.end_ns[helping[helpers]])
        edges = occupancy.share_until_ns(np.concatenate(stretches))
        order = np.argsort(edges, kind="stable")
        active = np.cumsum(np.where(order < len(edges) // 2, 1, -1))
        total = np.append(0, np.cumsum(np.diff(edges[order]) * active[:-1]))
        earned[spans] = np.interp(end[spans], edges[order], total) - np.interp(start[spans], edges[order], total)
    return earned / 1e9


def _outliving_caller(observed: Observed, work: Charges, members: Ints, occupancy: Occupancy) -> Floats:
    """What each of these charges earned before its owner's birth or after its exit, and so keeps."""
    born_ns, gone_ns = observed.threads.start_ns, observed.threads.end_ns
    owner, start_ns, end_ns = work.owner[members], work.start_ns[members], work.end_ns[members]
    rows = np.flatnonzero((start_ns < born_ns[owner]) | (end_ns > gone_ns[owner]))
    inside = (np.clip(edge[rows], born_ns[owner[rows]], gone_ns[owner[rows]]) for edge in (start_ns, end_ns))
    seconds = np.zeros(len(members))
    seconds[rows] = work.latency_seconds[members[rows]] - occupancy.share_ns(*inside) / 1e9
    return seconds


def _share_out(work: Charges, members: Ints, group: Ints, latency_seconds: Floats, most_cpus: int) -> None:
    count = len(latency_seconds)
    correction = ratio(latency_seconds, sum_by(group, work.latency_seconds[members], count), 1)
    work.latency_seconds[members] *= correction[group]

    is_noise = (np.abs(correction - 1) > _TRUSTED_CORRECTION)[group]
    members, group = members[is_noise], group[is_noise]
    seconds = (work.end_ns[members] - work.start_ns[members]) / 1e9
    mean_level = np.clip(ratio(sum_by(group, seconds, count), latency_seconds, most_cpus), 1, max(most_cpus, 1))[group]
    # The two whole levels around the mean, each for as much CPU time as gives that mean.
    level = np.floor(mean_level)
    level += evenly_spread(len(members)) < (mean_level - level) * (level + 1) / mean_level
    work.parallelism[members] = level
    seconds /= level
    work.latency_seconds[members] = seconds * ratio(latency_seconds, sum_by(group, seconds, count))[group]


def _waits(observed: Observed, spans: Spans, seconds: Floats) -> Charges:
    spin = spans.state == State.SPINNING
    spans.stack[spin], spans.kind[spin] = observed.stacks.with_frame(spans.stack[spin], SPIN_WAIT), Kind.WAIT
    charges = idle_charges(spans.thread, spans.start_ns, spans.end_ns, spans.stack, spans.kind)
    charges.latency_seconds, charges.reason, charges.sample = seconds, spans.reason, spans.sample
    return charges
