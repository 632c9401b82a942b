"""Cuts critical paths at the threads' switches, and says of each piece which part of the latency it is."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup, sum_by
from perflat.analysis.core.profile import Kind, Profile, State
from perflat.analysis.requests.awaited_work import find_awaited_work
from perflat.analysis.requests.intervals import ThreadIntervals
from perflat.analysis.requests.legs import Leg, Legs
from perflat.analysis.requests.paths import Paths
from perflat.analysis.timeline.unread_waits import lenders

_TIMER_ROUNDING_NS = 2_000_000  # A loop sleeps for whole milliseconds, and the kernel adds its slack.


class Part(IntEnum):
    """Users see `name.lower()`."""

    QUEUED = 0
    RUNNING = 1
    GIL = 2
    RUNNABLE = 3
    WAITING = 4


@dataclass
class Pieces(Columns):
    """They add up to the legs. Where a piece is what others leave of a stretch, only its length is exact."""

    leg: Ints
    start_ns: Ints
    end_ns: Ints
    part: Ints
    span: Ints  # A row of the timeline, or -1.
    work: Ints  # What a waiting thread waited for: a row of the timeline too, or -1.

    @property
    def length_ns(self) -> Ints:
        return self.end_ns - self.start_ns


def cut_legs(profile: Profile, timeline: ThreadIntervals, paths: Paths) -> Pieces:
    legs = paths.legs
    off_thread = np.flatnonzero(legs.leg > Leg.WAKING)
    part = np.where(legs.leg[off_thread] >= Leg.POOL, Part.QUEUED, Part.WAITING)
    between, is_blocked = _whole(legs, off_thread, part), legs.leg[off_thread] == Leg.BLOCKED
    on_thread = _whole(legs, np.flatnonzero(legs.leg <= Leg.WAKING), Part.RUNNING)
    found = _cut_by_timeline(profile, timeline, paths, on_thread)
    _explain_unread_blocks(profile, paths, found)
    is_served = _is_served(profile, legs, found)
    pieces = Pieces.concatenate(
        [
            *_without_timer_rounding(profile, timeline, paths, between.take(~is_blocked)),
            *_with_native_pools(profile, legs, found.take(is_served)),
            *_with_awaited_work(profile, timeline, paths, found.take(~is_served)),
            *_with_awaited_work(profile, timeline, paths, between.take(is_blocked)),
        ]
    )
    pieces = pieces.take(pieces.length_ns > 0)
    return pieces.take(np.lexsort((pieces.start_ns, pieces.leg)))


def _whole(legs: Legs, rows: Ints, part: Ints | Part) -> Pieces:
    span, work = np.full((2, len(rows)), -1, np.int32)
    return Pieces(rows, legs.start_ns[rows], legs.end_ns[rows], np.full(len(rows), part, np.int8), span, work)


def _remainder(wholes: Pieces, whole_of_cut: Ints, cuts: Pieces) -> Pieces:
    rest = wholes.take(np.arange(len(wholes)))
    rest.end_ns -= sum_by(whole_of_cut, cuts.length_ns, len(wholes)).astype(np.int64)
    return rest


def _uncut(profile: Profile, span: Ints) -> tuple[Ints, Ints]:
    """When these spans began and ended. The table of waits knows that of the blocks that a window's edge has cut."""
    spans, waits = profile.timeline, profile.dependencies.waits
    start_ns, end_ns = spans.start_ns[span], spans.end_ns[span]
    is_at_edge = (start_ns == profile.start_ns) | (end_ns == profile.end_ns)
    cut = np.flatnonzero(is_at_edge & (spans.state[span] == State.BLOCKED))
    wait = profile.dependencies.window.latest(waits.thread, waits.start_ns, spans.thread[span[cut]], start_ns[cut])
    is_same = lookup(waits.end_ns, wait, 0) >= end_ns[cut]
    start_ns[cut[is_same]], end_ns[cut[is_same]] = waits.start_ns[wait[is_same]], waits.end_ns[wait[is_same]]
    return start_ns, end_ns


def _cut_by_timeline(profile: Profile, timeline: ThreadIntervals, paths: Paths, wholes: Pieces) -> Pieces:
    """What the timeline does not cover, such as a thread that was never polled, stays `running`."""
    spans, legs = profile.timeline, paths.legs
    whole, span, start_ns, end_ns = timeline.meet(legs.thread[wholes.leg], wholes.start_ns, wholes.end_ns)
    leg, state = wholes.leg[whole], spans.state[span]
    part = np.select(
        [state == State.RUNNABLE, state != State.BLOCKED, spans.kind[span] == Kind.GIL],
        [Part.RUNNABLE, Part.RUNNING, Part.GIL],
        Part.WAITING,
    )
    # The probes saw the wake-up, which the kernel does not report. After it only a CPU or the GIL can lack.
    woken = (legs.leg[leg] == Leg.WAKING) & (part == Part.WAITING)
    was_blocked = _uncut(profile, span[woken])[0] <= paths.uncut_start_ns[leg[woken]]
    part[woken] = np.where(was_blocked, Part.RUNNABLE, Part.GIL)
    cuts = Pieces(leg, start_ns, end_ns, part.astype(np.int8), span, wholes.work[whole])
    return Pieces.concatenate([cuts, _remainder(wholes, whole, cuts)])


