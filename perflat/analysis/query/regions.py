"""The table of regions, the `region` sort key and the `--region` filter."""

import difflib

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Labels, Mask, lookup, ratio, sum_by
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.call_samples import calls_of_charges, cpu_time, cut_at_edges
from perflat.analysis.marks.nesting import NO_CALL, Nest, per_call
from perflat.analysis.marks.on_path import OnPath
from perflat.analysis.marks.operator_calls import read_operators
from perflat.analysis.marks.region_calls import RegionCalls, read_regions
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


def region_labels(profile: Profile) -> Labels:
    """Each charge's innermost region."""
    regions = read_regions(profile)
    codes, names = regions.name
    # A region's critical path may lead through work that none of its calls was waiting for just then.
    rest = list(names).index(profile.scope.region) if profile.scope and profile.scope.region else len(names)
    return Labels(lookup(codes, calls_of_charges(profile, regions.stretches), rest), [*names, OUTSIDE])


def cut_at_regions(profile: Profile) -> Profile:
    """Split the waits that cross a region's edge. Do this before labelling by region."""
    regions = read_regions(profile)
    return cut_at_edges(profile, regions.axis, regions.stretches.start, regions.stretches.end)


def narrow_to_region(profile: Profile, name: str, skip_calls: int = 0) -> Profile:
    """The profile of a region's calls, with the regions inside them."""
    regions = read_regions(profile)
    is_inside = regions.nest.inside(chosen_calls(regions, name, skip_calls))
    part = narrow_to_calls(profile, regions.axis, regions.stretches, is_inside)
    part.scope = part.scope and part.scope._replace(region=name)
    return part


def region_calls(profile: Profile, name: str, skip_calls: int = 0) -> int:
    return int(chosen_calls(read_regions(profile), name, skip_calls).sum())


def chosen_calls(regions: RegionCalls, name: str, skip_calls: int) -> Mask:
    """A region's calls after its first few, or the reason why there are none."""
    codes, names = regions.name
    if name not in names:
        raise PerflatError(_unknown_region(name, list(map(str, names))), 2)
    is_named: Mask = codes == list(names).index(name)
    if skip_calls >= is_named.sum():
        raise PerflatError(
            f"The region {name!r} has {is_named.sum():,} calls, so a warm-up of {skip_calls:,} leaves none. "
            "Give a smaller --warmup.",
            2,
        )
    return is_named & _after_warmup(regions, skip_calls)


def _unknown_region(name: str, names: list[str]) -> str:
    if not names:
        return f"There is no region {name!r}: the recording has no regions. {HOW_TO_MARK}"
    closest = difflib.get_close_matches(name, names, _LISTED_NAMES, cutoff=0)
    more = " `perflat regions` lists them all." if len(names) > len(closest) else ""
    return f"There is no region {name!r}. Choose from: {', '.join(closest)}.{more}"


def _after_warmup(regions: RegionCalls, skip_calls: int) -> Mask:
    """All but the first calls of each name, whichever threads made them."""
    is_kept = np.ones(len(regions.nest), bool)
    if skip_calls:
        order = np.argsort(regions.axis.seconds_at(regions.nest.start), kind="stable")
        codes = regions.name.codes[order]
        is_kept[order] = pd.Series(codes).groupby(codes).cumcount().to_numpy() >= skip_calls
    return is_kept


def region_table(profile: Profile, within: str | None = None, skip_calls: int = 0) -> pd.DataFrame:
    """A row for each region, the longest first. A figure that is not known is NaN.

    `within` keeps that region, less its first calls, and those inside it. Without it, each region loses its
    own first calls. Critical time is on the run's path, or with `within` on the paths of that region's calls.
    """
    regions = read_regions(profile)
    nest, (codes, names) = regions.nest, regions.name
    if within is None:
        is_kept = _after_warmup(regions, skip_calls)
    else:
        is_kept = nest.inside(chosen_calls(regions, within, skip_calls))
    is_counted = is_kept & ~_is_recursive(regions, is_kept)

    def summed(values: Floats, calls: Mask = is_counted) -> Floats:
        return sum_by(codes, values * calls, len(names))

    durations = pd.Series(nest.seconds[is_kept]).groupby(codes[is_kept])
    rows = pd.DataFrame({"region": pd.Series(names, dtype=object)})
    total_seconds, cpu = summed(nest.seconds), cpu_time(profile, regions.stretches, len(nest))
    rows["calls"] = summed(np.ones(len(nest)), is_kept).astype(np.int64)
    rows["total_seconds"] = total_seconds
    rows["self_seconds"] = summed(self_seconds(nest), is_kept)
    rows["avg_seconds"], rows["min_seconds"], rows["max_seconds"] = (
        durations.mean(),
        durations.min(),
        durations.max(),
    )
    rows["p50_seconds"], rows["p99_seconds"] = durations.quantile(0.5), durations.quantile(0.99)
    rows["cpu_seconds"] = summed(nest.totals(cpu.total_seconds))
    rows["cores"] = ratio(np.maximum(summed(nest.totals(cpu.useful_seconds)), 0), total_seconds, np.nan)
    flops = summed(region_flops(profile, regions))
    rows["flops_per_second"] = ratio(flops, total_seconds * (flops > 0), np.nan)

    rows["vector_ratio"] = rows["vector_width_bits"] = np.nan
    rows["samples"] = 0
    if len(nest) and (work := vector_work(profile)):
        call = calls_of_charges(profile, regions.stretches)
        judged, packed, of_known_width, times_bits = (
            summed(nest.totals(per_call(call, seconds, len(nest)))) for seconds in work
        )
        rows["vector_ratio"] = ratio(packed, judged, np.nan)
        rows["vector_width_bits"] = ratio(times_bits, of_known_width, np.nan)
        periods = per_call(call, profile.rates.periods_in(work.judged, profile.charges.instant_ns), len(nest))
        rows["samples"] = np.round(summed(nest.totals(periods))).astype(np.int64)
    rows["unfinished_calls"] = summed(np.ones(len(nest)), is_kept & ~regions.is_finished).astype(np.int64)
    path = profile.path if within is None else paths_of_calls(profile, regions.axis, regions.stretches, is_kept)
    rows["critical_seconds"] = summed(OnPath(profile, path).seconds(nest.start, nest.end))
    return rows[rows["calls"] > 0].sort_values("total_seconds", ascending=False, kind="stable", ignore_index=True)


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
    outermost = operators.nest.parent == NO_CALL
    call = regions.stretches.at(operators.nest.start[outermost])
    return regions.nest.totals_unless_given(
        regions.flops, per_call(call, operators.flops[outermost], len(regions.nest))
    )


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
