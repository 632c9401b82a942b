"""Prints the call tree."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich.console import Console

from perflat.analysis.core.tree import ROOT
from perflat.report.terminal.tables import Layout, Line, print_lines, print_omitted

_DEEPEST_INDENT = 10


def print_call_tree(console: Console, layout: Layout, rows: pd.DataFrame) -> None:
    children: dict[int, list[Mapping[Any, Any]]] = {}
    for row in layout.shown(rows).to_dict("records"):
        children.setdefault(row["parent"], []).append(row)
    lines = []
    # A branch starts with a mark, and an only child stands straight below its parent, so depth takes no width.
    pending = [(row, 1, True) for row in reversed(children.get(ROOT, []))]
    while pending:
        row, level, is_branch = pending.pop()
        is_bare = row["file"].startswith("[") or row["symbol"].startswith(row["file"])
        name = row["symbol"] if is_bare else f"{row['symbol']}  {row['file']}"
        lines.append(Line(row, ["  " * (min(level, _DEEPEST_INDENT) - 1) + ("+ " if is_branch else "  ") + name]))
        below = children.get(row["node"], [])
        pending += [(child, level + (len(below) > 1), len(below) > 1) for child in reversed(below)]
    print_lines(console, layout, ["Calls (+ starts a branch)"], lines)
    print_omitted(console, layout, len(rows) - len(lines))
