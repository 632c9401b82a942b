"""Rule 5: puts a native pool's work under the Python stack that asked for it."""

import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous, expand, nearest_in_group
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.stacks import NATIVE_CODE
from perflat.recording.tables import Reason, SampleFlag, Source

POOL_THREAD = marker("[pool thread]", "[pool]")
AMBIGUOUS_CALLER = marker("[ambiguous caller]", "[pool]")
_COMMON_LIBRARY = re.compile(r"lib(stdc\+\+|c\+\+|gcc_s|[a-z]*malloc)[-._]|ld-linux|\[unknown\]")
_OTHER_LIBRARY_BIT = 62
# A thread that does this much of its work while nobody could have asked for it works for itself.
_INDEPENDENT_SHARE = 0.25
_JOB_SHARE = 0.1
_NOT_FOR_A_POOL = [Reason.FILE, Reason.SOCKET, Reason.PIPE, Reason.CHILD, Reason.GIL]


class _Evidence(IntEnum):
    NONE = 0
    THREAD_SHARES_LIBRARY = 1  # It has released the GIL, and is seen in the worker's library elsewhere.
    BLOCKED_IN_LIBRARY = 2
    LINE_SHARES_LIBRARY = 3  # The line that it is on is seen calling the worker's library.


@dataclass
class Candidates(Columns):
    """Python threads that may have asked for a worker's sample."""

    work: Ints  # An index into the worker samples.
    thread: Ints
    stack: Ints  # Its Python part.
    score: Ints


@dataclass
class Choice(Columns):
    """Per worker sample."""

    thread: Ints  # -1 where it works for nobody that we can name.
    stack: Ints
    is_ambiguous: Mask


class Libraries:
    """Which libraries each stack has entered since its innermost Python frame, as bits."""

    def __init__(self, observed: Observed, worker_stacks: Ints) -> None:
        stacks = observed.stacks
        self._stacks, tree = stacks, stacks.tree
        pool_frames = set(np.unique(tree.frame[tree.reached(worker_stacks)]).tolist())
        numbers: dict[str, int] = {}
        bits = np.zeros(len(stacks.frames), np.int64)
        for frame in sorted(stacks.library_frames.tolist(), key=lambda frame: frame not in pool_frames):
            dso = stacks.frames[frame].dso
            if frame in pool_frames and not _COMMON_LIBRARY.match(dso):
                numbers.setdefault(dso, len(numbers) % _OTHER_LIBRARY_BIT)
            bits[frame] = 1 << numbers.get(dso, _OTHER_LIBRARY_BIT)
        self.of_stack = tree.gathered_bits(tree.per_node(bits), stacks.python_nodes())

        samples = observed.samples
        own = np.flatnonzero(self.of_stack[samples.stack])
        entered = self.of_stack[samples.stack[own]] & ~(1 << _OTHER_LIBRARY_BIT)
        self.of_thread = np.zeros(len(observed.threads), np.int64)
        np.bitwise_or.at(self.of_thread, samples.thread[own], entered)
        self._of_line = np.zeros(len(stacks.frames) + 1, np.int64)
        np.bitwise_or.at(self._of_line, self._line(samples.stack[own]), entered)

    def _line(self, stack: Ints) -> Ints:
        return self._stacks.tree.frame[self._stacks.python_part(stack)]

    def of_line(self, stack: Ints) -> Ints:
        return self._of_line[self._line(stack)]


