"""Makes the table of dependencies: a row for each wait, and for each thread's birth."""

import numpy as np

from perflat.analysis.core.columns import Ints, group_rows
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import SLIGHT_SHARE, Dependencies, Link, Waits, WakerEvidence
from perflat.analysis.dependencies.gil import link_to_holders
from perflat.analysis.dependencies.polling_loops import link_polling_loops
from perflat.analysis.dependencies.roles import Roles
from perflat.analysis.dependencies.wakers import name_wakers
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason

_ENDED_BY_A_THREAD = [Reason.LOCK, Reason.PIPE, Reason.CHILD, Reason.OTHER]


def blank_waits(thread: Ints, start_ns: Ints, end_ns: Ints) -> Waits:
    """Rows that say nothing yet of who ended them."""
    count = len(thread)
    return Waits(
        thread=thread.astype(np.int32),
        start_ns=start_ns,
        end_ns=end_ns,
        reason=np.zeros(count, np.int8),
        sample=np.full(count, -1, np.int32),
        stack=np.full(count, ROOT, np.int32),
        site=np.full(count, -1, np.int32),
        is_own=np.zeros(count, bool),
        waker=np.full(count, -1, np.int32),
        woken_ns=end_ns.copy(),
        evidence=np.full(count, WakerEvidence.UNKNOWN, np.int8),
        awaited=np.full(count, -1, np.int32),
        counterpart=np.full(count, -1, np.int32),
        link=np.full(count, Link.NONE, np.int8),
        dispatched_ns=start_ns.copy(),
    )


def find_dependencies(observed: Observed, timeline: Spans) -> Dependencies:
    roles = Roles(observed, timeline)
    waits = _blocks(observed, timeline, roles)
    name_wakers(observed, timeline, waits)
    waits.awaited[:] = np.where(waits.reason == Reason.GIL, -1, waits.waker)
    _continue_unfinished(observed, waits)
    link_polling_loops(observed, timeline, waits)
    waits.link[(waits.evidence == WakerEvidence.UNKNOWN) & np.isin(waits.reason, _ENDED_BY_A_THREAD)] = Link.IN_DOUBT
    waits.link[waits.awaited >= 0] = Link.HANDED_OVER
    link_to_holders(observed, waits)
    process = observed.threads.process
    party = np.where(process[waits.awaited] == process[waits.thread], waits.awaited, process[waits.awaited])
    waits.counterpart[:] = group_rows(waits.thread, roles.peer_group[party])[0]
    waits.extend([_births(observed), _outliving_main(observed), _idle_spins(observed, timeline, waits)])
    waits.reorder(np.lexsort((waits.start_ns, waits.thread)))
    return Dependencies(
        window=observed.window,
        waits=waits,
        main_thread=_main_thread(observed),
        peer_group=roles.peer_group,
        is_pool_thread=observed.may_serve_python,
        takes_jobs=roles.takes_jobs,
        runs_python=roles.runs_python,
    )


def _main_thread(observed: Observed) -> int:
    threads = observed.threads
    root_pid = observed.recording.meta.get("root_pid", threads.pid[0])
    mains = np.flatnonzero((threads.pid == root_pid) & (threads.tid == root_pid))
    return int(mains[-1]) if len(mains) else 0


def _blocks(observed: Observed, timeline: Spans, roles: Roles) -> Waits:
    rows = np.flatnonzero(timeline.state == State.BLOCKED)
    waits = blank_waits(timeline.thread[rows], timeline.start_ns[rows], timeline.end_ns[rows])
    waits.reason, waits.sample, waits.stack = timeline.reason[rows], timeline.sample[rows], timeline.stack[rows]
    waits.is_own = roles.is_own_wait(waits.thread, waits.stack)
    python = observed.stacks.python_part(waits.stack)
    place = np.where(python != ROOT, python, waits.stack)
    waits.site = group_rows(waits.thread.astype(np.int64) << 32 | place, waits.reason)[0].astype(np.int32)
    return waits


def _continue_unfinished(observed: Observed, waits: Waits) -> None:
    """A wait that outlasts the recording is for whoever ended the last one at its site."""
    rows = np.flatnonzero((waits.end_ns >= observed.window.end_ns) & (waits.awaited < 0) & (waits.reason != Reason.GIL))
    finished = np.flatnonzero(waits.end_ns < observed.window.end_ns)
    last_awaited = np.full(len(waits), -1, np.int32)
    last_awaited[waits.site[finished]] = waits.awaited[finished]
    awaited = last_awaited[waits.site[rows]]
    waits.awaited[rows] = np.where(observed.threads.end_ns[awaited] >= observed.window.end_ns, awaited, -1)


def _births(observed: Observed) -> Waits:
    threads, main = observed.threads, _main_thread(observed)
    # A thread that execs takes over from the leader. Any other that comes from nowhere is put down to the main one.
    creator = np.where(threads.creator >= 0, threads.creator, main)
    creator[main] = threads.process[main]
    born = np.flatnonzero((threads.start_ns > observed.window.start_ns) & (creator != np.arange(len(threads))))
    births = blank_waits(born, threads.start_ns[born] - 1, threads.start_ns[born])
    births.waker[:] = births.awaited[:] = creator[born]
    births.link[:], births.evidence[:] = Link.BIRTH, WakerEvidence.RECORDED
    return births


def _outliving_main(observed: Observed) -> Waits:
    """Once the main thread has gone, the run waits for the last of the others."""
    threads, window, main = observed.threads, observed.window, _main_thread(observed)
    gone_ns = threads.end_ns[main]
    # An orphan that lingers while the kernel frees the command's memory holds nothing up.
    is_awaited = (threads.pid == threads.pid[main]) | (window.end_ns - gone_ns > SLIGHT_SHARE * window.stride)
    later = np.flatnonzero(is_awaited & (threads.end_ns > gone_ns))
    last = later[np.lexsort((-later, observed.is_caller[later], threads.end_ns[later]))][-1:]
    wait = blank_waits(np.full(len(last), main), np.full(len(last), gone_ns), threads.end_ns[last])
    wait.awaited[:], wait.link[:] = last, Link.HANDED_OVER
    return wait


def _idle_spins(observed: Observed, timeline: Spans, waits: Waits) -> Waits:
    """A pool thread that spins for its next job is given it with no wake-up."""
    is_awaited = np.zeros(len(observed.threads), bool)
    is_awaited[waits.awaited[waits.awaited >= 0]] = True
    rows = np.flatnonzero((timeline.state == State.SPINNING) & (is_awaited & ~observed.is_caller)[timeline.thread])
    stretch = (rows - np.arange(len(rows))) * len(observed.threads) + timeline.thread[rows]
    first, last = rows[differs_from_previous(stretch)], rows[differs_from_next(stretch)]
    spins = blank_waits(timeline.thread[first], timeline.start_ns[first], timeline.end_ns[last])
    spins.link[:] = Link.IN_DOUBT
    return spins
