"""The tables of operators, and the `op` sort key."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Labels, group_rows, lookup, ratio, sum_by
from perflat.analysis.core.intervals import overlaps
from perflat.analysis.core.profile import Kind, Profile
from perflat.analysis.gpu.streams import NO_LAUNCH
from perflat.analysis.marks.call_samples import calls_of_charges, cpu_time, cut_at_edges
from perflat.analysis.marks.nesting import NO_CALL, Stretches, per_call
from perflat.analysis.marks.on_path import OnPath, PathAcrossWindows
from perflat.analysis.marks.operator_calls import operators_in, read_operators
from perflat.analysis.marks.replays import marks_of
from perflat.analysis.query.keyed_sums import KeyedSums
from perflat.analysis.query.operator_layout import Layout, find_layout
from perflat.analysis.query.operator_scope import find_scope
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
    call = calls_of_charges(profile, operators.stretches)
    code, values = np.where(call == NO_CALL, otherwise, lookup(codes, call, 0)), [*names, *gap_names, OUTSIDE]
    # A stream owns the work whose launch is not known, which may well have been within an operator.
    code[(profile.charges.kind == Kind.GPU) & (profile.charges.owner == profile.charges.thread)] = len(values)
    return Labels(code, [*values, NO_LAUNCH.symbol])


def cut_at_operators(profile: Profile) -> Profile:
    """Split the waits that cross an operator's edge. Do this before labelling by operator."""
    operators = read_operators(profile)
    nest, gaps = operators.nest, operators.gaps
    return cut_at_edges(profile, operators.axis, np.append(nest.start, gaps.start), np.append(nest.end, gaps.end))


def operator_table(
    profile: Profile, view: str = "name", within: str | None = None, skip_calls: int = 0
) -> pd.DataFrame:
    return OperatorTables(profile, within, skip_calls).view(view)


class OperatorTables:
    """How one profile's operators divide its time. In each view, `self_seconds` adds up to the same."""

    def __init__(self, profile: Profile, within: str | None = None, skip_calls: int = 0) -> None:
        self.profile, self.marks = profile, marks_of(profile)
        self.calls = operators_in(self.marks)
        self.scope = find_scope(profile, self.marks, within, skip_calls)
        self._count = len(self.calls.nest)
        # The time outside operators goes through the same arithmetic, as calls numbered after the real ones.
        self.other_names = [*self.calls.gap_names, OUTSIDE]
        self.outside_call = self._count + len(self.calls.gap_names)
        self.uncut_stretches = self._divide_time()
        self.stretches = self.calls.sight.cut_stretches(self.uncut_stretches)

    @property
    def is_empty(self) -> bool:
        return not self.scope.is_kept.any()

    def view(self, view: str) -> pd.DataFrame:
        sums = OperatorSums(view, self.scope.within, self.scope.skip_calls)
        sums.add_tables(self)
        return sums.table()

    def figures(self) -> Iterator[tuple[str, Floats]]:
        """For each call, the others too, what adds up over windows."""
        calls, others = self.calls, np.zeros(len(self.other_names))
        yield "calls", np.append(calls.ends_here, others)
        yield "flops", np.append(calls.flops, others)
        self_ns = self._per_call(self.stretches.call, self.stretches.end - self.stretches.start)
        yield from (("self_ns", self_ns), ("total_ns", self._totals(self_ns)))
        loose = self._per_call(self.stretches.at(calls.loose_position), calls.loose_bytes)
        self_bytes = np.append(calls.self_bytes, others) + loose
        yield from (("self_bytes", self_bytes), ("total_bytes", self._totals(self_bytes)))
        cpu = cpu_time(self.profile, self.stretches, self._count + len(others))
        yield from (("useful", self._totals(cpu.useful_seconds)), ("spin", self._totals(cpu.spin_seconds)))

    def critical_seconds(self, of_calls: PathAcrossWindows, of_others: PathAcrossWindows) -> Floats:
        """Of each call with those inside it, as for a region."""
        on_path, sight, nest = OnPath(self.profile, self.scope.path), self.calls.sight, self.calls.uncut
        others = self.uncut_stretches.take(self.uncut_stretches.call >= self._count)
        seconds = self._per_call(others.call, of_others.seconds(on_path, sight, others.start, others.end))
        seconds[: self._count] = of_calls.seconds(on_path, sight, nest.start, nest.end)
        return seconds + self.critical_on_gpu()

    def _per_call(self, call: Ints, values: Floats | Ints) -> Floats:
        return per_call(call, values, self._count + len(self.other_names))

    def _totals(self, own: Floats) -> Floats:
        return np.append(self.calls.nest.totals(own[: self._count]), own[self._count :])

    def between(self, start: Ints, end: Ints) -> Stretches:
        """What the operators leave of these stretches of the whole's axis, as calls numbered after the real ones."""
        inside, gaps = self.calls.uncut_stretches, self.calls.uncut_gaps
        free = overlaps(start, end, *_complement(inside))
        in_gap = overlaps(free.start, free.end, gaps.start, gaps.end)
        outside = overlaps(free.start, free.end, *_complement(gaps))
        other = np.append(self._count + gaps.call[in_gap.target], np.full(len(outside.start), self.outside_call))
        return Stretches(np.append(in_gap.start, outside.start), np.append(in_gap.end, outside.end), other, other)

    def _divide_time(self) -> Stretches:
        """The stretches of the operators, and those of the scope that lie between them."""
        inside, scope = self.calls.uncut_stretches, self.scope
        between = self.between(scope.start, scope.end)
        everything = Stretches.concatenate([inside.take(scope.is_kept[inside.call]), between])
        return everything.take(np.argsort(everything.start, kind="stable"))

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

    def native_seconds(self, group_of: Ints) -> tuple[list[tuple[int, str]], Floats]:
        """For each group of calls and each native function, the useful CPU time within those and their callees."""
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
        keys = [(row, str(symbols.values[code])) for row, code in np.column_stack([group, symbol])[example].tolist()]
        return keys, sum_by(pair, charges.cpu_seconds[charge], len(example))


