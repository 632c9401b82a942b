"""Puts the stacks of several profiles into one tree."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.profile import Frame
from perflat.analysis.core.tree import ROOT, StackTree


class HasStacks(Protocol):
    @property
    def tree(self) -> StackTree: ...
    @property
    def frames(self) -> list[Frame]: ...


def common_tree(
    parts: Sequence[HasStacks], matched_by: Callable[[Frame], Frame] = lambda frame: frame
) -> tuple[StackTree, list[Frame], list[Ints]]:
    """One tree for them all, and the stacks of each in it."""
    numbers: dict[Frame, int] = {}
    parents: list[Ints] = [np.array([ROOT], np.int32)]
    frames: list[Ints] = [np.array([-1], np.int32)]
    nodes, count = [], 1
    for part in parts:
        matched = [numbers.setdefault(matched_by(frame), len(numbers)) for frame in part.frames]
        node = np.arange(count - 1, count - 1 + len(part.tree), dtype=np.int32)
        node[ROOT] = ROOT
        parents.append(node[part.tree.parent[1:]])
        frames.append(np.array(matched, np.int32)[part.tree.frame[1:]])
        nodes.append(node)
        count += len(part.tree) - 1
    forest = StackTree(np.concatenate(parents), np.concatenate(frames))
    tree, merged = forest.rebuilt(np.ones(len(forest), bool))
    return tree, list(numbers), [merged[node] for node in nodes]
