"""The table of regions, the `region` sort key and the `--region` filter."""

import difflib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Labels, Mask, lookup, ratio, sum_by
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.call_samples import calls_of_charges, cpu_time, cut_at_edges
from perflat.analysis.marks.census import after_warmup, outlasts_warmup, region_totals
from perflat.analysis.marks.nesting import NO_CALL, Nest, per_call
from perflat.analysis.marks.on_path import OnPath, PathAcrossWindows
from perflat.analysis.marks.operator_calls import read_operators
from perflat.analysis.marks.region_calls import RegionCalls, read_regions, regions_in
from perflat.analysis.marks.replays import Marks, marks_of
from perflat.analysis.query.keyed_sums import KeyedSums
from perflat.analysis.query.narrowing import narrow_to_calls, paths_of_calls
from perflat.analysis.query.vectors import vector_work
from perflat.errors import PerflatError

OUTSIDE = "[outside any region]"
ESTIMATED_COLUMNS = ("vector_ratio", "vector_width_bits")
HOW_TO_MARK = (
    'Mark them with `with perflat.region("name"):` and start the program under `perflat record`; '
    "torch's record_function ranges need --ops."
)
_LISTED_NAMES = 10
_QUANTILES = {"min_seconds": 0, "max_seconds": 1, "p50_seconds": 0.5, "p99_seconds": 0.99}


def region_labels(profile: Profile) -> Labels:
    """Each charge's innermost region."""
    regions = read_regions(profile)
    codes, names = regions.name
    # A region's critical path may lead through work that none of its calls was waiting for just then.
    rest = profile.scope.region if profile.scope and profile.scope.region else OUTSIDE
    values = list(names) if rest in names else [*names, rest]
    return Labels(lookup(codes, calls_of_charges(profile, regions.stretches), values.index(rest)), values)


def cut_at_regions(profile: Profile) -> Profile:
    """Split the waits that cross a region's edge. Do this before labelling by region."""
    regions = read_regions(profile)
    return cut_at_edges(profile, regions.axis, regions.stretches.start, regions.stretches.end)


def narrow_to_region(profile: Profile, name: str, skip_calls: int = 0) -> Profile:
    """The profile of a region's calls, with the regions inside them. Of a window, nothing may be left."""
    regions = regions_in(marks := marks_of(profile))
    is_inside = regions.uncut.inside(chosen_calls(marks, name, skip_calls))
    part = narrow_to_calls(profile, regions.axis, regions.stretches, is_inside)
    part.scope = part.scope and part.scope._replace(region=name)
    return part


def chosen_calls(marks: Marks, name: str, skip_calls: int) -> Mask:
    """A region's calls after the run's first few, or the reason why the run has none."""
    codes, names = regions_in(marks).name
    if (skip_calls or name not in names) and not outlasts_warmup(marks, name, skip_calls):
        if name not in (totals := region_totals(marks)):
            raise PerflatError(_unknown_region(name, list(totals)), 2)
        raise PerflatError(
            f"The region {name!r} has {totals[name].calls:,} calls, so a warm-up of {skip_calls:,} leaves none. "
            "Give a smaller --warmup.",
            2,
        )
    is_named: Mask = np.array([value == name for value in names], bool)[codes]
    return is_named & after_warmup(marks, skip_calls, name)


def _unknown_region(name: str, names: list[str]) -> str:
    if not names:
        return f"There is no region {name!r}: the recording has no regions. {HOW_TO_MARK}"
    closest = difflib.get_close_matches(name, names, _LISTED_NAMES, cutoff=0)
    more = " `perflat regions` lists them all." if len(names) > len(closest) else ""
    return f"There is no region {name!r}. Choose from: {', '.join(closest)}.{more}"


def region_table(profile: Profile, within: str | None = None, skip_calls: int = 0) -> pd.DataFrame:
    sums = RegionSums(within, skip_calls)
    sums.add(profile)
    return sums.table()


