"""The data of `perflat diff --html`'s page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from perflat.analysis.compare.diff import PREFIXES, Comparison, Run
from perflat.analysis.core.columns import sum_by
from perflat.analysis.core.common_tree import common_tree
from perflat.analysis.core.profile import Frame
from perflat.analysis.query.rows import Measure
from perflat.report.page.packing import whole_numbers
from perflat.report.page.stacks import MAX_NODES, fold_rare_stacks, tree_data
from perflat.text import printable

_MAX_ROWS = 20_000
_NAMES_IN_TITLE = 2


def _flame_data(
    comparison: Comparison, measures: Mapping[str, Measure], detail: float
) -> tuple[dict[str, Any], list[str]]:
    sides = {"before_ns": comparison.before, "after_ns": comparison.after}
    runs = [(side, run) for side in sides for run in sides[side]]
    # Beneath one caller, a name is enough to match. So a script that was renamed keeps its place in the tree.
    tree, frames, nodes = common_tree([run.sums for _, run in runs], lambda frame: Frame(frame.type, frame.symbol))
    seconds = {(side, name): np.zeros(len(tree)) for side in sides for name in measures}
    for (side, run), node in zip(runs, nodes, strict=True):
        charges = run.sums.charges
        for name, measure in measures.items():
            charged = measure.of(charges)
            seconds[side, name] += sum_by(node[charges.stack], charged, len(tree)) / run.divisor / len(sides[side])
    weights = np.sum([values / (values.sum() or 1) for values in seconds.values()], axis=0)
    folded = fold_rare_stacks(tree, frames, weights, int(MAX_NODES * detail))
    data: dict[str, Any] = tree_data(folded.tree, folded.frames) | {side: {} for side in sides}
    for (side, name), values in seconds.items():
        data[side][name] = whole_numbers(1e9 * sum_by(folded.node_of, values, len(folded.tree))[1:])
    return data, folded.omissions()


def _changes(row: Mapping[Any, Any], measures: Mapping[str, Measure]) -> dict[str, Any]:
    """By measure, in microseconds."""

    def microseconds(field: str, measure: Measure) -> float | None:
        seconds = float(row[f"{field}_{PREFIXES[measure]}seconds"])
        return round(seconds * 1e6, 3) if math.isfinite(seconds) else None

    return {
        name: {field: microseconds(field, measure) for field in ("before", "after", "uncertainty")}
        | {"significant": bool(row[f"{PREFIXES[measure]}significant"])}
        for name, measure in measures.items()
    }


def _side_title(runs: Sequence[Run]) -> str:
    names = ", ".join(run.name for run in runs[:_NAMES_IN_TITLE])
    return names + (f" and {len(runs) - _NAMES_IN_TITLE} more" if len(runs) > _NAMES_IN_TITLE else "")


def diff_data(comparison: Comparison, detail: float) -> dict[str, Any]:
    # Those of the text, and in its order.
    measures = {measure.name.lower(): measure for measure in (comparison.leading, Measure.LATENCY, Measure.CPU)}
    flame, omissions = _flame_data(comparison, measures, detail)
    rows = comparison.rows
    if len(rows) > (most := int(_MAX_ROWS * detail)):
        omissions.append(f"The table has the {most:,} largest of {len(rows):,} changes. `--format csv` has them all.")
        sizes = rows[[f"change_{PREFIXES[measure]}seconds" for measure in measures.values()]].abs().max(axis=1)
        rows = rows.loc[sizes.nlargest(most).index]
    return {
        "page": "diff",
        "title": printable(f"{_side_title(comparison.before)} → {_side_title(comparison.after)}"),
        "subtitle": printable(f"Times are per {comparison.unit}"),
        "warnings": [printable(text) for text in comparison.warnings],
        "omissions": omissions,
        "keys": list(comparison.keys),
        "measures": list(measures),
        "rows_include_calls": comparison.children,
        "total": _changes(comparison.total, measures),
        "rows": [
            {"labels": [printable(str(row[key])) for key in comparison.keys], **_changes(row, measures)}
            for row in rows.to_dict("records")
        ],
        **flame,
    }
