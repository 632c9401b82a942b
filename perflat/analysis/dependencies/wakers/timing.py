"""Chooses among the threads that could have ended a wait, by when they ran.

A thread's weight is how much likelier the wake-up is at that moment if the thread caused it than by chance. One
that runs straight through has 1. One that seldom runs, and did just then, has much more, and so has one that then
went to sleep, as threads do after handing work over. That is multiplied by how often the thread ended the other
waits of the same site. A thread is named only if it has most of all weight, which includes nobody's.
"""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, group_rows, lookup, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.waits import Waits, WakerEvidence
from perflat.analysis.dependencies.roles import Roles
from perflat.analysis.dependencies.wakers.runs import Runs
from perflat.analysis.dependencies.wakers.scopes import EVERYBODY, Scopes

_SURE_SHARE = 0.75
_LIKELY_SHARE = 0.5  # Scans seldom give more, and doubt would leave all of a pool's work off the path.
_USUAL_DELAY_NS = 30_000  # From a wake-up to the run queue's end, on an idle CPU.
_LEAST_DELAY_NS = 5_000
_PREEMPTING_DELAY_NS = 10_000
_QUEUED_DELAY_NS = 200_000
_TEARDOWN_NS = 3_000_000  # From a process's reported exit to the closing of its descriptors.
_LEAST_HISTORY_NS = 20_000_000  # Over which a thread's habits are measured.
_LEAST_SHARE = 0.01  # Threads also run together for reasons other than chance, so no coincidence counts for more.
_WOKEN_TOGETHER_NS = 100_000
_IF_WOKEN_TOGETHER = 0.001
_IF_IT_MAY_HOLD_THE_LOCK = 4
_FAINT_WEIGHT = 0.1
_IF_STARTED_IN_THE_SAME_SCAN = 0.1  # It is more often an effect than the cause.
_UNSEEN_WAKE_UPS = 0.5  # What any thread is credited with at a site, before its own.
_ROUNDS = 5
_BATCH_WAITS = 1 << 15


@dataclass
class _Asked(Columns):
    """The waits in question."""

    thread: Ints
    site: Ints
    kin: Ints
    futex: Ints
    start_ns: Ints
    end_ns: Ints  # The latest that it is likely to have been woken.
    resumed_ns: Ints
    may_be_nobodys: Mask
    delay_ns: Ints  # About how much earlier it was.


@dataclass
class _Candidates(Columns):
    """A row for each thread that may have ended a wait, sorted by wait."""

    wait: Ints  # Its place among those in question.
    thread: Ints
    run: Ints  # The likeliest of its runs.
    weight: Floats