class RegionSums:
    """Adds up windows, the latest first. Of a single call it keeps only the duration and the name.

    `within` keeps that region, less its first calls, and those inside it. Without it, each region loses its
    own first calls. Critical time is on the run's path, or with `within` on the paths of that region's calls.
    """

    def __init__(self, within: str | None = None, skip_calls: int = 0) -> None:
        self._within, self._skip_calls = within, skip_calls
        self._sums, self._path = KeyedSums[str | int](), PathAcrossWindows()
        self._rows: list[Ints] = []
        self._durations_ns: list[Ints] = []

    def add(self, profile: Profile) -> None:
        regions, path = regions_in(marks := marks_of(profile)), profile.path
        nest, uncut, (codes, names) = regions.nest, regions.uncut, regions.name
        if self._within is None:
            is_kept = after_warmup(marks, self._skip_calls)
        else:
            is_kept = nest.inside(chosen_calls(marks, self._within, self._skip_calls))
            path = paths_of_calls(profile, regions.axis, regions.stretches, is_kept)
        is_counted, is_done = is_kept & ~_is_recursive(regions, is_kept), is_kept & regions.ends_here

        def summed(values: Floats | Ints | Mask, calls: Mask = is_counted) -> Floats:
            return sum_by(codes, values * calls, len(names))

        cpu = cpu_time(profile, regions.stretches, len(nest))
        figures = {
            "total_ns": summed(nest.end - nest.start),
            "self": summed(self_seconds(nest), is_kept),
            "cpu": summed(nest.totals(cpu.total_seconds)),
            "useful": summed(nest.totals(cpu.useful_seconds)),
            "flops": summed(region_flops(profile, regions)),
            "unfinished": summed(~regions.is_finished, is_done),
            "critical": summed(self._path.seconds(OnPath(profile, path), regions.sight, uncut.start, uncut.end)),
        }
        if len(nest) and (work := vector_work(profile)):
            call, periods = calls_of_charges(profile, regions.stretches), profile.rates.periods_in
            of_charges = work._asdict() | {"samples": periods(work.judged, profile.charges.instant_ns)}
            figures |= {key: summed(nest.totals(per_call(call, each, len(nest)))) for key, each in of_charges.items()}
        rows = self._sums.add(names, figures)
        self._rows.append(rows.astype(np.min_scalar_type(len(self._sums)))[codes[is_done]])
        self._durations_ns.append((uncut.end - uncut.start)[is_done])

    def table(self) -> pd.DataFrame:
        """A row for each region, the longest first. A figure that is not known is NaN."""
        sums, total_seconds = self._sums, self._sums["total_ns"] / 1e9
        calls, mean_ns, quantiles_ns = self._spread(_QUANTILES.values())
        rows = pd.DataFrame(
            {
                "region": pd.Series(sums.keys, dtype=object),
                "calls": calls,
                "total_seconds": total_seconds,
                "self_seconds": sums["self"],
                "avg_seconds": mean_ns / 1e9,
                **{column: each_ns / 1e9 for column, each_ns in zip(_QUANTILES, quantiles_ns, strict=True)},
                "cpu_seconds": sums["cpu"],
                "cores": ratio(np.maximum(sums["useful"], 0), total_seconds, np.nan),
                "flops_per_second": ratio(sums["flops"], total_seconds * (sums["flops"] > 0), np.nan),
                "vector_ratio": ratio(sums["packed"], sums["judged"], np.nan),
                "vector_width_bits": ratio(sums["times_width_bits"], sums["of_known_width"], np.nan),
                "samples": np.round(sums["samples"]).astype(np.int64),
                "unfinished_calls": sums["unfinished"].astype(np.int64),
                "critical_seconds": sums["critical"],
            }
        )
        return rows[calls > 0].sort_values("total_seconds", ascending=False, kind="stable", ignore_index=True)

    def _spread(self, quantiles: Iterable[float]) -> tuple[Ints, Floats, list[Floats]]:
        """For each row: the number of its durations, their mean, and these quantiles of them."""
        count = len(self._sums)
        calls = sum((np.bincount(rows, minlength=count) for rows in self._rows), np.zeros(count, np.int64))
        firsts, summed_ns = np.cumsum(calls) - calls, np.zeros(count)
        ordered_ns, free = np.zeros(calls.sum() + 1, np.int64), firsts.copy()
        for rows, durations_ns in zip(self._rows, self._durations_ns, strict=True):
            order, counts = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=count)
            ordered_ns[(free - np.cumsum(counts) + counts)[rows[order]] + np.arange(len(rows))] = durations_ns[order]
            free += counts
            summed_ns += sum_by(rows, durations_ns, count)
        for first, end in np.column_stack([firsts, free])[calls > 1].tolist():
            ordered_ns[first:end].sort()

        def quantile_ns(share: float) -> Floats:
            place = share * np.maximum(calls - 1, 0)
            low_ns, high_ns = (ordered_ns[firsts + whole(place).astype(np.int64)] for whole in (np.floor, np.ceil))
            found_ns: Floats = low_ns + (high_ns - low_ns) * (place % 1)
            return found_ns

        return calls, ratio(summed_ns, calls), list(map(quantile_ns, quantiles))


