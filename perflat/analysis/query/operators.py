"""The tables of operators, and the `op` sort key."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Labels, Mask, group_rows, lookup, ratio, sum_by
from perflat.analysis.core.intervals import overlaps, without_overlap
from perflat.analysis.core.profile import Kind, Profile
from perflat.analysis.core.waits import Legs
from perflat.analysis.marks.call_samples import CpuTime, calls_of_charges, cpu_time, cut_at_edges
from perflat.analysis.marks.nesting import NO_CALL, Stretches, per_call
from perflat.analysis.marks.on_path import OnPath
from perflat.analysis.marks.operator_calls import OperatorCalls, read_operators
from perflat.analysis.marks.operator_nodes import NO_RUN, place_calls
from perflat.analysis.marks.region_calls import read_regions
from perflat.analysis.query.narrowing import paths_of_calls
from perflat.analysis.query.regions import chosen_calls
from perflat.analysis.query.stack_keys import stack_labels

OUTSIDE = "[outside any operator]"
VIEWS = ("name", "shape", "order", "top", "type")
HOW_TO_COLLECT = (
    "Record with `perflat record --ops -- python SCRIPT`. It reads PyTorch, ONNX Runtime's InferenceSession and "
    "LiteRT's Interpreter, unless Python is run with -I, -E or -S."
)


def operator_labels(profile: Profile) -> Labels:
    """Each charge's innermost operator."""
    operators = read_operators(profile)
    (codes, names), gap_names = operators.name, operators.gap_names
    gap = calls_of_charges(profile, operators.gaps)
    otherwise = len(names) + np.where(gap == NO_CALL, len(gap_names), gap)
    call = calls_of_charges(profile, operators.nest.stretches())
    return Labels(np.where(call == NO_CALL, otherwise, lookup(codes, call, 0)), [*names, *gap_names, OUTSIDE])


def cut_at_operators(profile: Profile) -> Profile:
    """Split the waits that cross an operator's edge. Do this before labelling by operator."""
    operators = read_operators(profile)
    nest, gaps = operators.nest, operators.gaps
    return cut_at_edges(profile, operators.axis, np.append(nest.start, gaps.start), np.append(nest.end, gaps.end))


def operator_table(
    profile: Profile, view: str = "name", within: str | None = None, skip_calls: int = 0
) -> pd.DataFrame:
    return OperatorTables(profile, within, skip_calls).view(view)


@dataclass(frozen=True)
class _Scope:
    """The time that the operators and the outside row divide between them."""

    start: Ints
    end: Ints
    is_kept: Mask  # Per operator call.
    words: str
    path: Legs  # The run's critical path, or those of the chosen region's calls.


