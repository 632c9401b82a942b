"""Makes a profile of a part of another: some time, or what threads did within some calls.

The charges and the timeline are narrowed together. A profile's figures and warnings are computed from those two,
so they are the part's own.
"""

from dataclasses import replace

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup, ratio, sum_by
from perflat.analysis.core.cutting import clipped, pieces_of
from perflat.analysis.core.intervals import Coverage, Window, differs_from_previous, overlaps, without_seams
from perflat.analysis.core.profile import Charges, Kind, Profile, Scope, Spans, State
from perflat.analysis.core.waits import Legs
from perflat.analysis.dependencies.walk import walk
from perflat.analysis.marks.call_samples import cut_at_edges, is_within
from perflat.analysis.marks.nesting import Axis, Stretches
from perflat.analysis.weights.critical import along
from perflat.recording.tables import Source


def narrowed(profile: Profile, charges: Charges, timeline: Spans, of_requests: bool = False) -> Profile:
    """The part's wall time is its latency."""
    whole, samples = profile.whole, profile.samples
    window = Window(whole.start_ns, whole.end_ns)
    kept = Coverage(window.key(timeline.thread, timeline.start_ns), window.key(timeline.thread, timeline.end_ns))
    is_counted = np.isin(samples.source, [Source.TIMER, Source.MISSED, Source.POLLED])
    is_counted &= (samples.time_ns >= window.start_ns) & (samples.thread >= 0)
    taken = window.key(samples.thread[is_counted], samples.time_ns[is_counted])
    scope = Scope(whole, float(charges.latency_seconds.sum()), of_requests or _is_of_requests(profile))
    scope = scope._replace(region=profile.scope.region if profile.scope else None)
    count = int(kept.within(taken, taken + 1).sum())
    return replace(profile, charges=charges, timeline=timeline, scope=scope, sample_count=count)


def narrow_to_times(profile: Profile, start_ns: Ints, end_ns: Ints) -> Profile:
    """The ranges are sorted, and do not overlap."""
    charges = clipped(profile.charges, start_ns, end_ns)
    if profile.model == "wall" and not _is_of_requests(profile):
        every = clipped(profile.whole.charges, start_ns, end_ns) if profile.scope else charges
        _balance(charges, every, start_ns, end_ns)
    part = narrowed(profile, charges, clipped(profile.timeline, start_ns, end_ns))
    if profile.scope is None:  # Under perf's rule, latency falls short of it.
        part.scope = Scope(profile, float((end_ns - start_ns).sum() / 1e9))
    found = overlaps(profile.path.start_ns, profile.path.end_ns, start_ns, end_ns)
    part.path = replace(profile.path.take(found.query), start_ns=found.start, end_ns=found.end)
    if profile.scope is None and profile.model == "wall":
        part = along(part, part.path)
    return replace(part, start_ns=int(start_ns[0]), end_ns=int(end_ns[-1]))


def _is_of_requests(profile: Profile) -> bool:
    return profile.scope is not None and profile.scope.of_requests


def _balance(charges: Charges, every: Charges, start_ns: Ints, end_ns: Ints) -> None:
    """Scales the charges' latency by what makes `every` charge of each range add up to its length.

    A pool's latency is settled for each stack over the whole run, so a short range may hold more or less than its
    length, or none.
    """
    count = len(end_ns)
    in_range, every_in_range = (np.searchsorted(end_ns, table.start_ns, "right") for table in (charges, every))
    is_drained = sum_by(every_in_range, every.latency_seconds, count) == 0
    weight, every_weight = (
        np.where(is_drained[number], (table.end_ns - table.start_ns) * (table.kind != Kind.SPIN), table.latency_seconds)
        for table, number in ((charges, in_range), (every, every_in_range))
    )
    scale = ratio((end_ns - start_ns) / 1e9, sum_by(every_in_range, every_weight, count))
    charges.latency_seconds = weight * scale[in_range]


def narrow_to_calls(profile: Profile, axis: Axis, stretches: Stretches, is_chosen: Mask) -> Profile:
    """Each call has a critical path of its own, which may lead through work that it was not waiting for just then."""
    has_own_paths = profile.model == "wall" and profile.scope is None
    part = along(profile, paths_of_calls(profile, axis, stretches, is_chosen)) if has_own_paths else profile
    part = cut_at_edges(part, axis, stretches.start, stretches.end)
    within = is_within(part, stretches, part.charges, is_chosen)
    is_kept = within | (part.charges.critical_seconds > 0) & has_own_paths
    charges = part.charges.take(is_kept)
    charges.latency_seconds *= within[is_kept]
    charges.cpu_seconds *= within[is_kept]
    part = narrowed(part, charges, _spans_within(part, stretches, is_chosen))
    if has_own_paths:
        part.scope = Scope(profile, float(charges.critical_seconds.sum()))
    return part


def paths_of_calls(profile: Profile, axis: Axis, stretches: Stretches, is_chosen: Mask) -> Legs:
    """A call that crosses a window's edge is walked from its true end, through the waits of the margin."""
    own = window = axis.window
    if stretches.surroundings:
        stretches, window, _ = stretches.surroundings
    chosen = stretches.take(lookup(is_chosen, stretches.call, False) | lookup(is_chosen, stretches.waiting_call, False))
    start, end = without_seams(chosen.start, chosen.end)
    thread, start_ns = start // window.stride, start % window.stride + window.start_ns
    end_ns = start_ns + end - start
    is_walked = (thread < len(profile.threads)) & (end_ns > own.start_ns) & (start_ns < own.end_ns)
    legs = walk(profile.dependencies.waits, thread[is_walked], start_ns[is_walked], end_ns[is_walked])
    legs = replace(legs, start_ns=own.clip(legs.start_ns), end_ns=own.clip(legs.end_ns))
    return legs.take(legs.end_ns > legs.start_ns)


def _spans_within(profile: Profile, stretches: Stretches, is_chosen: Mask) -> Spans:
    """What the calls' threads, and the pools and threads that worked for them, did within them.

    As with charges, a span on a CPU belongs where its sample was taken, and any other is cut at the calls' edges.
    """
    timeline, window = profile.timeline, Window(profile.start_ns, profile.end_ns)
    on_cpu = np.flatnonzero((timeline.state <= State.SPINNING) & is_within(profile, stretches, timeline, is_chosen))

    off_cpu = np.flatnonzero(timeline.state > State.SPINNING)
    # A pool thread that loses its CPU in the middle of a job still works for that caller.
    resumes = (timeline.state[off_cpu] == State.RUNNABLE) & ~differs_from_previous(timeline.thread)[off_cpu]
    owner = timeline.owner[off_cpu - resumes]
    start, end = (window.key(owner, edge[off_cpu]) for edge in (timeline.start_ns, timeline.end_ns))
    cut = overlaps(start, end, stretches.start, stretches.end)
    is_wait = timeline.kind[off_cpu[cut.query]] == Kind.WAIT
    is_kept = lookup(
        is_chosen, np.where(is_wait, stretches.waiting_call[cut.target], stretches.call[cut.target]), False
    )
    offset = (timeline.start_ns[off_cpu] - start)[cut.query]
    pieces = pieces_of(timeline, off_cpu[cut.query], cut.start + offset, cut.end + offset).take(is_kept)

    spans = Spans.concatenate([timeline.take(on_cpu), pieces])
    return spans.take(np.argsort(window.key(spans.thread, spans.start_ns), kind="stable"))
