"""Makes requests' rows of the table of dependencies. The parties are their strands, and a ticket names a waker.

A row leads only to a strand of the same request: where the cause lies outside it, the request was merely waiting.
"""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.waits import Link, Waits, WakerEvidence
from perflat.analysis.dependencies.waits import blank_waits
from perflat.analysis.requests.history import NEVER_NS, History
from perflat.recording.request_events import AWAITED, INTERRUPTED, Leaving, Queue

_JOB_QUEUES = [Queue.POOL, Queue.PROCESS_POOL, Queue.HAND_OVER]
_BEFORE_REQUEST_NS = -1


@dataclass
class Pauses(Columns):
    """All of a strand's time outside its activations. It waits, then a result travels, then it is queued."""

    strand: Ints
    request: Ints
    start_ns: Ints
    woken_ns: Ints
    ready_ns: Ints
    end_ns: Ints
    before: Ints  # The activation before it, or -1 for the time before the strand's first.
    after: Ints  # Likewise.
    ticket: Ints  # The one that made it ready, or -1.
    is_cut_short: Mask  # By a timeout, a cancellation or the end of the request.
    awaited: Ints  # A strand, or -1.
    job: Ints  # The ticket of the awaited work, where no ticket came back from that. Else -1.
    waiter: Ints  # The activation at whose site the request waits meanwhile, or -1.


def find_pauses(history: History) -> Pauses:
    activations, tickets = history.activations, history.tickets
    # Work that never started is a strand that is queued to the end.
    is_unstarted = (tickets.activation < 0) & (tickets.poster >= 0) & np.isin(tickets.queue, _JOB_QUEUES)
    job_strand = lookup(activations.strand, tickets.activation, -1)
    job_strand[is_unstarted] = activations.strand.max(initial=-1) + 1 + np.arange(is_unstarted.sum())
    pauses = _pauses(history, np.flatnonzero(is_unstarted), job_strand)

    poster = lookup(activations.strand, lookup(tickets.poster, pauses.ticket, -1), -1)
    has_waited = pauses.ready_ns > pauses.start_ns
    pauses.awaited = np.where(has_waited & ~pauses.is_cut_short & (poster != pauses.strand), poster, -1)
    pauses.waiter = _waiters(pauses)
    rows = np.flatnonzero(has_waited & (pauses.awaited < 0) & (pauses.waiter >= 0))
    job_end_ns = _job_ends(history, job_strand)
    job = _unseen_jobs(history, pauses.take(rows), job_strand, job_end_ns)
    rows, job = rows[job >= 0], job[job >= 0]
    pauses.job[rows], pauses.awaited[rows] = job, job_strand[job]
    pauses.woken_ns[rows] = np.minimum(pauses.ready_ns[rows], job_end_ns[job])
    pauses.waiter = _waiters(pauses)
    return pauses


def as_waits(history: History, pauses: Pauses) -> Waits:
    waits = blank_waits(pauses.strand, pauses.start_ns, pauses.ready_ns)
    is_birth, is_known = pauses.before < 0, pauses.awaited >= 0
    waits.woken_ns, waits.waker[:] = pauses.woken_ns, pauses.awaited
    waits.awaited[:] = np.where(is_known, pauses.awaited, history.activations.strand[history.first[pauses.request]])
    waits.evidence[:] = np.where(is_known, WakerEvidence.RECORDED, WakerEvidence.OUTSIDE)
    waits.link[is_known] = Link.CERTAIN
    waits.link[is_birth] = np.where(is_known, Link.BIRTH, Link.UNPROMPTED)[is_birth]
    waits.is_own[:] = True
    return waits


def _pauses(history: History, unstarted: Ints, job_strand: Ints) -> Pauses:
    activations, tickets = history.activations, history.tickets
    is_first, is_root = differs_from_previous(activations.strand), np.zeros(len(activations), bool)
    is_root[history.first] = True
    after = np.flatnonzero(~is_root)
    before = np.flatnonzero(differs_from_next(activations.strand) & (activations.end_ns < NEVER_NS))
    sibling = np.concatenate([after, before, tickets.poster[unstarted]])
    strand = np.append(activations.strand[np.append(after, before)], job_strand[unstarted])
    ticket = np.concatenate([activations.ticket[after], np.full(len(before), -1), unstarted])
    before = np.concatenate([np.where(is_first[after], -1, after - 1), before, np.full(len(unstarted), -1)])
    after = np.append(after, np.full(len(before) - len(after), -1))

    request = activations.request[sibling]
    start_ns = lookup(activations.end_ns, before, _BEFORE_REQUEST_NS)
    end_ns = np.where(after >= 0, activations.start_ns[after], history.length_ns[request])
    ready_ns = np.clip(lookup(tickets.time_ns, ticket, NEVER_NS), start_ns, end_ns)
    is_cut_short = (lookup(tickets.flags, ticket, 0) & INTERRUPTED != 0) | (after < 0) & (before >= 0)
    unknown = np.full(len(strand), -1)
    pauses = Pauses(
        strand, request, start_ns, ready_ns, ready_ns, end_ns, before, after, ticket, is_cut_short,
        unknown, unknown, unknown,
    )  # fmt: skip
    return pauses.take(np.lexsort((start_ns, strand)))


