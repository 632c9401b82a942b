"""Tables of millions of rows, kept as one typed array per column."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass
class Columns:
    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, rows: Ints | Mask | slice) -> Self:
        return type(self)(**{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    def reorder(self, rows: Ints) -> None:
        """Like `take`, in place, so that only one column is held twice."""
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name)[rows])

    def extend(self, parts: Sequence[Self]) -> None:
        """Like `concatenate`, in place."""
        for field in fields(self):
            setattr(self, field.name, np.concatenate([getattr(part, field.name) for part in (self, *parts)]))

    @classmethod
    def empty(cls) -> Self:
        return cls(**{field.name: np.zeros(0, np.int64) for field in fields(cls)})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


class Labels(NamedTuple):
    """A value for each row of some table: row i has `values[codes[i]]`."""

    codes: Ints
    values: Sequence[str | int]


def group_rows(*columns: NDArray[Any]) -> tuple[Ints, Ints]:
    """Number the distinct combinations of values. Returns each row's number, and one row for each number."""
    # Without a hint, pandas makes its hash table as large as the column.
    groups, distinct = pd.factorize(columns[0], size_hint=1024)
    for column in columns[1:]:
        codes, values = pd.factorize(column, size_hint=1024)
        groups *= len(values)
        groups += codes
        del codes
        groups, distinct = pd.factorize(groups, size_hint=1024)
    example = np.empty(len(distinct), np.intp)
    example[groups] = np.arange(len(groups))
    return groups, example


def sum_by(groups: Ints, values: NDArray[Any], count: int) -> Floats:
    return np.bincount(groups, values, minlength=count).astype(np.float64, copy=False)


def dot(left: Floats, right: Floats) -> float:
    """`@` would wake BLAS's threads, which then spin on every core."""
    return float((left * right).sum())


def ratio(numerator: NDArray[Any], denominator: NDArray[Any], default: float = 0.0) -> Floats:
    result: Floats = np.divide(
        numerator, denominator, out=np.full(len(numerator), float(default)), where=denominator > 0
    )
    return result


def lookup(values: NDArray[Any], rows: Ints, default: Any) -> NDArray[Any]:
    """values[rows], with `default` where the row is -1."""
    result: NDArray[Any] = np.append(values, np.array(default, values.dtype))[rows]
    return result


def evenly_spread(count: int) -> Floats:
    """Numbers in [0, 1) for rounding fractions without bias, and with the same result every time."""
    return np.arange(1, count + 1, dtype=np.float64) * 0.6180339887498949 % 1
