"""Writes a sweep as text, JSON or CSV."""

import math
from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console

from perflat.bench.results import PointResult, Row, flatten
from perflat.bench.sweep import Sweep
from perflat.report.writing import output
from perflat.report.writing.output import format_duration, format_percent

_STATISTICS = ("first", "last", "min", "max", "avg", "std", "p50", "p90", "p99")
_PARTS = ("python", "native", "waiting", "unknown")
_TOP_ROWS = 10
_MEBIBYTE = 1 << 20


def write_sweep(sweep: Sweep, rows: Sequence[Row], output_format: str) -> None:
    if output_format == "json":
        output.write_json({"rows": rows, "scaling": sweep.scaling})
    elif output_format == "csv":
        output.write_csv(*flatten(rows))
    elif any(row["count"] for row in rows):
        _print_sweep(output.make_console(), sweep, rows)


def describe_failures(sweep: Sweep) -> str:
    """Each distinct error once, with the first point that had it."""
    titles: defaultdict[str, list[str]] = defaultdict(list)
    for result in sweep.results:
        if result.error:
            titles[result.error].append(result.point.title)
    return "\n".join(f"{_first_of(found)} failed: {error}" for error, found in titles.items())


def _print_sweep(console: Console, sweep: Sweep, rows: Sequence[Row]) -> None:
    for index, (result, row) in enumerate(zip(sweep.results, rows, strict=True)):
        if index:
            console.line()
        output.print_text(console, result.point.title, "bold")
        if row["error"]:
            output.print_text(console, f"Failed: {row['error']}", "red")
        else:
            _print_point(console, result, row)
    if len(rows) > 1:
        _print_summary(console, sweep.results, rows)
    _print_scaling(console, sweep.scaling)
    if warnings := _warnings(sweep.results, rows):
        console.line()
        output.print_warnings(console, warnings)


def _warnings(results: Sequence[PointResult], rows: Sequence[Row]) -> list[str]:
    """One that several points of a target share is said once."""
    titles: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for result, row in zip(results, rows, strict=True):
        for text in row["warnings"]:
            titles[row["target"], text].append(result.point.title)
    return [f"{_first_of(found)}: {text}" for (_, text), found in titles.items()]


def _first_of(titles: Sequence[str]) -> str:
    return titles[0] + (f" (and {len(titles) - 1} more)" if len(titles) > 1 else "")


def _describe_peaks(row: Row, is_command: bool) -> str:
    peaks = {
        "in initialisation": None if is_command else row["init_peak_memory_bytes"],
        "in warm-up": row["warmup"]["peak_memory_bytes"],
        "measured": row["peak_memory_bytes"],
    }
    # A command that is smaller than the process that launches it shows that process's size.
    floor_bytes = row["init_peak_memory_bytes"] + _MEBIBYTE if is_command else 0
    return ", ".join(
        f"{'at most ' if size < floor_bytes else ''}{size / _MEBIBYTE:,.0f} MiB {phase}"
        for phase, size in peaks.items()
        if size
    )


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.{0 if value >= 999.95 else 1 if value >= 99.995 else 2 if value >= 9.9995 else 3}f}"


def _print_point(console: Console, result: PointResult, row: Row) -> None:
    is_command = result.point.target.kind == "command"
    if not is_command:
        output.print_text(console, f"Initialisation: {format_duration(row['init_seconds'])}")
    output.print_text(console, f"Peak memory: {_describe_peaks(row, is_command)}")

    median = row["p50_seconds"]
    unit, unit_seconds = ("s", 1.0) if median >= 1 else ("ms", 1e-3) if median >= 1e-3 else ("us", 1e-6)
    lines = [[f"In {unit}", "Count", *(name if name[1].isdigit() else name.capitalize() for name in _STATISTICS)]]
    for name, phase in (("warm-up", row["warmup"]), ("measured", row)):
        values = (phase[f"{statistic}_seconds"] for statistic in _STATISTICS)
        lines.append([name, str(phase["count"]), *(_number(value and value / unit_seconds) for value in values)])
    # These are all numbers, so a narrow terminal must wrap them and never cut them.
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for label, *cells in lines:
        numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        style = "bold dim" if label == lines[0][0] else None
        console.print("  ".join([label.ljust(widths[0]), *numbers]), style=style, soft_wrap=True)

    if profile := result.profile:
        parts = {name: profile[f"{name}_seconds"] for name in _PARTS}
        shares = (
            f"{format_percent(seconds, sum(parts.values()))} {name.replace('python', 'Python')}"
            for name, seconds in parts.items()
            if seconds or name != "unknown"
        )
        output.print_text(console, f"Profile: {', '.join(shares)}")
        output.print_text(console, f"Recording: {profile['recording']}")
    for view, operators in result.operators.items():
        from perflat.report.terminal.operators import print_operators  # Loads pandas.

        console.line()
        shown = operators.head(_TOP_ROWS) if view == "top" else operators
        print_operators(console, shown, view, limit=0, times_only=True)


def _print_summary(console: Console, results: Sequence[PointResult], rows: Sequence[Row]) -> None:
    """A line a point. Targets are compared at equal parameters; a lone target, across them."""
    names = list(results[0].point.values)
    is_lone = len({result.point.target for result in results}) == 1
    lines = []
    fastest: dict[tuple[str, ...], float] = {}
    groups = [() if is_lone else tuple(result.point.texts.values()) for result in results]
    for group, row in zip(groups, rows, strict=True):
        if row["count"]:
            fastest[group] = min(fastest.get(group, math.inf), row["p50_seconds"])
    for result, group, row in zip(results, groups, rows, strict=True):
        numbers = ["failed", "", "", ""]
        if row["count"]:
            times = (format_duration(row[f"{name}_seconds"]) for name in ("p50", "avg", "std"))
            numbers = [*times, f"{row['p50_seconds'] / fastest[group]:.2f}x"]
        lines.append([*result.point.shown_texts.values(), *numbers, row["target"]])
    output.print_heading(console, "Summary")
    texts = [index for index, name in enumerate(names) if isinstance(rows[0]["params"][name], str)]
    output.print_table(console, [*names, "p50", "Avg", "Std", "vs best", "Target"], lines, [*texts, -1])


def _print_scaling(console: Console, scaling: Sequence[Row]) -> None:
    tables: defaultdict[str, list[Row]] = defaultdict(list)
    for row in scaling:
        tables[" ".join([row["target"], *(f"{name}={value}" for name, value in row["params"].items())])].append(row)
    for title, rows in tables.items():
        output.print_heading(console, f"Latency per run by thread count: {title}")
        counts = rows[0]["threads"]
        shown = counts if len(counts) <= 4 else [*counts[:2], *counts[-2:]]
        lines = [
            [
                *(format_duration(row["latency_seconds"][counts.index(count)]) for count in shown),
                "-" if row["speedup"] is None else f"{row['speedup']:.2f}x",
                f"{row['cores']:.1f}",
                row["verdict"],
                row["function"],
            ]
            for row in rows[:_TOP_ROWS]
        ]
        headers = [*map(str, shown), "Speed-up", "Cores", "Verdict", "Function"]
        output.print_table(console, headers, lines, (-2, -1))
