"""The data of `perflat view`'s page."""

import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from perflat.analysis.advice.findings import findings
from perflat.analysis.advice.margin import margin_points
from perflat.analysis.advice.path_trust import all_warnings
from perflat.analysis.core.columns import ratio, sum_by
from perflat.analysis.core.profile import Kind, Profile
from perflat.report.page.calls import call_tables
from perflat.report.page.lanes import build_lanes
from perflat.report.page.packing import microseconds
from perflat.report.page.requests import request_data
from perflat.report.page.slices import Cells, Grid, spread
from perflat.report.page.sources import read_sources
from perflat.report.page.stacks import MAX_NODES, FoldedTree, fold_rare_stacks, tree_data
from perflat.report.writing.output import format_duration
from perflat.text import printable

_MAX_CELLS = 1_200_000
_MOST_SLICES = 65_536
# Rather than go below this many slices, fold more stacks.
_FEWEST_SLICES = 200
_FEWEST_NODES = 100
_SHORTEST_SLICE_NS = 125_000


def _finest_grid(profile: Profile) -> Grid:
    """Slices much shorter than the sampling period would tell nothing more."""
    grid = Grid(profile.start_ns, profile.end_ns, _SHORTEST_SLICE_NS)
    charged_ns = int((profile.charges.end_ns - profile.charges.start_ns).sum())
    while (
        grid.slice_count > _MOST_SLICES
        or 2 * grid.slice_ns < profile.period_range_ns[0]
        or charged_ns // grid.slice_ns > _MAX_CELLS
    ):
        grid = grid.doubled()
    return grid


def _stack_cells(profile: Profile, grid: Grid, detail: float) -> tuple[FoldedTree, Cells]:
    """Sums by slice, stack and kind, within the limits: first with longer slices, then with fewer stacks."""
    charges = profile.charges
    key = charges.stack.astype(np.int64) * len(Kind) + charges.kind
    cells = spread(
        grid, charges.start_ns, charges.end_ns, key, latency=charges.latency_seconds, cpu=charges.cpu_seconds
    )
    stack, kind = np.divmod(cells.key, len(Kind))
    shares = [ratio(seconds, np.full(len(cells), seconds.sum())) for seconds in cells.sums.values()]
    weights = sum_by(stack, np.add(*shares), len(profile.tree))
    max_nodes, max_cells = max(int(MAX_NODES * detail), _FEWEST_NODES), int(_MAX_CELLS * detail)
    while True:
        folded = fold_rare_stacks(profile.tree, profile.frames, weights, max_nodes)
        fitted = replace(cells, key=folded.node_of[stack] * len(Kind) + kind).take(weights[stack] > 0)
        fitted = fitted.merged().coarsened(max_cells, _FEWEST_SLICES)
        if len(fitted) <= max_cells or max_nodes <= _FEWEST_NODES:
            return folded, fitted
        max_nodes = min(max_nodes, len(folded.tree)) // 2


def _title(profile: Profile) -> str:
    command = profile.recording.meta.get("command")
    return printable(shlex.join(map(str, command)) if isinstance(command, list) and command else profile.recording.name)


def _subtitle(profile: Profile) -> str:
    meta = profile.recording.meta
    parts = [
        f"{profile.sample_count:,} samples, so shares are within {margin_points(profile):.1f} points",
        f"{profile.backend} backend",
        "perf's own model" if profile.model == "perf" else "",
        f"{format_duration(profile.overhead_seconds)} taken by perflat" if profile.overhead_seconds else "",
        f"{format_duration(profile.stolen_seconds)} stolen by the hypervisor" if profile.stolen_seconds else "",
        f"rank {meta['rank']}" if meta.get("rank") is not None else "",
        str(meta.get("host", "")),
        str(meta.get("started_at", "")).replace("T", " ")[:19],
    ]
    return printable(" · ".join(part for part in parts if part))


def profile_data(profile: Profile, detail: float, with_source: bool) -> dict[str, Any]:
    finest = _finest_grid(profile)
    lanes = build_lanes(profile, finest, detail)
    calls = call_tables(profile, finest, lanes.lane_of_thread, detail)
    folded, cells = _stack_cells(profile, finest, detail)
    grid = max([cells.grid, *(table.cells.grid for table in calls.values())], key=lambda grid: grid.slice_ns)
    cells = cells.on_grid(grid).in_time_order()
    node, kind = np.divmod(cells.key, len(Kind))
    tree = tree_data(folded)
    requests, request_omissions = request_data(profile, grid, detail)
    sources, source_omissions = read_sources(profile, tree["functions"]["places"], detail) if with_source else ([], [])
    return {
        "page": "profile",
        "title": _title(profile),
        "subtitle": _subtitle(profile),
        "findings": [printable(text) for text in findings(profile)] if profile.model == "wall" else [],
        "warnings": [printable(text) for text in all_warnings(profile)],
        "omissions": [
            *folded.omissions(),
            *lanes.omissions,
            *(text for table in calls.values() for text in table.omissions),
            *request_omissions,
            *source_omissions,
        ],
        "wall_us": max((grid.end_ns - grid.start_ns) / 1000, 1),
        "slice_us": grid.slice_ns // 1000,
        "cells": {
            "slice": cells.slice,
            "node": node - 1,
            "kind": kind,
            **{name: microseconds(seconds) for name, seconds in cells.sums.items()},
        },
        "requests": requests,
        "sources": sources,
        **tree,
        **lanes.data,
        **{name: table.data(grid) for name, table in calls.items()},
    }
