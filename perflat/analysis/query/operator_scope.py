"""The time that the operators and the row for the time outside them divide between them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.intervals import without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.waits import Legs
from perflat.analysis.marks.nesting import NO_CALL
from perflat.analysis.marks.operator_calls import operators_in
from perflat.analysis.marks.region_calls import regions_in
from perflat.analysis.marks.replays import Marks
from perflat.analysis.query.narrowing import paths_of_calls
from perflat.analysis.query.regions import chosen_calls


@dataclass(frozen=True)
class OperatorScope:
    within: str | None
    skip_calls: int
    start: Ints  # On the whole's axis.
    end: Ints
    is_kept: Mask  # Per operator call.
    words: str
    path: Legs  # The run's critical path, or those of the chosen region's calls.


def find_scope(profile: Profile, marks: Marks, within: str | None, skip_calls: int) -> OperatorScope:
    regions, is_kept, path = regions_in(marks), kept_calls(marks, within, skip_calls), profile.path
    if within is not None:
        is_chosen, words = regions.uncut.inside(chosen_calls(marks, within, skip_calls)), f"within the region {within}"
        path = paths_of_calls(profile, regions.axis, regions.stretches, is_chosen)
    else:
        holders, threads = marks.of_whole(_runners)
        if not holders:
            axis, words = regions.sight.whole_axis, "on the threads that run operators"
            start, end = (axis.window.key(threads, edge_ns) for edge_ns in axis.lifetimes_ns(threads))
            return OperatorScope(within, skip_calls, *without_overlap(start, end)[1:], is_kept, words, path)
        codes, names = regions.name
        is_chosen = regions.uncut.inside(np.array([name in holders for name in names], bool)[codes])
        words = "within the regions that run operators"
    chosen = regions.uncut_stretches.take(lookup(is_chosen, regions.uncut_stretches.waiting_call, False))
    return OperatorScope(within, skip_calls, chosen.start, chosen.end, is_kept, words, path)


def kept_calls(marks: Marks, within: str | None, skip_calls: int) -> Mask:
    """Of the operators."""
    if within is None:
        return np.ones(len(operators_in(marks).uncut), bool)
    return lookup(regions_in(marks).uncut.inside(chosen_calls(marks, within, skip_calls)), _regions_of(marks), False)


def _regions_of(marks: Marks) -> Ints:
    """For each operator call, the region in which its outermost one began."""
    nest = operators_in(marks).uncut
    return regions_in(marks).uncut_stretches.at(nest.start[nest.outermost()])


def _runners(parts: Iterable[Marks]) -> tuple[set[str | int], Ints]:
    """The names of the outermost regions that run operators, and the threads that do."""
    holders, threads = set[str | int](), np.zeros(0, np.int64)
    for marks in parts:
        if (operators := operators_in(marks)).begins_here.any():
            regions, region = regions_in(marks), _regions_of(marks)[operators.begins_here]
            codes = regions.name.codes[regions.uncut.outermost()[region[region != NO_CALL]]]
            holders.update(regions.name.values[code] for code in np.unique(codes).tolist())
            threads = np.union1d(threads, operators.sight.whole_axis.thread_at(operators.uncut.start))
    return holders, threads
