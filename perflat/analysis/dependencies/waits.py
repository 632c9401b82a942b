"""Makes the table of dependencies: a row for each wait, and for each thread's birth."""

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, group_rows, lookup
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


def find_dependencies(observed: Observed, timeline: Spans, later: Waits) -> Dependencies:
    """`later` are waits as later windows saw them, with what ended them."""
    roles = Roles(observed, timeline)
    waits = _blocks(observed, timeline, roles)
    name_wakers(observed, timeline, waits, roles)
    waits.awaited[waits.reason == Reason.GIL] = -1
    _continue_unfinished(observed, waits)
    _take_later_word(observed, waits, later)
    link_polling_loops(observed, timeline, waits)
    waits.link[(waits.evidence == WakerEvidence.UNKNOWN) & np.isin(waits.reason, _ENDED_BY_A_THREAD)] = Link.IN_DOUBT
    waits.link[waits.awaited >= 0] = Link.HANDED_OVER
    if len(coming := later.take(later.start_ns >= observed.window.end_ns)):
        waits.extend([coming])
        waits.reorder(np.argsort(waits.thread, kind="stable"))
    link_to_holders(observed, waits)
    waits.counterpart[:] = group_rows(waits.thread, roles.party(waits.thread, waits.awaited))[0]
    waits.extend([_births(observed), _outliving_main(observed), _idle_spins(observed, timeline, waits)])
    waits.reorder(np.argsort(observed.run_window.key(waits.thread, waits.start_ns), kind="stable"))
    return Dependencies(
        window=observed.run_window,
        waits=waits,
        main_thread=observed.main_thread,
        peer_group=roles.peer_group,
        is_pool_thread=observed.may_serve_python,
        takes_jobs=roles.takes_jobs,
        runs_python=roles.runs_python,
    )


def _blocks(observed: Observed, timeline: Spans, roles: Roles) -> Waits:
    rows = np.flatnonzero(timeline.state == State.BLOCKED)
    waits = blank_waits(timeline.thread[rows], timeline.start_ns[rows], timeline.end_ns[rows])
    waits.reason, waits.sample, waits.stack = timeline.reason[rows], timeline.sample[rows], timeline.stack[rows]
    if observed.begins_midway:  # A wait that began before the window did so just before it was read.
        read_ns = np.maximum(lookup(observed.samples.time_ns, waits.sample, 1 << 62), observed.run_window.start_ns)
        is_older = (waits.start_ns == observed.window.start_ns) & (read_ns < waits.start_ns)
        waits.start_ns[is_older] = read_ns[is_older]
    waits.is_own = roles.is_own_wait(waits.thread, waits.stack)
    waits.site = _sites(observed, waits)
    return waits


def _sites(observed: Observed, waits: Waits) -> Ints:
    stacks, sites = observed.stacks, observed.sites
    python = stacks.python_part(waits.stack)
    recorded = stacks.tree.innermost(np.arange(len(stacks.tree)) < len(stacks.run_nodes))
    place = stacks.run_nodes[recorded[np.where(python != ROOT, python, waits.stack)]]
    number, example = group_rows(waits.thread.astype(np.int64) << 32 | place, waits.reason)
    keys = zip(*(column[example].tolist() for column in (waits.thread, place, waits.reason)), strict=True)
    site: Ints = np.array([sites.setdefault(key, len(sites)) for key in keys], np.int32)[number]
    return site


def _continue_unfinished(observed: Observed, waits: Waits) -> None:
    """A wait that outlasts the recording is for whoever ended the last one at its site."""
    rows = np.flatnonzero((waits.end_ns >= observed.window.end_ns) & (waits.awaited < 0) & (waits.reason != Reason.GIL))
    finished = np.flatnonzero(waits.end_ns < observed.window.end_ns)
    last_awaited = np.full(len(observed.sites), -1, np.int32)
    last_awaited[waits.site[finished]] = waits.awaited[finished]
    awaited = last_awaited[waits.site[rows]]
    waits.awaited[rows] = np.where(observed.threads.end_ns[awaited] >= observed.window.end_ns, awaited, -1)


def _take_later_word(observed: Observed, waits: Waits, later: Waits) -> None:
    """For the waits that outlast the window, and the turns of a polling loop that does."""
    if not len(later):
        return
    is_open = waits.end_ns >= observed.window.end_ns
    rows = np.flatnonzero(is_open | (waits.evidence == WakerEvidence.TIMED_OUT))
    match = observed.run_window.latest(later.thread, later.start_ns, waits.thread[rows], waits.end_ns[rows] - 1)
    is_known = lookup(later.end_ns, match, 0) >= waits.end_ns[rows]
    rows, same = rows[is_known], later.take(match[is_known])
    waits.end_ns[rows] = np.where(is_open[rows], same.end_ns, waits.end_ns[rows])
    latest_ns = np.where(is_open[rows], same.woken_ns, np.minimum(same.woken_ns, waits.end_ns[rows]))
    waits.woken_ns[rows] = np.maximum(latest_ns, waits.start_ns[rows])
    waits.waker[rows], waits.evidence[rows] = same.waker, same.evidence
    waits.awaited[rows] = np.where(waits.reason[rows] == Reason.GIL, -1, same.awaited)


def waits_to_pass_back(observed: Observed, waits: Waits, last_ns: int) -> Waits:
    """What the window before needs to know of these, if it sees up to `last_ns`.

    Of the waits that come after that, the first and the last of each site for each party say when a job ends, and
    whom a line goes on to wait for.
    """
    is_long = waits.end_ns - waits.start_ns >= observed.rates.first_period_ns
    is_seen = (waits.start_ns < last_ns) & (waits.site >= 0) & (is_long | (waits.end_ns >= last_ns))
    is_born = observed.threads.start_ns < last_ns
    is_coming = (waits.start_ns >= last_ns) & (waits.site >= 0) & is_long & (waits.reason != Reason.GIL)
    coming = np.flatnonzero(is_coming & is_born[waits.thread] & lookup(is_born, waits.awaited, True))
    pairs = pd.Index(waits.site[coming].astype(np.int64) << 32 | (waits.awaited[coming] + 1))
    is_seen[coming[~(pairs.duplicated("first") & pairs.duplicated("last"))]] = True
    passed = waits.take(is_seen)
    passed.stack[:], passed.sample[:], passed.dispatched_ns[:] = ROOT, -1, passed.start_ns
    return passed


def _births(observed: Observed) -> Waits:
    threads, main = observed.threads, observed.main_thread
    # A thread that execs takes over from the leader. Any other that comes from nowhere is put down to the main one.
    creator = np.where(threads.creator >= 0, threads.creator, main)
    creator[main] = threads.process[main]
    is_within = (threads.start_ns > observed.window.start_ns) & (threads.start_ns <= observed.window.end_ns)
    born = np.flatnonzero(is_within & (creator != np.arange(len(threads))))
    births = blank_waits(born, threads.start_ns[born] - 1, threads.start_ns[born])
    births.waker[:] = births.awaited[:] = creator[born]
    births.link[:], births.evidence[:] = Link.BIRTH, WakerEvidence.RECORDED
    return births


def _outliving_main(observed: Observed) -> Waits:
    """Once the main thread has gone, the run waits for the last of the others."""
    threads, window, main = observed.threads, observed.run_window, observed.main_thread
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
