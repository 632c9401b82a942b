"""Chooses, for each of a pool's samples, among the threads that may have asked for it."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup
from perflat.analysis.core.intervals import Window, differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Spans
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed

POOL_THREAD = marker("[pool thread]", "[pool]")
AMBIGUOUS_CALLER = marker("[ambiguous caller]", "[pool]")
_SEVERAL = np.iinfo(np.int32).max


@dataclass
class Calls(Columns):
    """Stretches in which a Python thread may be asking a pool for work."""

    pool: Ints
    thread: Ints
    start_ns: Ints
    end_ns: Ints
    stack: Ints  # Its Python part.


@dataclass
class Candidates(Columns):
    work: Ints  # An index into the pool's samples.
    thread: Ints  # Or _SEVERAL.
    stack: Ints  # Its Python part. For several threads, ROOT unless they agree.
    score: Ints


@dataclass
class Choice(Columns):
    """Per sample of a pool thread."""

    thread: Ints  # -1 where it works for nobody that we can name.
    stack: Ints
    is_ambiguous: Mask


def calling_at(observed: Observed, calls: Calls, pool: Ints, pool_thread: Ints, time_ns: Ints) -> Candidates:
    """At most two candidates for each sample, however many calls hold its time: all of them, and its creator's."""
    creator = observed.threads.creator[pool_thread]
    pairs = np.append(calls.pool.astype(np.int64) << 32 | calls.thread, pool.astype(np.int64) << 32 | creator)
    pair = np.unique(pairs, return_inverse=True)[1]
    return Candidates.concatenate(
        [
            _holding(observed.window, calls, calls.pool, pool, time_ns),
            _holding(observed.window, calls, pair[: len(calls)], pair[len(calls) :], time_ns),
        ]
    )


def _holding(window: Window, calls: Calls, call_group: Ints, group: Ints, time_ns: Ints) -> Candidates:
    """Running sums over the calls' edges give the count, and show whether all stacks are the same."""
    edges = np.append(window.key(call_group, calls.start_ns), window.key(call_group, calls.end_ns))
    order = np.argsort(edges, kind="stable")
    passed = np.searchsorted(edges[order], window.key(group, time_ns), "right")

    def open_sum(values: Ints) -> Ints:
        sums: Ints = np.append(0, np.cumsum(np.append(values, -values)[order]))[passed]
        return sums

    stack = calls.stack.astype(np.int64)
    count, stack_sum, square_sum = (open_sum(stack**power) for power in range(3))
    work = np.flatnonzero(count)
    count, mean = count[work], stack_sum[work] // count[work]
    is_agreed = (mean * count == stack_sum[work]) & (mean * mean * count == square_sum[work])
    thread = np.where(count == 1, open_sum(calls.thread.astype(np.int64))[work], _SEVERAL)
    return Candidates(work, thread, np.where(is_agreed, mean, ROOT).astype(np.int32), np.ones(len(work), np.int8))


def choose(observed: Observed, candidates: Candidates, pool_thread: Ints) -> Choice:
    """The best evidence wins, and then whoever created the pool's thread."""
    count = len(pool_thread)
    is_creator = observed.threads.creator[pool_thread[candidates.work]] == candidates.thread
    score = candidates.score.astype(np.int64) * 2 + is_creator
    best = np.zeros(count, np.int64)
    np.maximum.at(best, candidates.work, score)
    leaders = candidates.take(score == best[candidates.work])
    leaders = leaders.take(np.argsort(leaders.work.astype(np.int64) << 32 | leaders.thread, kind="stable"))
    first, last = (np.flatnonzero(differs(leaders.work)) for differs in (differs_from_previous, differs_from_next))
    pick = np.full(count, -1)
    pick[leaders.work[first]] = first
    is_ambiguous = np.zeros(count, bool)
    is_several = leaders.thread[last] == _SEVERAL
    is_ambiguous[leaders.work[first]] = (leaders.thread[first] != leaders.thread[last]) | is_several
    # Threads that run the very same lines leave no doubt about the stack, only about the thread.
    stack = lookup(leaders.stack, pick, ROOT)
    differs = leaders.stack != stack[leaders.work]
    stack[leaders.work[differs & is_ambiguous[leaders.work]]] = ROOT
    return Choice(np.where(is_ambiguous, -1, lookup(leaders.thread, pick, -1)), stack, is_ambiguous)


def apply_choice(observed: Observed, spans: Spans, rows: Ints, choice: Choice) -> None:
    stacks, outer = observed.stacks, choice.stack.copy()
    known, ambiguous = outer != ROOT, choice.is_ambiguous & (outer == ROOT)
    outer[known] = stacks.with_frame(outer[known], POOL_THREAD)
    outer[ambiguous] = stacks.with_frame(outer[ambiguous], AMBIGUOUS_CALLER)
    spans.stack[rows] = stacks.beneath(outer, spans.stack[rows])
    spans.owner[rows] = np.where(choice.thread >= 0, choice.thread, spans.thread[rows])
