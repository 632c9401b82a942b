"""The names of regions and operators, as the page's tables and parts share them."""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Labels, sum_by
from perflat.analysis.core.tree import StackTree
from perflat.analysis.marks.nesting import Nest

MAX_NAMES = 5_000
OTHER = "[other]"


def fewer_names(name: Labels, seconds: Floats) -> Labels:
    """All but the names with the most time become one."""
    codes, names = name
    if len(names) <= MAX_NAMES:
        return name
    kept = np.argsort(-sum_by(codes, seconds, len(names)), kind="stable")[:MAX_NAMES]
    new_code = np.full(len(names), MAX_NAMES)
    new_code[kept] = np.arange(MAX_NAMES)
    return Labels(new_code[codes], [*(names[code] for code in kept), OTHER])


def name_tree(nest: Nest, codes: Ints) -> tuple[StackTree, Ints]:
    """The names as they nest, and each call's node."""
    calls = StackTree(np.append(0, nest.parent + 1), np.append(-1, codes))
    tree, node = calls.rebuilt(np.ones(len(calls), bool))
    return tree, node[1:]
