"""The calls of operators, nested as their framework's own profiler would nest them."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Labels, lookup
from perflat.analysis.core.intervals import without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.nesting import NO_CALL, Axis, Nest, Stretches, per_call
from perflat.analysis.marks.region_calls import probe_axis, read_operator_rows, text_labels
from perflat.recording.events import OperatorKind


@dataclass(frozen=True)
class OperatorCalls:
    """The calls that overlap the profile's time, cut to it."""

    axis: Axis
    nest: Nest
    name: Labels
    node: Labels  # Empty where the framework has no graph.
    shapes: Labels
    flops: Floats  # With those of the calls inside.
    self_bytes: Floats
    is_placed: bool  # Whether some calls' starts are inferred.
    gaps: Stretches  # Each stretch's `call` is a code of `gap_names`.
    gap_names: list[str]
    graph_runs: Stretches  # Each stretch's `call` numbers its graph.
    loose_position: Ints  # Where memory was allocated or freed outside any operator.
    loose_bytes: Floats


def read_operators(profile: Profile) -> OperatorCalls:
    axis = probe_axis(profile)
    records, start, end = read_operator_rows(axis, profile.probes.operators)
    texts = profile.probes.texts if len(records) else {}
    kind = records["kind"]

    def stretches_of(wanted: OperatorKind, values: Ints) -> Stretches:
        rows, starts, ends = without_overlap(start[kind == wanted], end[kind == wanted])
        return Stretches(starts, ends, values[rows], values[rows])

    rows = np.flatnonzero((kind == OperatorKind.OPERATOR) | (kind == OperatorKind.PLACED_OPERATOR))
    nest = Nest.by_containment(start[rows], end[rows])
    flops = nest.totals_unless_given(records["flops"][rows].astype(np.float64))
    kept_as = _merge_redispatches(nest, records["name"][rows], records["node"][rows])
    is_kept = kept_as == np.arange(len(rows))
    new_row = (np.cumsum(is_kept) - 1)[kept_as]
    calls = records[rows[is_kept]]
    gap_names = text_labels(records["name"][kind == OperatorKind.GAP], texts)
    return OperatorCalls(
        axis=axis,
        nest=Nest(nest.start[is_kept], nest.end[is_kept], lookup(new_row, nest.parent[is_kept], NO_CALL)),
        name=text_labels(calls["name"], texts),
        node=text_labels(calls["node"], texts),
        shapes=text_labels(calls["shapes"], texts),
        flops=flops[is_kept],
        self_bytes=per_call(new_row, records["self_bytes"][rows], len(calls)),
        is_placed=bool((kind == OperatorKind.PLACED_OPERATOR).any()),
        gaps=stretches_of(OperatorKind.GAP, gap_names.codes),
        gap_names=list(map(str, gap_names.values)),
        graph_runs=stretches_of(
            OperatorKind.RUN, np.unique(records["node"][kind == OperatorKind.RUN], return_inverse=True)[1]
        ),
        loose_position=start[kind == OperatorKind.MEMORY],
        loose_bytes=records["self_bytes"][kind == OperatorKind.MEMORY].astype(np.float64),
    )


def _merge_redispatches(nest: Nest, name: Ints, node: Ints) -> Ints:
    """An operator whose only child has its own name passed the call on. torch counts the two as one."""
    children = per_call(nest.parent, np.ones(len(nest)), len(nest))
    kept_as = np.arange(len(nest))
    for calls in nest.levels[1:]:
        parent = nest.parent[calls]
        is_same = (name[calls] == name[parent]) & (node[calls] == node[parent]) & (children[parent] == 1)
        kept_as[calls[is_same]] = kept_as[parent[is_same]]
    return kept_as