def _explain_unread_blocks(profile: Profile, paths: Paths, pieces: Pieces) -> None:
    """Decide between `gil` and `waiting` for blocks too short to have been read.

    The timeline borrows from the thread's read blocks of about that length, among which a pool thread's idle ones
    would pass for `waiting`. Borrow in the same way, but only from requests of the same name.
    """
    spans, legs = profile.timeline, paths.legs
    is_block = lookup(spans.state, pieces.span, State.RUNNING) == State.BLOCKED
    rows = np.flatnonzero(is_block & (legs.leg[pieces.leg] == Leg.ON_THREAD))
    span = pieces.span[rows]
    after = np.minimum(span + 1, len(spans) - 1)
    queued_after = (spans.state[after] == State.RUNNABLE) & (spans.thread[after] == spans.thread[span])
    start_ns, end_ns = _uncut(profile, span)
    end_ns = np.where(queued_after, spans.end_ns[after], end_ns)
    read_ns = lookup(profile.samples.time_ns, spans.sample[span], 0)
    is_read = (start_ns <= read_ns) & (read_ns <= end_ns)
    name, length_ns = paths.requests.name[legs.request[pieces.leg[rows]]], end_ns - start_ns
    lender = lenders(is_read, name, length_ns, start_ns)
    pieces.part[rows[lender >= 0]] = pieces.part[rows[lender[lender >= 0]]]


def _is_served(profile: Profile, legs: Legs, pieces: Pieces) -> Mask:
    """The waits during which the thread's own pool worked."""
    teams, rows = profile.teams, np.flatnonzero((pieces.part == Part.WAITING) & (pieces.span >= 0))
    thread, start_ns = legs.thread[pieces.leg[rows]], pieces.start_ns[rows]
    team = profile.dependencies.window.latest(teams.thread, teams.start_ns, thread, start_ns)
    is_served = np.zeros(len(pieces), bool)
    is_served[rows] = (lookup(teams.working_share, team, 0) > 0) & (start_ns < lookup(teams.end_ns, team, 0))
    return is_served


def _with_native_pools(profile: Profile, legs: Legs, waits: Pieces) -> list[Pieces]:
    """A caller that sleeps while a native pool does its work is running."""
    spans = profile.timeline
    work = np.flatnonzero((spans.owner != spans.thread) & (spans.state == State.RUNNING))
    helpers = ThreadIntervals(profile.dependencies.window, spans.owner[work], spans.start_ns[work], spans.end_ns[work])
    wait, row, start_ns, end_ns = helpers.meet(legs.thread[waits.leg], waits.start_ns, waits.end_ns)
    helped = replace(waits.take(wait), start_ns=start_ns, end_ns=end_ns, span=work[row])
    helped.part[:] = Part.RUNNING
    return [helped, _remainder(waits, wait, helped)]


def _with_awaited_work(profile: Profile, timeline: ThreadIntervals, paths: Paths, pieces: Pieces) -> list[Pieces]:
    """The time stays `waiting`: only the probes could say that the work was the request's and not a queue before it."""
    legs = paths.legs
    is_wait = (pieces.part == Part.WAITING) & (legs.thread[pieces.leg] >= 0)
    waits = pieces.take(is_wait)
    wait, work, start_ns, end_ns = find_awaited_work(profile, timeline, paths, waits.leg, waits.start_ns, waits.end_ns)
    explained = replace(waits.take(wait), start_ns=start_ns, end_ns=end_ns, work=work)
    return [pieces.take(~is_wait), explained, _remainder(waits, wait, explained)]


def _without_timer_rounding(profile: Profile, timeline: ThreadIntervals, paths: Paths, pieces: Pieces) -> list[Pieces]:
    """A timer that is late only because the idle loop overslept has not been queued behind anything."""
    timers = np.flatnonzero(paths.legs.leg[pieces.leg] == Leg.TIMER)
    span = timeline.row_at(paths.legs.thread[pieces.leg[timers]], pieces.start_ns[timers])
    is_asleep = lookup(profile.timeline.kind, span, Kind.UNKNOWN) == Kind.WAIT
    timers, (asleep_ns, woken_ns) = timers[is_asleep], _uncut(profile, span[is_asleep])
    late = pieces.take(timers)
    due_ns = paths.uncut_start_ns[late.leg]
    overslept = (asleep_ns <= due_ns) & (woken_ns - due_ns <= _TIMER_ROUNDING_NS)
    late.end_ns = pieces.start_ns[timers] = np.where(overslept, np.minimum(woken_ns, late.end_ns), late.start_ns)
    late.part[:] = Part.WAITING
    return [pieces, late]
