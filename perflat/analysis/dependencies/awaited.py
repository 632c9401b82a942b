"""Which wait, if any, awaits a thread's work at each moment.

The main thread's waits lead from thread to thread. Elsewhere only a wait of the program's own code counts, and only
one that leads downwards, to a thread that it made or to one that takes jobs: an idle worker waits for its callers
too, and their work is not its own. With one worker its peers are awaited, as `map` waits for all of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Columns, Ints, Mask, group_rows, lookup, sum_by
from perflat.analysis.core.intervals import Window, differs_from_next, overlaps
from perflat.analysis.core.profile import Threads
from perflat.analysis.core.waits import SLIGHT_SHARE, Dependencies, Link
from perflat.analysis.dependencies.busy_periods import BusyPeriods, is_waiting_for_work
from perflat.recording.tables import Reason

LONGEST_CHAIN = 16
_AWAITING = [Link.HANDED_OVER, Link.GIL_PASSING, Link.GIL_LASTING]


@dataclass
class Awaitable(Columns):
    """Stretches of threads' time. Each is part of the `row` that was asked about."""

    row: Ints
    thread: Ints
    start_ns: Ints
    end_ns: Ints
    wait: Ints  # The row of Waits that awaits it, or -1.


@dataclass
class _Claims(Columns):
    party: Ints  # A thread, or a group of them.
    start_ns: Ints
    end_ns: Ints
    wait: Ints


@dataclass
class _Rule:
    party_of_thread: Ints
    claims: _Claims  # Sorted, and never overlapping for one party.
    applies: Callable[[Awaitable], Mask] | None = None