def infer_from_timing(
    runs: Runs, scopes: Scopes, waits: Waits, resumed_ns: Ints, rows: Ints, odds_of_nobody: Floats, roles: Roles
) -> Ints:
    """Names the wakers of these waits where it can. Returns those in which no thread of their scope ran."""
    if not len(rows) or not len(runs):
        return rows[:0]
    resumed_ns = resumed_ns[rows]
    # The scheduler's totals miss some time in the run queue. How the thread got its CPU shows whether there was any.
    resumed, is_unqueued = runs.latest(waits.thread[rows], resumed_ns + 1), waits.end_ns[rows] == resumed_ns
    arrivals = [lookup(arrival, resumed, False) & is_unqueued for arrival in (runs.follows_on, runs.preempts)]
    asked = _Asked(
        thread=waits.thread[rows],
        site=waits.site[rows],
        kin=runs.kin[rows],
        futex=runs.futex[rows],
        start_ns=waits.start_ns[rows],
        end_ns=np.maximum(waits.end_ns[rows] - _LEAST_DELAY_NS * (not runs.is_polled), waits.start_ns[rows] + 1),
        resumed_ns=resumed_ns,
        may_be_nobodys=odds_of_nobody > _FAINT_WEIGHT,
        delay_ns=np.select(arrivals, [_QUEUED_DELAY_NS, _PREEMPTING_DELAY_NS], _USUAL_DELAY_NS),
    )
    parts, unlisted = [], np.zeros(len(rows))
    for first in range(0, len(rows), _BATCH_WAITS):
        wait = np.arange(first, min(first + _BATCH_WAITS, len(rows)))
        near, under_way = scopes.near(rows[wait], asked.end_ns[wait], resumed_ns[wait])
        near.sort(axis=1)
        is_new = (near >= 0) & (np.diff(near, axis=1, prepend=-1) != 0)
        place, run = np.nonzero(is_new)[0], near[is_new]
        woken_ns = asked.end_ns[wait[place]]
        is_under_way = (runs.start_ns[run] < woken_ns) & (runs.end_ns[run] >= woken_ns)
        unlisted[wait] = under_way - np.bincount(place[is_under_way], minlength=len(wait))
        parts.append(_weigh(runs, asked, wait[place], run))
    found = _Candidates.concatenate(parts)
    share = _shares(found, asked.site, odds_of_nobody, unlisted)
    if unlisted.any():
        found = _with_usual_wakers(runs, asked, found, share, unlisted)
        share = _shares(found, asked.site, odds_of_nobody, unlisted)

    if runs.is_polled:
        # A scan cannot tell apart threads that one event woke. Each leads to that event.
        share = _pooled(found, share, runs.woken_kin[found.run])
    rivals = np.bincount(found.wait, minlength=len(rows))
    is_sure = share > _LIKELY_SHARE if runs.is_polled else share >= _SURE_SHARE
    sure = found.take(is_sure)
    named = rows[sure.wait]
    is_the_only_peer = (rivals[sure.wait] == 1) & (scopes.of_wait[named] != EVERYBODY)
    waits.evidence[named] = np.where(is_the_only_peer, WakerEvidence.SHARED_OBJECT, WakerEvidence.TIMING)
    waits.waker[named] = sure.thread

    # Peers that timing cannot tell apart work in step or are all busy, so one's work stands for another's.
    tied = np.flatnonzero((waits.waker[rows] < 0)[found.wait] & (not runs.is_polled))
    party = roles.party(asked.thread[found.wait[tied]], found.thread[tied])
    is_sure[tied] = _pooled(found.take(tied), share[tied], party) >= _SURE_SHARE
    sure = found.take(is_sure)
    named = rows[sure.wait]
    waits.awaited[named] = sure.thread
    woken_ns = np.minimum(np.maximum(waits.end_ns[named], runs.seen_ns[sure.run] + 1), runs.end_ns[sure.run])
    waits.woken_ns[named] = np.clip(woken_ns, waits.start_ns[named], resumed_ns[sure.wait])
    unexplained: Ints = rows[rivals == 0]
    return unexplained


def _weigh(runs: Runs, waits: _Asked, wait: Ints, run: Ints) -> _Candidates:
    """The pairs of a wait and a run are sorted by both."""
    is_possible = (runs.thread[run] != waits.thread[wait]) & (runs.start_ns[run] < waits.resumed_ns[wait])
    is_possible &= runs.end_ns[run] + _TEARDOWN_NS * runs.ends_process[run] > waits.start_ns[wait]
    wait, run = wait[is_possible], run[is_possible]
    blocked_ns, woken_ns, resumed_ns = waits.start_ns[wait], waits.end_ns[wait], waits.resumed_ns[wait]
    queued_ns, end_ns, is_teardown = resumed_ns - woken_ns, runs.end_ns[run], runs.ends_process[run]
    delay_ns = np.where(is_teardown, _TEARDOWN_NS, waits.delay_ns[wait])
    resolution_ns = runs.resolution_ns(resumed_ns)
    delay_ns = delay_ns + resolution_ns // 2

    def chance_after(time_ns: Ints) -> Floats:
        """That the wake-up came after this. The time in the run queue is an estimate, and delays have a long tail."""
        time_ns = np.where(is_teardown, time_ns, np.maximum(time_ns, blocked_ns))
        if_queued, if_not = np.maximum(woken_ns - time_ns, 0), np.maximum(resumed_ns - time_ns, 0)
        chance: Floats = 0.95 * (1 - (1 + if_queued / (2 * delay_ns + queued_ns / 5)) ** -2)
        chance += 0.05 * if_not / (if_not + 4 * delay_ns + queued_ns / 2)
        return chance

    since_ns = np.minimum(blocked_ns, resumed_ns - _LEAST_HISTORY_NS)
    on_cpu, in_tails = runs.shares(run, since_ns, resumed_ns)
    too_late = chance_after(end_ns)
    weight = (chance_after(runs.start_ns[run]) - too_late) / np.maximum(on_cpu, _LEAST_SHARE)
    weight += (chance_after(end_ns - runs.tail_ns[run]) - too_late) / np.maximum(in_tails, _LEAST_SHARE)
    weight /= np.where(is_teardown, 1, chance_after(blocked_ns))  # It did come after the wait began.
    # A thread that was woken at the same moment, by what may be the same event, yields to any other.
    is_sibling = runs.woken_kin[run] == waits.kin[wait]
    is_sibling &= runs.woken_ns[run] > woken_ns - queued_ns - _WOKEN_TOGETHER_NS - resolution_ns
    has_rival = np.isin(wait, wait[~is_sibling & (weight > _FAINT_WEIGHT)])
    weight[is_sibling & has_rival] *= _IF_WOKEN_TOGETHER
    # A lock's holder is one of those who wait for it at other times. Unlike a fellow consumer, it came from elsewhere.
    may_hold = runs.waits_on(run, waits.futex[wait]) & (runs.woken_futex[run] != waits.futex[wait])
    weight[may_hold & ~is_sibling] *= _IF_IT_MAY_HOLD_THE_LOCK
    # Timers expire together. A heartbeat that has not ended this wait before is no reason to doubt a timeout.
    is_beat = runs.is_beat[run] & runs.is_beat[run - 1] & (runs.thread[run - 1] == runs.thread[run])
    is_beat &= (runs.start_ns[run - 1] > blocked_ns) & (runs.end_ns[run - 1] < runs.woken_ns[run])
    weight[is_beat & waits.may_be_nobodys[wait]] *= _IF_WOKEN_TOGETHER
    weight[(runs.seen_ns[run] >= resumed_ns) & (end_ns > resumed_ns)] *= _IF_STARTED_IN_THE_SAME_SCAN

    thread = runs.thread[run]
    pair = np.cumsum(differs_from_previous(wait) | differs_from_previous(thread)) - 1
    best = _heaviest(pair, weight)
    return _Candidates(wait[best], thread[best], run[best], sum_by(pair, weight, len(best)))


