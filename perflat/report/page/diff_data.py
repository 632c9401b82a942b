"""The data of `perflat diff --html`'s page."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from perflat.analysis.core.columns import Ints, sum_by
from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.report.page.packing import whole_numbers
from perflat.report.page.stacks import MAX_NODES, fold_rare_stacks, tree_data
from perflat.text import printable

if TYPE_CHECKING:
    from perflat.analysis.compare.diff import Comparison, Run

_MAX_ROWS = 20_000
_NAMES_IN_TITLE = 2


def _common_tree(profiles: Sequence[Profile]) -> tuple[StackTree, list[Frame], list[Ints]]:
    """One tree of functions for all the profiles, and each profile's stacks in it.

    Beneath one caller, a name is enough to match. So a script that was renamed keeps its place in the tree.
    """
    numbers: dict[tuple[FrameType, str], int] = {}
    parents: list[Ints] = [np.array([ROOT])]
    frames: list[Ints] = [np.array([-1])]
    nodes = []
    for profile in profiles:
        functions = [numbers.setdefault((frame.type, frame.symbol), len(numbers)) for frame in profile.frames]
        node = np.arange(len(profile.tree)) + sum(map(len, parents)) - 1
        node[ROOT] = ROOT
        parents.append(node[profile.tree.parent[1:]])
        frames.append(np.array(functions, int)[profile.tree.frame[1:]])
        nodes.append(node)
    forest = StackTree(np.concatenate(parents), np.concatenate(frames))
    tree, merged = forest.rebuilt(np.ones(len(forest), bool))
    return tree, [Frame(*function) for function in numbers], [merged[node] for node in nodes]


def _flame_data(comparison: Comparison, detail: float) -> tuple[dict[str, Any], list[str]]:
    sides = {"before_ns": comparison.before, "after_ns": comparison.after}
    runs = [(side, run) for side in sides for run in sides[side]]
    tree, frames, nodes = _common_tree([run.profile for _, run in runs])
    seconds = {(side, metric): np.zeros(len(tree)) for side in sides for metric in ("latency", "cpu")}
    for (side, run), node in zip(runs, nodes, strict=True):
        charges = run.profile.charges
        for metric, charged in (("latency", charges.latency_seconds), ("cpu", charges.cpu_seconds)):
            seconds[side, metric] += sum_by(node[charges.stack], charged, len(tree)) / run.divisor / len(sides[side])
    weights = np.sum([values / (values.sum() or 1) for values in seconds.values()], axis=0)
    folded = fold_rare_stacks(tree, frames, weights, int(MAX_NODES * detail))
    data: dict[str, Any] = tree_data(folded) | {side: {} for side in sides}
    for (side, metric), values in seconds.items():
        data[side][metric] = whole_numbers(1e9 * sum_by(folded.node_of, values, len(folded.tree))[1:])
    return data, folded.omissions()


def _change(row: Mapping[Any, Any]) -> dict[str, Any]:
    """In microseconds."""
    uncertainty = float(row["uncertainty_seconds"]) * 1e6
    return {
        "before": round(float(row["before_seconds"]) * 1e6, 3),
        "after": round(float(row["after_seconds"]) * 1e6, 3),
        "uncertainty": round(uncertainty, 3) if math.isfinite(uncertainty) else None,
        "significant": bool(row["significant"]),
        "cpu_change": round(float(row["after_cpu_seconds"] - row["before_cpu_seconds"]) * 1e6, 3),
    }


def _side_title(runs: Sequence[Run]) -> str:
    names = ", ".join(run.profile.recording.name for run in runs[:_NAMES_IN_TITLE])
    return names + (f" and {len(runs) - _NAMES_IN_TITLE} more" if len(runs) > _NAMES_IN_TITLE else "")


def diff_data(comparison: Comparison, detail: float) -> dict[str, Any]:
    flame, omissions = _flame_data(comparison, detail)
    rows = comparison.rows
    if len(rows) > (most := int(_MAX_ROWS * detail)):
        omissions.append(f"The table has the {most:,} largest of {len(rows):,} changes. `--format csv` has them all.")
        rows = rows.loc[rows["change_seconds"].abs().nlargest(most).index]
    return {
        "page": "diff",
        "title": printable(f"{_side_title(comparison.before)} → {_side_title(comparison.after)}"),
        "subtitle": printable(f"Times are per {comparison.unit}"),
        "warnings": [printable(text) for text in comparison.warnings],
        "omissions": omissions,
        "keys": list(comparison.keys),
        "total": _change(comparison.total),
        "rows": [
            {"labels": [printable(str(row[key])) for key in comparison.keys], **_change(row)}
            for row in rows.to_dict("records")
        ],
        **flame,
    }
