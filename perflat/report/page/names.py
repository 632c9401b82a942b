"""The names of regions and operators, as the page's tables and parts share them."""

from collections.abc import Iterable, Mapping

import numpy as np

from perflat.analysis.core.columns import Ints, Labels
from perflat.analysis.core.tree import StackTree
from perflat.analysis.marks.census import Total
from perflat.analysis.marks.nesting import Nest

MAX_NAMES = 5_000
OTHER = "[other]"


class Names:
    """Those of the whole run. All but the ones with the most time become one."""

    def __init__(self, totals: Mapping[str, Total]) -> None:
        self.longest_first = sorted(totals, key=lambda name: -totals[name].seconds)
        self.has_other = len(totals) > MAX_NAMES
        self.values = [*self.longest_first[:MAX_NAMES], OTHER] if self.has_other else list(totals)
        self._numbers = {name: number for number, name in enumerate(self.values)}

    def __len__(self) -> int:
        return len(self.values)

    def codes(self, labels: Labels) -> Ints:
        """Of a window's calls."""
        return np.array([self._numbers.get(str(name), len(self) - 1) for name in labels.values], int)[labels.codes]


def numbered(numbers: dict[str, int], names: Iterable[str | int]) -> Ints:
    """Each name's number. A new one gets the next."""
    return np.array([numbers.setdefault(str(name), len(numbers)) for name in names], int)


def name_tree(nest: Nest, codes: Ints) -> tuple[StackTree, Ints]:
    """The names as they nest, and each call's node."""
    calls = StackTree(np.append(0, nest.parent + 1), np.append(-1, codes))
    tree, node = calls.rebuilt(np.ones(len(calls), bool))
    return tree, node[1:]
