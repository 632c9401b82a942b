"""Finds a request's critical path, by walking back from its end to whatever made each activation ready.

Of several jobs in parallel, only the one that woke the waiter is on the path, so nothing counts twice. The
walk never leaves the request's own activations: where the cause lies outside it, the request was merely waiting.
"""

from array import array
from bisect import bisect_right
from enum import IntEnum
from operator import attrgetter

from perflat.analysis.requests.history import NEVER_NS, Activation, History, Ticket
from perflat.recording.request_events import AWAITED, INTERRUPTED, Leaving, Queue

LEG_FIELDS = 7  # Request, start, end, Leg, tid, site, pool.
_TICKETS_SEARCHED = 256  # A long request would otherwise search all that it ever posted, at every wait.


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


_QUEUE_LEGS: dict[int, Leg] = {
    Queue.POOL: Leg.POOL,
    Queue.PROCESS_POOL: Leg.POOL,
    Queue.LOOP: Leg.LOOP,
    Queue.TIMER: Leg.TIMER,
    Queue.HAND_OVER: Leg.HAND_OVER,
}


class Walk:
    """Appends legs that cover the request exactly: each ends where the one added before it starts."""

    def __init__(self, legs: "array[int]", request: int, history: History, end_ns: int) -> None:
        self._legs = legs
        self._request = request
        self._history = history
        self._begin_ns = history.activations[0].start_ns
        self._now_ns = end_ns
        self._waiters: list[Activation] = []  # The activations whose pauses we are inside, innermost last.

    def finish(self) -> None:
        activation = self._history.last_activation or self._resumed_waiter()
        # An activation is met at most a few times. The bound only stops a damaged recording from looping.
        for _ in range(8 * len(self._history.activations)):
            if self._now_ns <= self._begin_ns:
                return
            activation = (
                self._cross_pause(activation, is_interrupted=True)
                if activation.end_ns < self._now_ns
                else self._cross_activation(activation)
            )
        self._add(self._begin_ns, Leg.AWAITING)

    def _add(self, start_ns: int, leg: int, tid: int = 0, pool: int = 0) -> None:
        start_ns = max(start_ns, self._begin_ns)
        if start_ns < self._now_ns:
            site = self._waiters[-1].site if self._waiters else 0
            self._legs.extend((self._request, start_ns, self._now_ns, leg, tid, site, pool))
            self._now_ns = start_ns

    def _add_wait(self, start_ns: int) -> None:
        is_blocked = bool(self._waiters) and self._waiters[-1].leaving == Leaving.BLOCKED
        self._add(start_ns, Leg.BLOCKED if is_blocked else Leg.AWAITING)

    def _set_waiter(self, activation: Activation, paused: Activation | None) -> None:
        if self._waiters and self._waiters[-1].strand is activation.strand:
            self._waiters.pop()
        if paused is not None:
            self._waiters.append(paused)

    def _cross_activation(self, activation: Activation) -> Activation:
        """Go back over an activation and its time in a queue, and return the one before it on the path."""
        self._add(activation.start_ns, Leg.ON_THREAD, activation.tid)
        self._set_waiter(activation, activation.previous)
        ticket = activation.ticket
        if ticket is not None:
            self._cross_queue(ticket, activation)
        is_interrupted = ticket is not None and bool(ticket.flags & INTERRUPTED)
        if ticket is not None and ticket.poster is not None and not is_interrupted:
            return ticket.poster
        paused = self._resumed_waiter()
        return self._cross_pause(paused, is_interrupted) if paused.end_ns < self._now_ns else paused

    def _cross_queue(self, ticket: Ticket, activation: Activation | None) -> None:
        leg, tid = _QUEUE_LEGS.get(ticket.queue, Leg.WAKING), activation.tid if activation else 0
        if activation is not None and leg in (Leg.LOOP, Leg.TIMER):
            self._cross_loop_queue(ticket.time_ns, leg, activation)
        elif activation is not None or leg != Leg.WAKING:
            self._add(ticket.time_ns, leg, tid, ticket.pool)
        else:
            self._add_wait(ticket.time_ns)

    def _cross_loop_queue(self, start_ns: int, leg: int, activation: Activation) -> None:
        """While the loop runs the request's other tasks, the request is running rather than queued."""
        own = activation.previous_on_thread
        while own is not None and own.end_ns > start_ns:
            self._add(own.end_ns, Leg.LOOP, activation.tid)
            self._add(max(own.start_ns, start_ns), Leg.ON_THREAD, activation.tid)
            own = own.previous_on_thread
        self._add(start_ns, leg, activation.tid)

    def _resumed_waiter(self) -> Activation:
        """Where the innermost waiting strand stands now."""
        while self._waiters:
            if activation := self._waiters[-1].strand.activation_at(self._now_ns):
                return activation
            self._waiters.pop()
        first = self._history.activations[0]
        return first.strand.activation_at(self._now_ns) or first

    def _cross_pause(self, paused: Activation, is_interrupted: bool) -> Activation:
        """Go back from a moment when a strand is paused, and no activation of the request is known to wake it."""
        self._set_waiter(paused, paused)
        ticket = self._awaited_ticket(paused, is_interrupted)
        if ticket is None:
            self._add_wait(paused.end_ns)
            return paused
        started = ticket.activation if ticket.activation and ticket.activation.start_ns < self._now_ns else None
        job = started and started.strand.activation_at(self._now_ns)
        if job is None:
            self._cross_queue(ticket, ticket.activation)
            return ticket.poster or paused
        if job.leaving == Leaving.FINISHED and job.end_ns < self._now_ns:
            if ticket.queue == Queue.POOL and paused.leaving == Leaving.SUSPENDED:
                self._add(job.end_ns, Leg.LOOP, paused.tid)  # The result waits for the loop to take it.
            else:
                self._add_wait(job.end_ns)
        return job

    def _awaited_ticket(self, paused: Activation, is_interrupted: bool) -> Ticket | None:
        """The work that a paused strand was waiting for.

        A wait that was cut short was for the latest work still unfinished. Any other counts only work whose
        result comes back unseen, and of that, the last to finish.
        """
        tickets = paused.strand.tickets
        count = bisect_right(tickets, paused.end_ns, key=attrgetter("time_ns"))
        best, best_end_ns = None, paused.end_ns
        for ticket in tickets[max(count - _TICKETS_SEARCHED, 0) : count]:
            activation = ticket.activation
            if activation is None:
                if is_interrupted and ticket.queue in (Queue.POOL, Queue.PROCESS_POOL, Queue.HAND_OVER):
                    best, best_end_ns = ticket, NEVER_NS
            elif activation.strand is not paused.strand and (is_interrupted or ticket.flags & AWAITED):
                last = activation.strand.activations[-1]
                end_ns = last.end_ns if last.leaving == Leaving.FINISHED else NEVER_NS
                if is_interrupted:
                    # A task that is woken, rather than started, is not this strand's work.
                    counts = end_ns >= self._now_ns and (activation.previous is None or ticket.flags & AWAITED)
                    end_ns = NEVER_NS
                else:
                    # A worker may hand the result back from inside its `with` block.
                    is_inside = ticket.queue == Queue.HAND_OVER and activation.start_ns <= self._now_ns
                    counts = end_ns <= self._now_ns or is_inside
                if counts and end_ns >= best_end_ns:
                    best, best_end_ns = ticket, end_ns
        return best
