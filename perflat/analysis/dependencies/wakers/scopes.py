"""A scope is the set of processes that can end a wait. It finds their runs near a moment by bisection."""

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, lookup, sum_by
from perflat.analysis.core.intervals import expand
from perflat.analysis.core.waits import Waits
from perflat.analysis.dependencies.wakers.objects import WaitObjects
from perflat.analysis.dependencies.wakers.runs import Runs
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason

EVERYBODY = 0  # The scope of process P is 1 + P. Those of sets follow.
_MOST_COPIES_OF_RUNS = 4  # In the scopes of sets. The sets with the least waiting become EVERYBODY beyond that.
_NEIGHBOURS = 3


class Scopes:
    def __init__(self, observed: Observed, runs: Runs, waits: Waits, objects: WaitObjects, rows: Ints) -> None:
        """Indexes the scopes of these waits."""
        self._runs, self._window = runs, observed.window
        process = observed.threads.process
        run_count = np.bincount(process[runs.thread], minlength=len(process))
        self.of_wait = np.full(len(waits), EVERYBODY)
        of_sets, members = _sets_of_peers(observed, waits, objects, rows, run_count)
        self.of_wait[rows] = of_sets
        subject = lookup(observed.samples.subject, waits.sample[rows], 0)
        child = observed.thread_at(subject, waits.end_ns[rows])
        for_child = (waits.reason[rows] == Reason.CHILD) & (objects.peers[rows] == 0)
        self.of_wait[rows[for_child & (child >= 0)]] = 1 + process[child[for_child & (child >= 0)]]
        private = rows[objects.is_private[rows]]
        self.of_wait[private] = 1 + process[waits.thread[private]]

        self.of_wait[np.isin(self.of_wait, 1 + np.flatnonzero(run_count == len(runs)))] = EVERYBODY
        single = np.unique(self.of_wait[(self.of_wait != EVERYBODY) & (self.of_wait <= len(process))])
        scope, member = np.append(single, members[0]), np.append(single - 1, members[1])
        pair, place = expand(run_count[member])
        by_process = np.argsort(process[runs.thread], kind="stable")
        run = by_process[(np.cumsum(run_count) - run_count)[member[pair]] + place]
        self._index(np.append(np.full(len(runs), EVERYBODY), scope[pair]), np.append(np.arange(len(runs)), run))

    def _index(self, scope: Ints, run: Ints) -> None:
        start, end = (self._window.key(scope, time_ns[run]) for time_ns in (self._runs.start_ns, self._runs.end_ns))
        by_start, by_end = np.argsort(start, kind="stable"), np.argsort(end, kind="stable")
        self._scope = scope[by_start]
        self._starts, self._ends = start[by_start], end[by_end]
        self._by_start, self._by_end = run[by_start], run[by_end]
        # Of the runs begun so far, the one that ends last. And sums, whose difference is that of those under way.
        is_record = end[by_start] == np.maximum.accumulate(end[by_start])
        self._longest = self._by_start[np.maximum.accumulate(np.where(is_record, np.arange(len(run)), 0))]
        self._sum_begun, self._sum_ended = (np.append(0, np.cumsum(rows)) for rows in (self._by_start, self._by_end))
        exits = np.flatnonzero(self._runs.ends_process[self._by_end])
        self._exit_scope, self._exit_run = self._scope[exits], self._by_end[exits]

    def near(self, rows: Ints, woken_ns: Ints, resumed_ns: Ints) -> tuple[Ints, Ints]:
        """For each wait, a fixed number of runs that are worth a look (or -1), and how many were under way."""
        scope = self.of_wait[rows]
        woken, resumed = self._window.key(scope, woken_ns - 1), self._window.key(scope, resumed_ns - 1)
        begun, ended = np.searchsorted(self._starts, woken, "right"), np.searchsorted(self._ends, woken, "right")

        def at(ordered: Ints, place: Ints) -> Ints:
            place = np.clip(place, 0, len(ordered) - 1)
            return np.where(self._scope[place] == scope, ordered[place], -1)

        longest, under_way = at(self._longest, begun - 1), begun - ended
        last_exit = self._window.latest(self._exit_scope, self._runs.end_ns[self._exit_run], scope, resumed_ns)
        columns = [
            longest,
            np.where(under_way == 2, self._sum_begun[begun] - self._sum_ended[ended] - longest, -1),
            lookup(self._exit_run, last_exit, -1),
            at(self._by_start, np.searchsorted(self._starts, resumed, "right") - 1),
            at(self._by_end, np.searchsorted(self._ends, resumed, "right") - 1),
            *(at(self._by_start, begun - 1 - step) for step in range(_NEIGHBOURS)),
            *(at(self._by_end, ended + step) for step in range(-_NEIGHBOURS, _NEIGHBOURS)),
        ]
        return np.stack(columns, axis=1, dtype=np.int32, casting="unsafe"), under_way


def _sets_of_peers(
    observed: Observed, waits: Waits, objects: WaitObjects, rows: Ints, run_count: Ints
) -> tuple[Ints, tuple[Ints, Ints]]:
    """The scope that its peers give each of these waits; and each set's scope beside each of its processes."""
    threads = observed.threads
    # A process that was forked during the wait may have inherited the other end since the peers were listed.
    births_ns = np.sort(threads.start_ns[threads.pid == threads.tid])
    read_ns = np.maximum(lookup(observed.samples.time_ns, waits.sample[rows], 0), waits.start_ns[rows])
    is_listed = objects.is_for_peers_only[rows] & ~objects.is_private[rows]
    is_listed &= np.searchsorted(births_ns, read_ns, "right") >= np.searchsorted(births_ns, waits.end_ns[rows])
    listed = rows[is_listed]
    groups, example, number = np.unique(objects.peers[listed], return_index=True, return_inverse=True)

    group = pd.Index(groups).get_indexer(pd.Index(objects.groups["group"].astype(np.int64)))
    pid, group = objects.groups["pid"][group >= 0], group[group >= 0]
    leader = observed.thread_at(pid, waits.end_ns[listed[example[group]]])
    group, process = group[leader >= 0], threads.process[leader[leader >= 0]]
    size, cost = np.bincount(group, minlength=len(groups)), sum_by(group, run_count[process], len(groups))
    waited_ns = sum_by(number, (waits.end_ns - waits.start_ns)[listed], len(groups))
    sets = np.flatnonzero((size > 1) & (cost < run_count.sum()))
    sets = sets[np.argsort(-waited_ns[sets], kind="stable")]
    sets = sets[np.cumsum(cost[sets]) <= _MOST_COPIES_OF_RUNS * run_count.sum()][: len(threads)]

    scope = np.full(len(groups), EVERYBODY)
    scope[group[size[group] == 1]] = 1 + process[size[group] == 1]
    scope[sets] = 1 + len(threads) + np.arange(len(sets))
    of_wait = np.full(len(rows), EVERYBODY)
    of_wait[is_listed] = scope[number]
    in_set = scope[group] > len(threads)
    return of_wait, (scope[group[in_set]], process[in_set])
