"""Adds frames to stacks, and puts stacks beneath others."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.ingest.frames import FrameTable, marker
from perflat.recording.tables import Reason


def wait_marker(reason: int) -> Frame:
    known = reason not in (Reason.NONE, Reason.OTHER)
    return marker(f"[wait: {Reason(reason).name.lower()}]" if known else "[wait]", "[wait]")


class StackEditor:
    """A growing tree. Nodes keep their numbers until it is finished."""

    def __init__(self, tree: StackTree, frames: Iterable[Frame]) -> None:
        self.tree, self._table = tree, FrameTable()
        for frame in frames:
            self._table.number(frame)
        self._python_part: Ints = np.zeros(0, np.int32)

    @property
    def frames(self) -> list[Frame]:
        return self._table.frames

    def nodes_of(self, frame: Frame) -> Mask:
        return self.tree.per_node(np.array([known == frame for known in self.frames], bool))

    def python_nodes(self) -> Mask:
        return self.tree.per_node(np.array([frame.type == FrameType.PYTHON for frame in self.frames], bool))

    def python_part(self, stacks: Ints) -> Ints:
        """Each stack down to its innermost Python frame. ROOT where it has none."""
        if stacks.max(initial=0) >= len(self._python_part):
            self._python_part = self.tree.innermost(self.python_nodes())
        return self._python_part[stacks]

    def with_frame(self, stacks: Ints, frame: Frame) -> Ints:
        self.tree, result = self.tree.extended(stacks, np.full(len(stacks), self._table.number(frame)))
        return result

    def with_frames(self, stacks: Ints, frames: Sequence[Frame], choice: Ints) -> Ints:
        self.tree, result = self.tree.extended(stacks, self._numbers(frames)[choice])
        return result

    def with_wait(self, stacks: Ints, reasons: Ints) -> Ints:
        return self.with_frames(stacks, [wait_marker(reason) for reason in Reason], reasons)

    def adopt(self, tree: StackTree, frames: Sequence[Frame]) -> Ints:
        """Adds the stacks of another tree, and returns their nodes here."""
        node = np.append(ROOT, len(self.tree) + np.arange(len(tree) - 1)).astype(np.int32)
        parent, frame = node[tree.parent[1:]], self._numbers(frames)[tree.frame[1:]]
        self.tree = StackTree(np.append(self.tree.parent, parent), np.append(self.tree.frame, frame))
        return node

    def _numbers(self, frames: Sequence[Frame]) -> Ints:
        return np.array([self._table.number(frame) for frame in frames], np.int32)

    def beneath(self, outer: Ints, inner: Ints) -> Ints:
        result = inner.copy()
        nested = outer != ROOT
        self.tree, result[nested] = self.tree.grafted(outer[nested], inner[nested])
        return result

    def finished(self, profile: Profile) -> Profile:
        """Gives a profile whose stacks are nodes of this tree a tree of its own, with equal stacks merged."""
        waits = profile.dependencies.waits
        used = np.zeros(len(self.tree), bool)
        for table in (profile.timeline, profile.charges, waits, profile.gpu.work, profile.gpu.syncs):
            used[table.stack] = True
        tree, renumbered = self.tree.rebuilt(self.tree.reached(np.flatnonzero(used)))
        return renumber_stacks(replace(profile, frames=self.frames, tree=tree), renumbered)


def renumber_stacks(profile: Profile, renumbered: Ints) -> Profile:
    waits, work, syncs = profile.dependencies.waits, profile.gpu.work, profile.gpu.syncs
    work, syncs = replace(work, stack=renumbered[work.stack]), replace(syncs, stack=renumbered[syncs.stack])
    return replace(
        profile,
        gpu=replace(profile.gpu, work=work, syncs=syncs),
        timeline=replace(profile.timeline, stack=renumbered[profile.timeline.stack]),
        charges=replace(profile.charges, stack=renumbered[profile.charges.stack]),
        dependencies=replace(profile.dependencies, waits=replace(waits, stack=renumbered[waits.stack])),
    )