def _waiters(pauses: Pauses) -> Ints:
    """Before its first activation a strand has no site. It takes that of the pause which it goes on to end."""
    rows = np.flatnonzero(pauses.awaited >= 0)
    is_birth = pauses.before[rows] < 0
    # The last one assigned stays: the first pause that it ended, or else the last strand that it started.
    rows = rows[np.lexsort((np.where(is_birth, 1, -1) * pauses.woken_ns[rows], ~is_birth))]
    ended = np.full(max(pauses.strand.max(initial=-1), pauses.awaited.max(initial=-1)) + 1, -1)
    ended[pauses.awaited[rows]] = rows
    inherits = (pauses.before < 0) & (ended[pauses.strand] >= 0)
    source = np.where(inherits, ended[pauses.strand], np.arange(len(pauses)))
    for _ in range(len(pauses).bit_length()):
        if (source[source] == source).all():
            break
        source = source[source]
    return pauses.before[source]


def _job_ends(history: History, job_strand: Ints) -> Ints:
    """For each ticket, when the strand that took it finished."""
    last = history.activations.take(differs_from_next(history.activations.strand))
    end_ns = np.where(last.leaving == Leaving.FINISHED, last.end_ns, NEVER_NS)
    return lookup(end_ns, np.where(history.tickets.activation >= 0, job_strand, -1), NEVER_NS)


def _unseen_jobs(history: History, pauses: Pauses, job_strand: Ints, job_end_ns: Ints) -> Ints:
    """The ticket of the work that each pause was for, though none of the request's strands ended it. Or -1.

    One that was cut short was for the latest work still unfinished. Any other counts only work whose result comes
    back unseen, and of that, the last to finish.
    """
    activations, tickets, window = history.activations, history.tickets, history.window
    poster, waiter = lookup(activations.strand, tickets.poster, -1), activations.take(pauses.waiter)
    is_job = (poster >= 0) & (job_strand >= 0) & (job_strand != poster)
    is_awaited = is_job & (tickets.flags & AWAITED != 0)

    def latest(is_candidate: Mask, time_ns: Ints, until_ns: Ints, ending_from_ns: Ints) -> Ints:
        rows = np.flatnonzero(is_candidate)
        rows = rows[np.argsort(window.key(poster[rows], time_ns[rows]), kind="stable")]
        last = window.latest(poster[rows], time_ns[rows], waiter.strand, until_ns)
        first = np.searchsorted(poster[rows], waiter.strand)
        return lookup(rows, _last_reaching(job_end_ns[rows], first, last, ending_from_ns), -1)

    # A task that is woken, rather than started, is not this strand's work.
    is_started = lookup(differs_from_previous(activations.strand), tickets.activation, True)
    unfinished = latest(is_job & is_started | is_awaited, tickets.time_ns, waiter.end_ns, pauses.ready_ns)
    finished = latest(is_awaited, job_end_ns, pauses.ready_ns, waiter.end_ns)
    # A worker may hand the result back from inside its `with` block.
    start_ns = lookup(activations.start_ns, tickets.activation, NEVER_NS)
    inside = latest(is_awaited & (tickets.queue == Queue.HAND_OVER), start_ns, pauses.ready_ns, pauses.ready_ns + 1)
    job = np.select([pauses.is_cut_short, inside >= 0], [unfinished, inside], finished)
    return np.where(lookup(job_strand, job, -1) == pauses.strand, -1, job)


def _last_reaching(values: Ints, first: Ints, last: Ints, least: Ints) -> Ints:
    """For each range, its last place with a value of at least `least`, or -1. Takes logarithmic time."""
    if not len(values):
        return np.full(len(last), -1)
    highest = [values]  # Of the 1, 2, 4... values up to each place.
    while (width := 1 << len(highest) - 1) <= (last - first + 1).max(initial=0) // 2:
        highest.append(np.maximum(highest[-1], np.roll(highest[-1], width)))
    for level in reversed(range(len(highest))):
        last = last - ((last - (1 << level) + 1 >= first) & (highest[level][last] < least)) * (1 << level)
    return np.where(last >= first, last, -1)
