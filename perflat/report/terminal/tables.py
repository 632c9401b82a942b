"""The report's header, and its flat and nested tables of the measures side by side."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console

from perflat.analysis.query.rows import WEIGHTS, Measure, Totals, sorted_rows, with_cores
from perflat.recording.capabilities import Capability
from perflat.report.selection import Selection
from perflat.report.writing.output import (
    format_duration,
    format_percent,
    print_table,
    print_text,
    print_title,
    print_warnings,
)

_SHOWN_STOLEN_SHARE = 0.01
_LONGEST_COMMAND = 160
_NUMBERS_COLUMNS = 40
_CRITICAL_COLUMNS = 17
_COLUMNS_PER_KEY = 13


class Line(NamedTuple):
    weights: Mapping[Any, Any]
    names: Sequence[str]
    style: str = ""


class Layout(NamedTuple):
    """How rows are ordered, and which are large enough to show."""

    totals: Totals
    order: Measure
    percent_limit: float
    has_critical_column: bool = False

    def shown(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A row that is large in any column stays, so that spin shows among rows sorted by latency."""
        limit = self.percent_limit / 100
        large = rows["latency_seconds"] >= limit * max(self.totals.latency_seconds, 1e-12)
        large |= rows["cpu_seconds"] >= limit * max(self.totals.cpu_seconds, 1e-12)
        if self.has_critical_column:
            large |= rows["critical_seconds"] >= limit * max(self.totals.critical_seconds, 1e-12)
        return sorted_rows(rows[large], self.order)

    def top(self, rows: pd.DataFrame, count: int) -> pd.DataFrame:
        """Beside critical time, a row with much latency stays, so that it shows how little that row matters."""
        rows = self.shown(rows)
        if self.has_critical_column:
            rows = rows.loc[rows[[Measure.CRITICAL, Measure.LATENCY]].max(axis=1).nlargest(count).index].sort_index()
        return rows.head(count)


def print_header(console: Console, selection: Selection) -> None:
    first, summary, totals = selection.profiles[0], selection.summary(), selection.totals
    recording = selection.digests[0].recording
    command = shlex.join(map(str, recording.meta.get("command") or [])) or recording.name
    if len(command) > _LONGEST_COMMAND:
        command = command[: _LONGEST_COMMAND - 3] + "..."
    print_title(console, command)
    if len(selection.digests) > 1:
        print_text(console, f"{len(selection.digests)} recordings, each weighed on its own. Times are their sums.")
    if selection.scope:
        print_title(console, f"Only {selection.scope}.", style="")
    times = {"Wall": selection.wall_seconds, "CPU": totals.cpu_seconds, "Spin": totals.spin_seconds}
    if not first.capabilities & (Capability.THREAD_STATES | Capability.EXACT_STACKS):
        times["Overhead"] = summary["overhead_seconds"]
    if summary["stolen_seconds"] > _SHOWN_STOLEN_SHARE * totals.cpu_seconds:
        times["Stolen"] = summary["stolen_seconds"]
    print_text(console, "   ".join(f"{name} {format_duration(seconds)}" for name, seconds in times.items()))
    rates = " to ".join(dict.fromkeys(f"{1e9 / period_ns:.0f}" for period_ns in selection.digests[0].period_range_ns))
    lost = summary["lost_samples"] + summary["lost_switches"]
    where = " in the whole run" if lost and selection.scope else ""  # A lost sample has no time.
    is_traced = Capability.EXACT_STACKS in first.capabilities
    print_text(
        console,
        "Traced by torch.profiler. A thread counts as on a CPU unless its call is known to wait."
        if is_traced
        else f"{summary['samples']:,} samples at {rates} Hz ({summary['backend']} backend), margin of "
        f"error {selection.margin_points:.1f} points, {lost:,} lost{where}",
        "dim",
    )
    if selection.excerpt_share < 1:
        share = np.format_float_positional(100 * selection.excerpt_share, 2, fractional=False, trim="-")
        text = f"Findings and warnings go by an evenly spread {share}% of the time. The tables count all of it."
        print_text(console, text, "dim")
    if first.model == "perf":
        print_text(
            console, "By perf's rule: spinning counts as work, idle time is left out, and there is no critical time."
        )
    print_warnings(console, selection.warnings, selection.names())