def _is_recursive(regions: RegionCalls, is_kept: Mask) -> Mask:
    """The calls inside another call of the same name, whose total already holds theirs."""
    nest, codes = regions.nest, regions.name.codes
    is_recursive = np.zeros(len(nest), bool)
    rows = np.flatnonzero(nest.parent != NO_CALL)
    ancestor = nest.parent[rows]
    while len(rows):
        is_recursive[rows] = (codes[ancestor] == codes[rows]) & is_kept[ancestor]
        ancestor = nest.parent[ancestor]
        searching = ~is_recursive[rows] & (ancestor != NO_CALL)
        rows, ancestor = rows[searching], ancestor[searching]
    return is_recursive


def self_seconds(nest: Nest) -> Floats:
    """Each call's time with no call inside it open. Those of concurrent tasks overlap one another."""
    children = np.flatnonzero(nest.parent != NO_CALL)
    parent, start, end = nest.parent[children], nest.start[children], nest.end[children]
    covered_until = pd.Series(end).groupby(parent).cummax().groupby(parent).shift(fill_value=0).to_numpy()
    covered = np.maximum(end - np.maximum(start, covered_until), 0)
    return np.maximum(nest.end - nest.start - per_call(parent, covered, len(nest)), 0) / 1e9


def region_flops(profile: Profile, regions: RegionCalls) -> Floats:
    """Per call: as given, or else what the regions and operators inside it report."""
    operators = read_operators(profile)
    outermost = operators.uncut.parent == NO_CALL
    call = regions.uncut_stretches.at(operators.uncut.start[outermost])
    reported = per_call(call, operators.flops[outermost], len(regions.nest))
    return regions.nest.totals_unless_given(regions.flops, regions.ends_here, reported)


def call_table(profile: Profile) -> pd.DataFrame:
    """A row for each call, in order of start."""
    regions = read_regions(profile)
    axis, nest, (codes, names) = regions.axis, regions.nest, regions.name
    labels = np.array([*names, None], object)
    calls = pd.DataFrame(
        {
            "region": pd.Series(labels[codes], dtype=object),
            "parent": pd.Series(labels[lookup(codes, nest.parent, -1)], dtype=object),
            "tid": axis.tids(axis.thread_at(nest.start)),
            "start_seconds": axis.seconds_at(nest.start),
            "total_seconds": nest.seconds,
            "self_seconds": self_seconds(nest),
            "finished": regions.is_finished,
            "critical_seconds": OnPath(profile, profile.path).seconds(nest.start, nest.end),
        }
    )
    return calls.sort_values("start_seconds", kind="stable", ignore_index=True)
