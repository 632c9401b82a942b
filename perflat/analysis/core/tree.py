"""All stacks of a profile as one tree, with the operations on it that need no loop over nodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perflat.analysis.core.columns import Floats, Ints, Mask, group_rows, sum_by

ROOT = 0


@dataclass(frozen=True)
class StackTree:
    """A stack is its innermost node. Node 0 is the empty stack: it is its own parent, with frame -1.

    In a finished profile, parents precede their children and equal stacks are one node.
    """

    parent: Ints
    frame: Ints

    def __len__(self) -> int:
        return len(self.parent)

    def path(self, node: int) -> list[int]:
        """The nodes of a stack, outermost first."""
        nodes = []
        while node != ROOT:
            nodes.append(int(node))
            node = self.parent[node]
        return nodes[::-1]

    @cached_property
    def depth(self) -> Ints:
        depth: Ints = (np.arange(len(self)) != ROOT).astype(np.int32)
        ancestor = self.parent
        while ancestor.any():
            depth += depth[ancestor]
            ancestor = ancestor[ancestor]
        return depth

    @cached_property
    def levels(self) -> list[Ints]:
        """The nodes at depth 1, 2 and so on."""
        order = np.argsort(self.depth.astype(np.min_scalar_type(self.depth.max())), kind="stable")
        return list(np.split(order, np.cumsum(np.bincount(self.depth))[:-1])[1:])

    def per_node(self, per_frame: NDArray[Any], at_root: Any = 0) -> NDArray[Any]:
        """Spread a value per frame over the nodes."""
        result: NDArray[Any] = np.append(per_frame, np.array(at_root, per_frame.dtype))[self.frame]
        return result

    def innermost(self, marked: Mask) -> Ints:
        """For each stack, its innermost marked node, or ROOT."""
        found = np.where(marked, np.arange(len(self), dtype=np.int32), self.parent)
        while not np.array_equal(further := found[found], found):
            found = further
        return found

    def outermost(self, marked: Mask) -> Ints:
        """For each stack, its outermost marked node, or ROOT."""
        return self.innermost(marked & (self.innermost(marked)[self.parent] == ROOT))

    def gathered_bits(self, bits: Ints, restart: Mask) -> Ints:
        """For each stack, the union of its nodes' bits, back to its innermost `restart` node."""
        result = bits.copy()
        for nodes in self.levels:
            continuing = nodes[~restart[nodes]]
            result[continuing] |= result[self.parent[continuing]]
        return result

    def subtree_sums(self, weights: Floats) -> Floats:
        """Inclusive weights, from exclusive ones per node."""
        sums = weights.astype(np.float64)
        for nodes in reversed(self.levels):
            np.add.at(sums, self.parent[nodes], sums[nodes])
        return sums

    def first_occurrences(self, value: Ints) -> Mask:
        """The nodes with no ancestor of the same value, so that a recursive call is counted once."""
        size = self.subtree_sums(np.ones(len(self))).astype(np.int64)
        preorder = np.zeros(len(self), np.int64)
        for level in self.levels:
            nodes = level[np.argsort(self.parent[level], kind="stable")]
            parents = self.parent[nodes]
            before = np.cumsum(size[nodes]) - size[nodes]
            preorder[nodes] = preorder[parents] + 1 + before - before[np.searchsorted(parents, parents)]
        position = value.astype(np.int64) * len(self) + preorder
        order = np.argsort(position)
        reach = np.maximum.accumulate((position + size)[order])
        first = np.ones(len(self), bool)
        first[order[1:]] = position[order[1:]] >= reach[:-1]
        return first

    def rebuilt(self, keep: Mask) -> tuple["StackTree", Ints]:
        """A tree of the kept nodes with equal stacks merged, and each old stack's node in it."""
        nearest = self.innermost(keep)
        kept = np.flatnonzero(nearest == np.arange(len(self)))
        position = np.zeros(len(self), np.int32)
        position[kept] = np.arange(len(kept))
        thinned = StackTree(position[nearest[self.parent[kept]]], self.frame[kept])
        merged = np.zeros(len(kept), np.int32)
        parents, frames, count = [np.zeros(1, np.int32)], [np.full(1, -1, np.int32)], 1
        for nodes in thinned.levels:
            parent, frame = merged[thinned.parent[nodes]], thinned.frame[nodes].astype(np.int32)
            groups, example = group_rows(parent.astype(np.int64) << 32 | frame)
            merged[nodes] = count + groups
            parents.append(parent[example])
            frames.append(frame[example])
            count += len(example)
        return StackTree(np.concatenate(parents), np.concatenate(frames)), merged[position[nearest]]

    def reached(self, stacks: Ints) -> Mask:
        """The nodes that are part of any of these stacks."""
        return self.subtree_sums(sum_by(stacks, np.ones(len(stacks)), len(self))) > 0

    def restricted(self, stacks: Ints) -> tuple["StackTree", Ints, Ints]:
        """A tree of these stacks alone, each old stack's node in it, and the old number of each of its frames."""
        kept = np.flatnonzero(self.reached(np.append(stacks, ROOT)))
        node_of = np.zeros(len(self), np.int32)
        node_of[kept] = np.arange(len(kept))
        frames, frame = np.unique(self.frame[kept], return_inverse=True)
        return StackTree(node_of[self.parent[kept]], frame.astype(np.int32) - 1), node_of, frames[1:]

    def extended(self, stacks: Ints, frames: Ints) -> tuple["StackTree", Ints]:
        """Add one frame to each stack. Existing nodes keep their numbers."""
        groups, example = group_rows(stacks.astype(np.int64) << 32 | frames)
        return self._with_nodes(stacks[example], frames[example]), (len(self) + groups).astype(np.int32)

    def grafted(self, outer: Ints, inner: Ints) -> tuple["StackTree", Ints]:
        """Put each inner stack beneath its outer one. Existing nodes keep their numbers."""
        groups, example = group_rows(outer.astype(np.int64) << 32 | inner)
        wanted = outer[example].astype(np.int64) << 32 | inner[example]
        low = (1 << 32) - 1
        wanted_depth = self.depth[wanted & low]
        # Deepest first, so that each (outer stack, inner node) pair is met on one level only.
        found, pairs = [wanted[:0]], wanted[:0]
        for depth in range(int(wanted_depth.max(initial=0)), 0, -1):
            pairs = np.unique(np.concatenate([pairs, wanted[wanted_depth == depth]]))
            found.append(pairs)
            pairs = pairs & ~low | self.parent[pairs & low]
        added = np.sort(np.concatenate(found))

        def node_of(pair: Ints) -> Ints:
            return np.where(pair & low == ROOT, pair >> 32, len(self) + np.searchsorted(added, pair))

        tree = self._with_nodes(node_of(added & ~low | self.parent[added & low]), self.frame[added & low])
        return tree, node_of(wanted).astype(np.int32)[groups]

    def _with_nodes(self, parents: Ints, frames: Ints) -> "StackTree":
        return StackTree(
            np.concatenate([self.parent, parents], dtype=np.int32),
            np.concatenate([self.frame, frames], dtype=np.int32),
        )
