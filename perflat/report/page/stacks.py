"""The call tree as the page holds it, with its rare stacks folded where it is too large."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, group_rows, sum_by
from perflat.analysis.core.profile import Frame, FrameType
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.text import printable

MAX_NODES = 200_000
_RARE_CALLS = Frame(FrameType.MARKER, "[rare calls]")
_NO_STACK = Frame(FrameType.MARKER, "[no stack]")


@dataclass
class FoldedTree:
    tree: StackTree
    frames: list[Frame]
    node_of: Ints  # For each stack with any weight in the original tree, its node here.
    folded_share: float  # Of the weight: it lost frames in the middle of its stack.
    leafless_share: float  # It lost its innermost frames too.

    def omissions(self) -> list[str]:
        if not self.folded_share:
            return []
        text = (
            f"There are too many different stacks to keep. The rarest, with {self.folded_share:.1%} of the "
            f"time, have {_RARE_CALLS.symbol} in place of their inner calls"
        )
        if self.leafless_share:
            text += f", and {self.leafless_share:.1%} of the time has lost its innermost function too"
        return [text + ". `perflat report` and `perflat export` keep them all."]


def fold_rare_stacks(tree: StackTree, frames: list[Frame], weights: Floats, max_nodes: int) -> FoldedTree:
    """Keep the heaviest nodes. `weights` are exclusive, per node.

    Any other stack keeps its heavy outer part and, where there is room, its innermost Python frame and its
    leaf. So a hot function that many rare paths reach still has its own time.
    """
    frames = [*frames, _RARE_CALLS, _NO_STACK]
    used = np.flatnonzero(weights > 0)
    inclusive = tree.subtree_sums(weights)
    stacks = np.arange(len(tree))
    folded_share = leafless_share = 0.0
    if np.count_nonzero(inclusive) > max_nodes:
        # Each kept node may need a marker, and the tails get the room that is left.
        # The sort is stable, so a parent precedes a child of equal weight.
        is_kept = np.zeros(len(tree), bool)
        is_kept[np.argsort(-inclusive, kind="stable")[: max_nodes // 3]] = True
        rare = used[~is_kept[used]]
        is_python = tree.per_node(np.array([frame.type == FrameType.PYTHON for frame in frames]), False)
        anchor, python = tree.innermost(is_kept)[rare], tree.innermost(is_python)[rare]
        python_frame = np.where(is_kept[python] | (python == rare), -1, tree.frame[python])
        leaf_frame = tree.frame[rare]
        tails, example = group_rows(anchor, python_frame, leaf_frame)
        heaviest = np.argsort(-sum_by(tails, weights[rare], len(example)), kind="stable")
        room = max_nodes - np.count_nonzero(is_kept) - len(np.unique(anchor))
        has_tail = np.isin(tails, heaviest[np.cumsum(1 + (python_frame[example[heaviest]] >= 0)) <= room])
        tree, stacks[rare] = tree.extended(anchor, np.full(len(rare), frames.index(_RARE_CALLS)))
        for rows, frame in ((has_tail & (python_frame >= 0), python_frame), (has_tail, leaf_frame)):
            tree, stacks[rare[rows]] = tree.extended(stacks[rare[rows]], frame[rows])
        folded_share = float(weights[rare].sum() / inclusive[ROOT])
        leafless_share = float(weights[rare[~has_tail]].sum() / inclusive[ROOT])
    tree, stacks[:1] = tree.extended(stacks[:1], np.array([len(frames) - 1]))
    tree, node_of = tree.rebuilt(tree.reached(stacks[used]))
    return FoldedTree(tree, frames, node_of[stacks], folded_share, leafless_share)


def _place_of(frame: Frame) -> str:
    return frame.file if frame.type == FrameType.PYTHON else frame.dso


def tree_data(folded: FoldedTree) -> dict[str, Any]:
    """The page has no empty stack, so node n of the tree is its node n - 1."""
    used, node_frames = np.unique(folded.tree.frame[1:], return_inverse=True)
    frames = [folded.frames[index] for index in used.tolist()]
    places: dict[str, int] = {}
    functions: dict[tuple[int, str, int], int] = {}
    frame_functions = []
    for frame in frames:
        place = places.setdefault(_place_of(frame), len(places))
        frame_functions.append(functions.setdefault((frame.type, frame.symbol, place), len(functions)))
    return {
        "functions": {
            "type": np.array([function[0] for function in functions], int),
            "name": [printable(function[1]) for function in functions],
            "place": np.array([function[2] for function in functions], int),
            "places": [printable(place) for place in places],
        },
        "frames": {
            "function": np.array(frame_functions, int),
            "line": np.array([frame.line for frame in frames], int),
        },
        "nodes": {"parent": folded.tree.parent[1:] - 1, "frame": node_frames},
    }
