"""Turns recorded stacks into the ones that users see, and lets the model add frames to them."""

import copy

import numpy as np

from perflat.analysis.core import adapters
from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.profile import Frame, Kind
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.ingest.causes import GIL_HANDOVER, Causes, CollectionCounts
from perflat.analysis.ingest.editing import StackEditor
from perflat.analysis.ingest.frames import PYTHON_ROLES, FrameTable, RecordedNodes, Role, marker, name_nodes
from perflat.analysis.ingest.ownership import with_library_frames_marked
from perflat.recording.file import Recording

RUNNABLE = marker("[runnable]", "[runnable]")
UNSAMPLED = marker("[unsampled]")
NATIVE_CODE = marker("[native code]", "[native]")
UNSAMPLED_KERNEL = marker("[kernel]", "[kernel]")


class Stacks(StackEditor):
    """`shown`, `kind` and `location` are indexed by the recording's node ids."""

    def __init__(self, recording: Recording, interpreter_frames: bool, collections: CollectionCounts) -> None:
        table = FrameTable()
        nodes = name_nodes(recording, table)
        nodes.tree = with_library_frames_marked(recording, nodes.tree, table)
        self.location, self.has_python_program = nodes.location, nodes.has_python_program
        self.kind = _kinds(nodes)
        # A recording of perf's keeps the rows that perf gives it.
        self.names_causes = not interpreter_frames and recording.meta.get("origin") != "perf.data"
        causes = Causes(nodes, table, collections) if self.names_causes else None
        if causes:
            self.kind[causes.in_collection] = Kind.PYTHON
        tree, self.shown = _simplified(nodes, table.frames, interpreter_frames, causes)
        super().__init__(tree, table.frames)
        self.run_nodes: Ints = np.arange(len(tree))  # Per recorded node, its number in the whole run's tree.
        # Only these say anything of which library a thread works for.
        self.library_frames = np.unique(nodes.tree.frame[nodes.role == Role.LIBRARY])

    def only(self, node_ids: Ints) -> "Stacks":
        """A copy with just these stacks, so that the work on a window does not grow with the whole run's tree."""
        tree, node_of, frames = self.tree.restricted(self.shown[node_ids])
        part = copy.copy(self)
        StackEditor.__init__(part, tree, [self.frames[frame] for frame in frames.tolist()])
        part.run_nodes = np.append(ROOT, np.flatnonzero(node_of))
        part.shown, part.library_frames = node_of[self.shown], np.flatnonzero(np.isin(frames, self.library_frames))
        return part

    def as_blocked(self, stacks: Ints) -> Ints:
        """A thread that is blocked in taking the GIL waits for it, which is no cost of handing it over."""
        return np.where(self.nodes_of(GIL_HANDOVER)[stacks], self.tree.parent[stacks], stacks)

    def in_library(self, stacks: Ints) -> Mask:
        """Whether each stack has entered a library since its innermost Python frame."""
        is_library = np.isin(self.tree.frame, self.library_frames)
        return is_library[self.tree.innermost(is_library | self.python_nodes())[stacks]]


def _in_library_call(nodes: RecordedNodes) -> Mask:
    """Whether a library has been entered since the innermost Python frame."""
    deciding = np.isin(nodes.role, [*PYTHON_ROLES, Role.LIBRARY])
    result: Mask = nodes.role[nodes.tree.innermost(deciding)] == Role.LIBRARY
    return result


def _called_by_interpreter(nodes: RecordedNodes) -> Mask:
    """Whether a node is Python, the interpreter's C code, or the C library on its behalf."""
    interpreter = [*PYTHON_ROLES, Role.INTERPRETER]
    caller = nodes.role[nodes.tree.innermost(~np.isin(nodes.role, [Role.SYSTEM, Role.CUT]))]
    return np.isin(caller, interpreter) & ~_in_library_call(nodes)


def _kinds(nodes: RecordedNodes) -> Ints:
    kind = np.where(_called_by_interpreter(nodes), Kind.PYTHON, Kind.NATIVE).astype(np.int8)
    kind[nodes.role == Role.KERNEL] = Kind.KERNEL
    kind[np.isin(nodes.role, [Role.ROOT, Role.GAP, Role.UNREADABLE])] = Kind.UNKNOWN
    return kind


def _simplified(
    nodes: RecordedNodes, frames: list[Frame], interpreter_frames: bool, causes: Causes | None
) -> tuple[StackTree, Ints]:
    tree, role = nodes.tree, nodes.role
    is_python = np.isin(role, PYTHON_ROLES)
    has_python = tree.innermost(is_python | (role == Role.UNREADABLE)) != ROOT
    parent = tree.parent.copy()
    keep = np.ones(len(tree), bool)
    if not interpreter_frames:
        keep = is_python | (role == Role.CUT) | ~has_python
        keep |= (role != Role.INTERPRETER) & ~_called_by_interpreter(nodes)
        outermost = is_python & ~has_python[parent]
        parent[outermost] = tree.innermost(role == Role.CUT)[outermost]
        # A gap that ends in the interpreter hides nothing that would have been shown.
        after_gap = (role == Role.INTERPRETER) & (role[parent] == Role.GAP) & has_python
        parent[after_gap] = parent[parent[after_gap]]
        # perflat's wrappers are left out of the program's stacks, but own the time that they use.
        probe_around = tree.innermost(~np.isin(role, [Role.PYTHON_PROBE, Role.INTERPRETER, Role.SYSTEM]))
        own_code = np.isin(role, [Role.PYTHON, Role.PYTHON_FORKING]) & has_python[parent]
        wrapped = own_code & (role[tree.innermost(is_python)[parent]] == Role.PYTHON_PROBE)
        wrapped &= ~adapters.beneath(adapters.ENTRIES, tree, frames)
        parent[wrapped] = probe_around[parent[wrapped]]
    parent[role == Role.PYTHON_FORKING] = ROOT
    if causes:
        keep = keep & ~causes.is_hidden | causes.is_cause
    visible, shown = StackTree(parent, causes.frame if causes else tree.frame).rebuilt(keep)
    visible_python = np.zeros(len(visible), bool)
    visible_python[shown[is_python]] = True
    joined, renumbered = _joined_with_native_frames(visible, visible_python)
    return joined, renumbered[shown]


def _joined_with_native_frames(tree: StackTree, is_python: Mask) -> tuple[StackTree, Ints]:
    """A stack read without unwinding lacks the native frames between its Python ones. Borrow them.

    Otherwise one call path would show twice in a tree, once with those frames and once without.
    """
    python_only, projection = tree.rebuilt(is_python)
    bare = tree.depth == python_only.depth[projection]
    donor = np.zeros(len(python_only), np.int32)
    donors = np.flatnonzero(is_python & ~bare)
    # Of several, take the one with the most beneath it: that is seldom a misread one.
    donors = donors[np.argsort(tree.subtree_sums(np.ones(len(tree)))[donors], kind="stable")]
    donor[projection[donors]] = donors
    borrows = is_python & bare & (donor[projection] != ROOT)
    parent = np.where(borrows, tree.parent[donor[projection]], tree.parent)
    return StackTree(parent, tree.frame).rebuilt(np.ones(len(tree), bool))