class OperatorSums:
    """Adds up one of VIEWS over windows, the latest first. The last three have a row for outermost calls only."""

    def __init__(self, view: str, within: str | None = None, skip_calls: int = 0) -> None:
        self.view, self.within, self._skip_calls = view, within, skip_calls
        # A row's key is its texts, or its number in the layout, or for the time outside operators its name.
        self._sums, self._kernels = KeyedSums[Hashable](), KeyedSums[tuple[int, str]]()
        self._paths = PathAcrossWindows(), PathAcrossWindows()
        self._layout: Layout | None = None
        self.is_empty, self.has_operators, self.is_placed, self.outside_words = True, False, False, ""

    def add(self, profile: Profile) -> None:
        self.add_tables(OperatorTables(profile, self.within, self._skip_calls))

    def add_tables(self, tables: OperatorTables) -> None:
        calls = tables.calls
        self.is_empty &= tables.is_empty
        self.has_operators |= len(calls.nest) > 0
        self.is_placed |= calls.is_placed
        self.outside_words = tables.scope.words
        group, keys = self._groups(tables)
        group = np.append(group, len(keys) + np.arange(len(tables.other_names)))
        keys = [*keys, *tables.other_names]
        figures = {name: per_call(group, values, len(keys)) for name, values in tables.figures()}
        figures["critical"] = per_call(group, tables.critical_seconds(*self._paths), len(keys))
        pairs, seconds = tables.native_seconds(lookup(self._sums.add(keys, figures), group, NO_CALL))
        self._kernels.add(pairs, {"seconds": seconds})

    def _groups(self, tables: OperatorTables) -> tuple[Ints, list[Hashable]]:
        """Each call's group or NO_CALL, and each group's key."""
        calls, is_kept = tables.calls, tables.scope.is_kept
        group = np.full(len(is_kept), NO_CALL)
        if self.view in ("name", "shape"):
            kept, labels = np.flatnonzero(is_kept), [calls.name, calls.shapes][: 1 + (self.view == "shape")]
            group[kept], example = group_rows(*(codes[kept] for codes, _ in labels))
            texts = [[values[code] for code in codes[kept[example]].tolist()] for codes, values in labels]
            return group, list(zip(*texts, strict=True))
        self._layout = find_layout(tables.marks, self.view == "type", self.within, self._skip_calls)
        kept = np.flatnonzero(is_kept & (calls.uncut.parent == NO_CALL))
        group[kept] = self._layout.rows_of(calls.uncut.start[kept])
        return group, list(range(len(self._layout.columns["op"])))

    def table(self) -> pd.DataFrame:
        sums, is_folded = self._sums, self._layout is not None
        keys = sums.keys
        own = [row for row, key in enumerate(keys) if not isinstance(key, str)]
        others = sorted((key == OUTSIDE, row) for row, key in enumerate(keys) if isinstance(key, str))
        order = np.array([*own, *(row for _, row in others)])
        if self._layout:
            columns = self._layout.columns
        else:
            titles = ["op", "shapes"][: 1 + (self.view == "shape")]
            texts = np.array([keys[row] for row in own], object).reshape(-1, len(titles))
            columns = dict(zip(titles, texts.T, strict=True))
        rows = pd.DataFrame({name: _padded(values, len(others)) for name, values in columns.items()})
        rows.loc[len(own) :, "op"] = [str(keys[row]) for _, row in others]
        calls, total_seconds, flops = sums["calls"][order], sums["total_ns"][order] / 1e9, sums["flops"][order]
        rows["calls"] = calls.astype(np.int64)
        rows["total_seconds"] = total_seconds
        rows["self_seconds"] = total_seconds if is_folded else sums["self_ns"][order] / 1e9
        rows["avg_seconds"] = ratio(total_seconds, calls, np.nan)
        rows["total_bytes"] = sums["total_bytes"][order].astype(np.int64)
        rows["self_bytes"] = sums["total_bytes" if is_folded else "self_bytes"][order].astype(np.int64)
        rows["flops_per_second"] = ratio(flops, total_seconds * (flops > 0), np.nan)
        rows["cores"] = ratio(np.maximum(sums["useful"][order], 0), total_seconds, np.nan)
        rows["spin_seconds"] = sums["spin"][order]
        rows["kernel"] = pd.Series(self._top_kernels()[order], dtype=object)
        rows["critical_seconds"] = sums["critical"][order]
        rows = rows[(calls > 0) | (total_seconds > 0) | (rows.index == len(rows) - 1)].reset_index(drop=True)
        return self._with_shares(rows).iloc[: 0 if self.is_empty else None]

    def _with_shares(self, rows: pd.DataFrame) -> pd.DataFrame:
        whole = np.full(len(rows), rows["self_seconds"].sum())
        rows.insert(list(rows).index("avg_seconds") + 1, "share", ratio(rows["self_seconds"].to_numpy(), whole))
        if self.view != "order":
            rows = rows.sort_values("self_seconds", ascending=False, kind="stable", ignore_index=True)
        rows.insert(list(rows).index("share") + 1, "cumulative_share", rows["share"].cumsum())
        return rows

    def _top_kernels(self) -> np.ndarray:
        """For each row, the native function with the most useful CPU time."""
        kernels = np.full(len(self._sums), "", object)
        for _, (row, symbol) in sorted(
            zip(self._kernels["seconds"].round(9).tolist(), self._kernels.keys, strict=True)
        ):
            kernels[row] = symbol
        return kernels


def _complement(stretches: Stretches) -> tuple[Ints, Ints]:
    return np.append(-1, stretches.end), np.append(stretches.start, np.iinfo(np.int64).max)


def _padded(values: np.ndarray, count: int) -> pd.Series:
    blank = {"O": "", "f": np.nan}.get(values.dtype.kind, 0)
    return pd.Series(np.append(values, np.full(count, blank, values.dtype)), dtype=values.dtype)