def attach_to_callers(observed: Observed, spans: Spans) -> None:
    """Sets `owner` and `stack` of the spans of the pools' jobs. An idle worker's spin keeps its own root."""
    samples, stacks = observed.samples, observed.stacks
    rows = np.flatnonzero(
        (spans.state == State.RUNNING) & observed.may_serve_python[spans.thread] & (spans.sample >= 0)
    )
    rows = rows[stacks.python_part(spans.stack[rows]) == ROOT]
    if not len(rows):
        return
    # A thread's spans are in order, so those of one sample are neighbours.
    is_new = differs_from_previous(spans.sample[rows])
    work = spans.sample[rows[is_new]]
    thread, time_ns = samples.thread[work], samples.time_ns[work]
    libraries = Libraries(observed, spans.stack[rows])

    waiting = np.flatnonzero((spans.state == State.BLOCKED) & ~np.isin(spans.reason, _NOT_FOR_A_POOL))
    waiting = waiting[libraries.of_stack[spans.stack[waiting]] != 0]
    blocked = callers_at(observed, spans, waiting, thread, time_ns)
    blocked.score[:] = _Evidence.BLOCKED_IN_LIBRARY
    candidates = Candidates.concatenate([_read_beside(observed, libraries, thread, time_ns), blocked])
    shares = libraries.of_line(candidates.stack) & libraries.of_thread[thread[candidates.work]] != 0
    candidates.score[shares] = _Evidence.LINE_SHARES_LIBRARY
    candidates = candidates.take(candidates.score > _Evidence.NONE)

    count = len(observed.threads)
    unasked = np.bincount(candidates.work, minlength=len(work)) == 0
    unasked_share = ratio(np.bincount(thread[unasked], minlength=count), np.bincount(thread, minlength=count))
    is_independent = (unasked_share > _INDEPENDENT_SHARE)[thread[candidates.work]]
    candidates = candidates.take(~is_independent | (candidates.score == _Evidence.LINE_SHARES_LIBRARY))
    choice = choose(observed, candidates, thread).take(np.cumsum(is_new) - 1)
    spin, nearest = _spin_within_jobs(observed, spans, rows)
    apply_choice(observed, spans, np.append(rows, spin), Choice.concatenate([choice, choice.take(nearest)]))


def attach_to_native_calls(observed: Observed, spans: Spans) -> None:
    """The same without instruction addresses: a pool works for the Python threads that are in a native call."""
    tree = observed.stacks.tree
    is_ready = spans.state == State.RUNNABLE
    is_native_code = tree.per_node(np.array([frame == NATIVE_CODE for frame in observed.stacks.frames], bool))
    is_work = is_native_code[np.where(is_ready, tree.parent[spans.stack], spans.stack)]
    pool = np.flatnonzero(is_work & observed.may_serve_python[spans.thread])
    scanned = np.flatnonzero(spans.sample >= 0)
    calling = scanned[observed.in_native_call(spans.sample[scanned])]
    candidates = callers_at(observed, spans, calling, spans.thread[pool], spans.instant_ns[pool])
    apply_choice(observed, spans, pool, choose(observed, candidates, spans.thread[pool]))
    spans.owner[is_ready] = spans.thread[is_ready]


def _spin_within_jobs(observed: Observed, spans: Spans, work: Ints) -> tuple[Ints, Ints]:
    """The spans in which a worker is not idle, but spins in the middle of a job, and the nearest of `work`.

    A job's function is one that holds much of the workers' work, and that their callers run too.
    """
    tree, frame_count = observed.stacks.tree, len(observed.stacks.frames)
    work_ns = tree.subtree_sums(sum_by(spans.stack[work], spans.end_ns[work] - spans.start_ns[work], len(tree)))
    is_job = sum_by(tree.frame[1:], work_ns[1:], frame_count) > _JOB_SHARE * work_ns[ROOT]
    in_callers = np.flatnonzero(observed.stacks.python_part(np.arange(len(tree))))
    shared = np.intersect1d(tree.frame[in_callers], observed.stacks.library_frames)
    in_job = tree.innermost(np.isin(tree.frame, shared[is_job[shared]])) != ROOT
    spin = np.flatnonzero(
        (spans.state == State.SPINNING) & observed.may_serve_python[spans.thread] & in_job[spans.stack]
    )
    work_at, spin_at = (observed.window.key(spans.thread[rows], spans.start_ns[rows]) for rows in (work, spin))
    nearest = nearest_in_group(spans.thread[work], work_at, spans.thread[spin], spin_at)
    return spin[nearest >= 0], nearest[nearest >= 0]