def _heaviest(group: Ints, weight: Floats) -> Ints:
    """A row for each group. They are sorted, and numbered without gaps."""
    if not len(group):
        return group
    rows = np.flatnonzero(weight == np.maximum.reduceat(weight, np.flatnonzero(differs_from_previous(group)))[group])
    return rows[differs_from_next(group[rows])]


def _shares(found: _Candidates, site: Ints, odds_of_nobody: Floats, unlisted: Floats) -> Floats:
    """Each candidate's share of its wait's weight. A wait learns from the site's other waits, not from itself."""
    habit, _ = group_rows(site[found.wait].astype(np.int64) << 32 | found.thread)
    share, nobodys = np.zeros(len(found)), np.zeros(len(site))
    for _ in range(1 + _ROUNDS):
        weight = found.weight * (np.bincount(habit, share)[habit] - share + _UNSEEN_WAKE_UPS)
        nobody = odds_of_nobody * (np.bincount(site, nobodys)[site] - nobodys + _UNSEEN_WAKE_UPS)
        total = sum_by(found.wait, weight, len(site)) + nobody + unlisted * _UNSEEN_WAKE_UPS
        share, nobodys = ratio(weight, total[found.wait]), ratio(nobody, total)
    return share


def _pooled(found: _Candidates, share: Floats, kind: Ints) -> Floats:
    """The likeliest of a wait's candidates of one kind gets the share of them all."""
    group, _ = group_rows(found.wait, kind)
    order = np.argsort(group, kind="stable")
    pooled = np.zeros(len(found))
    pooled[order[_heaviest(group[order], share[order])]] = np.bincount(group, share)
    return pooled


def _with_usual_wakers(runs: Runs, waits: _Asked, found: _Candidates, share: Floats, unlisted: Floats) -> _Candidates:
    """Where more threads ran than were looked at, looks also at the one that ends most waits of the site."""
    sure = found.take(share >= _SURE_SHARE)
    habit, example = group_rows(waits.site[sure.wait].astype(np.int64) << 32 | sure.thread)
    example = example[np.argsort(np.bincount(habit), kind="stable")]
    usual = np.full(waits.site.max() + 1, -1)
    usual[waits.site[sure.wait[example]]] = sure.thread[example]
    usual = usual[waits.site]
    usual[found.wait[found.thread == usual[found.wait]]] = -1
    wait = np.flatnonzero((usual >= 0) & (unlisted > 0))
    run = runs.latest(usual[wait], waits.end_ns[wait])
    found = _Candidates.concatenate([found, _weigh(runs, waits, wait[run >= 0], run[run >= 0])])
    return found.take(np.argsort(found.wait, kind="stable"))
