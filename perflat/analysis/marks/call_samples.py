"""What the samples say about each call of a region or an operator."""

from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup
from perflat.analysis.core.cutting import cut_at
from perflat.analysis.core.intervals import Window, overlaps
from perflat.analysis.core.profile import Kind, Profile, State
from perflat.analysis.marks.nesting import Axis, Stretches, per_call


class CpuTime(NamedTuple):
    """Per call, without the calls inside it: of its thread and of the pools that worked for it."""

    total_seconds: Floats
    useful_seconds: Floats
    spin_seconds: Floats  # Also of the pool's idle threads, whose spin is in neither of the others.


def calls_of_charges(profile: Profile, stretches: Stretches) -> Ints:
    charges = profile.charges
    position = Window(profile.start_ns, profile.end_ns).key(charges.owner, charges.instant_ns)
    return stretches.at(position, is_waiting=charges.kind == Kind.WAIT)


def cut_at_edges(profile: Profile, axis: Axis, start: Ints, end: Ints) -> Profile:
    edges = np.append(start, end)
    return cut_at(profile, axis.thread_at(edges), edges % axis.window.stride + axis.window.start_ns)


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
    call = stretches.at(window.key(spans.owner, spans.instant_ns))
    helped_seconds = per_call(call, spans.cpu_seconds * is_helping, count)
    own_spin_seconds = per_call(call, spans.cpu_seconds * is_spin, count)

    last_help = np.maximum.accumulate(np.where(is_helping, np.arange(len(spans)), -1))
    idle = np.flatnonzero(is_spin & ~is_helping & (lookup(spans.thread, last_help, -1) == spans.thread))
    idle_call = stretches.at(window.key(spans.owner[last_help[idle]], spans.instant_ns[idle]))
    # One call may catch a spin sample that is longer than itself. Over many calls that evens out.
    return CpuTime(
        own_seconds + helped_seconds,
        own_seconds + helped_seconds - own_spin_seconds,
        own_spin_seconds + per_call(idle_call, spans.cpu_seconds[idle], count),
    )
