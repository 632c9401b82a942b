"""Regions and operators: sums by slice for their tables, and single calls for the lanes.

The sums are kept apart by the chain of regions that a call is in, so that the page can narrow them to a region.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, lookup, ratio, sum_by
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.marks.nesting import NO_CALL, Nest, Stretches
from perflat.analysis.marks.on_path import PathAcrossWindows
from perflat.analysis.marks.region_calls import RegionCalls, read_regions
from perflat.analysis.marks.sight import Calls
from perflat.analysis.query.operators import OperatorTables
from perflat.report.page.bars import Bars, LongestBars
from perflat.report.page.call_cells import KeyedCalls, call_cells
from perflat.report.page.names import MAX_NAMES, OTHER, Names, name_tree, numbered
from perflat.report.page.packing import microseconds, thinned
from perflat.report.page.pile import Pile
from perflat.report.page.slices import Cells, Grid, joined
from perflat.text import printable

_MAX_CELLS = 100_000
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
class _Listed(Columns):
    chain: Ints
    start_ns: Ints
    length_ns: Ints
    stands_for: Ints

    def thinned(self, most: int) -> "_Listed":
        rows, stands_for = thinned(self.chain, self.length_ns / 1e9, self.stands_for, most)
        return replace(self.take(rows), stands_for=stands_for)


class _Sums:
    """Of the regions, or of the operators, in all windows."""

    def __init__(self, title: str, names: Names) -> None:
        self._title, self.names = title, names
        self._cells = Pile[Cells](lambda tables: joined(tables).coarsened(_MAX_CELLS), _MAX_CELLS)
        self._bars = LongestBars()

    def add(self, profile: Profile, grid: Grid, sets: list[KeyedCalls]) -> None:
        """The first set is drawn."""
        self._cells.add(call_cells(profile, sets, grid))
        drawn, codes = sets[0].calls, sets[0].key % _KEYS_PER_CHAIN
        bars = Bars(drawn.sight.whole_axis.thread_at(drawn.uncut.start), drawn.start_ns, drawn.end_ns, codes)
        self._bars.add(bars.take(drawn.begins_here & (bars.thread < len(profile.threads))))

    def table(self, lane_of_thread: Ints, detail: float) -> CallTable | None:
        if not len(self.names):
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
        self._paths = {title: PathAcrossWindows() for title in ("regions", "operators", "between")}

    def add(self, profile: Profile, grid: Grid) -> None:
        if len(self._regions.names) or len(self._operators.names):
            regions = read_regions(profile)
            chain = self._add_regions(profile, grid, regions)
            if len(self._operators.names):
                self._add_operators(profile, grid, regions.uncut_stretches, chain)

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
        self._regions.add(profile, grid, [KeyedCalls(regions, regions.uncut_stretches, key, self._paths["regions"])])
        listed = _Listed(chain, regions.start_ns, regions.end_ns - regions.start_ns, np.ones(len(chain), int))
        self._listed.add(listed.take(regions.begins_here))
        return chain

    def _add_operators(self, profile: Profile, grid: Grid, regions: Stretches, chain_of_region: Ints) -> None:
        """The time between operators is that of the text's table, and also that within each chain of regions."""
        tables = OperatorTables(profile)
        operators, names = tables.calls, self._operators.names
        nest, codes = operators.uncut, names.codes(operators.name)
        codes_between = len(names) + numbered(self._names_between, tables.other_names)

        def key(region: Ints, name: Ints) -> Ints:
            keys: Ints = lookup(chain_of_region, region, ROOT) * _KEYS_PER_CHAIN + name
            return keys

        def between(pieces: Stretches, region: Ints, path: PathAcrossWindows | None) -> KeyedCalls:
            rows, name = np.arange(len(pieces)), codes_between[pieces.call - len(nest)]
            flat = Calls(operators.sight, Nest(pieces.start, pieces.end, np.full(len(pieces), NO_CALL)))
            stretches = replace(pieces, call=rows, waiting_call=rows)
            return KeyedCalls(flat, stretches, key(region, name), path, are_calls=False)

        overall = tables.uncut_stretches.take(tables.uncut_stretches.call >= len(nest))
        regions_own = regions.take(regions.waiting_call != NO_CALL)
        in_regions = tables.between(regions_own.start, regions_own.end)
        in_regions = in_regions.take(np.argsort(in_regions.start, kind="stable"))
        keys = key(regions.at(nest.start[nest.outermost()]), codes)
        sets = [
            KeyedCalls(operators, operators.uncut_stretches, keys, self._paths["operators"]),
            between(overall, np.full(len(overall), NO_CALL), self._paths["between"]),
            between(in_regions, regions.at(in_regions.start, is_waiting=True), None),
        ]
        on_gpu, seconds = tables.critical_on_gpu(), sets[1].calls.nest.seconds
        sets[0].later_critical_seconds = on_gpu[: len(nest)]
        sets[1].later_critical_seconds = (
            seconds * ratio(on_gpu, sum_by(overall.call, seconds, len(on_gpu)))[overall.call]
        )
        self._operators.add(profile, grid, sets)
        self._is_placed |= operators.is_placed
