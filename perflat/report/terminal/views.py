"""Chooses the view that a report's flags ask for, and writes it as text, JSON or CSV."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from rich.console import Console

from perflat.analysis.query.call_tree import call_tree
from perflat.analysis.query.keys import DEFAULT_KEYS
from perflat.analysis.query.rows import Measure, sorted_rows, tabulate
from perflat.analysis.query.thread_times import thread_rows
from perflat.report.selection import Selection
from perflat.report.terminal.call_tree import print_call_tree
from perflat.report.terminal.overview import print_overview
from perflat.report.terminal.tables import Layout, print_flat, print_header, print_hierarchy
from perflat.report.terminal.threads import print_threads
from perflat.report.writing.output import print_text, write_csv, write_json


@dataclass(frozen=True)
class View:
    keys: Sequence[str] = ()
    order: Measure = Measure.LATENCY
    children: bool = False
    hierarchy: bool = False
    tree: bool = False
    inverted: bool = False
    threads: bool = False
    percent_limit: float | None = None

    @property
    def is_overview(self) -> bool:
        return not (self.keys or self.children or self.hierarchy or self.tree or self.inverted or self.threads)

    @property
    def sort_keys(self) -> Sequence[str]:
        return self.keys or DEFAULT_KEYS


def report_rows(selection: Selection, view: View) -> pd.DataFrame:
    profiles = selection.profiles
    if view.threads:
        tables = []
        for profile in profiles:
            rows = thread_rows(profile)
            rows = rows[rows.index.isin(profile.charges.thread)] if selection.is_filtered else rows
            tables.append(rows.assign(rank=profile.recording.meta["rank"]) if len(profiles) > 1 else rows)
        rows = pd.concat(tables)
    elif view.tree or view.inverted:
        rows = call_tree(profiles, view.inverted)
    else:
        rows = tabulate(profiles, view.sort_keys, view.children)
    return sorted_rows(rows, view.order)


def write_data(selection: Selection, view: View, output_format: str) -> None:
    rows = report_rows(selection, view)
    records = rows.to_dict("records")
    if output_format == "csv":
        write_csv(list(rows.columns), records)
        return
    write_json(selection.summary() | {"findings": selection.findings(), "rows": records})


def print_report(console: Console, selection: Selection, view: View) -> None:
    default_limit = 0.5 if view.is_overview or view.tree or view.inverted else 0.1
    limit = default_limit if view.percent_limit is None else view.percent_limit
    layout = Layout(selection.totals, view.order, limit)
    print_header(console, selection)
    if not any(len(profile.charges) for profile in selection.profiles):
        console.line()
        print_text(console, "Nothing in the recording matches." if selection.is_filtered else "Nothing was recorded.")
    elif view.is_overview and len(selection.profiles) > 1:
        from perflat.report.terminal.ranks import print_comparison

        print_comparison(console, selection.profiles)
    elif view.is_overview:
        print_overview(console, layout, selection)
    else:
        console.line()
        _print_rows(console, layout, selection, view)


def _print_rows(console: Console, layout: Layout, selection: Selection, view: View) -> None:
    keys = view.sort_keys
    if view.threads:
        print_threads(console, report_rows(selection, view), show_all=view.percent_limit == 0)
    elif view.tree or view.inverted:
        print_call_tree(console, layout, report_rows(selection, view))
    elif view.hierarchy:
        levels = [tabulate(selection.profiles, keys[: depth + 1], view.children) for depth in range(len(keys))]
        print_hierarchy(console, layout, levels, keys)
    else:
        print_flat(console, layout, report_rows(selection, view), keys)
