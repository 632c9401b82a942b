"""Each part's time by stack, kind and slice. As the sums grow, slices get longer, and then rare stacks are folded."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, ratio, sum_by
from perflat.analysis.core.common_tree import common_tree
from perflat.analysis.core.profile import Charges, Frame, Kind, Profile
from perflat.analysis.core.tree import StackTree
from perflat.recording.capabilities import Capability
from perflat.report.page.packing import microseconds
from perflat.report.page.pile import Pile
from perflat.report.page.slices import Cells, Grid, joined, spread
from perflat.report.page.stacks import MAX_NODES, FoldedTree, fold_rare_stacks

_MAX_CELLS = 1_200_000
_MOST_SLICES = 65_536
# Rather than go below this many slices, fold more stacks.
_FEWEST_SLICES = 200
_FEWEST_NODES = 100
_LEAST_WEIGHT = 1e-6
_SHORTEST_SLICE_NS = 125_000
_SHORTEST_TRACED_SLICE_NS = 5_000


class PartCharges(NamedTuple):
    """In one window."""

    profile: Profile  # Its tree has their stacks.
    part: Ints
    start_ns: Ints
    end_ns: Ints
    stack: Ints
    kind: Ints
    seconds: dict[str, Floats]  # By measure.


def in_parts(profile: Profile, part: Ints | int, charges: Charges, rows: Ints | slice = slice(None)) -> PartCharges:
    measures = {"latency": charges.latency_seconds, "cpu": charges.cpu_seconds, "critical": charges.critical_seconds}
    start_ns, end_ns, stack, kind = (c[rows] for c in (charges.start_ns, charges.end_ns, charges.stack, charges.kind))
    seconds = {name: values[rows] for name, values in measures.items()}
    return PartCharges(profile, np.broadcast_to(part, len(stack)), start_ns, end_ns, stack, kind, seconds)


@dataclass
class _Sums:
    tree: StackTree
    frames: list[Frame]
    cells: Cells  # By part, stack and kind.

    def __len__(self) -> int:
        return len(self.cells) + len(self.tree) + len(self.frames)

    def parts_and_stacks(self) -> tuple[Ints, Ints]:
        return np.divmod(self.cells.key // len(Kind), len(self.tree))

    def moved(self, node_of: Ints, node_count: int) -> Cells:
        """Its cells in another tree, not merged."""
        part, stack = self.parts_and_stacks()
        return replace(self.cells, key=_key(part, node_of[stack], self.cells.key % len(Kind), node_count))


def _key(part: Ints, stack: Ints, kind: Ints, node_count: int) -> Ints:
    return (part.astype(np.int64) * node_count + stack) * len(Kind) + kind


def _merged(tables: list[_Sums]) -> _Sums:
    distinct = list({id(sums.tree): sums for sums in tables}.values())
    tree, frames, nodes = common_tree(distinct)
    node_of = {id(sums.tree): node for sums, node in zip(distinct, nodes, strict=True)}
    return _Sums(tree, frames, joined([sums.moved(node_of[id(sums.tree)], len(tree)) for sums in tables]))


def _within_limits(sums: _Sums, detail: float) -> tuple[FoldedTree, Cells]:
    """First with longer slices, then with fewer stacks."""
    part, stack = sums.parts_and_stacks()
    # What a stack is worth keeping goes by its time in the whole run, since the parts repeat that.
    shares = sum(
        ratio(seconds, np.full(len(part), seconds[part == 0].sum())) for seconds in sums.cells.sums.values()
    ) * np.where(part == 0, 1, _LEAST_WEIGHT)
    weights = sum_by(stack, shares, len(sums.tree))
    sums = replace(sums, cells=sums.cells.take(weights[stack] > 0))
    del part, stack, shares
    max_nodes, max_cells = max(int(MAX_NODES * detail), _FEWEST_NODES), int(_MAX_CELLS * detail)
    while True:
        folded = fold_rare_stacks(sums.tree, sums.frames, weights, max_nodes)
        cells = sums.moved(folded.node_of, len(folded.tree)).merged().coarsened(max_cells, _FEWEST_SLICES)
        if len(cells) <= max_cells or max_nodes <= _FEWEST_NODES:
            return folded, cells
        max_nodes = min(max_nodes, len(folded.tree)) // 2


class StackSums:
    def __init__(self, run: Profile) -> None:
        self._is_traced = Capability.EXACT_STACKS in run.capabilities
        shortest_ns = _SHORTEST_TRACED_SLICE_NS if self._is_traced else _SHORTEST_SLICE_NS
        self.grid = Grid(run.start_ns, run.end_ns, shortest_ns)
        self._pile = Pile(self._shrunk, _MAX_CELLS)

    def add(self, window: Profile, charges: list[PartCharges]) -> None:
        # Slices much shorter than the sampling period would tell nothing more.
        period_ns = 0 if self._is_traced else window.period_range_ns[0]
        charged_ns, grid = sum(int((rows.end_ns - rows.start_ns).sum()) for rows in charges), self.grid
        while (
            grid.slice_count > _MOST_SLICES or 2 * grid.slice_ns < period_ns or charged_ns // grid.slice_ns > _MAX_CELLS
        ):
            grid = grid.doubled()
        self.grid, tables = grid, []
        for profile, part, start_ns, end_ns, stack, kind, seconds in charges:
            cells = spread(grid, start_ns, end_ns, _key(part, stack, kind, len(profile.tree)), **seconds)
            tables.append(_Sums(profile.tree, profile.frames, cells))
        self._pile.add(_merged(tables))

    def within_limits(self, factors: Floats, detail: float) -> tuple[FoldedTree, Cells]:
        """With each part's time multiplied by its factor. One of 0 leaves it out."""
        if len(self._pile.tables) > 1:
            self._pile.tables = [_merged(self._pile.tables)]
        (sums,) = self._pile.tables
        factor = factors[sums.parts_and_stacks()[0]]
        cells = replace(sums.cells, sums={name: seconds * factor for name, seconds in sums.cells.sums.items()})
        return _within_limits(replace(sums, cells=cells.take(factor > 0)), detail)

    def _shrunk(self, tables: list[_Sums]) -> _Sums:
        folded, cells = _within_limits(_merged(tables), 1)
        self.grid = cells.grid
        return _Sums(folded.tree, folded.frames, cells)


def cell_data(cells: Cells, node_count: int) -> dict[str, Ints]:
    """By part, and then in order of time."""
    stack, kind = np.divmod(cells.key, len(Kind))
    part, node = np.divmod(stack, node_count)
    order = np.lexsort((cells.slice, part))
    columns = {"part": part, "slice": cells.slice, "node": node - 1, "kind": kind}
    times = {name: microseconds(seconds[order]) for name, seconds in cells.sums.items()}
    return {name: column[order] for name, column in columns.items()} | times
