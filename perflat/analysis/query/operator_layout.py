"""The rows of the views that follow a model's order. They come from all outermost calls of the run."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, Labels, group_rows, lookup, ratio, sum_by
from perflat.analysis.marks.nesting import NO_CALL, Stretches
from perflat.analysis.marks.operator_calls import operators_in
from perflat.analysis.marks.operator_nodes import NO_RUN, OutermostCalls, place_calls
from perflat.analysis.marks.replays import Marks
from perflat.analysis.query.operator_scope import kept_calls


@dataclass(frozen=True)
class Layout:
    columns: dict[str, np.ndarray]  # What is known of each row without the samples.
    start: Ints  # Of each outermost call, on the whole's axis.
    row: Ints

    def rows_of(self, start: Ints) -> Ints:
        """For some of those calls, in order. Calls of no length can share a start."""
        call = np.searchsorted(self.start, start) + np.arange(len(start)) - np.searchsorted(start, start)
        call[call >= len(self.start)] = -1
        return np.where(lookup(self.start, call, -1) == start, lookup(self.row, call, NO_CALL), NO_CALL)


def find_layout(marks: Marks, is_by_type: bool, within: str | None, skip_calls: int) -> Layout:
    return marks.of_whole(_layouts, within, skip_calls)[is_by_type]


def _layouts(parts: Iterable[Marks], within: str | None, skip_calls: int) -> tuple[Layout, Layout]:
    """By node, and by type."""
    codes: dict[str | int, int] = {}
    found, graph_runs = [], []
    for marks in parts:
        found.append(_outermost(marks, within, skip_calls, codes))
        runs, axis = operators_in(marks).graph_runs, marks.sight.whole_axis
        graph_runs.append(runs.take(marks.sight.holds(runs.start)))
    calls, runs = OutermostCalls.concatenate(found), Stretches.concatenate(graph_runs)
    del found, marks
    for table in (calls, runs):
        table.reorder(np.argsort(table.start, kind="stable"))
    places, texts = place_calls(axis, calls, runs), np.array(list(codes), object)

    # Calls that belong to no run, such as those that build the model, come last.
    in_time = np.lexsort((axis.time_ns_at(calls.start), places.run == NO_RUN))
    first = in_time[np.sort(np.unique(places.node[in_time], return_index=True)[1])]
    node, count = np.argsort(places.node[first]).astype(np.int32)[places.node], len(first)
    del in_time
    start_seconds = ratio(sum_by(node, places.offset_ns, count) / 1e9, np.bincount(node, minlength=count))
    steps = [f"#{step + 1}" if step >= 0 else "" for step in places.step[first].tolist()]
    by_node = {
        "op": texts[calls.name[first]],
        "node": texts[calls.node[first]] + np.array(steps, object),
        "shapes": texts[calls.shapes[first]],
        "start_seconds": np.where(places.run[first] == NO_RUN, np.nan, start_seconds),
        "first_seconds": calls.seconds[first],
    }
    run_count = np.bincount(node[group_rows(node, places.run)[1]], minlength=count)
    kind, names = pd.factorize(calls.name[first])
    by_type = {
        "op": texts[names],
        "nodes": np.bincount(kind, minlength=len(names)),
        "seconds_per_run": sum_by(kind, ratio(sum_by(node, calls.seconds, count), run_count), len(names)),
    }
    return Layout(by_node, calls.start, node), Layout(by_type, calls.start, kind.astype(np.int32)[node])


def _outermost(marks: Marks, within: str | None, skip_calls: int, codes: dict[str | int, int]) -> OutermostCalls:
    """Those that begin in this part. `codes` numbers the texts of all parts."""
    calls = operators_in(marks)
    rows = np.flatnonzero(kept_calls(marks, within, skip_calls) & (calls.uncut.parent == NO_CALL) & calls.begins_here)

    def coded(labels: Labels) -> Ints:
        return np.array([codes.setdefault(text, len(codes)) for text in labels.values], np.int32)[labels.codes[rows]]

    name, node, shapes = map(coded, (calls.name, calls.node, calls.shapes))
    return OutermostCalls(
        calls.uncut.start[rows], calls.uncut.seconds[rows], name, node, shapes, node == codes.get("", -1)
    )
