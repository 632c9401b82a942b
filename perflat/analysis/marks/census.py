"""What a window must know of the whole run's calls: their names, and where each name's warm-up ends."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, Mask, group_rows, sum_by
from perflat.analysis.marks.operator_calls import OperatorCalls, operators_in
from perflat.analysis.marks.region_calls import RegionCalls, regions_in
from perflat.analysis.marks.replays import Marks
from perflat.recording.stored import FOREVER_NS


class Total(NamedTuple):
    calls: int
    seconds: float  # A call inside one of the same name counts again.


def region_totals(marks: Marks) -> dict[str, Total]:
    return marks.of_whole(_totals, regions_in)


def operator_totals(marks: Marks) -> dict[str, Total]:
    return marks.of_whole(_totals, operators_in)


def _totals(parts: Iterable[Marks], read: Callable[[Marks], RegionCalls | OperatorCalls]) -> dict[str, Total]:
    totals: dict[str, Total] = {}
    for calls in map(read, parts):
        codes, names = calls.name
        counts, seconds = (sum_by(codes, calls.begins_here * each, len(names)) for each in (1, calls.uncut.seconds))
        for code in np.flatnonzero(counts).tolist():
            before = totals.get(str(names[code]), Total(0, 0))
            totals[str(names[code])] = Total(before.calls + int(counts[code]), before.seconds + float(seconds[code]))
    return totals


class _Place(NamedTuple):
    """Of a call among those of its name."""

    start_ns: int
    thread: int
    depth: int  # Among those that share the other two.


def outlasts_warmup(marks: Marks, name: str, skip_calls: int) -> bool:
    return name in marks.of_whole(_first_kept, skip_calls, name)


def after_warmup(marks: Marks, skip_calls: int, only: str | None = None) -> Mask:
    """All but the run's first calls of each name, whichever threads made them. It may be asked of one name `only`."""
    regions = regions_in(marks)
    if not skip_calls:
        return np.ones(len(regions.uncut), bool)
    firsts, (codes, names) = marks.of_whole(_first_kept, skip_calls, only), regions.name
    places = np.array([firsts.get(str(name), (FOREVER_NS, 0, 0)) for name in names], np.int64).reshape(-1, 3)
    later_ns = regions.start_ns - places[codes, 0]
    is_kept: Mask = later_ns > 0
    tied = np.flatnonzero(later_ns == 0)
    thread, (_, first_thread, first_depth) = _threads(regions)[tied], places[codes[tied]].T
    is_kept[tied] = (thread > first_thread) | (thread == first_thread) & (_ranks(codes[tied], thread) >= first_depth)
    return is_kept


def _first_kept(parts: Iterable[Marks], skip_calls: int, only: str | None) -> dict[str, _Place]:
    firsts: dict[str, _Place] = {}
    seen = Counter[str | int]()
    for regions in map(regions_in, parts):
        rows = np.flatnonzero(regions.begins_here)
        rows = rows[np.argsort(regions.start_ns[rows], kind="stable")]
        codes, names = regions.name.codes[rows], regions.name.values
        start_ns, thread = regions.start_ns[rows], _threads(regions)[rows]
        first = np.flatnonzero(_ranks(codes) + np.array([seen[name] for name in names], int)[codes] == skip_calls)
        tied = np.flatnonzero(np.isin(start_ns, start_ns[first]))
        depth = _ranks(codes[tied], start_ns[tied], thread[tied])[np.searchsorted(tied, first)]
        for code, *place in np.column_stack([codes[first], start_ns[first], thread[first], depth]).tolist():
            firsts[str(names[code])] = _Place(*place)
        if only in firsts:
            break
        seen.update(dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True)))
    return firsts


def _threads(regions: RegionCalls) -> Ints:
    return regions.sight.whole_axis.thread_at(regions.uncut.start)


def _ranks(*columns: Ints) -> Ints:
    """How many earlier rows have the same values."""
    group = group_rows(*columns)[0]
    ranks: Ints = pd.Series(group).groupby(group).cumcount().to_numpy()
    return ranks