class OperatorTables:
    """Every view of one profile's operators. In each, `self_seconds` adds up to the same time."""

    def __init__(self, profile: Profile, within: str | None = None, skip_calls: int = 0) -> None:
        self.profile = profile
        self.calls = read_operators(profile)
        self._scope = _find_scope(profile, self.calls, within, skip_calls)
        self.outside_words = self._scope.words
        self._count = len(self.calls.nest)
        # The time outside operators goes through the same arithmetic, as calls numbered after the real ones.
        self._other_names = [*self.calls.gap_names, OUTSIDE]
        self.outside_call = self._count + len(self.calls.gap_names)
        self.stretches = self._divide_time()
        self._self_seconds = self._per_call(self.stretches.call, (self.stretches.end - self.stretches.start) / 1e9)

    @property
    def is_empty(self) -> bool:
        return not self._scope.is_kept.any()

    def view(self, view: str) -> pd.DataFrame:
        """One of VIEWS. The last three show outermost calls only, each with all that it called."""
        rows = self._by_name(view == "shape") if view in ("name", "shape") else self._by_node(view)
        whole = np.full(len(rows), rows["self_seconds"].sum())
        rows.insert(list(rows).index("avg_seconds") + 1, "share", ratio(rows["self_seconds"].to_numpy(), whole))
        if view != "order":
            rows = rows.sort_values("self_seconds", ascending=False, kind="stable", ignore_index=True)
        rows.insert(list(rows).index("share") + 1, "cumulative_share", rows["share"].cumsum())
        return rows.iloc[:0] if self.is_empty else rows

    def _by_name(self, with_shapes: bool) -> pd.DataFrame:
        calls, kept = self.calls, np.flatnonzero(self._scope.is_kept)
        keys = {"op": calls.name, "shapes": calls.shapes} if with_shapes else {"op": calls.name}
        group, example = group_rows(*(labels.codes[kept] for labels in keys.values()))
        labels = {key: _texts(labels, kept[example]) for key, labels in keys.items()}
        return self._measured(labels, kept, group, is_folded=False)

    def _by_node(self, view: str) -> pd.DataFrame:
        calls = self.calls
        kept = np.flatnonzero(self._scope.is_kept & (calls.nest.parent == NO_CALL))
        places = place_calls(calls, kept)
        # Calls that belong to no run, such as those that build the model, come last.
        in_time = np.lexsort((calls.axis.seconds_at(calls.nest.start[kept]), places.run == NO_RUN))
        kept, places = kept[in_time], places.take(in_time)
        node = pd.factorize(places.node)[0]
        first = np.unique(node, return_index=True)[1]
        runs = np.bincount(node[group_rows(node, places.run)[1]], minlength=len(first))
        seconds_per_run = ratio(sum_by(node, calls.nest.seconds[kept], len(first)), runs)
        if view == "type":
            kind, example = group_rows(calls.name.codes[kept[first]])
            columns = {
                "op": _texts(calls.name, kept[first[example]]),
                "nodes": np.bincount(kind, minlength=len(example)),
                "seconds_per_run": sum_by(kind, seconds_per_run, len(example)),
            }
            return self._measured(columns, kept, kind[node], is_folded=True)
        steps = [f"#{step + 1}" if step >= 0 else "" for step in places.step[first].tolist()]
        start_seconds = ratio(sum_by(node, places.offset_ns / 1e9, len(first)), np.bincount(node, minlength=len(first)))
        columns = {
            "op": _texts(calls.name, kept[first]),
            "node": _texts(calls.node, kept[first]) + np.array(steps, object),
            "shapes": _texts(calls.shapes, kept[first]),
            "start_seconds": np.where(places.run[first] == NO_RUN, np.nan, start_seconds),
            "first_seconds": calls.nest.seconds[kept[first]],
        }
        return self._measured(columns, kept, node, is_folded=True)

    def _measured(self, columns: dict[str, np.ndarray], kept: Ints, group: Ints, is_folded: bool) -> pd.DataFrame:
        """Adds the figures of each group of calls to its columns, and the rows for the rest of the time."""
        groups, others = len(columns["op"]), len(self._other_names)
        group_of = np.full(self._count + others, NO_CALL)
        group_of[kept], group_of[self._count :] = group, groups + np.arange(others)

        def summed(values: Floats) -> Floats:
            return per_call(group_of, values, groups + others)

        rows = pd.DataFrame({name: _padded(values, others) for name, values in columns.items()})
        rows.loc[groups:, "op"] = self._other_names
        calls = summed(np.append(np.ones(self._count), np.zeros(others)))
        total_seconds, total_bytes = (
            summed(self._totals(self._self_seconds)),
            summed(self._totals(self._self_bytes)),
        )
        flops = summed(np.append(self.calls.flops, np.zeros(others)))
        rows["calls"] = calls.astype(np.int64)
        rows["total_seconds"] = total_seconds
        rows["self_seconds"] = total_seconds if is_folded else summed(self._self_seconds)
        rows["avg_seconds"] = ratio(total_seconds, calls, np.nan)
        rows["total_bytes"] = total_bytes.astype(np.int64)
        rows["self_bytes"] = (total_bytes if is_folded else summed(self._self_bytes)).astype(np.int64)
        rows["flops_per_second"] = ratio(flops, total_seconds * (flops > 0), np.nan)
        rows["cores"] = ratio(np.maximum(summed(self._totals(self._cpu.useful_seconds)), 0), total_seconds, np.nan)
        rows["spin_seconds"] = summed(self._totals(self._cpu.spin_seconds))
        rows["kernel"] = pd.Series(self._top_kernels(group_of, len(rows)), dtype=object)
        rows["critical_seconds"] = summed(self._critical_seconds)
        return rows[(calls > 0) | (total_seconds > 0) | (rows.index == len(rows) - 1)].reset_index(drop=True)

    def _per_call(self, call: Ints, values: Floats) -> Floats:
        return per_call(call, values, self._count + len(self._other_names))

    def _totals(self, own: Floats) -> Floats:
        return np.append(self.calls.nest.totals(own[: self._count]), own[self._count :])

    def between(self, inside: Stretches, start: Ints, end: Ints) -> Stretches:
        """What the operators' stretches leave of these, as calls numbered after the real ones."""
        gaps = self.calls.gaps
        free = overlaps(start, end, *_complement(inside))
        in_gap = overlaps(free.start, free.end, gaps.start, gaps.end)
        outside = overlaps(free.start, free.end, *_complement(gaps))
        other = np.append(self._count + gaps.call[in_gap.target], np.full(len(outside.start), self.outside_call))
        return Stretches(np.append(in_gap.start, outside.start), np.append(in_gap.end, outside.end), other, other)

    def _divide_time(self) -> Stretches:
        """The stretches of the operators, and those of the scope that lie between them."""
        inside, scope = self.calls.nest.stretches(), self._scope
        between = self.between(inside, scope.start, scope.end)
        everything = Stretches.concatenate([inside.take(scope.is_kept[inside.call]), between])
        return everything.take(np.argsort(everything.start, kind="stable"))

    @cached_property
    def _self_bytes(self) -> Floats:
        loose = self._per_call(self.stretches.at(self.calls.loose_position), self.calls.loose_bytes)
        return np.append(self.calls.self_bytes + loose[: self._count], loose[self._count :])

    @cached_property
    def _critical_seconds(self) -> Floats:
        """Of each call with those inside it, as for a region."""
        on_path, nest = OnPath(self.profile, self._scope.path), self.calls.nest
        between = self._per_call(self.stretches.call, on_path.seconds(self.stretches.start, self.stretches.end))
        own = np.append(on_path.seconds(nest.start, nest.end), between[self._count :])
        return own + self.critical_on_gpu()

    def critical_on_gpu(self) -> Floats:
        """Of the kernels that each call launched, what is on the path after the call has returned."""
        nest, window = self.calls.nest, self.calls.axis.window
        charges = self.profile.charges.take(self.profile.charges.kind == Kind.GPU)
        call = self.stretches.at(window.key(charges.owner, charges.instant_ns))
        seconds = self._per_call(np.where(call >= self._count, call, NO_CALL), charges.critical_seconds)
        start, end = window.key(charges.owner, charges.start_ns), window.key(charges.owner, charges.end_ns)
        for rows, calls in nest.with_ancestors(np.where(call < self._count, call, NO_CALL)):
            later = np.clip(ratio(end[rows] - nest.end[calls], end[rows] - start[rows]), 0, 1)
            seconds += self._per_call(calls, charges.critical_seconds[rows] * later)
        return seconds

    @cached_property
    def _cpu(self) -> CpuTime:
        return cpu_time(self.profile, self.stretches, self._count + len(self._other_names))

    def _top_kernels(self, group_of: Ints, groups: int) -> list[str]:
        """For each group, the native function with the most useful CPU time, within it or its callees."""
        charges = self.profile.charges
        call = np.where(charges.kind == Kind.NATIVE, calls_of_charges(self.profile, self.stretches), NO_CALL)
        symbols = stack_labels(self.profile, "symbol")
        others = np.flatnonzero(call >= self._count)
        pairs = [
            (others, call[others]),
            *self.calls.nest.with_ancestors(np.where(call < self._count, call, NO_CALL)),
        ]
        charge, call = (np.concatenate(parts) for parts in zip(*pairs, strict=True))
        charge, group = charge[group_of[call] != NO_CALL], group_of[call][group_of[call] != NO_CALL]
        symbol = symbols.codes[charges.stack[charge]]
        pair, example = group_rows(group, symbol)
        kernels = [""] * groups
        for row in example[np.argsort(sum_by(pair, charges.cpu_seconds[charge], len(example)), kind="stable")].tolist():
            kernels[group[row]] = str(symbols.values[symbol[row]])
        return kernels


