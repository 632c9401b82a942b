"""Regions and operators: sums by slice for their tables, and single calls for the lanes.

The sums are kept apart by the chain of regions that a call is in, so that the page can narrow them to a region.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, lookup, ratio, sum_by
from perflat.analysis.core.intervals import expand
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.marks.call_samples import cpu_time
from perflat.analysis.marks.nesting import NO_CALL, Axis, Nest, Stretches
from perflat.analysis.marks.on_path import OnPath
from perflat.analysis.marks.operator_calls import OperatorCalls
from perflat.analysis.marks.region_calls import RegionCalls, read_regions
from perflat.analysis.query.operators import OUTSIDE, OperatorTables
from perflat.report.page.bars import Bars, LongestBars
from perflat.report.page.names import MAX_NAMES, OTHER, Names, name_tree, numbered
from perflat.report.page.packing import microseconds, thinned
from perflat.report.page.pile import Pile
from perflat.report.page.slices import Cells, Grid, joined, spread
from perflat.text import printable

_MAX_CELLS = 100_000
_MAX_PIECES = 1_000_000
_MAX_LISTED_CALLS = 100_000
_KEYS_PER_CHAIN = 1 << 24  # More than there are names.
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
        chain, name = np.divmod(cells.key, _KEYS_PER_CHAIN)
        columns, order = {"slice": cells.slice, "chain": chain - 1, "name": name, **sums}, cells.time_order()
        return {"names": self.names, "cells": {key: column[order] for key, column in columns.items()}, **self.others}


@dataclass
class _Calls:
    """Cut to one window."""

    axis: Axis
    nest: Nest
    stretches: Stretches
    key: Ints
    begins_here: Mask | bool = False  # The time between calls neither begins nor ends.
    ends_here: Mask | bool = False
    later_critical_seconds: Floats | float = 0.0  # Of its kernels, once it has returned. It counts at the call's end.

    def time_ns(self, position: Ints) -> Ints:
        return position % self.axis.window.stride + self.axis.window.start_ns


@dataclass
class _Listed(Columns):
    chain: Ints
    start_ns: Ints
    length_ns: Ints
    stands_for: Ints

    def thinned(self, most: int) -> "_Listed":
        rows, stands_for = thinned(self.chain, self.length_ns / 1e9, self.stands_for, most)
        return replace(self.take(rows), stands_for=stands_for)


def _wall_cells(calls: _Calls, on_path: OnPath, grid: Grid) -> list[Cells]:
    nest, key = calls.nest, calls.key
    start_ns, end_ns = calls.time_ns(nest.start), calls.time_ns(nest.end)
    # Self time is a call's time less what its children cover. Those of concurrent tasks overlap one another.
    children = np.flatnonzero(nest.parent != NO_CALL)
    parent = nest.parent[children]
    covered_until = pd.Series(end_ns[children]).groupby(parent).cummax().groupby(parent).shift(fill_value=0)
    new_from_ns = np.clip(covered_until.to_numpy(), start_ns[children], end_ns[children])
    since, until = on_path.bounds(nest.start, nest.end)
    zeros = np.zeros(len(nest))
    return [
        spread(grid, start_ns, end_ns, key, total=nest.seconds, own=nest.seconds),
        spread(grid, new_from_ns, end_ns[children], key[parent], own=(new_from_ns - end_ns[children]) / 1e9),
        spread(grid, calls.time_ns(since), calls.time_ns(until), key, critical=(until - since) / 1e9),
        Cells(grid, grid.slice_at(start_ns), key, {"started": zeros + calls.begins_here}),
        Cells(grid, grid.slice_at(np.maximum(end_ns - 1, start_ns)), key, {"ended": zeros + calls.ends_here}),
        spread(grid, end_ns - 1, end_ns, key, critical=zeros + calls.later_critical_seconds),
    ]


def _cpu_cells(profile: Profile, calls: _Calls, grid: Grid) -> list[Cells]:
    """The CPU time of each slice of each stretch, for its call and for every call around that."""
    stretches = calls.stretches
    first = grid.slice_at(calls.time_ns(stretches.start))
    row, step = expand(grid.slice_at(calls.time_ns(stretches.end) - 1) - first + 1)
    slices = first[row] + step
    slice_start = (stretches.start - calls.time_ns(stretches.start))[row] + grid.start_ns + slices * grid.slice_ns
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


class _Sums:
    """Of the regions, or of the operators, in all windows."""

    def __init__(self, title: str, names: Names) -> None:
        self._title, self.names = title, names
        self._cells = Pile[Cells](lambda tables: joined(tables).coarsened(_MAX_CELLS), _MAX_CELLS)
        self._bars = LongestBars()

    def add(self, profile: Profile, grid: Grid, sets: list[_Calls]) -> None:
        while sum(calls.nest.seconds.sum() for calls in sets) * 1e9 / grid.slice_ns > _MAX_PIECES:
            grid = grid.doubled()
        if sets := [calls for calls in sets if len(calls.nest)]:
            on_path = OnPath(profile, profile.path)
            sums = [(*_wall_cells(calls, on_path, grid), *_cpu_cells(profile, calls, grid)) for calls in sets]
            self._cells.add(joined([cells for of_set in sums for cells in of_set]))

    def add_bars(self, profile: Profile, calls: RegionCalls | OperatorCalls, codes: Ints) -> None:
        window = calls.axis.window
        start_ns, end_ns = (edge % window.stride + window.start_ns for edge in (calls.nest.start, calls.nest.end))
        bars = Bars(calls.axis.thread_at(calls.nest.start), start_ns, end_ns, codes)
        self._bars.add(bars.take(bars.thread < len(profile.threads)))

    def table(self, lane_of_thread: Ints, detail: float) -> CallTable | None:
        if not self._cells.tables:
            return None
        cells = joined(self._cells.tables).coarsened(int(_MAX_CELLS * detail))
        bars, omissions = self._bars.data(self._title, lane_of_thread, cells.grid, detail)
        if self.names.has_other:
            omissions.append(f"All but the {MAX_NAMES:,} names of {self._title} with the most time are {OTHER}.")
        return CallTable([printable(name) for name in self.names.values], cells, omissions, {"bars": bars})


class CallTables:
    def __init__(self, regions: Names, operators: Names) -> None:
        self._regions, self._operators = _Sums("regions", regions), _Sums("operators", operators)
        self._chains: dict[tuple[int, int], int] = {}  # By its parent and its name. ROOT is no region.
        self._listed = Pile[_Listed](
            lambda tables: _Listed.concatenate(tables).thinned(_MAX_LISTED_CALLS + 1), 2 * _MAX_LISTED_CALLS
        )
        self._names_between: dict[str, int] = {}  # Of the time between operators. They follow the operators' own.
        self._is_placed = False

    def add(self, profile: Profile, grid: Grid) -> None:
        if len(self._regions.names) or len(self._operators.names):
            regions = read_regions(profile)
            chain = self._add_regions(profile, grid, regions)
            if len(self._operators.names):
                self._add_operators(profile, grid, regions.stretches, chain)

    def by_title(self, lane_of_thread: Ints, detail: float) -> dict[str, CallTable]:
        """Those that have any calls."""
        tables = {}
        if table := self._regions.table(lane_of_thread, detail):
            tables["regions"] = self._with_listed_calls(table, detail)
        if table := self._operators.table(lane_of_thread, detail):
            table.others["called_names"] = len(table.names)
            table.names += map(printable, self._names_between)
            if self._is_placed:
                table.omissions.append(
                    "The framework gave some operators no start. The lanes place them by their order."
                )
            tables["operators"] = table
        return tables

    def _with_listed_calls(self, table: CallTable, detail: float) -> CallTable:
        listed = _Listed.concatenate(self._listed.tables).thinned(int(_MAX_LISTED_CALLS * detail) + 1)
        parent, name = np.array(list(self._chains)).T
        table.others["chains"] = {"parent": parent - 1, "name": name}
        table.others["listed"] = {
            "chain": listed.chain - 1,
            "start": table.cells.grid.offsets_us(listed.start_ns),
            "length": (listed.length_ns + 500) // 1000,
            "stands_for": listed.stands_for,
        }
        if len(listed) < (count := listed.stands_for.sum()):
            table.omissions.append(
                f"The regions' Min, p50, p99 and Max are estimated from {len(listed):,} of their {count:,} calls. "
                "`perflat regions` has the exact ones."
            )
        return table

    def _add_regions(self, profile: Profile, grid: Grid, regions: RegionCalls) -> Ints:
        """Returns each call's chain."""
        codes = self._regions.names.codes(regions.name)
        tree, node = name_tree(regions.nest, codes)
        numbers = [ROOT]
        for parent, name in zip(tree.parent[1:].tolist(), tree.frame[1:].tolist(), strict=True):
            numbers.append(self._chains.setdefault((numbers[parent], name), len(self._chains) + 1))
        chain = np.array(numbers, np.int64)[node]
        key = chain * _KEYS_PER_CHAIN + codes
        calls = _Calls(regions.axis, regions.nest, regions.stretches, key, True, True)
        self._regions.add(profile, grid, [calls])
        self._regions.add_bars(profile, regions, codes)
        start_ns, end_ns = calls.time_ns(regions.nest.start), calls.time_ns(regions.nest.end)
        self._listed.add(_Listed(chain, start_ns, end_ns - start_ns, np.ones(len(chain), int)))
        return chain

    def _add_operators(self, profile: Profile, grid: Grid, regions: Stretches, chain_of_region: Ints) -> None:
        """The time between operators is that of the text's table, and also that within each chain of regions."""
        tables = OperatorTables(profile)
        operators, names = tables.calls, self._operators.names
        nest, inside, codes = operators.nest, operators.nest.stretches(), names.codes(operators.name)
        codes_between = len(names) + numbered(self._names_between, [*operators.gap_names, OUTSIDE])

        def key(region: Ints, name: Ints) -> Ints:
            keys: Ints = lookup(chain_of_region, region, ROOT) * _KEYS_PER_CHAIN + name
            return keys

        def between(pieces: Stretches, region: Ints) -> _Calls:
            rows, name = np.arange(len(pieces)), codes_between[pieces.call - len(nest)]
            flat = Nest(pieces.start, pieces.end, np.full(len(pieces), NO_CALL))
            return _Calls(operators.axis, flat, replace(pieces, call=rows, waiting_call=rows), key(region, name))

        overall = tables.stretches.take(tables.stretches.call >= len(nest))
        regions_own = regions.take(regions.waiting_call != NO_CALL)
        in_regions = tables.between(inside, regions_own.start, regions_own.end)
        in_regions = in_regions.take(np.argsort(in_regions.start, kind="stable"))
        keys = key(regions.at(nest.start[nest.outermost()]), codes)
        sets = [
            _Calls(operators.axis, nest, inside, keys, True, True),
            between(overall, np.full(len(overall), NO_CALL)),
            between(in_regions, regions.at(in_regions.start, is_waiting=True)),
        ]
        on_gpu, lengths = tables.critical_on_gpu(), (overall.end - overall.start).astype(float)
        sets[0].later_critical_seconds = on_gpu[: len(nest)]
        sets[1].later_critical_seconds = (
            lengths * ratio(on_gpu, sum_by(overall.call, lengths, len(on_gpu)))[overall.call]
        )
        self._operators.add(profile, grid, sets)
        self._operators.add_bars(profile, operators, codes)
        self._is_placed |= operators.is_placed
