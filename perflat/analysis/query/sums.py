"""Adds up the charges of a recording's windows. The memory grows with the different rows, and not with time."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Labels, group_rows, sum_by
from perflat.analysis.core.common_tree import common_tree
from perflat.analysis.core.profile import Charges, Frame, Profile, SummedCharges
from perflat.analysis.core.tree import StackTree
from perflat.analysis.query.keys import depends_on_time, labels_to_sum
from perflat.analysis.query.rows import Measure
from perflat.analysis.query.stack_keys import labels_of

_ROWS_WORTH_MERGING = 200_000


@dataclass
class _Rows(Columns):
    stack: Ints
    kind: Ints
    reason: Ints
    group: Ints
    latency_seconds: Floats
    cpu_seconds: Floats
    critical_seconds: Floats

    def summed(self) -> "_Rows":
        key = self.stack.astype(np.int64) << 8 | self.kind.astype(np.int64) << 4 | self.reason
        number, example = group_rows(key * (int(self.group.max(initial=0)) + 1) + self.group)
        sums: dict[str, Any] = {name.value: sum_by(number, getattr(self, name), len(example)) for name in Measure}
        return replace(self.take(example), **sums)


@dataclass
class _Part:
    tree: StackTree
    frames: list[Frame]
    rows: _Rows


class ChargeSums:
    def __init__(self, keys: Iterable[str]) -> None:
        """Rows stay apart by their stack, kind and reason, and by these sort keys."""
        self._keys = [key for key in dict.fromkeys(keys) if depends_on_time(key)]
        self._groups: dict[tuple[str | int, ...], int] = {}
        self._parts: list[_Part] = []
        self._blank: Profile | None = None
        self._periods: list[tuple[int, float]] = []  # Of each window, with its latency.

    @property
    def mean_period_ns(self) -> int:
        """Over the wall clock. The summed profile cannot tell."""
        periods_ns, seconds = zip(*self._periods, strict=True)
        return round(float(np.average(periods_ns, weights=seconds if any(seconds) else None)))

    def add(self, profile: Profile) -> None:
        charges, self._blank = profile.charges, profile.without_rows()
        self._periods.append((profile.mean_period_ns, charges.latency_seconds.sum()))
        labels = [labels_to_sum(profile, key) for key in self._keys]
        number, example = group_rows(*(codes for codes, _ in labels), np.zeros(len(charges), np.int8))
        values = [tuple(values[codes[row]] for codes, values in labels) for row in example.tolist()]
        group = np.array([self._groups.setdefault(value, len(self._groups)) for value in values], np.int32)[number]
        seconds = charges.latency_seconds, charges.cpu_seconds, charges.critical_seconds
        rows = _Rows(charges.stack, charges.kind, charges.reason, group, *seconds)
        self._parts.append(_Part(profile.tree, profile.frames, rows.summed()))
        merged, *fresh = (len(part.rows) + len(part.tree) for part in self._parts)
        if sum(fresh) > max(merged, _ROWS_WORTH_MERGING):
            self._merge()

    def profile(self) -> Profile:
        """It serves the tables of rows.py and call_tree.py, and has no timeline."""
        assert self._blank is not None
        self._merge()
        (part,) = self._parts
        columns: dict[str, Any] = {field.name: np.broadcast_to(np.int8(0), len(part.rows)) for field in fields(Charges)}
        labels: dict[str, Labels] = {
            key: labels_of(value[place] for value in self._groups) for place, key in enumerate(self._keys)
        }
        charges = SummedCharges(**columns | vars(part.rows))
        return replace(self._blank, tree=part.tree, frames=part.frames, charges=charges, group_labels=labels)

    def _merge(self) -> None:
        if len(self._parts) > 1:
            tree, frames, nodes = common_tree(self._parts)
            rows = [replace(p.rows, stack=node[p.rows.stack]) for p, node in zip(self._parts, nodes, strict=True)]
            self._parts = [_Part(tree, frames, _Rows.concatenate(rows).summed())]
