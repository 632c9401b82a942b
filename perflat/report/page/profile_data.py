"""The data of `perflat view`'s page."""

import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from perflat.analysis.core.columns import sum_by
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.rows import Measure, has_critical_time
from perflat.recording.capabilities import Capability
from perflat.report.digest import Digest
from perflat.report.page.bars import kernel_bars
from perflat.report.page.gathering import Gathered
from perflat.report.page.lanes import path_data
from perflat.report.page.slices import coarsest
from perflat.report.page.sources import read_sources
from perflat.report.page.stack_sums import cell_data
from perflat.report.page.stacks import layer_data, tree_data, without_library_calls
from perflat.report.writing.output import format_duration
from perflat.text import printable


def _first_measure(run: Digest) -> Measure:
    """As in the text: critical time, where it can be acted on and differs from latency by more than the margin."""
    charges, tree = run.sums.charges, run.sums.tree
    by_stack = sum_by(charges.stack, charges.critical_seconds - charges.latency_seconds, len(tree))
    differs = np.abs(tree.subtree_sums(by_stack)).max() > run.margin_points / 100 * run.wall_seconds
    return run.measure if differs else Measure.LATENCY


def _title(profile: Profile) -> str:
    command = profile.recording.meta.get("command")
    return printable(shlex.join(map(str, command)) if isinstance(command, list) and command else profile.recording.name)


def _subtitle(profile: Profile, run: Digest) -> str:
    meta = profile.recording.meta
    parts = [
        "traced by torch.profiler"
        if Capability.EXACT_STACKS in profile.capabilities
        else f"{run.sample_count:,} samples, so shares are within {run.margin_points:.1f} points"
        f" · {profile.backend} backend",
        "perf's own model" if profile.model == "perf" else "",
        f"{format_duration(run.overhead_seconds)} taken by perflat" if run.overhead_seconds else "",
        f"{format_duration(run.stolen_seconds)} stolen by the hypervisor" if run.stolen_seconds else "",
        f"rank {meta['rank']}" if meta.get("rank") is not None else "",
        str(meta.get("host", "")),
        str(meta.get("started_at", "")).replace("T", " ")[:19],
    ]
    return printable(" · ".join(part for part in parts if part))


def profile_data(gathered: Gathered, detail: float, with_source: bool) -> dict[str, Any]:
    tables, profile = gathered.tables, gathered.tables.run
    factors = np.append(np.ones(len(tables.parts)), tables.requests.factors(detail) if tables.requests else [])
    lanes = tables.states.lanes(detail)
    calls = tables.calls.by_title(lanes.lane_of_thread, detail)
    folded, stack_cells = tables.stacks.within_limits(factors, detail)
    grid = coarsest([stack_cells.grid, *(table.cells.grid for table in calls.values())])
    cells = cell_data(stack_cells.on_grid(grid), len(folded.tree))
    tree, shown = tree_data(folded.tree, folded.frames), replace(profile, tree=folded.tree, frames=folded.frames)

    omissions = [*folded.omissions(), *tables.parts.omissions(), *lanes.omissions]
    omissions += [text for table in calls.values() for text in table.omissions]

    def noted(data: Any, left_out: list[str]) -> Any:
        omissions.extend(left_out)
        return data

    if layers := layer_data(shown):
        layers["bars"] = noted(*tables.layers.data(lanes.lane_of_thread, grid, detail))
    weights = sum_by(cells["node"] + 1, cells["latency"] + cells["cpu"] + cells["critical"], len(folded.tree))
    return {
        "page": "profile",
        "title": _title(profile),
        "subtitle": _subtitle(profile, gathered.digest),
        "has_critical_time": has_critical_time(profile),
        "first_measure": _first_measure(gathered.digest).name.lower(),
        "wall_us": max((grid.end_ns - grid.start_ns) / 1000, 1),
        "slice_us": grid.slice_ns // 1000,
        "parts": gathered.parts,
        "cells": cells,
        "without_library_calls": without_library_calls(shown, np.unique(cells["node"]) + 1),
        "layers": layers,
        "kernels": noted(*kernel_bars(profile, lanes.lane_of_thread, grid, detail)) if len(profile.gpu.work) else None,
        "paths": noted(*path_data(tables.legs, factors > 0, lanes.lane_of_thread, grid, detail)),
        "requests": noted(*tables.requests.data(grid, detail)) if tables.requests else None,
        "sources": noted(*read_sources(shown, weights, tree["functions"]["places"], detail)) if with_source else [],
        "omissions": omissions,
        **tree,
        **lanes.data,
        **{name: table.data(grid) for name, table in calls.items()},
    }