def _find_scope(profile: Profile, operators: OperatorCalls, within: str | None, skip_calls: int) -> _Scope:
    regions, nest, axis = read_regions(profile), operators.nest, operators.axis
    region_of = regions.stretches.at(nest.start[nest.outermost()])
    is_kept, path = np.ones(len(nest), bool), profile.path
    if within is not None:
        is_chosen = regions.nest.inside(chosen_calls(regions, within, skip_calls))
        is_kept, words = lookup(is_chosen, region_of, False), f"within the region {within}"
        path = paths_of_calls(profile, regions.axis, regions.stretches, is_chosen)
    elif (region_of != NO_CALL).any():
        holders = regions.nest.outermost()[region_of[region_of != NO_CALL]]
        is_chosen = regions.nest.inside(np.isin(regions.name.codes, regions.name.codes[holders]))
        words = "within the regions that run operators"
    else:
        threads = np.unique(axis.thread_at(nest.start))
        start, end = (axis.window.key(threads, edge_ns) for edge_ns in axis.lifetimes_ns(threads))
        return _Scope(*without_overlap(start, end)[1:], is_kept, "on the threads that run operators", path)
    chosen = regions.stretches.take(lookup(is_chosen, regions.stretches.waiting_call, False))
    return _Scope(chosen.start, chosen.end, is_kept, words, path)


def _complement(stretches: Stretches) -> tuple[Ints, Ints]:
    return np.append(-1, stretches.end), np.append(stretches.start, np.iinfo(np.int64).max)


def _texts(labels: Labels, calls: Ints) -> np.ndarray:
    texts: np.ndarray = np.array(labels.values, object)[labels.codes[calls]]
    return texts


def _padded(values: np.ndarray, count: int) -> pd.Series:
    blank = {"O": "", "f": np.nan}.get(values.dtype.kind, 0)
    return pd.Series(np.append(values, np.full(count, blank, values.dtype)), dtype=values.dtype)