class Awaited:
    def __init__(self, dependencies: Dependencies, threads: Threads) -> None:
        self._window, self._waits, self._threads = dependencies.window, dependencies.waits, threads
        self._dependencies, self._peer_group = dependencies, dependencies.peer_group
        waits = self._waits
        # The wait that stands for the end of the run has no line that anything could stand beneath.
        self._awaiting = np.flatnonzero(np.isin(waits.link, _AWAITING) & (waits.site >= 0))
        from_main = self._chains(self._awaiting[waits.thread[self._awaiting] == dependencies.main_thread], True)
        downwards = self._awaiting[self._leads_down(self._awaiting)]
        direct = [from_main, self._chains(downwards, False)]
        both = _Claims.concatenate(direct)
        everyone = np.arange(len(threads))
        rules = [
            *(self._rule(everyone, claims) for claims in direct),
            *(self._peers(claims) for claims in direct),
            self._joined(both),
            self._whole_processes(both),
            self._peers(self._workers_behind(both)),
        ]
        self._rules = [rule for rule in rules if len(rule.claims)]

    def can_be_awaited(self) -> Mask:
        """Per thread."""
        found = np.zeros(len(self._threads), bool)
        for rule in self._rules:
            found |= np.isin(rule.party_of_thread, rule.claims.party)
        found[self._dependencies.main_thread] = False
        return found

    def by_whom(self, stretches: Awaitable) -> Awaitable:
        """Cuts stretches wherever the wait that awaits them changes, and sets `wait`."""
        is_open = self.can_be_awaited()[stretches.thread] & (stretches.end_ns > stretches.start_ns)
        stretches = replace(stretches, wait=np.full(len(stretches), -1))
        done, rest = [stretches.take(~is_open)], stretches.take(is_open)
        for rule in self._rules:
            if not len(rest):
                break
            claimed, rest = self._split(rule, rest)
            fits = self._waits.thread[claimed.wait] != claimed.thread
            if rule.applies:
                fits &= rule.applies(claimed)
            done.append(claimed.take(fits))
            rest.extend([replace(claimed.take(~fits), wait=np.full(int((~fits).sum()), -1))])
        return Awaitable.concatenate([*done, rest])

    def waiters(self, thread: Ints, time_ns: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Yields the moments that a thread waits for, and those threads; then the ones that wait for those."""
        rows = np.flatnonzero(self.can_be_awaited()[thread])
        moments = Awaitable(rows, thread[rows], time_ns[rows], time_ns[rows] + 1, rows)
        for _ in range(LONGEST_CHAIN):
            moments = self.by_whom(moments)
            moments = moments.take(moments.wait >= 0)
            if not len(moments):
                return
            moments.thread = self._waits.thread[moments.wait]
            yield moments.row, moments.thread

    def _split(self, rule: _Rule, stretches: Awaitable) -> tuple[Awaitable, Awaitable]:
        """The parts that the rule claims, and the parts that it does not."""
        window, claims = self._window, rule.claims
        claim_start, claim_end = _keys(window, claims.party, claims.start_ns, claims.end_ns)
        start, end = _keys(window, rule.party_of_thread[stretches.thread], stretches.start_ns, stretches.end_ns)
        inside = overlaps(start, end, claim_start, claim_end)
        # Most stretches are claimed whole, or not at all.
        claimed_ns = sum_by(inside.query, inside.end - inside.start, len(start))
        cut = np.flatnonzero((claimed_ns > 0) & (claimed_ns < end - start))
        holes = np.append(np.iinfo(np.int64).min, claim_end), np.append(claim_start, np.iinfo(np.int64).max)
        outside = overlaps(start[cut], end[cut], *holes)
        parts = []
        for rows, found in ((inside.query, inside), (cut[outside.query], outside)):
            part = stretches.take(rows)
            part.start_ns = part.start_ns + (found.start - start[rows])
            part.end_ns = part.start_ns + (found.end - found.start)
            parts.append(part)
        parts[0].wait = claims.wait[inside.target]
        parts[1].extend([stretches.take((claimed_ns == 0) & (end > start))])
        return parts[0], parts[1]

    def _leads_down(self, rows: Ints) -> Mask:
        waits, threads = self._waits.take(rows), self._threads
        parent = lookup(threads.process, threads.creator[threads.process[waits.awaited]], -1)
        was_made = (threads.creator[waits.awaited] == waits.thread) | (parent == threads.process[waits.thread])
        takes_jobs = self._dependencies.takes_jobs[waits.awaited] & (threads.creator[waits.thread] != waits.awaited)
        is_peer = self._peer_group[waits.thread] == self._peer_group[waits.awaited]
        result: Mask = waits.is_own & (waits.reason != Reason.GIL) & (was_made | takes_jobs) & ~is_peer
        result &= waits.thread != self._dependencies.main_thread
        return result

    def _chains(self, rows: Ints, through_own_waits: bool) -> _Claims:
        """The threads that these waits await, those that they await in turn, and so on."""
        waits, window = self._waits, self._window
        onward = self._awaiting
        if not through_own_waits:
            onward = onward[~waits.is_own[onward]]
        onward_keys = _keys(window, waits.thread[onward], waits.start_ns[onward], waits.end_ns[onward])
        claims = _Claims(waits.awaited[rows], waits.dispatched_ns[rows], waits.woken_ns[rows], rows)
        found = []
        for _ in range(LONGEST_CHAIN):
            is_caller = (claims.party == waits.thread[claims.wait]) | (claims.party == self._dependencies.main_thread)
            claims = claims.take(~is_caller & (claims.end_ns > claims.start_ns))
            found.append(claims)
            if not len(claims):
                break
            met = overlaps(*_keys(window, claims.party, claims.start_ns, claims.end_ns), *onward_keys)
            outer, inner = claims.take(met.query), onward[met.target]
            is_shown = waits.is_own[inner] & (self._peer_group[outer.party] != self._peer_group[waits.awaited[inner]])
            # A relay passes on the results of many jobs, and only its last was for this waiter.
            is_relayed = ~waits.is_own[inner] & (waits.reason[inner] != Reason.GIL)
            is_last = np.zeros(len(inner), bool)
            is_last[group_rows(met.query, waits.site[inner])[1]] = True
            claims = _Claims(
                waits.awaited[inner],
                np.where(is_relayed, outer.start_ns, np.maximum(outer.start_ns, waits.start_ns[inner])),
                np.minimum(outer.end_ns, waits.woken_ns[inner]),
                np.where(is_shown, inner, outer.wait),
            ).take(~is_relayed | is_last)
        return _Claims.concatenate(found)

    def _rule(self, party_of_thread: Ints, claims: _Claims) -> _Rule:
        """Of two waits for one thread, the one that ends first is being served. Until it begins, the oldest is."""
        start, end = _keys(self._window, claims.party, claims.start_ns, claims.end_ns)
        by_end = np.lexsort((start, end))
        start, end = start[by_end], end[by_end]
        last_end = np.append(0, end)[:-1]
        oldest_start = np.minimum.accumulate(start[::-1])[::-1]
        is_oldest = start == oldest_start
        oldest = by_end[is_oldest][np.cumsum(is_oldest) - is_oldest]
        row, own_start, own_end = (
            np.stack(pair, axis=1).ravel()
            for pair in (
                (oldest, by_end),
                (np.maximum(oldest_start, last_end), np.maximum(start, last_end)),
                (start, end),
            )
        )
        real = own_end > own_start
        kept = claims.take(row[real])
        origin = kept.party.astype(np.int64) * self._window.stride - self._window.start_ns
        kept.start_ns, kept.end_ns = own_start[real] - origin, own_end[real] - origin
        return _Rule(party_of_thread, kept)

    def _peers(self, direct: _Claims) -> _Rule:
        """A peer is awaited if that site awaits it at other times, or if its job ends while the site still waits."""
        waits, threads = self._waits, self._threads
        direct = direct.take(waits.reason[direct.wait] != Reason.GIL)
        pairs = pd.unique(direct.party.astype(np.int64) << 32 | waits.site[direct.wait])
        site_end_ns = np.zeros(waits.site.max(initial=0) + 1, np.int64)
        np.maximum.at(site_end_ns, waits.site[direct.wait], waits.end_ns[direct.wait])
        jobs = BusyPeriods(self._window, threads, waits, is_waiting_for_work(waits))

        def applies(found: Awaitable) -> Mask:
            site = waits.site[found.wait]
            is_peer_of_waiter = self._peer_group[found.thread] == self._peer_group[waits.thread[found.wait]]
            ends_in_time = jobs.around(found.thread, found.start_ns)[1] <= site_end_ns[site]
            result: Mask = ends_in_time | np.isin(found.thread.astype(np.int64) << 32 | site, pairs)
            result &= ~is_peer_of_waiter
            return result

        claims = replace(direct, party=self._peer_group[direct.party])
        return replace(self._rule(self._peer_group, claims), applies=applies)

    def _joined(self, direct: _Claims) -> _Rule:
        """A thread is awaited by its creator's waits if it ends before they do: they join one thread after another."""
        waits, threads = self._waits, self._threads
        rows = np.flatnonzero(np.bincount(direct.wait))
        # A thread lets its joiner go a moment before it exits.
        late_ns = threads.end_ns[waits.awaited[rows]] - waits.end_ns[rows]
        rows = rows[late_ns <= SLIGHT_SHARE * (waits.end_ns[rows] - waits.start_ns[rows])]
        joins = waits.take(rows)
        length_ns = joins.end_ns - joins.start_ns
        goes_on = ~differs_from_next(joins.thread)
        goes_on &= np.roll(joins.start_ns, -1) - joins.end_ns < SLIGHT_SHARE * length_ns
        # A thread that was told to stop is joined at once.
        goes_on &= ~differs_from_next(joins.site) | (np.roll(length_ns, -1) > SLIGHT_SHARE * length_ns)
        last_end_ns = np.zeros(len(waits), np.int64)
        last_end_ns[rows] = joins.end_ns[~goes_on][np.cumsum(~goes_on) - ~goes_on]
        rule = self._rule(threads.creator, _Claims(joins.thread, joins.start_ns, joins.end_ns, rows))
        return replace(rule, applies=lambda found: threads.end_ns[found.thread] <= last_end_ns[found.wait])

    def _whole_processes(self, direct: _Claims) -> _Rule:
        """To wait for a child is to wait for all of its threads."""
        waits, threads = self._waits, self._threads
        is_child = (waits.reason[direct.wait] == Reason.CHILD) & (waits.awaited[direct.wait] == direct.party)
        direct = direct.take(is_child & (threads.process[direct.party] != threads.process[waits.thread[direct.wait]]))
        return self._rule(threads.process, replace(direct, party=threads.process[direct.party]))

    def _workers_behind(self, direct: _Claims) -> _Claims:
        """A worker process's helper threads answer for it, as they do when they hand its results over."""
        process = self._threads.process
        is_helper = process[direct.party] != process[self._waits.thread[direct.wait]]
        is_helper &= self._dependencies.takes_jobs[direct.party] & (process[direct.party] != direct.party)
        return replace(direct, party=process[direct.party]).take(is_helper)


def _keys(window: Window, party: Ints, start_ns: Ints, end_ns: Ints) -> tuple[Ints, Ints]:
    return window.key(party, start_ns), window.key(party, end_ns)
