"""A comparison as a table, JSON or CSV, and the verdict of its gate."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich.console import Console

from perflat.analysis.compare.diff import PREFIXES, Comparison
from perflat.analysis.query.rows import Measure
from perflat.analysis.query.stack_keys import NO_PYTHON
from perflat.report.terminal.tables import title_of
from perflat.report.writing.output import (
    format_duration,
    print_table,
    print_text,
    print_title,
    print_warnings,
    write_csv,
    write_json,
)

_MOST_ROWS = 20
_SMALLEST_SHARE = 0.01  # Of the total, for a row that does not stand out.


def write_comparison(comparison: Comparison, output_format: str) -> None:
    rows = comparison.rows.to_dict("records")
    if output_format == "csv":
        write_csv(list(comparison.rows.columns), rows)
        return
    write_json(
        {
            "unit": comparison.unit,
            "noise": "runs" if comparison.knows_run_noise else "sampling",
            "before": [run.name for run in comparison.before],
            "after": [run.name for run in comparison.after],
            "total": comparison.total,
            "warnings": comparison.warnings,
            "rows": rows,
        }
    )


def _signed(seconds: float) -> str:
    return ("+" if seconds > 0 else "") + format_duration(seconds)


def _relative(before: float, change: float) -> str:
    return f"{100 * change / before:+.1f}%" if before > 0 else "new"


def describe_total(total: Mapping[str, Any], prefix: str = "") -> str:
    before, after, change, margin = (
        total[f"{name}_{prefix}seconds"] for name in ("before", "after", "change", "uncertainty")
    )
    verdict = "significant" if total[f"{prefix}significant"] else "within the noise"
    share = f" ({_relative(before, change)})" if change else ""
    return (
        f"{format_duration(before)} -> {format_duration(after)}: "
        f"{_signed(change)}{share} +/- {format_duration(margin)}, {verdict}"
    )


def print_comparison(console: Console, comparison: Comparison) -> None:
    for title, runs in (("Before: ", comparison.before), ("After:  ", comparison.after)):
        others = f" and {len(runs) - 1} more" if len(runs) > 1 else ""
        print_title(console, f"{title} {runs[0].name}{others}")
    print_text(console, f"Latency: {describe_total(comparison.total)}")
    print_text(console, f"CPU:     {describe_total(comparison.total, 'cpu_')}")
    print_warnings(console, comparison.warnings)
    console.line()

    rows, total = comparison.rows, comparison.total
    measures = list(dict.fromkeys([comparison.leading, Measure.LATENCY, Measure.CPU]))
    stands_out = is_large = pd.Series(False, rows.index)
    for prefix in map(PREFIXES.__getitem__, measures):
        least_seconds = _SMALLEST_SHARE * total[f"before_{prefix}seconds"]
        stands_out = stands_out | rows[f"{prefix}significant"]
        is_large = is_large | (rows[f"change_{prefix}seconds"].abs() > least_seconds)
    # However many rows only wobbled, they never push out one that changed.
    wanted = stands_out | (is_large & ((is_large & ~stands_out).cumsum() <= _MOST_ROWS - stands_out.sum()))
    shown = rows[wanted].head(2 * _MOST_ROWS).to_dict("records")
    if shown:
        _print_rows(console, comparison.keys, shown, measures)
    marks = "* marks a change larger than its uncertainty." if stands_out.any() else "No row stands out from the noise."
    hidden = f" --format csv has all {len(rows):,} rows." if len(rows) > len(shown) else ""
    which = " Before, After and Change are critical time: what held the run up." * (Measure.CRITICAL in measures)
    print_text(console, f"Times are per {comparison.unit}.{which} {marks}{hidden}", "dim")


def _print_rows(console: Console, keys: list[str], rows: list[dict[Any, Any]], measures: list[Measure]) -> None:
    """The first measure is shown in full, and of the others the change."""
    first, *others = map(PREFIXES.__getitem__, measures)
    # Python's own work has the function for its symbol, and a row is easier to read with it said once.
    is_joined = keys == ["function", "symbol"]

    def change(row: dict[str, Any], prefix: str) -> str:
        return _signed(row[f"change_{prefix}seconds"]) + ("*" if row[f"{prefix}significant"] else " ")

    def cells(row: dict[str, Any]) -> list[str]:
        names = [str(row[key]) for key in keys]
        return [
            format_duration(row[f"before_{first}seconds"]),
            format_duration(row[f"after_{first}seconds"]),
            change(row, first),
            format_duration(row[f"uncertainty_{first}seconds"]),
            *(change(row, prefix) for prefix in others),
            *([" > ".join(name for name in dict.fromkeys(names) if name != NO_PYTHON)] if is_joined else names),
        ]

    numbers = ["Before", "After", "Change ", "+/-", *["Latency "] * (len(others) > 1), "CPU "]
    headers = [*numbers, *(["Function > symbol"] if is_joined else map(title_of, keys))]
    styles = [
        ("red" if row[f"change_{first}seconds"] > 0 else "green") if row[f"{first}significant"] else "" for row in rows
    ]
    print_table(console, headers, list(map(cells, rows)), range(len(numbers), len(headers)), styles)


def gate_verdict(comparison: Comparison, limit_percent: float) -> tuple[bool, str]:
    """Whether the total latency passes --fail-above, and why."""
    total = comparison.total
    growth = _relative(total["before_seconds"], total["change_seconds"])
    change = f"The latency per {comparison.unit} changed by {growth}"
    limit = f"the limit of {limit_percent:g}%"
    if total["change_seconds"] <= limit_percent / 100 * total["before_seconds"]:
        return True, f"{change}, within {limit}."
    if total["significant"]:
        return False, f"{change}, above {limit}."
    return True, f"{change}, above {limit} but within the noise, so it passes. More recordings would tell."
