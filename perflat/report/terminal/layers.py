"""Prints a model's layers as the tree that their paths make."""

import pandas as pd
from rich.console import Console

from perflat.report.terminal.tables import Layout, print_hierarchy, summed_by


def layer_levels(rows: pd.DataFrame, key: str) -> list[pd.DataFrame]:
    """For each depth, the sums by the first steps of the paths, which are in the columns "0", "1" and so on."""
    steps = pd.DataFrame([str(path).split(".") for path in rows[key]], index=rows.index).rename(columns=str)
    rows, columns = rows.join(steps), list(steps.columns)
    return [summed_by(rows[rows[last].notna()], columns[: depth + 1]) for depth, last in enumerate(columns)]


def print_layer_tree(console: Console, layout: Layout, levels: list[pd.DataFrame]) -> None:
    print_hierarchy(console, layout, levels, [str(depth) for depth in range(len(levels))], "Layer, with all within it")
