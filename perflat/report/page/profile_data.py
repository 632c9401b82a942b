"""The data of `perflat view`'s page."""

import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from perflat.analysis.advice.margin import margin_points
from perflat.analysis.advice.path_trust import measure_to_act_on
from perflat.analysis.core.columns import Floats, Ints, ratio, sum_by
from perflat.analysis.core.profile import Kind, Profile
from perflat.analysis.query.rows import Measure, has_critical_time
from perflat.recording.capabilities import Capability
from perflat.report.page.bars import kernel_bars, layer_bars
from perflat.report.page.calls import CallTables
from perflat.report.page.lanes import build_lanes, path_data
from perflat.report.page.packing import microseconds
from perflat.report.page.parts import PartCharges, Parts
from perflat.report.page.requests import listed_requests, request_data
from perflat.report.page.slices import Cells, Grid, spread
from perflat.report.page.sources import read_sources
from perflat.report.page.stacks import (
    MAX_NODES,
    FoldedTree,
    fold_rare_stacks,
    layer_data,
    tree_data,
    without_library_calls,
)
from perflat.report.writing.output import format_duration
from perflat.text import printable

_MAX_CELLS = 1_200_000
_MOST_SLICES = 65_536
# Rather than go below this many slices, fold more stacks.
_FEWEST_SLICES = 200
_FEWEST_NODES = 100
_LEAST_WEIGHT = 1e-6
_SHORTEST_SLICE_NS = 125_000
_SHORTEST_TRACED_SLICE_NS = 5_000


def _finest_grid(profile: Profile, charges: PartCharges) -> Grid:
    """Slices much shorter than the sampling period would tell nothing more."""
    is_traced = Capability.EXACT_STACKS in profile.capabilities
    period_ns = 0 if is_traced else profile.period_range_ns[0]
    grid = Grid(profile.start_ns, profile.end_ns, _SHORTEST_TRACED_SLICE_NS if is_traced else _SHORTEST_SLICE_NS)
    charged_ns = int((charges.end_ns - charges.start_ns).sum())
    while grid.slice_count > _MOST_SLICES or 2 * grid.slice_ns < period_ns or charged_ns // grid.slice_ns > _MAX_CELLS:
        grid = grid.doubled()
    return grid


def _stack_weights(parts: Parts, charges: PartCharges) -> Floats:
    """What each stack is worth keeping. Its time in the whole run decides, since the parts repeat that."""
    weights = np.zeros(len(charges))
    for seconds in (charges.latency, charges.cpu, charges.critical):
        weights += ratio(seconds, np.full(len(charges), seconds[charges.part == 0].sum()))
    return sum_by(charges.stack, weights * np.where(charges.part == 0, 1, _LEAST_WEIGHT), len(parts.tree))


def _stack_cells(parts: Parts, charges: PartCharges, grid: Grid, detail: float) -> tuple[FoldedTree, Cells]:
    """Sums by part, stack, kind and slice, within the limits: first with longer slices, then with fewer stacks."""
    weights = _stack_weights(parts, charges)
    charges = charges.take(weights[charges.stack] > 0)
    max_nodes, max_cells = max(int(MAX_NODES * detail), _FEWEST_NODES), int(_MAX_CELLS * detail)
    seconds = {"latency": charges.latency, "cpu": charges.cpu, "critical": charges.critical}
    while True:
        folded = fold_rare_stacks(parts.tree, parts.frames, weights, max_nodes)
        stack = charges.part.astype(np.int64) * len(folded.tree) + folded.node_of[charges.stack]
        cells = spread(grid, charges.start_ns, charges.end_ns, stack * len(Kind) + charges.kind, **seconds)
        cells = cells.coarsened(max_cells, _FEWEST_SLICES)
        if len(cells) <= max_cells or max_nodes <= _FEWEST_NODES:
            return folded, cells
        max_nodes = min(max_nodes, len(folded.tree)) // 2


def _cell_data(cells: Cells, node_count: int) -> dict[str, Ints]:
    """By part, and then in order of time."""
    stack, kind = np.divmod(cells.key, len(Kind))
    part, node = np.divmod(stack, node_count)
    order = np.lexsort((cells.slice, part))
    columns = {"part": part, "slice": cells.slice, "node": node - 1, "kind": kind}
    times = {name: microseconds(seconds[order]) for name, seconds in cells.sums.items()}
    return {name: column[order] for name, column in columns.items()} | times


