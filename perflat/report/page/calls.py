"""Regions and operators: sums by slice for their tables, and single calls for the lanes.

The sums are kept apart by the chain of regions that a call is in, so that the page can narrow them to a region.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, lookup, ratio, sum_by
from perflat.analysis.core.intervals import expand
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.marks.call_samples import cpu_time
from perflat.analysis.marks.nesting import NO_CALL, Axis, Nest, Stretches
from perflat.analysis.marks.on_path import OnPath
from perflat.analysis.query.operators import OUTSIDE, OperatorTables
from perflat.report.page.bars import Bars, bar_data
from perflat.report.page.names import MAX_NAMES, OTHER, fewer_names, name_tree
from perflat.report.page.packing import microseconds, thinned
from perflat.report.page.parts import Parts
from perflat.report.page.slices import Cells, Grid, joined, spread
from perflat.text import printable

_MAX_CELLS = 100_000
_MAX_PIECES = 1_000_000
_MAX_LISTED_CALLS = 100_000
_COUNTS = ("started", "ended")


@dataclass
class CallTable:
    names: list[str]
    cells: Cells  # By chain of regions, and then name.
    omissions: list[str]
    others: dict[str, Any] = field(default_factory=dict)

    def data(self, grid: Grid) -> dict[str, Any]:
        cells = self.cells.on_grid(grid)
        # Rounded while each name's cells are neighbours, so that its errors do not add up.
        sums = {name: sums.astype(int) if name in _COUNTS else microseconds(sums) for name, sums in cells.sums.items()}
        chain, name = np.divmod(cells.key, len(self.names))
        columns, order = {"slice": cells.slice, "chain": chain - 1, "name": name, **sums}, cells.time_order()
        return {"names": self.names, "cells": {key: column[order] for key, column in columns.items()}, **self.others}


@dataclass
class _Calls:
    axis: Axis
    nest: Nest
    stretches: Stretches
    key: Ints
    are_calls: bool = True  # Or else the time between them.
    later_critical_seconds: Floats | float = 0.0  # Of its kernels, once it has returned. It counts at the call's end.

    def time_ns(self, position: Ints) -> Ints:
        return position % self.axis.window.stride + self.axis.window.start_ns


def _wall_cells(calls: _Calls, on_path: OnPath, grid: Grid) -> list[Cells]:
    nest, key = calls.nest, calls.key
    start_ns, end_ns = calls.time_ns(nest.start), calls.time_ns(nest.end)
    # Self time is a call's time less what its children cover. Those of concurrent tasks overlap one another.
    children = np.flatnonzero(nest.parent != NO_CALL)
    parent = nest.parent[children]
    covered_until = pd.Series(end_ns[children]).groupby(parent).cummax().groupby(parent).shift(fill_value=0)
    new_from_ns = np.clip(covered_until.to_numpy(), start_ns[children], end_ns[children])
    since, until = on_path.bounds(nest.start, nest.end)
    counts = np.full(len(nest), float(calls.are_calls))
    return [
        spread(grid, start_ns, end_ns, key, total=nest.seconds, own=nest.seconds),
        spread(grid, new_from_ns, end_ns[children], key[parent], own=(new_from_ns - end_ns[children]) / 1e9),
        spread(grid, calls.time_ns(since), calls.time_ns(until), key, critical=(until - since) / 1e9),
        Cells(grid, grid.slice_at(start_ns), key, {"started": counts}),
        Cells(grid, grid.slice_at(np.maximum(end_ns - 1, start_ns)), key, {"ended": counts}),
        spread(grid, end_ns - 1, end_ns, key, critical=np.zeros(len(nest)) + calls.later_critical_seconds),
    ]


def _cpu_cells(profile: Profile, calls: _Calls, grid: Grid) -> list[Cells]:
    """The CPU time of each slice of each stretch, for its call and for every call around that."""
    stretches = calls.stretches
    first = grid.slice_at(calls.time_ns(stretches.start))
    row, step = expand(grid.slice_at(calls.time_ns(stretches.end) - 1) - first + 1)
    slices = first[row] + step
    slice_start = (stretches.start - stretches.start % calls.axis.window.stride)[row] + slices * grid.slice_ns
    start, end = (
        np.maximum(stretches.start[row], slice_start),
        np.minimum(stretches.end[row], slice_start + grid.slice_ns),
    )
    pieces = np.arange(len(row))
    times = cpu_time(profile, Stretches(start, end, pieces, pieces), len(pieces))
    sums = {"cpu": times.total_seconds, "useful": times.useful_seconds, "spin": times.spin_seconds}
    parts = [Cells(grid, slices[:0], slices[:0], {name: values[:0] for name, values in sums.items()})]
    for rows, call in calls.nest.with_ancestors(stretches.call[row]):
        counted = {name: values[rows] for name, values in sums.items()}
        parts.append(Cells(grid, slices[rows], calls.key[call], counted).merged())
    return parts


class CallTables:
    def __init__(self, parts: Parts, finest: Grid, lane_of_thread: Ints, detail: float) -> None:
        self._parts, self._finest, self._lane_of_thread, self._detail = parts, finest, lane_of_thread, detail
        self._region_names = fewer_names(parts.regions.name, parts.regions.nest.seconds)
        self._chains, self._chain_of_region = name_tree(parts.regions.nest, self._region_names.codes)

    def by_title(self) -> dict[str, CallTable]:
        """Those that have any calls."""
        makers = {"regions": self._regions, "operators": self._operators}
        return {title: make() for title, make in makers.items() if len(getattr(self._parts, title).nest)}

    def _regions(self) -> CallTable:
        regions, (codes, names), chain = self._parts.regions, self._region_names, self._chain_of_region
        calls = _Calls(regions.axis, regions.nest, regions.stretches, chain.astype(np.int64) * len(names) + codes)
        table = self._table("regions", list(map(str, names)), [calls])
        rows, stands_for = thinned(chain, regions.nest.seconds, int(_MAX_LISTED_CALLS * self._detail) + 1)
        start, end = (calls.time_ns(edge[rows]) for edge in (regions.nest.start, regions.nest.end))
        table.others["chains"] = {"parent": self._chains.parent[1:] - 1, "name": self._chains.frame[1:]}
        table.others["listed"] = {
            "chain": chain[rows] - 1,
            "start": self._finest.offsets_us(start),
            "length": (end - start + 500) // 1000,
            "stands_for": stands_for,
        }
        if len(rows) < len(chain):
            table.omissions.append(
                f"The regions' Min, p50, p99 and Max are estimated from {len(rows):,} of their {len(chain):,} calls. "
                "`perflat regions` has the exact ones."
            )
        return table

    def _operators(self) -> CallTable:
        """The time between operators is that of the text's table, and also that within each chain of regions."""
        operators, regions = self._parts.operators, self._parts.regions.stretches
        nest, inside, tables = operators.nest, operators.nest.stretches(), OperatorTables(self._parts.profile)
        codes, called = fewer_names(operators.name, nest.seconds)
        names = [*map(str, called), *operators.gap_names, OUTSIDE]

        def key(region: Ints, name: Ints) -> Ints:
            return lookup(self._chain_of_region, region, ROOT).astype(np.int64) * len(names) + name

        def between(pieces: Stretches, region: Ints) -> _Calls:
            rows, name = np.arange(len(pieces)), pieces.call - len(nest) + len(called)
            flat = Nest(pieces.start, pieces.end, np.full(len(pieces), NO_CALL))
            stretches = replace(pieces, call=rows, waiting_call=rows)
            return _Calls(operators.axis, flat, stretches, key(region, name), are_calls=False)

        overall = tables.stretches.take(tables.stretches.call >= len(nest))
        regions_own = regions.take(regions.waiting_call != NO_CALL)
        in_regions = tables.between(inside, regions_own.start, regions_own.end)
        in_regions = in_regions.take(np.argsort(in_regions.start, kind="stable"))
        sets = [
            _Calls(operators.axis, nest, inside, key(regions.at(nest.start[nest.outermost()]), codes)),
            between(overall, np.full(len(overall), NO_CALL)),
            between(in_regions, regions.at(in_regions.start, is_waiting=True)),
        ]
        on_gpu, lengths = tables.critical_on_gpu(), (overall.end - overall.start).astype(float)
        sets[0].later_critical_seconds = on_gpu[: len(nest)]
        sets[1].later_critical_seconds = (
            lengths * ratio(on_gpu, sum_by(overall.call, lengths, len(on_gpu)))[overall.call]
        )
        table = self._table("operators", names, [calls for calls in sets if len(calls.nest)])
        table.others["called_names"] = len(called)
        if operators.is_placed:
            table.omissions.append("The framework gave some operators no start. The lanes place them by their order.")
        return table

    def _table(self, title: str, names: list[str], sets: list[_Calls]) -> CallTable:
        """The first set is drawn."""
        profile, grid, drawn = self._parts.profile, self._finest, sets[0]
        while sum(calls.nest.seconds.sum() for calls in sets) * 1e9 / grid.slice_ns > _MAX_PIECES:
            grid = grid.doubled()
        on_path = OnPath(profile, profile.path)
        sums = [(*_wall_cells(calls, on_path, grid), *_cpu_cells(profile, calls, grid)) for calls in sets]
        cells = joined([cells for of_set in sums for cells in of_set]).coarsened(int(_MAX_CELLS * self._detail))

        thread = drawn.axis.thread_at(drawn.nest.start)
        lane = lookup(self._lane_of_thread, np.where(thread < len(self._lane_of_thread), thread, -1), -1)
        bars = Bars(lane, drawn.time_ns(drawn.nest.start), drawn.time_ns(drawn.nest.end), drawn.key % len(names))
        data, omissions = bar_data(title, bars, grid, self._detail)
        if OTHER in names[MAX_NAMES:]:
            omissions.append(f"All but the {MAX_NAMES:,} names of {title} with the most time are {OTHER}.")
        return CallTable([printable(name) for name in names], cells, omissions, {"bars": data})
