"""The report that needs no flags."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from rich.console import Console

from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.query.filters import only
from perflat.analysis.query.imports import in_library_import
from perflat.analysis.query.rows import tabulate
from perflat.analysis.query.stack_keys import NO_LAYER, NO_PYTHON, deciding_nodes, own_nodes, python_nodes
from perflat.report.selection import Selection
from perflat.report.terminal.tables import Layout, Line, print_lines, summed_by
from perflat.report.writing.output import print_heading, print_items, print_text

_TOP_LINES = 10
_TOP_BENEATH = 3
_TOP_OWN_LINES = 8
_TOP_LAYERS = 6
_LEVELS_LISTED = 16
_LIBRARY_SHARE = 0.2
_ABI_TAG = re.compile(r"\.cpython-[\w-]+(?=\.so\+)")  # It doubles the length of a stripped function's name.


def overview_tables(profile: Profile) -> list[pd.DataFrame]:
    """The rows that the overview is made of, and its sums of them by kind and by line."""
    # The lines of importlib, and those of each module that it runs, say less than the package does.
    keys = ["kind", "dso", "symbol"]
    is_import = in_library_import(profile)[profile.charges.stack]
    imports = tabulate(only(profile, is_import), [*keys, "import"])
    titles = imports.pop("import").map(lambda name: name if name.startswith("[") else f"import {name}")
    rows = tabulate(only(profile, ~is_import), [*keys, "line", "function"])
    if len(imports):
        rows = pd.concat([rows, imports.assign(line=titles, function=titles)], ignore_index=True)
    return [rows, summed_by(rows, ["kind"]), summed_by(rows, ["line"])]


def print_overview(console: Console, layout: Layout, selection: Selection, rows: pd.DataFrame) -> None:
    (profile,) = selection.profiles
    if found := selection.findings():
        print_heading(console, "Findings")
        print_items(console, "-", found, names=selection.names())

    if (rows["line"] != NO_PYTHON).any():
        _print_own_lines(console, layout, profile)
        _print_layers(console, layout, profile)
        print_heading(console, "Top Python lines")
        print_lines(console, layout, ["Line, and what ran beneath it"], list(_python_lines(layout, rows)))
    else:
        print_heading(console, "Top functions")
        top = layout.top(tabulate(profile, ["comm", "symbol"]), 2 * _TOP_LINES)
        lines = [Line(row, [row["comm"], row["symbol"]]) for row in top.to_dict("records")]
        print_lines(console, layout, ["Comm", "Symbol"], lines)

    print_heading(console, "By kind")
    kinds = layout._replace(percent_limit=0.05).shown(summed_by(rows, ["kind"]))
    print_lines(console, layout, ["Kind"], [Line(row, [row["kind"]]) for row in kinds.to_dict("records")])

    print_heading(console, "Parallelism")
    by_latency = layout._replace(has_critical_column=False)  # The levels are what latency is shared by.
    print_lines(console, by_latency, ["CPUs doing useful work"], _levels(by_latency, profile))
    console.line()
    if layout.has_critical_column:
        print_text(console, "Critical time is what held the run up. Speeding a row up saves at most that.", "dim")
    print_text(console, "More: --tree, --threads, --children, --sort KEYS, or `perflat view`.", "dim")


def _python_lines(layout: Layout, rows: pd.DataFrame) -> Iterator[Line]:
    outside = rows["kind"].map(lambda kind: "[idle pool threads]" if kind == "spin" else "[outside any Python line]")
    titles = (rows["function"] + "  " + rows["line"]).where(rows["function"] != rows["line"], rows["line"])
    rows = rows.assign(title=titles.where(rows["line"] != NO_PYTHON, outside))
    for line in layout.top(summed_by(rows, ["title"]), _TOP_LINES).to_dict("records"):
        yield Line(line, [line["title"]], "bold")
        own = rows[(rows["title"] == line["title"]) & (rows["dso"] != "[python]") & (rows["symbol"] != line["title"])]
        for row in layout.top(summed_by(own, ["symbol", "kind"]), _TOP_BENEATH).to_dict("records"):
            symbol = _ABI_TAG.sub("", row["symbol"])
            is_plain = row["kind"] == "native" or symbol.startswith("[")
            yield Line(row, ["  " + symbol + ("" if is_plain else f"  ({row['kind']})")])


def _print_own_lines(console: Console, layout: Layout, profile: Profile) -> None:
    """Where the top lines are inside libraries, users still need to know which of their own calls led there."""
    charges, own = profile.charges, own_nodes(profile)
    in_library = ((own != ROOT) & (own != python_nodes(profile)))[charges.stack]
    seconds = max(charges.latency_seconds[in_library].sum(), charges.critical_seconds[in_library].sum())
    if seconds < _LIBRARY_SHARE * layout.totals.latency_seconds:
        return
    rows = tabulate(replace(profile, charges=replace(charges, stack=own[charges.stack])), ["line", "function"])
    top = layout.top(rows[rows["line"] != NO_PYTHON], _TOP_OWN_LINES)
    print_heading(console, "Your own lines, with the libraries that they call")
    lines = [Line(row, [f"{row['function']}  {row['line']}"]) for row in top.to_dict("records")]
    print_lines(console, layout, ["Line"], lines)


def _print_layers(console: Console, layout: Layout, profile: Profile) -> None:
    if not deciding_nodes(profile, "block").any():
        return
    rows = tabulate(profile, ["block"])
    if len(top := layout.top(rows[rows["block"] != NO_LAYER], _TOP_LAYERS)):
        print_heading(console, "Top layers, with repeated blocks summed")
        print_lines(console, layout, ["Layer"], [Line(row, [row["block"]]) for row in top.to_dict("records")])


def _levels(layout: Layout, profile: Profile) -> list[Line]:
    rows = tabulate(profile, ["parallelism"])
    if len(rows) > _LEVELS_LISTED:
        rows["parallelism"] = [1 << (level - 1).bit_length() if level else 0 for level in rows["parallelism"]]
        rows = summed_by(rows, ["parallelism"])
        names = {top: f"{top // 2 + 1}-{top}" for top in rows["parallelism"] if top > 2}
    else:
        names = {}
    names[0] = "0 (waiting)"
    rows = layout._replace(percent_limit=0.05).shown(rows).sort_values("parallelism")
    return [Line(row, [names.get(row["parallelism"], str(row["parallelism"]))]) for row in rows.to_dict("records")]
