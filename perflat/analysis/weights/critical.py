"""Critical time: each instant of a path goes to the thread on it, shared with the pool that works for that thread."""

from dataclasses import replace

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup, ratio, sum_by
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Charges, Kind, Profile
from perflat.analysis.core.waits import Legs, TeamSpans
from perflat.analysis.dependencies.beneath import put_beneath_waiters
from perflat.analysis.ingest.editing import StackEditor
from perflat.analysis.weights.overhead import without_adapters
from perflat.analysis.weights.waiting import WaitingTime

_LEAST_WEIGHT = 1e-9  # Of a charge's length. It counts only in a call that has no latency at all.


def along(profile: Profile, path: Legs) -> Profile:
    """The profile with the critical time of other legs, such as those of a region's calls."""
    stacks, charges = StackEditor(profile.tree, profile.frames), profile.charges
    is_kept = (charges.latency_seconds > 0) | (charges.cpu_seconds > 0) | (charges.parallelism > 0)
    profile = replace(profile, charges=charges.take(is_kept), path=path)
    waits = weigh_path(stacks, profile)
    waits = without_adapters(stacks, profile.timeline, waits)
    put_beneath_waiters(stacks, profile.dependencies, profile.threads, waits)
    profile.charges.extend([waits])
    return stacks.finished(profile)


def weigh_path(stacks: StackEditor, profile: Profile) -> Charges:
    """Sets the critical time of the profile's work. Returns charges for the rest of its path, which waits."""
    charges, legs, window, teams = profile.charges, profile.path, profile.dependencies.window, profile.teams
    on_path = _Passes(*(window.key(legs.thread, edge) for edge in (legs.start_ns, legs.end_ns)))
    is_work = (charges.parallelism > 0) & (charges.kind != Kind.SPIN)
    is_alone = is_work & ((charges.team_call < 0) | (charges.owner != charges.thread))
    rows = np.flatnonzero(is_alone & np.isin(charges.thread, np.unique(legs.thread)))
    charges.critical_seconds = np.zeros(len(charges))
    charges.critical_seconds[rows] = on_path.within(window, charges.thread[rows], charges, rows) / 1e9

    members = np.flatnonzero(is_work & (charges.team_call >= 0))
    call, count = charges.team_call[members], int(max(teams.call.max(initial=0), charges.team_call.max(initial=0))) + 1
    length_ns = charges.end_ns[members] - charges.start_ns[members]
    weight = ratio(on_path.within(window, charges.owner[members], charges, members), length_ns)
    weight *= charges.latency_seconds[members] + _LEAST_WEIGHT * length_ns / 1e9
    total = sum_by(call, weight, count)
    working_share = teams.working_share * (total[teams.call] > 0)
    passed_ns = on_path.within(window, teams.thread, teams, np.arange(len(teams)))
    seconds = sum_by(teams.call, passed_ns * working_share, count) / 1e9
    charges.critical_seconds[members] += weight * ratio(seconds, total)[call]

    waits = WaitingTime(stacks, profile).along(legs)
    waits.critical_seconds = waits.latency_seconds * _unworked_share(window, teams, working_share, waits)
    waits.latency_seconds = np.zeros(len(waits))
    return waits.take(waits.critical_seconds > 0)


def _unworked_share(window: Window, teams: TeamSpans, working_share: Floats, waits: Charges) -> Floats:
    """What a pool's work leaves of its caller's waits. The part in which it lacked a CPU is the last to go."""
    span = window.latest(teams.thread, teams.start_ns, waits.thread, waits.start_ns)
    span[waits.start_ns >= lookup(teams.end_ns, span, 0)] = -1
    is_starved = waits.kind == Kind.RUNNABLE
    total, starved = (sum_by(span + 1, waits.latency_seconds * part, len(teams) + 1) for part in (1, is_starved))
    left = total * (1 - np.append(0, working_share))
    starved_share = np.minimum(ratio(left, starved), 1)
    other_share = ratio(np.maximum(left - starved, 0), total - starved)
    return np.where(span < 0, 1, np.where(is_starved, starved_share[span + 1], other_share[span + 1]))


class _Passes:
    """Like a Coverage, except that a stretch counts once for each interval that holds it."""

    def __init__(self, starts: Ints, ends: Ints) -> None:
        edges = np.concatenate([starts, ends])
        order = np.argsort(edges, kind="stable")
        self._edges = np.append(0, edges[order])
        self._count = np.append(0, np.cumsum(np.where(order < len(starts), 1, -1)))
        self._before = np.append(0, np.cumsum(np.diff(self._edges) * self._count[:-1]))

    def within(self, window: Window, thread: Ints, table: Charges | TeamSpans, rows: Ints) -> Ints:
        start, end = (self._up_to(window.key(thread, edge[rows])) for edge in (table.start_ns, table.end_ns))
        return end - start

    def _up_to(self, position: Ints) -> Ints:
        edge = np.searchsorted(self._edges, position, "right") - 1
        passed: Ints = self._before[edge] + (position - self._edges[edge]) * self._count[edge]
        return passed
