"""Rule 5 for programs without Python, such as OpenMP ones: a main thread that works alongside its pool.

There is no Python stack to read at a pool thread's sample. But in a fork-join pool the main thread runs the same
function as the others, so its nearest sample in that function shows who called it.
"""

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, sum_by
from perflat.analysis.core.intervals import differs_from_previous, nearest_in_group
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.dependencies.choice import Choice, apply_choice
from perflat.analysis.ingest.observed import Observed

_FEWEST_JOBS = 5  # A pool goes idle between jobs. A thread that works straight through is on its own.
_SHARED_SHARE = 0.8
_SLACK = 1.25


def attach_to_main_threads(observed: Observed, spans: Spans) -> None:
    """Sets `owner` and `stack` of such pools' useful spans, and notes the functions that they share."""
    stacks, main = observed.stacks, observed.threads.process
    is_pool_thread = ~observed.is_caller & ~observed.may_serve_python
    is_working = spans.state == State.RUNNING
    work = np.flatnonzero(is_working & is_pool_thread[spans.thread])
    if not len(work):
        return
    own = np.flatnonzero(is_working & np.isin(spans.thread, main[is_pool_thread]))
    tree = stacks.tree
    # Only the pool thread's outermost such function counts: deeper ones may be helpers that anyone calls.
    on_main = np.intersect1d(tree.frame[tree.reached(spans.stack[own])], stacks.library_frames)
    job = tree.outermost(np.isin(tree.frame, on_main))[spans.stack[work]]
    jobs = np.unique(tree.frame[job[job != ROOT]])
    own_job = tree.outermost(np.isin(tree.frame, jobs))[spans.stack[own]]
    own, own_job = own[own_job != ROOT], own_job[own_job != ROOT]

    in_team = _works_in_step(observed, spans, work, job != ROOT, own)[spans.thread[work]] & (job != ROOT)
    work, job = work[in_team], job[in_team]
    pairs = np.concatenate([spans.thread[own], main[spans.thread[work]]]).astype(np.int64) << 32
    _, group = np.unique(pairs | tree.frame[np.concatenate([own_job, job])], return_inverse=True)
    position = observed.window.key(group, spans.instant_ns[np.concatenate([own, work])])
    order = np.argsort(position[: len(own)], kind="stable")
    nearest = nearest_in_group(group[order], position[order], group[len(own) :], position[len(own) :])
    work, nearest = work[nearest >= 0], order[nearest[nearest >= 0]]
    if len(work):
        observed.team_frames = jobs
        choice = Choice(spans.thread[own[nearest]], tree.parent[own_job[nearest]], np.zeros(len(work), bool))
        apply_choice(observed, spans, work, choice)


def _works_in_step(observed: Observed, spans: Spans, work: Ints, is_shared: Mask, own: Ints) -> Mask:
    """Per thread: whether it does short jobs, of the main thread's sort, for no longer than that joins in."""
    count, length_ns = len(observed.threads), spans.end_ns - spans.start_ns
    worked_ns = sum_by(spans.thread[work], length_ns[work], count)
    shared_ns = sum_by(spans.thread[work], length_ns[work] * is_shared, count)
    joined_ns = sum_by(spans.thread[own], length_ns[own], count)
    joined_ns += sum_by(spans.thread, length_ns * (spans.state == State.SPINNING), count)
    is_idle = (spans.state == State.SPINNING) | (spans.state == State.BLOCKED)
    goes_idle = is_idle & ~differs_from_previous(spans.thread) & np.roll(spans.state == State.RUNNING, 1)
    in_step: Mask = np.bincount(spans.thread[goes_idle], minlength=count) >= _FEWEST_JOBS
    in_step &= shared_ns >= _SHARED_SHARE * worked_ns
    return in_step & (worked_ns <= _SLACK * joined_ns[observed.threads.process])
