"""Gives the pieces of critical paths their stacks, and never one that was read for other work."""

from dataclasses import dataclass, replace

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, group_rows, lookup, sum_by
from perflat.analysis.core.intervals import nearest_in_group
from perflat.analysis.core.profile import Frame, FrameType, Kind, Profile
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.ingest.editing import renumber_stacks, wait_marker
from perflat.analysis.ingest.frames import FrameTable, marker
from perflat.analysis.ingest.stacks import RUNNABLE, UNSAMPLED
from perflat.analysis.requests.legs import Leg
from perflat.analysis.requests.paths import Paths
from perflat.analysis.requests.pieces import Part, Pieces
from perflat.recording.request_events import SITE_FIELDS
from perflat.recording.tables import Reason, SampleFlag

TOO_SHORT = marker("[too short to sample]")
_AWAIT = marker("[wait: await]", "[wait]")
_LOOP = marker("[queued: event loop]", "[queued]")
_QUEUE_MARKERS = {
    Leg.POOL: marker("[queued: pool]", "[queued]"),
    Leg.LOOP: _LOOP,
    Leg.TIMER: _LOOP,
    Leg.SERVER: marker("[queued: server]", "[queued]"),
    Leg.HAND_OVER: marker("[queued: handed over]", "[queued]"),
}
_KIND_OF_PART = np.array([Kind.WAIT, Kind.UNKNOWN, Kind.GIL, Kind.RUNNABLE, Kind.WAIT], np.int8)


@dataclass
class PieceStacks(Columns):
    """One row for each piece."""

    stack: Ints
    kind: Ints
    span: Ints  # The span that gave the stack, or -1.
    needs_pool: Mask  # No stack was read in its leg, so it takes those of requests of its name.
    pool_weight: Floats  # How much of such time its own stack stands for.


def attach_stacks(profile: Profile, paths: Paths, pieces: Pieces) -> tuple[Profile, PieceStacks]:
    """Also returns the profile with the stacks that only requests have added to its tree."""
    legs, spans = paths.legs, profile.timeline
    on_thread = legs.leg[pieces.leg] == Leg.ON_THREAD
    is_own = on_thread & _read_for_this_leg(profile, paths, pieces)
    group = pieces.leg * len(Part) + pieces.part
    source = _nearest_own(group, is_own)
    span = lookup(pieces.span, source, -1)
    has_work = pieces.work >= 0
    needs_pool = on_thread & (source < 0) & ~has_work

    frames = FrameTable()
    for frame in profile.frames:
        frames.number(frame)
    tree, site_stacks = _with_sites(profile.tree, frames, paths.texts, np.unique(legs.site))
    stack = np.where(on_thread, lookup(spans.stack, span, ROOT), site_stacks[legs.site[pieces.leg]])
    markers = np.array([[frames.number(_marker(leg, part)) for part in Part] for leg in Leg])
    unread = span < 0
    tree, stack[unread] = tree.extended(stack[unread], markers[legs.leg[pieces.leg], pieces.part][unread])
    tree, stack[has_work] = tree.grafted(stack[has_work], spans.stack[pieces.work[has_work]])

    tree, renumbered = tree.rebuilt(np.ones(len(tree), bool))
    extended = renumber_stacks(replace(profile, frames=frames.frames, tree=tree), renumbered)
    span[has_work], unread = pieces.work[has_work], unread & ~has_work
    kind = np.where(unread, _KIND_OF_PART[pieces.part], lookup(spans.kind, span, 0))
    weight = _pool_weights(profile, paths, pieces, group, is_own) * ~has_work
    return extended, PieceStacks(renumbered[stack], kind, span, needs_pool, weight)