def _read_beside(observed: Observed, libraries: Libraries, thread: Ints, time_ns: Ints) -> Candidates:
    """The Python stacks that the helper read at the workers' samples."""
    samples, window = observed.samples, observed.window
    reads = np.flatnonzero(samples.source == Source.CALLER)
    worker = observed.thread_at(samples.subject[reads], samples.time_ns[reads])
    work = window.latest(thread, time_ns, worker, samples.time_ns[reads])
    stack = observed.stacks.python_part(samples.stack[reads])
    real = (work >= 0) & (time_ns[work] == samples.time_ns[reads]) & (stack != ROOT)
    real &= lookup(observed.is_caller, samples.thread[reads], False)
    reads, work, stack = reads[real], work[real], stack[real]
    caller = samples.thread[reads]
    plausible = samples.flags[reads] & SampleFlag.HOLDS_GIL == 0
    plausible &= libraries.of_thread[caller] & libraries.of_thread[thread[work]] != 0
    return Candidates(work, caller, stack, plausible * np.int8(_Evidence.THREAD_SHARES_LIBRARY))


def callers_at(observed: Observed, spans: Spans, rows: Ints, thread: Ints, time_ns: Ints) -> Candidates:
    """Pairs each (worker thread, time) with those of these spans, of its own process, that hold the time."""
    window, process = observed.window, observed.threads.process
    rows = rows[observed.is_caller[spans.thread[rows]] & (observed.stacks.python_part(spans.stack[rows]) != ROOT)]
    key = window.key(process[thread], time_ns)
    order = np.argsort(key, kind="stable")
    first, end = (
        np.searchsorted(key[order], window.key(process[spans.thread[rows]], edge_ns[rows]))
        for edge_ns in (spans.start_ns, spans.end_ns)
    )
    span, offset = expand(end - first)
    stack = observed.stacks.python_part(spans.stack[rows])[span]
    return Candidates(order[first[span] + offset], spans.thread[rows][span], stack, np.ones(len(span), np.int8))


def choose(observed: Observed, candidates: Candidates, worker: Ints) -> Choice:
    """The best evidence wins, and then whoever created the worker."""
    is_creator = observed.threads.creator[worker[candidates.work]] == candidates.thread
    score = candidates.score.astype(np.int64) * 2 + is_creator
    best = np.zeros(len(worker), np.int64)
    np.maximum.at(best, candidates.work, score)
    leaders = candidates.take(score == best[candidates.work])
    leaders = leaders.take(np.argsort(leaders.work.astype(np.int64) << 32 | leaders.thread, kind="stable"))
    first, last = (
        np.flatnonzero(differs_from_previous(leaders.work)),
        np.flatnonzero(differs_from_next(leaders.work)),
    )
    pick = np.full(len(worker), -1)
    pick[leaders.work[first]] = first
    is_ambiguous = np.zeros(len(worker), bool)
    is_ambiguous[leaders.work[first]] = leaders.thread[first] != leaders.thread[last]
    # Threads that run the very same lines leave no doubt about the stack, only about the thread.
    differs = leaders.stack != lookup(leaders.stack, pick, ROOT)[leaders.work]
    stack = lookup(leaders.stack, pick, ROOT)
    stack[leaders.work[differs & is_ambiguous[leaders.work]]] = ROOT
    return Choice(np.where(is_ambiguous, -1, lookup(leaders.thread, pick, -1)), stack, is_ambiguous)


def apply_choice(observed: Observed, spans: Spans, rows: Ints, choice: Choice) -> None:
    stacks, outer = observed.stacks, choice.stack.copy()
    known, ambiguous = outer != ROOT, choice.is_ambiguous & (outer == ROOT)
    outer[known] = stacks.with_frame(outer[known], POOL_THREAD)
    outer[ambiguous] = stacks.with_frame(outer[ambiguous], AMBIGUOUS_CALLER)
    spans.stack[rows] = stacks.beneath(outer, spans.stack[rows])
    spans.owner[rows] = np.where(choice.thread >= 0, choice.thread, spans.thread[rows])
