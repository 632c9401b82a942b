"""Finds the place in the code to name for some of a profile's time."""

import re
from collections.abc import Callable

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Mask, sum_by
from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT
from perflat.analysis.query.stack_keys import frame_functions, frame_lines, marked_nodes, python_nodes

_COMPREHENSION = re.compile(r"(^|\.<locals>\.)<((list|set|dict)comp|genexpr)>$")


class Places:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._lines = profile, frame_lines(profile)
        self.function = profile.tree.per_node(frame_functions(profile), -1)
        # A comprehension is a part of the line that calls it.
        self.is_own = marked_nodes(profile, lambda f: is_own_code(f) and not _COMPREHENSION.search(f.symbol))
        self.blamed = self._innermost(self.is_own)

    def pass_over(self, helpers: Mask) -> None:
        """Blame the callers of these nodes, where there are any in the user's code."""
        callers = self._profile.tree.innermost(self.is_own & ~helpers & ~self._is_module)
        self.blamed = np.where(helpers[self.blamed] & (callers != ROOT), callers, self.blamed)

    @property
    def _is_module(self) -> Mask:
        return marked_nodes(self._profile, lambda frame: frame.symbol == "<module>")

    def _innermost(self, own: Mask) -> Ints:
        """Per stack: its innermost node of the user's code, or else of Python, or else of any code."""
        profile = self._profile
        node = profile.tree.innermost(marked_nodes(profile, lambda frame: frame.type != FrameType.MARKER))
        for better in (python_nodes(profile), profile.tree.innermost(own)):
            node = np.where(better != ROOT, better, node)
        return node

    def beneath(self, is_wanted: Callable[[Frame], object]) -> Mask:
        """Per stack, whether it has such a frame."""
        found: Mask = self._profile.tree.innermost(marked_nodes(self._profile, is_wanted)) != ROOT
        return found

    def by_frame(self, nodes: Ints, seconds: Floats) -> Floats:
        """Sums by the nodes' frames. ROOT has none."""
        return sum_by(self._profile.tree.frame[nodes] + 1, seconds, len(self._profile.frames) + 1)[1:]

    def top(self, rows: Mask, seconds: Floats, node_of_stack: Ints | None = None) -> int | None:
        """The frame that is blamed for the most of these charges' seconds."""
        node_of_stack = self.blamed if node_of_stack is None else node_of_stack
        sums = self.by_frame(node_of_stack[self._profile.charges.stack[rows]], seconds[rows])
        return int(sums.argmax()) if sums.any() else None

    def name(self, rows: Mask, seconds: Floats) -> str | None:
        """The title of the top frame. Where its function has several callers, also the one that this time is from."""
        tree, frame = self._profile.tree, self.top(rows, seconds)
        if frame is None:
            return None
        callers = np.where((self.is_own & ~self._is_module)[tree.parent], tree.parent, ROOT)
        calls = (self.function == self.function[np.argmax(tree.frame == frame)]) & (callers != ROOT)
        here = rows & (tree.frame[self.blamed] == frame)[self._profile.charges.stack]
        caller = self.top(here, seconds, callers[self.blamed])
        if caller is None or len(np.unique(self.function[callers[calls]])) < 2:
            return self.title(frame)
        return f"{self.title(frame)} as called by {self._profile.frames[caller].symbol}"

    def title(self, frame: int) -> str:
        found = self._profile.frames[frame]
        return f"{found.symbol} ({self._lines[frame] if found.type == FrameType.PYTHON else found.dso})"
