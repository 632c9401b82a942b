"""Walks requests' critical paths, and says what the strand on each stretch was doing.

Of several jobs in parallel, only the one that woke the waiter is on the path, so nothing counts twice.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, group_rows, lookup
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.dependencies.walk import walk
from perflat.analysis.requests.history import Activations, History
from perflat.analysis.requests.intervals import ThreadIntervals
from perflat.analysis.requests.pauses import Pauses, as_waits, find_pauses
from perflat.recording.request_events import QUEUE_MASK, Leaving, Queue


class Leg(IntEnum):
    """One stretch of a critical path."""

    ON_THREAD = 0  # The thread's own timeline says what happened.
    WAKING = 1  # The same, for a thread that has just been woken or started.
    AWAITING = 2
    BLOCKED = 3
    POOL = 4  # From here on the request was queued.
    LOOP = 5
    TIMER = 6
    HAND_OVER = 7
    SERVER = 8


_LEG_OF_QUEUE = np.full(QUEUE_MASK + 1, Leg.WAKING, np.int8)
_LEG_OF_QUEUE[[Queue.POOL, Queue.PROCESS_POOL]] = Leg.POOL
_LEG_OF_QUEUE[[Queue.LOOP, Queue.TIMER, Queue.HAND_OVER]] = Leg.LOOP, Leg.TIMER, Leg.HAND_OVER


@dataclass
class Legs(Columns):
    request: Ints
    start_ns: Ints
    end_ns: Ints
    leg: Ints  # Leg.
    thread: Ints  # The thread that ran it, was blocked in it or that it was queued for, if any.
    site: Ints  # Where the request waits meanwhile.
    pool: Ints


def find_legs(history: History) -> Legs:
    """They cover each request exactly. Threads are tids, sites are texts' ids, and times count as the history's."""
    pauses = find_pauses(history)
    last_strand = history.activations.strand[np.where(history.last >= 0, history.last, history.first)]
    path = walk(as_waits(history, pauses), last_strand, np.zeros_like(history.length_ns), history.length_ns)
    strand, lives = _lives(history, pauses)
    found = ThreadIntervals(history.window, strand, lives.start_ns, lives.end_ns).meet(
        path.thread, path.start_ns, path.end_ns
    )
    legs = lives.take(found.target)
    legs.start_ns, legs.end_ns = found.start, found.end
    return _with_own_tasks(history, legs)


def _lives(history: History, pauses: Pauses) -> tuple[Ints, Legs]:
    """What each strand did at every moment of its request."""
    activations, tickets = history.activations, history.tickets

    def part(of: Activations | Pauses, start_ns: Ints, end_ns: Ints, leg: Ints | Leg, tid: Ints, site: Ints) -> Legs:
        count = len(of)
        return Legs(of.request, start_ns, end_ns, np.full(count, leg, np.int8), tid, site, np.zeros(count, np.int64))

    end_ns, no_site = np.minimum(activations.end_ns, history.length_ns[activations.request]), activations.site * 0
    running = part(activations, activations.start_ns, end_ns, Leg.ON_THREAD, activations.tid, no_site)

    leaving = lookup(activations.leaving, pauses.waiter, Leaving.FINISHED)
    site, tid = lookup(activations.site, pauses.waiter, 0), lookup(activations.tid, pauses.waiter, 0)
    is_blocked = leaving == Leaving.BLOCKED
    wait = np.where(is_blocked, Leg.BLOCKED, Leg.AWAITING)
    waiting = part(pauses, pauses.start_ns, pauses.woken_ns, wait, tid * is_blocked, site)
    # A pool's result waits for the loop to take it.
    for_loop = (lookup(tickets.queue, pauses.job, Queue.WAKE) == Queue.POOL) & (leaving == Leaving.SUSPENDED)
    returning = part(pauses, pauses.woken_ns, pauses.ready_ns, np.where(for_loop, Leg.LOOP, wait), tid * for_loop, site)
    leg = _LEG_OF_QUEUE[lookup(tickets.queue, pauses.ticket, Queue.WAKE)]
    queued = part(pauses, pauses.ready_ns, pauses.end_ns, leg, lookup(activations.tid, pauses.after, 0), site)
    queued.pool = lookup(tickets.pool, pauses.ticket, 0)
    lives = Legs.concatenate([running, waiting, returning, queued])
    is_real = lives.end_ns > lives.start_ns
    return np.append(activations.strand, np.tile(pauses.strand, 3))[is_real], lives.take(is_real)


def _with_own_tasks(history: History, legs: Legs) -> Legs:
    """While the loop runs the request's other tasks, the request is running rather than queued."""
    activations, rows = history.activations, np.flatnonzero(np.isin(legs.leg, [Leg.LOOP, Leg.TIMER]))
    place = group_rows(
        np.append(activations.request, legs.request[rows]), np.append(activations.tid, legs.thread[rows])
    )[0]
    own = ThreadIntervals(history.window, place[: len(activations)], activations.start_ns, activations.end_ns)
    found = own.meet(place[len(activations) :], legs.start_ns[rows], legs.end_ns[rows])
    row = rows[found.query]
    running, behind = legs.take(row), legs.take(row)
    running.start_ns, running.end_ns, running.leg[:] = found.start, found.end, Leg.ON_THREAD
    behind.start_ns, behind.leg[:] = found.end, Leg.LOOP
    behind.end_ns = np.where(differs_from_next(row), behind.end_ns, np.roll(found.start, -1))
    is_first = differs_from_previous(row)
    legs.end_ns[row[is_first]] = found.start[is_first]
    legs.extend([running, behind])
    return legs.take(legs.end_ns > legs.start_ns)
