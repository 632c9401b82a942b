"""Rule 5: puts a native pool's work under the Python stack that asked for it."""

from enum import IntEnum

import numpy as np

from perflat.analysis.core.columns import Ints, lookup, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_previous, expand, nearest_in_group
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import Dependencies
from perflat.analysis.dependencies.choice import Calls, Candidates, Choice, apply_choice, calling_at, choose
from perflat.analysis.dependencies.roles import COMMON_LIBRARY
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.stacks import NATIVE_CODE
from perflat.recording.tables import Reason, SampleFlag, Source

_OTHER_LIBRARY_BIT = 62
# A thread that does this much of its work while nobody could have asked for it works for itself.
_INDEPENDENT_SHARE = 0.25
_JOB_SHARE = 0.1
_NOT_FOR_A_POOL = [Reason.FILE, Reason.SOCKET, Reason.PIPE, Reason.CHILD, Reason.GIL]


class _CallerEvidence(IntEnum):
    NONE = 0
    THREAD_SHARES_LIBRARY = 1  # It has released the GIL, and is seen in the pool's library elsewhere.
    LINE_CALLS_POOL = 2  # The line that it is on is seen calling that library, or the pool ends its wait.


class Libraries:
    """Which libraries each stack has entered since its innermost Python frame, as bits."""

    def __init__(self, observed: Observed, pool_stacks: Ints) -> None:
        stacks = observed.stacks
        self._stacks, tree = stacks, stacks.tree
        pool_frames = set(np.unique(tree.frame[tree.reached(pool_stacks)]).tolist())
        numbers: dict[str, int] = {}
        bits = np.zeros(len(stacks.frames), np.int64)
        for frame in sorted(stacks.library_frames.tolist(), key=lambda frame: frame not in pool_frames):
            dso = stacks.frames[frame].dso
            if frame in pool_frames and not COMMON_LIBRARY.match(dso):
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


def attach_to_callers(observed: Observed, spans: Spans, dependencies: Dependencies) -> None:
    """Sets `owner` and `stack` of the spans of the pools' jobs. An idle pool thread's spin keeps its own root."""
    samples = observed.samples
    rows = np.flatnonzero(
        (spans.state == State.RUNNING)
        & observed.may_serve_python[spans.thread]
        & lookup(samples.source != Source.POLLED, spans.sample, False)
    )
    if not len(rows):
        return
    # A thread's spans are in order, so those of one sample are neighbours.
    is_new = differs_from_previous(spans.sample[rows])
    work = spans.sample[rows[is_new]]
    thread, time_ns = samples.thread[work], samples.time_ns[work]
    libraries = Libraries(observed, spans.stack[rows])
    beside = _read_beside(observed, libraries, thread, time_ns)
    candidates = Candidates.concatenate([beside, _blocked(observed, dependencies, libraries, thread, time_ns)])

    count = len(observed.threads)
    unasked = np.bincount(candidates.work, minlength=len(work)) == 0
    unasked_share = ratio(np.bincount(thread[unasked], minlength=count), np.bincount(thread, minlength=count))
    is_independent = (unasked_share > _INDEPENDENT_SHARE)[thread[candidates.work]]
    candidates = candidates.take(~is_independent | (candidates.score == _CallerEvidence.LINE_CALLS_POOL))
    choice = choose(observed, candidates, thread).take(np.cumsum(is_new) - 1)
    spin, nearest = _spin_within_jobs(observed, spans, rows)
    apply_choice(observed, spans, np.append(rows, spin), Choice.concatenate([choice, choice.take(nearest)]))


