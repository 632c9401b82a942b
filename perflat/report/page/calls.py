"""Regions and operators: sums by slice for their tables, and single calls for the lanes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, Labels, Mask, lookup, sum_by
from perflat.analysis.core.intervals import expand
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import StackTree
from perflat.analysis.marks.call_samples import cpu_time
from perflat.analysis.marks.nesting import NO_CALL, Axis, Nest, Stretches
from perflat.analysis.marks.operator_calls import read_operators
from perflat.analysis.marks.region_calls import read_regions
from perflat.report.page.packing import microseconds
from perflat.report.page.slices import Cells, Grid, joined, spread
from perflat.report.writing.output import format_duration
from perflat.text import printable

_MAX_CELLS = 100_000
_MAX_PIECES = 1_000_000
_MAX_NAMES = 5_000
_MAX_DRAWN_CALLS = 40_000
_MAX_ROWS_PER_LANE = 8
_COUNTS = ("started", "ended")


@dataclass
class CallTable:
    names: list[str]
    cells: Cells
    drawn: dict[str, Ints]
    omissions: list[str]

    def data(self, grid: Grid) -> dict[str, Any]:
        cells = self.cells.on_grid(grid).in_time_order()
        sums = {name: sums.astype(int) if name in _COUNTS else microseconds(sums) for name, sums in cells.sums.items()}
        return {"names": self.names, "cells": {"slice": cells.slice, "name": cells.key, **sums}, "calls": self.drawn}


@dataclass
class _Calls:
    title: str
    axis: Axis
    nest: Nest
    stretches: Stretches
    name: Labels
    in_total: Mask  # Whether a call's time counts towards its name's total.
    is_placed: bool = False  # Whether some starts are inferred.

    def time_ns(self, position: Ints) -> Ints:
        return position % self.axis.window.stride + self.axis.window.start_ns


def _fewer_names(calls: _Calls, most: int) -> list[str]:
    codes, names = calls.name
    if len(names) <= most:
        return []
    kept = np.argsort(-sum_by(codes, calls.nest.seconds, len(names)), kind="stable")[:most]
    new_code = np.full(len(names), most)
    new_code[kept] = np.arange(most)
    calls.name = Labels(new_code[codes], [*(names[code] for code in kept), "[other]"])
    return [f"Of {len(names):,} names of {calls.title}, all but the {most:,} with the most time are [other]."]


def _wall_cells(calls: _Calls, grid: Grid) -> list[Cells]:
    nest, codes = calls.nest, calls.name.codes
    start_ns, end_ns = calls.time_ns(nest.start), calls.time_ns(nest.end)
    # Self time is a call's time less what its children cover. Those of concurrent tasks overlap one another.
    children = np.flatnonzero(nest.parent != NO_CALL)
    parent = nest.parent[children]
    covered_until = pd.Series(end_ns[children]).groupby(parent).cummax().groupby(parent).shift(fill_value=0)
    new_from_ns = np.clip(covered_until.to_numpy(), start_ns[children], end_ns[children])
    ones = np.ones(len(nest))
    return [
        spread(grid, start_ns, end_ns, codes, total=nest.seconds * calls.in_total, own=nest.seconds),
        spread(grid, new_from_ns, end_ns[children], codes[parent], own=(new_from_ns - end_ns[children]) / 1e9),
        Cells(grid, grid.slice_at(start_ns), codes, {"started": ones}),
        Cells(grid, grid.slice_at(np.maximum(end_ns - 1, start_ns)), codes, {"ended": ones}),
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
        counted = {name: values[rows] * calls.in_total[call] for name, values in sums.items()}
        parts.append(Cells(grid, slices[rows], calls.name.codes[call], counted).merged())
    return parts


def _stacked(lane: Ints, start: Ints, end: Ints) -> Ints:
    """Gives each call, in order of start, the first row of its lane that is free, or -1."""
    busy_until: dict[int, list[int]] = {}
    depths = []
    for call_lane, call_start, call_end in zip(lane.tolist(), start.tolist(), end.tolist(), strict=True):
        rows = busy_until.setdefault(call_lane, [0] * _MAX_ROWS_PER_LANE)
        depths.append(next((depth for depth, until in enumerate(rows) if until <= call_start), -1))
        if depths[-1] >= 0:
            rows[depths[-1]] = call_end
    return np.array(depths, int)


def _drawn_calls(calls: _Calls, grid: Grid, lane_of_thread: Ints, most: int) -> tuple[dict[str, Ints], list[str]]:
    nest, thread = calls.nest, calls.axis.thread_at(calls.nest.start)
    lane = lookup(lane_of_thread, np.where(thread < len(lane_of_thread), thread, -1), -1)
    rows = np.flatnonzero(lane >= 0)
    causes = []
    if len(rows) > most:
        rows = np.sort(rows[np.argsort(-nest.seconds[rows], kind="stable")[:most]])
        causes.append(f"shorter than {format_duration(nest.seconds[rows].min())}")
    rows = rows[np.argsort(lane[rows], kind="stable")]
    depth = _stacked(lane[rows], nest.start[rows], nest.end[rows])
    if (depth < 0).any():
        rows, depth = rows[depth >= 0], depth[depth >= 0]
        causes.append(f"beneath {_MAX_ROWS_PER_LANE} others")
    start, end = (grid.offsets_us(calls.time_ns(edge[rows])) for edge in (nest.start, nest.end))
    drawn = {"lane": lane[rows], "depth": depth, "name": calls.name.codes[rows], "start": start, "length": end - start}
    omission = f"The lanes leave out {calls.title} that are {' or '.join(causes)}. Their table counts every call."
    return drawn, [omission] if causes else []


def _read_calls(profile: Profile) -> list[_Calls]:
    regions, operators = read_regions(profile), read_operators(profile)
    # As in `perflat regions`, a region inside itself counts once. As in torch's table, an operator does not.
    tree = StackTree(np.append(0, regions.nest.parent + 1), np.append(0, regions.name.codes + 1))
    is_outermost, always = tree.first_occurrences(tree.frame)[1:], np.ones(len(operators.nest), bool)
    return [
        _Calls("regions", regions.axis, regions.nest, regions.stretches, regions.name, is_outermost),
        _Calls(
            "operators",
            operators.axis,
            operators.nest,
            operators.nest.stretches(),
            operators.name,
            always,
            operators.is_placed,
        ),
    ]


def call_tables(profile: Profile, finest: Grid, lane_of_thread: Ints, detail: float) -> dict[str, CallTable]:
    """By title, the tables that have any calls."""
    tables = {}
    for calls in _read_calls(profile):
        if not len(calls.nest):
            continue
        omissions = _fewer_names(calls, int(_MAX_NAMES * detail))
        if calls.is_placed:
            omissions.append("The framework gave some operators no start. The lanes place them by their order.")
        grid = finest
        while calls.nest.seconds.sum() * 1e9 / grid.slice_ns > _MAX_PIECES:
            grid = grid.doubled()
        cells = joined([*_wall_cells(calls, grid), *_cpu_cells(profile, calls, grid)])
        drawn, undrawn = _drawn_calls(calls, grid, lane_of_thread, int(_MAX_DRAWN_CALLS * detail) + 1)
        names = [printable(str(name)) for name in calls.name.values]
        tables[calls.title] = CallTable(names, cells.coarsened(int(_MAX_CELLS * detail)), drawn, omissions + undrawn)
    return tables