def _first_measure(profile: Profile) -> Measure:
    """As in the text: critical time, where it can be acted on and differs from latency by more than the margin."""
    charges = profile.charges
    by_stack = sum_by(charges.stack, charges.critical_seconds - charges.latency_seconds, len(profile.tree))
    differs = np.abs(profile.tree.subtree_sums(by_stack)).max() > margin_points(profile) / 100 * profile.wall_seconds
    return measure_to_act_on([profile]) if differs else Measure.LATENCY


def _title(profile: Profile) -> str:
    command = profile.recording.meta.get("command")
    return printable(shlex.join(map(str, command)) if isinstance(command, list) and command else profile.recording.name)


def _subtitle(profile: Profile) -> str:
    meta = profile.recording.meta
    parts = [
        "traced by torch.profiler"
        if Capability.EXACT_STACKS in profile.capabilities
        else f"{profile.sample_count:,} samples, so shares are within {margin_points(profile):.1f} points"
        f" · {profile.backend} backend",
        "perf's own model" if profile.model == "perf" else "",
        f"{format_duration(profile.overhead_seconds)} taken by perflat" if profile.overhead_seconds else "",
        f"{format_duration(profile.stolen_seconds)} stolen by the hypervisor" if profile.stolen_seconds else "",
        f"rank {meta['rank']}" if meta.get("rank") is not None else "",
        str(meta.get("host", "")),
        str(meta.get("started_at", "")).replace("T", " ")[:19],
    ]
    return printable(" · ".join(part for part in parts if part))


def profile_data(parts: Parts, detail: float, with_source: bool) -> dict[str, Any]:
    profile = parts.profile
    kept_parts = np.append(
        np.arange(parts.first_request), parts.first_request + listed_requests(parts.followed, detail)[0]
    )
    charges = parts.charges.take(np.isin(parts.charges.part, kept_parts))
    finest = _finest_grid(profile, charges)
    lanes = build_lanes(profile, finest, detail)
    calls = CallTables(parts, finest, lanes.lane_of_thread, detail).by_title()
    folded, stack_cells = _stack_cells(parts, charges, finest, detail)
    grid = max([stack_cells.grid, *(table.cells.grid for table in calls.values())], key=lambda grid: grid.slice_ns)
    cells = _cell_data(stack_cells.on_grid(grid), len(folded.tree))
    tree, shown = tree_data(folded.tree, folded.frames), replace(profile, tree=folded.tree, frames=folded.frames)

    omissions = [*folded.omissions(), *parts.omissions, *lanes.omissions]
    omissions += [text for table in calls.values() for text in table.omissions]

    def noted(data: Any, left_out: list[str]) -> Any:
        omissions.extend(left_out)
        return data

    if layers := layer_data(shown):
        layers["bars"] = noted(*layer_bars(profile, lanes.lane_of_thread, grid, detail))
    legs = parts.paths.take(np.isin(parts.paths.path, kept_parts))
    weights = sum_by(cells["node"] + 1, cells["latency"] + cells["cpu"] + cells["critical"], len(folded.tree))
    return {
        "page": "profile",
        "title": _title(profile),
        "subtitle": _subtitle(profile),
        "has_critical_time": has_critical_time(profile),
        "first_measure": _first_measure(profile).name.lower(),
        "wall_us": max((grid.end_ns - grid.start_ns) / 1000, 1),
        "slice_us": grid.slice_ns // 1000,
        "parts": parts.named,
        "cells": cells,
        "without_library_calls": without_library_calls(shown, np.unique(cells["node"]) + 1),
        "layers": layers,
        "kernels": noted(*kernel_bars(profile, lanes.lane_of_thread, grid, detail)) if len(profile.gpu.work) else None,
        "paths": noted(*path_data(legs, lanes.lane_of_thread, grid, detail)),
        "requests": noted(*request_data(parts, grid, detail)),
        "sources": noted(*read_sources(shown, weights, tree["functions"]["places"], detail)) if with_source else [],
        "omissions": omissions,
        **tree,
        **lanes.data,
        **{name: table.data(grid) for name, table in calls.items()},
    }
