"""Figures that add up over windows, by a key that means the same in each."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, sum_by

_Key = TypeVar("_Key", bound=Hashable)


class KeyedSums(Generic[_Key]):
    def __init__(self) -> None:
        self._rows: dict[_Key, int] = {}
        self._sums: dict[str, Floats] = {}

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def keys(self) -> list[_Key]:
        return list(self._rows)

    def add(self, keys: Iterable[_Key], figures: Mapping[str, Floats]) -> Ints:
        """Each figure has a value for each key. Returns the keys' rows."""
        rows = np.array([self._rows.setdefault(key, len(self._rows)) for key in keys], np.int64)
        for name, values in figures.items():
            self._sums[name] = self[name] + sum_by(rows, values, len(self))
        return rows

    def __getitem__(self, name: str) -> Floats:
        """For each row. What was never added is 0."""
        sums = self._sums.get(name, np.zeros(0))
        return np.append(sums, np.zeros(len(self) - len(sums)))
