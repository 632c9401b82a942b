"""Picks out the program's own functions from the stacks of a server, which are mostly its framework's."""

from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Mask, sum_by
from perflat.analysis.core.common_tree import HasStacks
from perflat.analysis.core.profile import Frame, FrameType
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT, StackTree

_OWN, _THIRD_PARTY, _STANDARD_LIBRARY, _NOT_PYTHON = range(4)
_SERVER_FILES = ("/asyncio/runners.py", "/asyncio/base_events.py", "/socketserver.py")
_SERVER_FUNCTIONS = ("run", "run_forever", "serve_forever")


def _serves(frame: Frame) -> bool:
    """What calls a server's main loop is on all of its stacks, and explains none."""
    return frame.file.endswith(_SERVER_FILES) and frame.symbol.rpartition(".")[2] in _SERVER_FUNCTIONS


def _origin(frame: Frame) -> int:
    if frame.type != FrameType.PYTHON:
        return _NOT_PYTHON
    if "/perflat/probes/" in frame.file:
        return _STANDARD_LIBRARY
    if is_own_code(frame):
        return _OWN
    return _THIRD_PARTY if "-packages/" in frame.file else _STANDARD_LIBRARY


class OwnCode:
    """A stack without the program's own code falls back on installed packages, and then on any Python."""

    def __init__(self, profile: HasStacks) -> None:
        self._frames, self._tree = profile.frames, profile.tree
        tree = profile.tree
        self._origin = tree.per_node(np.array([_origin(frame) for frame in profile.frames], int), _NOT_PYTHON)
        serves = tree.per_node(np.array([_serves(frame) for frame in profile.frames], bool))
        self._server_depth = tree.depth[tree.innermost(serves)]
        self.innermost: Ints = np.arange(len(tree))  # Per stack: the node that best names it.
        for origin in (_STANDARD_LIBRARY, _THIRD_PARTY, _OWN):
            found = tree.innermost(self._origin == origin)
            self.innermost = np.where(tree.depth[found] > self._server_depth, found, self.innermost)
        numbers: dict[Frame, int] = {}
        functions = [numbers.setdefault(frame._replace(line=0), len(numbers)) for frame in profile.frames]
        self.function_count = len(numbers) + 1
        self.function = tree.per_node(np.array(functions, int), len(numbers))  # Per node.
        self._outlines: dict[int, tuple[str, ...]] = {}

    @cached_property
    def stand_in(self) -> Ints:
        """Per stack: one that has the same functions down to the one that names it, and stands for all such."""
        _, merged = StackTree(self._tree.parent, self.function).rebuilt(np.ones(len(self._tree), bool))
        example = np.zeros(len(merged), np.int64)
        example[merged] = np.arange(len(merged))
        return example[merged[self.innermost]]

    @cached_property
    def _is_first_call(self) -> Mask:
        return self._tree.first_occurrences(self.function)

    def frame(self, node: int) -> Frame:
        if node == ROOT:
            return Frame(FrameType.MARKER, "[unknown]")
        frame: Frame = self._frames[self._tree.frame[node]]
        return frame

    def outline(self, stack: int) -> tuple[str, ...]:
        """The program's own functions, outermost first, and then the innermost frame."""
        if stack not in self._outlines:
            named = (self.innermost[stack], stack)
            path = self._tree.path(stack)
            path = path[min(self._server_depth[stack], len(path) - 1) :]
            nodes = [node for node in path if self._origin[node] == _OWN or node in named]
            self._outlines[stack] = tuple(self.frame(node).symbol for node in nodes or [ROOT])
        return self._outlines[stack]

    def inclusive_seconds(self, stacks: Ints, seconds: Floats) -> Floats:
        """By function."""
        beneath = self._tree.subtree_sums(sum_by(stacks, seconds, len(self._tree)))
        return sum_by(self.function, beneath * self._is_first_call, self.function_count)

    def outermost(self, functions: Mask) -> Ints:
        """For each stack, its outermost call of one of these functions that is fit to name it, or ROOT."""
        tree = self._tree
        result: Ints = np.zeros(len(tree), np.int64)
        for origin in (_OWN, _THIRD_PARTY):
            marked = tree.innermost(functions[self.function] & (self._origin == origin))
            is_marked = tree.depth[marked] > self._server_depth
            first = tree.innermost(is_marked & ~is_marked[tree.parent])
            result = np.where(is_marked & (self._origin[self.innermost] == origin), first, result)
        return result
