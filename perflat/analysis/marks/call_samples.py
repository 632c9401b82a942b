"""What the samples say about each call of a region or an operator."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Mask, lookup
from perflat.analysis.core.cutting import cut_at
from perflat.analysis.core.intervals import Window, overlaps
from perflat.analysis.core.profile import Charges, Kind, Profile, Spans, State
from perflat.analysis.dependencies.awaited import Awaited
from perflat.analysis.marks.nesting import NO_CALL, Axis, Stretches, per_call


class CpuTime(NamedTuple):
    """Per call, without the calls inside it: of its thread, and of the pools and threads that it waited for."""

    total_seconds: Floats
    useful_seconds: Floats
    spin_seconds: Floats  # Also of the pool's idle threads, whose spin is in neither of the others.


def enclosing_calls(profile: Profile, stretches: Stretches, table: Charges | Spans) -> Iterator[tuple[Ints, Ints]]:
    """Yields rows and their innermost calls: on their owner's thread, then on each thread that waited for it."""
    is_sampled = (table.cpu_seconds > 0) | (table.kind <= Kind.SPIN)  # Narrowing may have left only critical time.
    own = _calls_at(profile, stretches, table.owner, table.instant_ns, table.kind == Kind.WAIT, is_sampled)
    yield np.arange(len(table)), own
    if len(stretches) or stretches.surroundings:
        for rows, waiter in Awaited(profile.dependencies, profile.threads).waiters(table.owner, table.instant_ns):
            yield rows, _calls_at(profile, stretches, waiter, table.instant_ns[rows], is_waiting=True)


def _calls_at(
    profile: Profile,
    stretches: Stretches,
    thread: Ints,
    time_ns: Ints,
    is_waiting: Mask | bool = False,
    is_sampled: Mask | bool = True,
) -> Ints:
    """A sample that a window's edge has cut in two belongs to one call, that of its instant."""
    window = Window(profile.start_ns, profile.end_ns)
    call = stretches.at(window.key(thread, np.minimum(time_ns, window.end_ns - 1)), is_waiting)
    if stretches.surroundings:
        uncut, whole, reach = stretches.surroundings
        is_outside = (time_ns < window.start_ns) | (time_ns >= window.end_ns)
        rows = np.flatnonzero(is_outside & is_sampled & (time_ns >= reach.start_ns) & (time_ns <= reach.end_ns))
        position = whole.key(thread[rows], np.minimum(time_ns[rows], whole.end_ns - 1))
        call[rows] = uncut.at(position, np.broadcast_to(is_waiting, len(call))[rows])
    return call


def calls_of_charges(profile: Profile, stretches: Stretches) -> Ints:
    """The nearest of each charge's enclosing calls."""
    call = np.full(len(profile.charges), NO_CALL)
    for rows, found in enclosing_calls(profile, stretches, profile.charges):
        call[rows] = np.where(call[rows] == NO_CALL, found, call[rows])
    return call


def is_within(profile: Profile, stretches: Stretches, table: Charges | Spans, is_chosen: Mask) -> Mask:
    within = np.zeros(len(table), bool)
    for rows, call in enclosing_calls(profile, stretches, table):
        within[rows] |= lookup(is_chosen, call, False)
    return within


def cut_at_edges(profile: Profile, axis: Axis, start: Ints, end: Ints) -> Profile:
    edges = np.append(start, end)
    return cut_at(profile, axis.thread_at(edges), axis.time_ns_at(edges))


def cpu_time(profile: Profile, stretches: Stretches, count: int) -> CpuTime:
    """A thread's own time on the CPU is exact. Spin, and whom a pool works for, are known only at samples."""
    window = Window(profile.start_ns, profile.end_ns)
    spans = profile.timeline.take(profile.timeline.cpu_seconds > 0)
    own = spans.take(spans.owner == spans.thread)
    pieces = overlaps(
        window.key(own.thread, own.start_ns),
        window.key(own.thread, own.end_ns),
        stretches.start,
        stretches.end,
    )
    seconds = own.cpu_seconds[pieces.query] * (pieces.end - pieces.start) / (own.end_ns - own.start_ns)[pieces.query]
    own_seconds = per_call(stretches.call[pieces.target], seconds, count)

    is_spin, is_helping = spans.state == State.SPINNING, spans.owner != spans.thread
    call = _calls_at(profile, stretches, spans.owner, spans.instant_ns)
    helped_seconds = per_call(call, spans.cpu_seconds * is_helping, count)
    own_spin_seconds = per_call(call, spans.cpu_seconds * is_spin, count)

    is_idle = is_spin & ~is_helping & profile.dependencies.is_pool_thread[spans.thread]
    for rows, waiting_call in islice(enclosing_calls(profile, stretches, spans), 1, None):
        awaited_seconds = spans.cpu_seconds[rows] * ~is_idle[rows]
        helped_seconds += per_call(waiting_call, awaited_seconds, count)
        own_spin_seconds += per_call(waiting_call, awaited_seconds * is_spin[rows], count)

    last_help = np.maximum.accumulate(np.where(is_helping, np.arange(len(spans)), -1))
    idle = np.flatnonzero(is_spin & ~is_helping & (lookup(spans.thread, last_help, -1) == spans.thread))
    idle_call = _calls_at(profile, stretches, spans.owner[last_help[idle]], spans.instant_ns[idle])
    # One call may catch a spin sample that is longer than itself. Over many calls that evens out.
    return CpuTime(
        own_seconds + helped_seconds,
        own_seconds + helped_seconds - own_spin_seconds,
        own_spin_seconds + per_call(idle_call, spans.cpu_seconds[idle], count),
    )
