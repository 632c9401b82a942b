"""Finds the stacks in which the framework adapters of `--ops` work for perflat, not for the program."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from perflat.analysis.core.columns import Mask
from perflat.analysis.core.tree import ROOT, StackTree

if TYPE_CHECKING:
    from perflat.analysis.core.profile import Frame

_FOLDER = "perflat/probes/frameworks/"
# All of an adapter's own work is beneath these. Its wrappers, which call the program's code, are not among them.
ENTRIES = frozenset({"attempt", "step_back", "stop", "_adapt", "__bool__"})
PERIODIC_THREAD = frozenset({"_perflat_periodic", "_perflat_ticker"})  # The second is in older recordings.


def beneath(functions: Collection[str], tree: StackTree, frames: Sequence["Frame"]) -> Mask:
    found = [_FOLDER in frame.file and frame.symbol.rpartition(".")[2] in functions for frame in frames]
    result: Mask = tree.innermost(tree.per_node(np.array(found, bool))) != ROOT
    return result