def _blocked(
    observed: Observed, dependencies: Dependencies, libraries: Libraries, thread: Ints, time_ns: Ints
) -> Candidates:
    """The callers that are blocked until a pool wakes them or, for want of those, in that pool's library."""
    waits, pool_of, process = dependencies.waits, dependencies.peer_group, observed.threads.process
    python = observed.stacks.python_part(waits.stack)
    is_calling = observed.is_caller[waits.thread] & ~np.isin(waits.reason, _NOT_FOR_A_POOL)
    rows = np.flatnonzero(is_calling & (python != ROOT) & (libraries.of_stack[waits.stack] != 0))
    members = np.unique(thread)
    pool_libraries = np.zeros(len(pool_of), np.int64)
    np.bitwise_or.at(pool_libraries, pool_of[members], libraries.of_thread[members])
    pools = np.unique(process[members].astype(np.int64) << 32 | pool_of[members])
    first, end = (np.searchsorted(pools >> 32, process[waits.thread[rows]], side) for side in ("left", "right"))
    wait, offset = expand(end - first)
    rows, pool = rows[wait], pools[first[wait] + offset] & 0xFFFFFFFF
    calls = Calls(pool, waits.thread[rows], waits.start_ns[rows], waits.end_ns[rows], python[rows])

    is_woken = lookup(pool_of, waits.awaited[rows], -1) == pool
    shares = libraries.of_line(calls.stack) & pool_libraries[pool] != 0
    woken, sharing = (
        calling_at(observed, calls.take(is_chosen), pool_of[thread], thread, time_ns)
        for is_chosen in (is_woken, shares)
    )
    has_woken = np.bincount(woken.work, minlength=len(thread)) > 0
    candidates = Candidates.concatenate([woken, sharing.take(~has_woken[sharing.work])])
    candidates.score[:] = _CallerEvidence.LINE_CALLS_POOL
    return candidates


def attach_to_native_calls(observed: Observed, spans: Spans) -> None:
    """The same without instruction addresses: a pool works for the Python threads that are in a native call."""
    tree = observed.stacks.tree
    is_ready = spans.state == State.RUNNABLE
    is_native_code = tree.per_node(np.array([frame == NATIVE_CODE for frame in observed.stacks.frames], bool))
    is_work = is_native_code[np.where(is_ready, tree.parent[spans.stack], spans.stack)]
    pool = np.flatnonzero(is_work & observed.may_serve_python[spans.thread])
    if not len(pool):
        return
    scanned = np.flatnonzero(spans.sample >= 0)
    calling = scanned[observed.in_native_call(spans.sample[scanned])]
    calling = calling[observed.is_caller[spans.thread[calling]]]
    process, thread = observed.threads.process, spans.thread[calling]
    stack = observed.stacks.python_part(spans.stack[calling])
    calls = Calls(process[thread], thread, spans.start_ns[calling], spans.end_ns[calling], stack)
    candidates = calling_at(observed, calls, process[spans.thread[pool]], spans.thread[pool], spans.instant_ns[pool])
    apply_choice(observed, spans, pool, choose(observed, candidates, spans.thread[pool]))
    spans.owner[is_ready] = spans.thread[is_ready]


def _spin_within_jobs(observed: Observed, spans: Spans, work: Ints) -> tuple[Ints, Ints]:
    """The spans in which a pool thread is not idle, but spins in the middle of a job, and the nearest of `work`.

    A job's function is one that holds much of the pools' work, and that their callers run too.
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
    """The Python stacks that the helper read at the pools' samples."""
    samples, window = observed.samples, observed.window
    reads = np.flatnonzero(samples.source == Source.CALLER)
    subject = observed.thread_at(samples.subject[reads], samples.time_ns[reads])
    work = window.latest(thread, time_ns, subject, samples.time_ns[reads])
    stack = observed.stacks.python_part(samples.stack[reads])
    real = (work >= 0) & (time_ns[work] == samples.time_ns[reads]) & (stack != ROOT)
    real &= lookup(observed.is_caller, samples.thread[reads], False)
    reads, work, stack = reads[real], work[real], stack[real]
    caller = samples.thread[reads]
    plausible = samples.flags[reads] & SampleFlag.HOLDS_GIL == 0
    plausible &= libraries.of_thread[caller] & libraries.of_thread[thread[work]] != 0
    score = plausible * np.int8(_CallerEvidence.THREAD_SHARES_LIBRARY)
    score[libraries.of_line(stack) & libraries.of_thread[thread[work]] != 0] = _CallerEvidence.LINE_CALLS_POOL
    return Candidates(work, caller, stack, score).take(score > _CallerEvidence.NONE)
