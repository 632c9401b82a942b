"""Stacks as the exporters list them."""

from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

import numpy as np

from perflat.analysis.core.columns import Floats, Ints
from perflat.analysis.core.profile import Frame, Profile
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.query.rows import Measure, has_critical_time

Key = TypeVar("Key", bound=Hashable)


def measures_of(profile: Profile) -> list[Measure]:
    return [measure for measure in Measure if measure != Measure.CRITICAL or has_critical_time(profile)]


def relabelled(profile: Profile, key_of: Callable[[Frame], Key], numbers: dict[Key, int]) -> tuple[StackTree, Ints]:
    """The tree in which frames with one key are one frame, and each of the profile's stacks in it.

    Its frames are the keys' `numbers`, to which new keys are added.
    """
    frame_numbers = np.array([numbers.setdefault(key_of(frame), len(numbers)) for frame in profile.frames], int)
    tree = StackTree(profile.tree.parent, profile.tree.per_node(frame_numbers, -1))
    return tree.rebuilt(np.ones(len(tree), bool))


def frames_from_leaf(tree: StackTree, stacks: Ints) -> Iterator[list[int]]:
    """Each stack's frames, innermost first."""
    parent, frame = tree.parent.tolist(), tree.frame.tolist()
    for node in stacks.tolist():
        frames = []
        while node != ROOT:
            frames.append(frame[node])
            node = parent[node]
        yield frames


def in_whole_units(seconds: Floats, units_per_second: float) -> list[int]:
    """Round so that the total stays right, however many small weights there are."""
    rounded: list[int] = np.diff(np.rint(np.cumsum(seconds) * units_per_second).astype(int), prepend=0).tolist()
    return rounded
