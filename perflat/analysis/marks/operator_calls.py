"""The calls of operators, nested as their framework's own profiler would nest them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Labels, lookup
from perflat.analysis.core.intervals import Window, without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.marked_rows import MarkedRows
from perflat.analysis.marks.nesting import NO_CALL, Nest, Stretches, per_call
from perflat.analysis.marks.region_calls import read_operator_rows, text_labels
from perflat.analysis.marks.replays import Marks, marks_of
from perflat.analysis.marks.sight import Calls, Sight
from perflat.recording.events import OperatorKind
from perflat.recording.file import Records


@dataclass(frozen=True)
class OperatorCalls(Calls):
    """A call's FLOPs and bytes count in the window in which it ends."""

    name: Labels
    node: Labels  # Empty where the framework has no graph.
    shapes: Labels
    flops: Floats  # With those of the calls inside.
    self_bytes: Floats
    is_placed: bool  # Whether some calls' starts are inferred.
    uncut_gaps: Stretches  # Each stretch's `call` is a code of `gap_names`.
    gap_names: list[str]
    graph_runs: Stretches  # Not cut. Each stretch's `call` stands for its graph.
    loose_position: Ints  # Where memory was allocated or freed outside any operator.
    loose_bytes: Floats

    @cached_property
    def uncut_stretches(self) -> Stretches:
        return self.uncut.stretches()

    @cached_property
    def stretches(self) -> Stretches:
        return self.sight.cut_stretches(self.uncut_stretches)

    @cached_property
    def gaps(self) -> Stretches:
        return self.sight.cut_stretches(self.uncut_gaps)


def read_operators(profile: Profile) -> OperatorCalls:
    return operators_in(marks_of(profile))


def operators_in(marks: Marks) -> OperatorCalls:
    return marks.replayed(_replay)


def _replay(marked: MarkedRows, sight: Sight) -> OperatorCalls:
    records, start, end = read_operator_rows(sight.whole_axis, marked.operators(sight.reach))
    texts = marked.texts if len(records) else {}
    kind = records["kind"]

    def stretches_of(wanted: OperatorKind, values: Ints) -> Stretches:
        rows, starts, ends = without_overlap(start[kind == wanted], end[kind == wanted])
        return Stretches(starts, ends, values[rows], values[rows])

    rows = np.flatnonzero((kind == OperatorKind.OPERATOR) | (kind == OperatorKind.PLACED_OPERATOR))
    found = Calls(sight, nest := Nest.by_containment(start[rows], end[rows]))
    flops = nest.totals_unless_given(records["flops"][rows].astype(np.float64), found.ends_here)
    kept_as = _merge_redispatches(marked, found, records, rows)
    is_kept = kept_as == np.arange(len(rows))
    new_row = (np.cumsum(is_kept) - 1)[kept_as]
    calls, is_loose = rows[is_kept], (kind == OperatorKind.MEMORY) & sight.holds(start)
    gap_names = text_labels(records["name"][kind == OperatorKind.GAP], texts)
    return OperatorCalls(
        sight=sight,
        uncut=Nest(nest.start[is_kept], nest.end[is_kept], lookup(new_row, nest.parent[is_kept], NO_CALL)),
        name=text_labels(records["name"][calls], texts),
        node=text_labels(records["node"][calls], texts),
        shapes=text_labels(records["shapes"][calls], texts),
        flops=flops[is_kept],
        self_bytes=per_call(new_row, records["self_bytes"][rows] * found.ends_here, len(calls)),
        is_placed=bool((kind == OperatorKind.PLACED_OPERATOR).any()),
        uncut_gaps=stretches_of(OperatorKind.GAP, gap_names.codes),
        gap_names=list(map(str, gap_names.values)),
        graph_runs=stretches_of(OperatorKind.RUN, records["node"][kind == OperatorKind.RUN].astype(np.int64)),
        loose_position=sight.cut(start[is_loose]),
        loose_bytes=records["self_bytes"][is_loose].astype(np.float64),
    )


def _merge_redispatches(marked: MarkedRows, calls: Calls, records: Records, rows: Ints) -> Ints:
    """An operator whose only child has its own name passed the call on. torch counts the two as one."""
    nest, reach, name, node = calls.uncut, calls.sight.reach, records["name"][rows], records["node"][rows]
    parent, children = nest.parent, per_call(nest.parent, np.ones(len(nest)), len(nest))
    is_same = (parent != NO_CALL) & (name == name[parent]) & (node == node[parent]) & (children[parent] == 1)
    start_ns, end_ns = calls.start_ns, calls.end_ns
    is_partly_seen = (start_ns < reach.start_ns) | (end_ns > reach.end_ns)
    for call in np.flatnonzero(is_same & is_partly_seen[parent]).tolist():
        outer, inner = (Window(int(start_ns[row]), int(end_ns[row])) for row in (parent[call], call))
        is_same[call] = not marked.has_operator_around(int(records["tid"][rows[call]]), outer, inner)
    kept_as = np.arange(len(nest))
    for level in nest.levels[1:]:
        merged = level[is_same[level]]
        kept_as[merged] = kept_as[parent[merged]]
    return kept_as
