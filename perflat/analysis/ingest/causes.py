"""Finds the frames at which the interpreter or the kernel turns to a chore of its own, and names that instead."""

import re
from collections.abc import Callable

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, sum_by
from perflat.analysis.core.profile import Frame
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.frames import PYTHON_ROLES, FrameTable, RecordedNodes, Role, marker
from perflat.recording.file import Records
from perflat.recording.tables import SampleFlag, Source

GC = marker("[gc]", "[interpreter]")
GIL_HANDOVER = marker("[taking and dropping the GIL]", "[interpreter]")
START_UP = marker("[interpreter start-up]", "[interpreter]")
SHUTDOWN = marker("[interpreter shutdown]", "[interpreter]")
PAGE_FAULTS = marker("[page faults]", "[kernel]")

_COLLECTS = re.compile(r"(gc_)?collect(_main|_with_callback|_generations)?|_?PyGC_Collect\w*|_Py_RunGC")
_HANDS_OVER_GIL = re.compile(
    r"(take|drop)_gil|PyGILState_(Ensure|Release)|_?PyEval_((Save|Restore|Acquire|Release)Thread|(Acquire|Release)Lock)"
    r"|_PyThreadState_(Attach|Detach)"
)
_HANDLES_FAULT = re.compile(r"(asm_)?(exc_|async_|do_)?page_fault|do_user_addr_fault|el0_[di]a|do_mem_abort")
_UNNAMED = re.compile(r".*\+0x[0-9a-f]+")
_MISREAD_SHARE = 0.005  # A collection can end between a sample and the reading of its flag.
_MAIN_PART_SHARE = 0.2


class CollectionCounts:
    """By node id, the samples that held the GIL during a collection, and at other times."""

    def __init__(self, node_count: int) -> None:
        self.during, self.outside = np.zeros((2, node_count))

    def add(self, samples: Records) -> None:
        flags = np.where(samples["source"] == Source.TIMER, samples["flags"], 0)
        is_sure = flags & (SampleFlag.HOLDS_GIL | SampleFlag.LATE) == SampleFlag.HOLDS_GIL
        stack, is_collecting = samples["stack"][is_sure], flags[is_sure] & SampleFlag.COLLECTING != 0
        np.add.at(self.during, stack[is_collecting], 1.0)
        np.add.at(self.outside, stack[~is_collecting], 1.0)


class Causes:
    """Indexed by the recording's node ids."""

    def __init__(self, nodes: RecordedNodes, table: FrameTable, counts: CollectionCounts) -> None:
        self._nodes, self._frames = nodes, table.frames
        tree, role = nodes.tree, nodes.role
        is_python, in_kernel = np.isin(role, PYTHON_ROLES), role == Role.KERNEL
        in_interpreter = role == Role.INTERPRETER
        collects = in_interpreter & self._named(_COLLECTS.fullmatch)
        collects |= self._unnamed_collectors(in_interpreter & (tree.innermost(is_python) != ROOT), counts)
        in_chore = collects | (in_interpreter & self._named(_HANDS_OVER_GIL.fullmatch))
        faults = in_kernel & self._named(_HANDLES_FAULT.fullmatch)

        # A finalizer's Python frames are shown beneath the collection that runs it.
        beneath_chore = in_chore[tree.innermost(in_chore | is_python)][tree.parent] & ~is_python & ~in_kernel
        beneath_fault = (tree.innermost(faults) != ROOT)[tree.parent]
        self.is_hidden: Mask = beneath_chore | beneath_fault
        self.is_cause: Mask = (in_chore | faults) & ~self.is_hidden
        self.in_collection: Mask = collects[tree.innermost(collects | is_python)] & ~in_kernel
        self.frame: Ints = tree.frame.copy()
        for marked, cause in ((in_chore, GIL_HANDOVER), (collects, GC), (faults, PAGE_FAULTS)):
            if (marked & self.is_cause).any():
                self.frame[marked & self.is_cause] = table.number(cause)

    def _named(self, matches: Callable[[str], object]) -> Mask:
        return self._nodes.tree.per_node(np.array([bool(matches(frame.symbol)) for frame in self._frames], bool))

    def _unnamed_collectors(self, candidates: Mask, counts: CollectionCounts) -> Mask:
        """In a stripped interpreter: the functions that run in many collections, and at no other time.

        The flag alone would also take the threads that run while a finalizer or a callback has dropped the GIL.
        """
        tree = self._nodes.tree
        candidates = candidates & self._named(_UNNAMED.fullmatch)
        if not candidates.any() or not counts.during.any():
            return np.zeros(len(tree), bool)
        counted = candidates & tree.first_occurrences(tree.frame + 1)
        during, outside = (
            sum_by(tree.frame[counted], tree.subtree_sums(own)[counted], len(self._frames))
            for own in (counts.during, counts.outside)
        )
        during[outside > _MISREAD_SHARE * during] = 0
        found: Mask = candidates & tree.per_node(during > _MAIN_PART_SHARE * during.max())
        return found


def is_import(frame: Frame) -> bool:
    return frame.file.startswith("<frozen importlib._bootstrap")