def print_lines(console: Console, layout: Layout, titles: Sequence[str], lines: Sequence[Line]) -> None:
    totals = layout.totals
    largest_seconds = max(totals.latency_seconds, totals.cpu_seconds)
    decimals = 6 if largest_seconds < 0.02 else 3 if largest_seconds < 100 else 1

    def cells(weights: Mapping[Any, Any]) -> list[str]:
        latency, cpu = weights["latency_seconds"], weights["cpu_seconds"]
        critical = weights["critical_seconds"]
        return [
            *[format_percent(critical, totals.critical_seconds), f"{critical:.{decimals}f}"]
            * layout.has_critical_column,
            format_percent(latency, totals.latency_seconds),
            f"{latency:.{decimals}f}",
            format_percent(cpu, totals.cpu_seconds),
            f"{cpu:.{decimals}f}",
            f"{weights['cores']:.1f}" if latency > 0 else "-",
        ]

    headers = [*["Critical", "s"] * layout.has_critical_column, "Latency", "s", "CPU", "s", "Cores"]
    rows = [[*cells(line.weights), *line.names] for line in lines]
    names = range(len(headers), len(headers) + len(titles))
    print_table(console, [*headers, *titles], rows, names, [line.style for line in lines])


def title_of(key: str) -> str:
    return key.upper() if key in ("pid", "tid", "cpu", "dso") else "Layer" if key == "block" else key.capitalize()


def print_flat(console: Console, layout: Layout, rows: pd.DataFrame, keys: Sequence[str]) -> None:
    shown = layout.shown(rows)
    titles = [title_of(key) for key in keys]
    lines = [Line(row, [str(row[key]) for key in keys]) for row in shown.to_dict("records")]
    room = console.width - _NUMBERS_COLUMNS - _CRITICAL_COLUMNS * layout.has_critical_column
    if len(keys) > room // _COLUMNS_PER_KEY:  # Too many to stand side by side.
        titles, lines = [" / ".join(titles)], [line._replace(names=[" / ".join(line.names)]) for line in lines]
    print_lines(console, layout, titles, lines)
    print_omitted(console, layout, len(rows) - len(shown))


def print_omitted(console: Console, layout: Layout, count: int) -> None:
    if count:
        text = f"{count:,} more row{'s' * (count > 1)} under {layout.percent_limit:g}% (--percent-limit 0 shows all)."
        print_text(console, text, "dim")


def summed_by(rows: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    return with_cores(rows.groupby(list(keys), sort=False, as_index=False)[list(WEIGHTS)].sum())


def print_hierarchy(
    console: Console, layout: Layout, levels: Sequence[pd.DataFrame], keys: Sequence[str], title: str = ""
) -> None:
    """`levels` holds the rows for the first key, for the first two, and so on."""
    beneath: dict[tuple[Any, ...], list[Mapping[Any, Any]]] = {}
    for depth, rows in enumerate(levels):
        for row in layout.shown(rows).to_dict("records"):
            beneath.setdefault(tuple(row[key] for key in keys[:depth]), []).append(row)

    def lines(path: tuple[Any, ...]) -> Iterator[Line]:
        for row in beneath.get(path, []):
            value = row[keys[len(path)]]
            yield Line(row, ["  " * len(path) + str(value)], "" if path else "bold")
            yield from lines((*path, value))

    shown = list(lines(()))
    print_lines(console, layout, [title or " / ".join(map(title_of, keys))], shown)
    print_omitted(console, layout, sum(map(len, levels)) - len(shown))