def _read_for_this_leg(profile: Profile, paths: Paths, pieces: Pieces) -> Mask:
    """A span takes the nearest sample's stack, which on a shared thread may be another request's."""
    spans, span = profile.timeline, pieces.span
    sample = lookup(spans.sample, span, -1)
    samples = profile.samples
    taken_ns = lookup(samples.time_ns, sample, 0)
    late_us = lookup(samples.delay_us * (samples.flags & SampleFlag.LATE != 0), sample, 0)
    start_ns, end_ns = paths.uncut_start_ns[pieces.leg], paths.uncut_end_ns[pieces.leg]
    in_leg = (start_ns <= taken_ns) & (taken_ns + 1000 * late_us.astype(np.int64) <= end_ns)
    is_helper = lookup(spans.thread, span, -1) != paths.legs.thread[pieces.leg]
    # Time in the kernel has no sample. In a long leg, the samples that lend it their stack are the leg's own.
    is_long = end_ns - start_ns >= 2 * profile.rates.period_ns(start_ns)
    is_kernel = (sample < 0) & (pieces.part == Part.RUNNING) & is_long
    fits_part = (lookup(spans.kind, span, Kind.UNKNOWN) == Kind.GIL) == (pieces.part == Part.GIL)
    result: Mask = (in_leg | is_helper | is_kernel) & fits_part & (lookup(spans.stack, span, ROOT) != ROOT)
    return result


def _nearest_own(group: Ints, is_own: Mask) -> Ints:
    """For each piece, the nearest of its leg and part with a stack of its own, or -1."""
    order = np.argsort(group, kind="stable")
    own = np.flatnonzero(is_own[order])
    source = np.empty(len(group), np.int64)
    source[order] = lookup(
        order[own], nearest_in_group(group[order[own]], own, group[order], np.arange(len(group))), -1
    )
    return source


def _pool_weights(profile: Profile, paths: Paths, pieces: Pieces, group: Ints, is_own: Mask) -> Floats:
    """A leg of length d is sampled with a chance of d / period, so each that was stands for period - d more.

    Long legs get no weight. They are always sampled, and would lend a rare slow path to the quick requests.
    """
    number, example = group_rows(group)
    length_ns = sum_by(number, pieces.length_ns, len(example))[number]
    length_ns += (paths.uncut_end_ns - paths.legs.end_ns + paths.legs.start_ns - paths.uncut_start_ns)[pieces.leg]
    own_ns = sum_by(number, pieces.length_ns * is_own, len(example))[number]
    rates, time_ns = profile.rates, pieces.start_ns
    period_ns = np.where(pieces.part == Part.RUNNING, rates.period_ns(time_ns), rates.surely_read_ns(time_ns))
    weight: Floats = np.maximum(period_ns - length_ns, 0) * is_own * pieces.length_ns / np.maximum(own_ns, 1)
    return weight


def _marker(leg: Leg, part: Part) -> Frame:
    if leg == Leg.ON_THREAD and part == Part.RUNNING:
        return TOO_SHORT
    if part == Part.WAITING:
        return {Leg.ON_THREAD: wait_marker(Reason.OTHER), Leg.BLOCKED: wait_marker(Reason.LOCK)}.get(leg, _AWAIT)
    others = {Part.GIL: wait_marker(Reason.GIL), Part.RUNNABLE: RUNNABLE, Part.RUNNING: UNSAMPLED}
    return others.get(part) or _QUEUE_MARKERS.get(leg, _LOOP)


def _with_sites(tree: StackTree, frames: FrameTable, texts: list[str], sites: Ints) -> tuple[StackTree, Ints]:
    """Add the stacks that the probes spelled out. Returns each text's stack."""
    parents: list[int] = []
    numbers: list[int] = []
    stacks = np.zeros(len(texts), np.int32)
    for site in sites.tolist():
        for frame in reversed(_parse_site(texts[site])):
            parents.append(stacks[site])
            numbers.append(frames.number(frame))
            stacks[site] = len(tree) + len(parents) - 1
    added = (np.array(parents, np.int32), np.array(numbers, np.int32))
    return StackTree(np.concatenate([tree.parent, added[0]]), np.concatenate([tree.frame, added[1]])), stacks


def _parse_site(text: str) -> list[Frame]:
    fields = iter(text.split("\0"))
    return [
        Frame(FrameType.PYTHON, name, "[python]", file, _number(line), _number(first_line))
        for name, file, line, first_line in zip(*[fields] * SITE_FIELDS, strict=False)
    ]


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0
