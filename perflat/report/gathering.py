"""Digests the recordings of a job, on as many cores as have memory for one."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import partial

import numpy as np
import psutil

from perflat.analysis.build import STEP_COUNT, Analysis
from perflat.analysis.core.profile import Frame, Profile
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.query.sums import ChargeSums
from perflat.errors import PerflatError
from perflat.loading import number_ranks
from perflat.progress import StepDone, unwatched
from perflat.report.digest import Digest, Question, digest
from perflat.report.narrowing import NarrowedWindows, Narrowing
from perflat.report.selection import Selection

_BYTES_PER_WORKER = 700 << 20
_NO_STACKS = StackTree(np.array([ROOT]), np.array([-1]))
Opener = Callable[..., Analysis]  # Takes a path and `step_done`.


def gather(
    paths: Sequence[str], open_path: Opener, narrowing: Narrowing, question: Question, step_done: StepDone
) -> Selection:
    read = partial(_digest_of, open_path, narrowing, question)
    digests, profiles, merged = list[Digest](), list[Profile](), ChargeSums(question.keys)
    for found in [read(paths[0], step_done)] if len(paths) == 1 else _in_parallel(read, paths, step_done):
        if "rank" in question.keys or len(paths) == 1 or (question.with_rank_times and not profiles):
            profiles.append(found.sums)
        elif not question.with_rank_times:
            merged.add(found.sums)
        digests.append(replace(found, sums=replace(found.sums.without_rows(), tree=_NO_STACKS, frames=[])))
    number_ranks([each.recording for each in digests])
    return Selection(digests, profiles or [merged.profile()], question, narrowing.in_words())


def _digest_of(
    open_path: Opener, narrowing: Narrowing, question: Question, path: str, step_done: StepDone = unwatched
) -> Digest:
    keys = [*question.keys, *question.filters]
    windows = NarrowedWindows(open_path(path, step_done=step_done), narrowing, keys, step_done)
    found = digest(windows, len(windows.plan), question)
    found.warnings += windows.warnings
    return found


def _in_parallel(read: Callable[[str], Digest], paths: Sequence[str], step_done: StepDone) -> Iterator[Digest]:
    fitting = max(psutil.virtual_memory().available // _BYTES_PER_WORKER, 1)
    count = min(len(paths), len(os.sched_getaffinity(0)), fitting)
    frames: dict[Frame, Frame] = {}  # Ranks share most of their names.
    # Forked, a worker has the imports and the shell's pipes.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"))
    try:
        for found in pool.map(read, paths):
            found.sums.frames = [frames.setdefault(frame, frame) for frame in found.sums.frames]
            if found.rank_times:
                found.rank_times.labels = list(map(sys.intern, found.rank_times.labels))
            step_done(STEP_COUNT)
            yield found
    except BrokenProcessPool:
        raise PerflatError(
            "A process that read a recording was killed, most likely for memory. Give perflat fewer cores: "
            "taskset -c 0-1 perflat report ..."
        ) from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
