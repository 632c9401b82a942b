"""The call tree as the page holds it, with its rare stacks folded where it is too large."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, group_rows, sum_by
from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.analysis.core.sources import is_own_code, short_paths
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.query.folding import with_libraries_folded
from perflat.analysis.query.stack_keys import NO_LAYER, stack_labels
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
    leaf. So a hot function that many rare paths reach still has its own time. The tree may have been folded before.
    """
    frames = [*frames, *(marker for marker in (_RARE_CALLS, _NO_STACK) if marker not in frames)]
    rare_calls = frames.index(_RARE_CALLS)
    used = np.flatnonzero(weights > 0)
    inclusive = tree.subtree_sums(weights)
    stacks = np.arange(len(tree))
    if np.count_nonzero(inclusive) > max_nodes:
        # Each kept node may need a marker, and the tails get the room that is left.
        # The sort is stable, so a parent precedes a child of equal weight.
        is_kept = np.zeros(len(tree), bool)
        is_kept[np.argsort(-inclusive, kind="stable")[: max_nodes // 3]] = True
        is_kept &= tree.innermost(tree.frame == rare_calls) == ROOT
        rare = used[~is_kept[used]]
        is_python = tree.per_node(np.array([frame.type == FrameType.PYTHON for frame in frames]), False)
        anchor, python = tree.innermost(is_kept)[rare], tree.innermost(is_python)[rare]
        python_frame = np.where(is_kept[python] | (python == rare), -1, tree.frame[python])
        leaf_frame = tree.frame[rare]
        tails, example = group_rows(anchor, python_frame, leaf_frame)
        heaviest = np.argsort(-sum_by(tails, weights[rare], len(example)), kind="stable")
        room = max_nodes - np.count_nonzero(is_kept) - len(np.unique(anchor))
        has_tail = np.isin(tails, heaviest[np.cumsum(1 + (python_frame[example[heaviest]] >= 0)) <= room])
        has_tail &= leaf_frame != rare_calls
        tree, stacks[rare] = tree.extended(anchor, np.full(len(rare), rare_calls))
        for rows, frame in ((has_tail & (python_frame >= 0), python_frame), (has_tail, leaf_frame)):
            tree, stacks[rare[rows]] = tree.extended(stacks[rare[rows]], frame[rows])
    tree, stacks[:1] = tree.extended(stacks[:1], np.array([frames.index(_NO_STACK)]))
    tree, node_of = tree.rebuilt(tree.reached(stacks[used]))
    is_marker, shares = tree.frame == rare_calls, sum_by(node_of[stacks], weights / (inclusive[ROOT] or 1), len(tree))
    folded_share, leafless_share = shares[tree.innermost(is_marker) != ROOT].sum(), shares[is_marker].sum()
    return FoldedTree(tree, frames, node_of[stacks], float(folded_share), float(leafless_share))


def _place_of(frame: Frame) -> str:
    return frame.file if frame.type == FrameType.PYTHON else frame.dso


def tree_data(tree: StackTree, frames: list[Frame]) -> dict[str, Any]:
    """The page has no empty stack, so node n of the tree is its node n - 1. Its frame is a line of a function."""
    used, position = np.unique(tree.frame[1:], return_inverse=True)
    places: dict[str, int] = {}
    functions: dict[tuple[int, str, int, bool], int] = {}
    lines: dict[tuple[int, int], int] = {}
    numbers = []
    for frame in (frames[index] for index in used.tolist()):
        place = places.setdefault(_place_of(frame), len(places))
        function = functions.setdefault((frame.type, frame.symbol, place, is_own_code(frame)), len(functions))
        numbers.append(lines.setdefault((function, frame.line), len(lines)))
    short = short_paths(frame.file for frame in frames if frame.type == FrameType.PYTHON)
    return {
        "functions": {
            "type": np.array([function[0] for function in functions], int),
            "name": [printable(function[1]) for function in functions],
            "place": np.array([function[2] for function in functions], int),
            "is_own": np.array([function[3] for function in functions], int),
            "places": [printable(place) for place in places],
            "short_places": [printable(short.get(place, place)) for place in places],
        },
        "frames": {
            "function": np.array([function for function, _ in lines], int),
            "line": np.array([line for _, line in lines], int),
        },
        "nodes": {"parent": tree.parent[1:] - 1, "frame": np.array(numbers, int)[position]},
    }


def without_library_calls(profile: Profile, stacks: Ints) -> dict[str, Any] | None:
    """The tree of the text's `--tree`, and where each of these stacks is in it. None if nothing is folded."""
    short = with_libraries_folded(replace(profile, charges=replace(profile.charges, stack=stacks)))
    tree, merged = short.tree.rebuilt(short.tree.reached(short.charges.stack))
    node_of = np.zeros(len(profile.tree), int)
    node_of[stacks] = merged[short.charges.stack]
    if np.array_equal(tree.depth[node_of[stacks]], profile.tree.depth[stacks]) and short.frames == profile.frames:
        return None
    return tree_data(tree, short.frames) | {"node_of": node_of[1:] - 1}


def layer_data(profile: Profile) -> dict[str, Any] | None:
    """Each node's innermost layer, with repeated blocks summed, or -1. None without any."""
    codes, names = stack_labels(profile, "block")
    if list(names) == [NO_LAYER]:
        return None
    layer = np.where(codes == list(names).index(NO_LAYER), -1, codes)
    return {"names": [printable(str(name)) for name in names], "of_node": layer[1:]}
