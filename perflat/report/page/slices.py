"""Sums over equal slices of time. The page adds up the slices of a range, so every range is exact."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Mask, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_previous, expand


@dataclass(frozen=True)
class Grid:
    start_ns: int
    end_ns: int
    slice_ns: int

    @property
    def slice_count(self) -> int:
        return max(1, -((self.start_ns - self.end_ns) // self.slice_ns))

    def doubled(self) -> Self:
        return replace(self, slice_ns=2 * self.slice_ns)

    def slice_at(self, time_ns: Ints) -> Ints:
        return np.clip((time_ns - self.start_ns) // self.slice_ns, 0, self.slice_count - 1)

    def offsets_us(self, time_ns: Ints) -> Ints:
        return (time_ns - self.start_ns + 500) // 1000


@dataclass(frozen=True)
class Cells:
    """One row for each slice and key that has anything."""

    grid: Grid
    slice: Ints
    key: Ints
    sums: dict[str, Floats]

    def __len__(self) -> int:
        return len(self.key)

    def take(self, rows: Ints | Mask) -> "Cells":
        sums = {name: values[rows] for name, values in self.sums.items()}
        return Cells(self.grid, self.slice[rows], self.key[rows], sums)

    def merged(self) -> "Cells":
        """Sorted by key and then slice. Longer slices keep that order, which makes merging again quick."""
        cell = self.key.astype(np.int64) * self.grid.slice_count + self.slice
        if (cell[1:] >= cell[:-1]).all():
            is_first = differs_from_previous(cell)
            number, distinct = np.cumsum(is_first) - 1, cell[is_first]
        else:
            number, distinct = pd.factorize(cell, sort=True, size_hint=1024)
        key, slices = np.divmod(distinct, self.grid.slice_count)
        sums = {name: sum_by(number, values, len(distinct)) for name, values in self.sums.items()}
        return Cells(self.grid, slices.astype(np.int32), key, sums)

    def on_grid(self, grid: Grid) -> "Cells":
        """The same sums over longer slices, each a whole number of the present ones."""
        if grid == self.grid:
            return self
        return Cells(grid, self.slice // (grid.slice_ns // self.grid.slice_ns), self.key, self.sums).merged()

    def coarsened(self, max_cells: int, fewest_slices: int = 1) -> "Cells":
        cells = self
        while len(cells) > max_cells and cells.grid.slice_count >= 2 * fewest_slices:
            cells = cells.on_grid(cells.grid.doubled())
        return cells

    def time_order(self) -> Ints:
        return np.lexsort((self.key, self.slice))


def coarsest(grids: Iterable[Grid]) -> Grid:
    return max(grids, key=lambda grid: grid.slice_ns)


def spread(grid: Grid, start_ns: Ints, end_ns: Ints, key: Ints, **weights: Floats) -> Cells:
    """Share each interval's weights among the slices that it covers."""
    first = grid.slice_at(start_ns)
    counts = grid.slice_at(end_ns - 1) - first + 1
    is_whole, cut = counts <= 1, np.flatnonzero(counts > 1)
    place, step = expand(counts[cut])
    row = cut[place]
    slices = first[row] + step
    slice_start_ns = grid.start_ns + slices * grid.slice_ns
    covered_ns = np.minimum(end_ns[row], slice_start_ns + grid.slice_ns) - np.maximum(start_ns[row], slice_start_ns)
    share = ratio(covered_ns, sum_by(place, covered_ns, len(cut))[place])
    sums = {name: np.append(values * is_whole, values[row] * share) for name, values in weights.items()}
    return Cells(grid, np.append(first, slices), np.append(key, key[row]), sums).merged()


def joined(parts: list[Cells]) -> Cells:
    """The sum of tables, on the coarsest of their grids. A column that a table lacks counts as zeros."""
    grid = coarsest(part.grid for part in parts)
    parts = [part.on_grid(grid) for part in parts]
    names = dict.fromkeys(name for part in parts for name in part.sums)
    sums = {name: np.concatenate([part.sums.get(name, np.zeros(len(part))) for part in parts]) for name in names}
    slices, keys = np.concatenate([part.slice for part in parts]), np.concatenate([part.key for part in parts])
    return Cells(grid, slices, keys, sums).merged()
