"""Chooses the view that a report's flags ask for, and writes it as text, JSON or CSV."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from rich.console import Console

from perflat.analysis.core.profile import FrameType
from perflat.analysis.query.call_tree import call_tree
from perflat.analysis.query.folding import with_libraries_folded
from perflat.analysis.query.keys import DEFAULT_KEYS
from perflat.analysis.query.rows import Measure, has_critical_time, sorted_rows, tabulate
from perflat.analysis.query.stack_keys import LAYER_KEYS
from perflat.report.digest import Question
from perflat.report.selection import Selection
from perflat.report.terminal.call_tree import print_call_tree
from perflat.report.terminal.layers import layer_levels, print_layer_tree
from perflat.report.terminal.overview import overview_tables, print_overview
from perflat.report.terminal.tables import Layout, print_flat, print_header, print_hierarchy
from perflat.report.terminal.threads import print_threads, print_waits, wait_record
from perflat.report.writing.output import print_text, write_csv, write_json


@dataclass(frozen=True)
class View:
    keys: Sequence[str] = ()
    order: Measure = Measure.LATENCY
    may_reorder: bool = True  # Nobody asked for that order, so in text it yields to the measure to act on.
    children: bool = False
    hierarchy: bool = False
    tree: bool = False
    inverted: bool = False
    threads: bool = False
    unfold: bool = False  # In text, show the frames within libraries and each of a model's repeated blocks.
    percent_limit: float | None = None

    @property
    def is_overview(self) -> bool:
        return not (self.keys or self.children or self.hierarchy or self.tree or self.inverted or self.threads)

    @property
    def sort_keys(self) -> Sequence[str]:
        return self.keys or DEFAULT_KEYS

    def question(self, filters: Mapping[str, Collection[str | int]], output_format: str, is_one: bool) -> Question:
        """`is_one` says that the report is of one recording."""
        is_overview = self.is_overview and output_format == "text"
        keys = [] if self.tree or self.inverted or self.threads else self.sort_keys
        keys = Question().keys if is_overview and is_one else [] if is_overview else keys
        with_findings = is_one and (is_overview or output_format == "json")
        return Question(keys, filters, with_findings, self.threads, with_rank_times=is_overview and not is_one)


def report_rows(selection: Selection, view: View) -> pd.DataFrame:
    profiles = selection.profiles
    if view.threads:
        rows = pd.concat(
            each.threads.assign(rank=each.recording.meta["rank"]) if len(selection.digests) > 1 else each.threads
            for each in selection.digests
        )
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
    waits = {"waits": list(map(wait_record, selection.waits()))} if selection.question.tids else {}
    write_json(selection.summary() | waits | {"findings": selection.findings(), "rows": records})


def print_report(console: Console, selection: Selection, view: View) -> None:
    profiles = selection.profiles
    waits = selection.waits()
    print_header(console, selection)
    is_comparison = selection.question.with_rank_times and any(
        each.rank_times and len(each.rank_times.place) for each in selection.digests
    )
    if not (is_comparison or any(len(profile.charges) for profile in profiles) or (waits and view.threads)):
        console.line()
        nothing = "Nothing in the recording matches." if selection.question.filters else "Nothing was recorded."
        print_text(console, "It only waited, which took no share of the wall clock." if waits else nothing)
    elif is_comparison:
        from perflat.report.terminal.ranks import print_comparison

        print_comparison(console, selection.digests, selection.measure)
    elif view.is_overview:
        tables = overview_tables(profiles[0])
        print_overview(console, _layout(selection, view, tables), selection, tables[0])
    else:
        console.line()
        (_print_rows if view.unfold else _print_folded)(console, selection, view)
    print_waits(console, waits, show_all=view.percent_limit == 0)


def _layout(selection: Selection, view: View, tables: Sequence[pd.DataFrame]) -> Layout:
    """Critical time gets a column where some row's differs from its latency by more than the margin of error."""
    default_limit = 0.5 if view.is_overview or view.tree or view.inverted else 0.1
    limit = default_limit if view.percent_limit is None else view.percent_limit
    margin_seconds = selection.margin_points / 100 * selection.wall_seconds
    differs = has_critical_time(selection.profiles[0]) and any(
        ((rows[Measure.CRITICAL] - rows[Measure.LATENCY]).abs() > margin_seconds).any() for rows in tables
    )
    order = selection.measure if differs and view.may_reorder else view.order
    return Layout(selection.totals, order, limit, differs or order == Measure.CRITICAL)


def _print_folded(console: Console, selection: Selection, view: View) -> None:
    profiles = selection.profiles
    if view.tree or view.inverted:
        _print_rows(console, replace(selection, profiles=list(map(with_libraries_folded, profiles))), view)
        if any(frame.type == FrameType.PYTHON for profile in profiles for frame in profile.frames):
            print_text(console, "Calls within libraries are folded (--unfold shows them).", "dim")
        return
    if "layer" not in view.keys or "block" in view.keys:
        _print_rows(console, selection, view)
        return
    _print_rows(console, selection, replace(view, keys=["block" if key == "layer" else key for key in view.keys]))
    if any(frame.label and "*" in frame.label.pattern for profile in profiles for frame in profile.frames):
        print_text(console, "A * sums repeated blocks (--unfold shows each).", "dim")


def _print_rows(console: Console, selection: Selection, view: View) -> None:
    keys = view.sort_keys
    if view.hierarchy and len(keys) == 1 and keys[0] in LAYER_KEYS:
        levels = layer_levels(tabulate(selection.profiles, keys), keys[0])
        print_layer_tree(console, _layout(selection, view, levels), levels)
        return
    if view.hierarchy:
        levels = [tabulate(selection.profiles, keys[: depth + 1], view.children) for depth in range(len(keys))]
        print_hierarchy(console, _layout(selection, view, levels), levels, keys)
        return
    rows = report_rows(selection, view)
    layout = _layout(selection, view, [rows])
    if view.threads:
        print_threads(console, sorted_rows(rows, layout.order), view.percent_limit == 0, layout.has_critical_column)
    elif view.tree or view.inverted:
        print_call_tree(console, layout, rows)
    else:
        print_flat(console, layout, rows, keys)
