"""What each thread was made for, as far as its stacks and its creator show."""

import re

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, Mask, group_rows, lookup
from perflat.analysis.core.profile import FrameType, Spans
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.observed import Observed

COMMON_LIBRARY = re.compile(r"lib(stdc\+\+|c\+\+|gcc_s|[a-z]*malloc)[-._]|ld-linux|\[unknown\]")
_STARTS_WORKERS = re.compile(r".*/(threading|multiprocessing/process)\.py$")
_STARTS_PROGRAMS = ("<module>", "_run_module_as_main")


class Roles:
    def __init__(self, observed: Observed, timeline: Spans) -> None:
        stacks, threads = observed.stacks, observed.threads
        tree, frames = stacks.tree, stacks.frames
        is_python = np.array([frame.type == FrameType.PYTHON for frame in frames], bool)
        is_starter = is_python & np.array([bool(_STARTS_WORKERS.match(frame.file)) for frame in frames], bool)
        is_bootstrap = is_starter & np.array([frame.symbol.endswith("_bootstrap") for frame in frames], bool)
        # Above a worker's bootstrap stand the frames of whoever started it.
        bootstrap = tree.innermost(tree.per_node(is_bootstrap))
        job = tree.per_node(is_python & ~is_starter)
        is_entry = job & (tree.depth[tree.innermost(job)[tree.parent]] <= tree.depth[bootstrap])
        is_own_frame = np.array([is_own_code(frame) for frame in frames], bool)
        own = tree.innermost(tree.per_node(is_own_frame))
        self._has_own_code: Mask = tree.depth[own] > tree.depth[bootstrap]

        is_library = np.zeros(len(frames), bool)
        is_library[stacks.library_frames] = True
        is_library &= np.array([not COMMON_LIBRARY.match(frame.dso) for frame in frames], bool)
        entry = tree.innermost(is_entry)
        entry = np.where(entry != ROOT, entry, tree.outermost(tree.per_node(is_library)))
        functions = pd.factorize(np.array([f"{frame.file}\0{frame.symbol}" for frame in frames], object))[0]
        entry_frame = _usual(timeline, tree.frame[entry][timeline.stack], len(threads))

        has_python = np.zeros(len(threads), bool)
        has_python[threads.process[timeline.thread[stacks.python_part(timeline.stack) != ROOT]]] = True
        self.runs_python: Mask = has_python[threads.process]
        starts_program = np.array([frame.symbol in _STARTS_PROGRAMS for frame in frames], bool)
        self._is_program = lookup(starts_program, entry_frame, False) | ~self.runs_python
        self.takes_jobs: Mask = ~self._is_program & ~lookup(is_own_frame, entry_frame, False)

        is_leader = threads.pid == threads.tid
        family = np.where(is_leader, lookup(threads.process, threads.creator, -1), threads.process)
        family = np.where(family < 0, -1 - np.arange(len(threads)), family)
        group, member = group_rows(family, is_leader, _names(observed), lookup(functions, entry_frame, -1))
        self.peer_group = member[group]  # A member's row, so that windows agree on it.
        self._process = threads.process

    def party(self, waiter: Ints, awaited: Ints) -> Ints:
        """Whom a thread waits for, as it sees that: a group of peers, which are whole processes outside its own."""
        process = self._process
        return self.peer_group[np.where(process[awaited] == process[waiter], awaited, process[awaited])]

    def is_own_wait(self, thread: Ints, stack: Ints) -> Mask:
        is_own: Mask = self._has_own_code[stack] | self._is_program[thread]
        return is_own


def _usual(timeline: Spans, value: Ints, count: int) -> Ints:
    """Per thread, the value other than -1 that most of its spans have, or -1."""
    known = np.flatnonzero(value >= 0)
    pairs, example = group_rows(timeline.thread[known].astype(np.int64) << 32 | value[known])
    rows = known[example[np.argsort(np.bincount(pairs), kind="stable")]]
    usual = np.full(count, -1)
    usual[timeline.thread[rows]] = value[rows]
    return usual


def _names(observed: Observed) -> Ints:
    """Per thread, a number for its last name without the digits that tell a pool's threads apart."""
    names = observed.thread_names
    stems = pd.factorize(np.array([re.sub(r"\d+", "", comm) for comm in observed.comms], object))[0]
    last = np.zeros(len(observed.threads), np.int64)
    last[names.thread] = stems[names.comm]
    return last
