"""Replays one request's events into activations, strands and tickets. recording/request_events.py defines them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from perflat.recording.request_events import QUEUE_MASK, Leaving, Outcome, RequestEvent

# time_ns, first, second, tid, detail, kind
Event = tuple[int, int, int, int, int, int]
NEVER_NS = 1 << 62

# Looking a member up on its enum would cost as much as the rest of an event's replay.
_BEGIN, _END, _ENTER, _LEAVE, _POST = map(int, list(RequestEvent)[:5])
_FINISHED = int(Leaving.FINISHED)


@dataclass(slots=True, eq=False)
class Strand:
    activations: list["Activation"] = field(default_factory=list)
    tickets: list["Ticket"] = field(default_factory=list)  # Those that it posted.

    def activation_at(self, time_ns: int) -> "Activation | None":
        """The last activation that started before then."""
        count = bisect_left(self.activations, time_ns, key=attrgetter("start_ns"))
        return self.activations[count - 1] if count else None


@dataclass(slots=True, eq=False)
class Ticket:
    time_ns: int
    queue: int
    flags: int
    pool: int
    poster: "Activation | None"  # None if the cause lies outside the request.
    activation: "Activation | None" = None


@dataclass(slots=True, eq=False)
class Activation:
    tid: int
    start_ns: int
    strand: Strand
    ticket: Ticket | None
    previous: "Activation | None"  # In its strand.
    previous_on_thread: "Activation | None"
    end_ns: int = NEVER_NS
    leaving: int = _FINISHED
    site: int = 0


@dataclass(slots=True)
class History:
    name: int
    activations: list[Activation]  # In order. The first one began the request.
    end_ns: int = NEVER_NS
    last_activation: Activation | None = None  # The one that ended the request, if that was seen.
    outcome: int = Outcome.OPEN
    error: int = 0


def replay(events: Sequence[Event]) -> History:
    """The events must be in order, and start with the request's BEGIN."""
    history = History(events[0][1], [])
    latest: dict[int, Activation] = {}  # By thread.
    paused: dict[int, Activation] = {}  # By strand.
    strand_ids: dict[int, int] = {}  # By thread.
    tickets: dict[int, Ticket] = {}
    for time_ns, first, second, tid, detail, kind in events:
        before = latest.get(tid)
        running = before if before is not None and before.end_ns == NEVER_NS else None
        if kind in (_ENTER, _BEGIN):
            if running is not None:
                running.end_ns = time_ns
            previous = paused.pop(second, None)
            strand = Strand() if previous is None else previous.strand
            ticket = tickets.pop(first, None)
            activation = latest[tid] = Activation(tid, time_ns, strand, ticket, previous, before)
            strand_ids[tid] = second
            strand.activations.append(activation)
            history.activations.append(activation)
            if ticket is not None:
                ticket.activation = activation
        elif kind == _POST:
            ticket = tickets[first] = Ticket(time_ns, detail & QUEUE_MASK, detail, second, running)
            if running is not None:
                running.strand.tickets.append(ticket)
        elif kind == _LEAVE and running is not None:
            running.end_ns, running.site, running.leaving = time_ns, second, detail
            if detail != _FINISHED:
                paused[strand_ids[tid]] = running
        elif kind == _END:
            history.name, history.error, history.outcome = first, second, min(detail, Outcome.CANCELLED)
            history.end_ns, history.last_activation = time_ns, running
            break
    return history
