"""The tables of `perflat top`, and the screen that shows one of them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from rich.console import Console, RenderableType
from rich.layout import Layout
from rich.table import Table
from rich.text import Text

from perflat.analysis.core.profile import Profile
from perflat.analysis.query.rows import Measure, Totals, sorted_rows, tabulate, totals_of, with_cores
from perflat.analysis.query.stack_keys import NO_PYTHON
from perflat.analysis.query.thread_times import thread_rows
from perflat.report.terminal.tables import summed_by
from perflat.report.terminal.top_keys import VIEW_KEYS
from perflat.report.writing.output import format_duration, format_percent, print_table, print_title, print_warnings
from perflat.text import printable

_HEADERS = ["Latency", "s", "CPU", "s", "Cores"]
_NUMBERS_COLUMNS = 38
_ROWS_IN_A_PIPE = 20


class Summary(NamedTuple):
    """All that is kept of one window's profile."""

    command: str
    figures: str
    warnings: list[str]
    totals: Totals
    views: dict[str, pd.DataFrame]  # Each has a `name` column.


@dataclass
class Choice:
    view: str
    order: Measure = Measure.LATENCY


def summarise(profile: Profile) -> Summary:
    rows = tabulate(profile, ["line", "function", "dso", "symbol"])
    in_python, symbol = rows["line"] != NO_PYTHON, rows["symbol"]
    has_library = ~rows["dso"].str.startswith("[")
    in_library = symbol.where(~has_library, symbol + "  " + rows["dso"])
    names = {
        "lines": (rows["line"] + "  " + rows["function"]).where(in_python, in_library),
        "functions": (rows["function"] + "  " + rows["line"].str.replace(r":\d+$", "", regex=True)).where(
            in_python, in_library
        ),
        "symbols": in_library,
    }
    views = {view: summed_by(rows.assign(name=name), ["name"]) for view, name in names.items()}
    threads = thread_rows(profile)
    name = threads["tid"].astype(str) + " " + threads["comm"]
    views["threads"] = with_cores(threads.assign(name=name, spin_seconds=threads["spinning_seconds"]))

    totals, meta = totals_of([profile]), profile.recording.meta
    figures = [
        f"Last {format_duration(profile.wall_seconds)}",
        f"CPU {totals.cpu_seconds / profile.wall_seconds:.2f} cores",
        f"Spin {totals.spin_seconds / profile.wall_seconds:.2f}",
        f"Threads {len(threads):,}",
        f"{profile.sample_count:,} samples ({profile.backend} backend)",
    ]
    command = f"{meta.get('root_pid')}  {shlex.join(meta.get('command') or [])}"
    return Summary(command, "   ".join(figures), profile.warnings, totals, views)


def print_summary(console: Console, summary: Summary, choice: Choice) -> None:
    print_title(console, summary.command)
    print_title(console, summary.figures, style="")
    print_warnings(console, summary.warnings)
    print_table(console, [*_HEADERS, choice.view.capitalize()], _cells(summary, choice, _ROWS_IN_A_PIPE))
    console.line()


def screen(console: Console, summary: Summary | None, choice: Choice, is_paused: bool) -> RenderableType:
    body: RenderableType = _line("Collecting the first samples...")
    top = []
    if summary is not None:
        top = [_line(summary.command, "bold"), _line(summary.figures + "   Paused" * is_paused)]
        top += [_line(f"Warning: {warning}", "yellow") for warning in summary.warnings[:2]]
        body = _table(console, choice, _cells(summary, choice, max(console.height - len(top) - 3, 1)))
    keys = Text(no_wrap=True, overflow="crop")
    for key, view in VIEW_KEYS.items():
        keys.append(f"{key} {view}", "reverse" if view == choice.view else "").append("  ")
    keys.append(f"c by {'CPU' if choice.order == Measure.LATENCY else 'latency'}  p pause  q quit")
    layout = Layout()
    layout.split_column(*(Layout(line, size=1) for line in [*top, Text()]), Layout(body), Layout(keys, size=1))
    return layout


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def _cells(summary: Summary, choice: Choice, count: int) -> list[list[str]]:
    totals = summary.totals
    return [
        [
            format_percent(row["latency_seconds"], totals.latency_seconds),
            f"{row['latency_seconds']:.2f}",
            format_percent(row["cpu_seconds"], totals.cpu_seconds),
            f"{row['cpu_seconds']:.2f}",
            f"{row['cores']:.1f}" if row["latency_seconds"] > 0 else "-",
            row["name"],
        ]
        for row in sorted_rows(summary.views[choice.view], choice.order).head(count).to_dict("records")
    ]


def _table(console: Console, choice: Choice, rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="bold dim")
    sorted_by = "CPU" if choice.order == Measure.CPU else "Latency"
    for header in _HEADERS:
        table.add_column(Text(header, "reverse" if header == sorted_by else ""), justify="right", no_wrap=True)
    table.add_column(choice.view.capitalize(), no_wrap=True, max_width=max(console.width - _NUMBERS_COLUMNS, 8))
    for row in rows:
        table.add_row(*map(_line, row))
    return table
