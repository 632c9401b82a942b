"""Replays requests' events into activations, strands and tickets. recording/request_events.py defines them."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup
from perflat.analysis.core.intervals import Window, differs_from_previous
from perflat.recording.request_events import QUEUE_MASK, Leaving, RequestEvent

NEVER_NS = 1 << 62


@dataclass
class Events(Columns):
    """By request and then time, each request's from its BEGIN to its END. Times count from that BEGIN."""

    request: Ints
    time_ns: Ints
    first: Ints
    second: Ints
    tid: Ints
    detail: Ints
    kind: Ints


@dataclass
class Activations(Columns):
    """By strand and then time."""

    request: Ints
    strand: Ints
    tid: Ints
    start_ns: Ints
    end_ns: Ints  # NEVER_NS if it outlasted its request.
    leaving: Ints
    site: Ints  # A text's id.
    ticket: Ints  # The one that made it ready, or -1.


@dataclass
class Tickets(Columns):
    time_ns: Ints
    queue: Ints
    flags: Ints
    pool: Ints
    poster: Ints  # An activation, or -1 if the cause lies outside the request.
    activation: Ints  # Or -1 if its work never started.


@dataclass
class History:
    activations: Activations
    tickets: Tickets
    length_ns: Ints  # Per request, as are the next two.
    first: Ints  # The activation that began it.
    last: Ints  # The one that ended it, or -1 if that was not seen.

    @property
    def window(self) -> Window:
        """Holds every request, with a moment to spare on either side."""
        return Window(-1, int(self.length_ns.max(initial=0)) + 1)


def replay(events: Events, length_ns: Ints) -> History:
    kind, time_ns = events.kind, events.time_ns
    is_start, is_leave = (kind == RequestEvent.BEGIN) | (kind == RequestEvent.ENTER), kind == RequestEvent.LEAVE
    running = _latest_before(is_start | is_leave, events.request, events.tid)
    running[~is_start[running]] = -1
    closing = np.full(len(events), -1)
    closers = np.flatnonzero((is_start | is_leave) & (running >= 0))
    closing[running[closers]] = closers

    starts = np.flatnonzero(is_start)
    starts = starts[np.lexsort((events.second[starts], events.request[starts]))]
    end_ns = lookup(time_ns, closing[starts], NEVER_NS)
    left = np.where(is_leave[closing[starts]], closing[starts], -1)
    leaving = lookup(events.detail, left, Leaving.FINISHED)
    # A strand's name is an address, which another may have once it has finished.
    is_new = differs_from_previous(events.request[starts]) | differs_from_previous(events.second[starts])
    is_new |= (np.roll(leaving, 1) == Leaving.FINISHED) | (np.roll(end_ns, 1) > time_ns[starts])
    activation_of = np.full(len(events), -1)
    activation_of[starts] = np.arange(len(starts))

    is_post = kind == RequestEvent.POST
    posts = np.flatnonzero(is_post)
    posted = _latest_before(is_post | is_start, events.request, events.first)[starts]
    ticket = np.where((posted >= 0) & is_post[posted], np.searchsorted(posts, posted), -1)
    started = np.full(len(posts), -1)
    started[ticket[ticket >= 0]] = np.flatnonzero(ticket >= 0)

    ends = np.flatnonzero(kind == RequestEvent.END)
    last = np.full(len(length_ns), -1)
    last[events.request[ends]] = lookup(activation_of, running[ends], -1)
    activations = Activations(
        events.request[starts], np.cumsum(is_new) - 1, events.tid[starts], time_ns[starts], end_ns, leaving,
        lookup(events.second, left, 0), ticket,
    )  # fmt: skip
    detail, poster = events.detail[posts], lookup(activation_of, running[posts], -1)
    tickets = Tickets(
        time_ns[posts], detail & QUEUE_MASK, detail, events.second[posts].astype(np.int64), poster, started
    )
    return History(activations, tickets, length_ns, activation_of[differs_from_previous(events.request)], last)


def _latest_before(counts: Mask, request: Ints, key: Ints) -> Ints:
    """For each event, the latest earlier one of its request and key that counts, or -1."""
    order = np.lexsort((key, request))
    group = np.cumsum(differs_from_previous(request[order]) | differs_from_previous(key[order]))
    latest = np.maximum.accumulate(np.where(counts[order], np.arange(len(order)), -1))
    latest = np.append(-1, latest)[:-1]
    found = np.empty(len(order), np.int64)
    found[order] = np.where((latest >= 0) & (group[latest] == group), order[latest], -1)
    return found
