"""The call tree, by function, from the roots down or from the leaves up."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, sum_by
from perflat.analysis.core.profile import FrameType, Profile
from perflat.analysis.core.sources import short_paths
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.query.rows import WEIGHTS, finished_rows, weights_of


def call_tree(profiles: Sequence[Profile], inverted: bool) -> pd.DataFrame:
    """A row per node, with inclusive weights. `parent` is another row's `node`, or 0 for an outermost one."""
    functions: dict[tuple[str, str], int] = {}
    parents, frames, stacks, count = [np.zeros(1, np.int32)], [np.full(1, -1)], [], 1
    for profile in profiles:
        paths = short_paths(frame.file for frame in profile.frames if frame.type == FrameType.PYTHON)
        places = [paths[f.file] if f.type == FrameType.PYTHON else f.dso for f in profile.frames]
        function = [
            functions.setdefault((f.symbol, place), len(functions))
            for f, place in zip(profile.frames, places, strict=True)
        ]
        node = np.append(ROOT, count + np.arange(len(profile.tree) - 1))
        parents.append(node[profile.tree.parent[1:]])
        frames.append(np.array(function, np.int32)[profile.tree.frame[1:]])
        stacks.append(node[profile.charges.stack])
        count += len(profile.tree) - 1
    tree, merged = StackTree(np.concatenate(parents), np.concatenate(frames)).rebuilt(np.ones(count, bool))
    stack = merged[np.concatenate(stacks)]
    if inverted:
        tree, stack = _inverted(tree, stack)

    names = np.array([*functions, ("", "")], object)[tree.frame]
    rows = pd.DataFrame(
        {"node": np.arange(len(tree)), "parent": tree.parent, "symbol": names[:, 0], "file": names[:, 1]}
    )
    for name in WEIGHTS:
        own = sum_by(stack, np.concatenate([weights_of(profile)[name] for profile in profiles]), len(tree))
        rows[name] = tree.subtree_sums(own)
    return finished_rows(rows[rows["node"] != ROOT], profiles[0])


def _inverted(tree: StackTree, stacks: Ints) -> tuple[StackTree, Ints]:
    remaining, position = np.unique(stacks, return_inverse=True)
    reached = np.zeros(len(remaining), np.int64)
    parents, frames, count = [np.zeros(1, np.int64)], [np.full(1, -1, np.int64)], 1
    while len(going := np.flatnonzero(remaining != ROOT)):
        added, number = np.unique(reached[going] << 32 | tree.frame[remaining[going]], return_inverse=True)
        parents.append(added >> 32)
        frames.append(added & 0xFFFFFFFF)
        reached[going], remaining[going] = count + number, tree.parent[remaining[going]]
        count += len(added)
    return StackTree(np.concatenate(parents), np.concatenate(frames)), reached[position]
