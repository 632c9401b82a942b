"""Who works for which request, and the records that say so. recording/request_events.py is their twin.

A request's history is a set of runs: stretches in which one thread works for it. A ticket links a run to the
moment, in an earlier run, that made it ready. Work can serve several requests at once, when they are nested
or batched, and then each of them gets its own records.
"""

from __future__ import annotations

import os
from contextvars import ContextVar
from time import monotonic_ns

from .. import transport
from ..primitives import local

BEGIN, END, ENTER, LEAVE, POST, WORKER_BUSY, WORKER_IDLE, ARRIVED = range(1, 9)
OK, RAISED, CANCELLED = range(3)  # The detail of END.
FINISHED, SUSPENDED, BLOCKED = range(3)  # The detail of LEAVE.
POOL, LOOP, TIMER, WAKE, THREAD, HAND_OVER, PROCESS_POOL, SERVER = range(8)  # The detail of POST, with two flags:
INTERRUPTED = 0x10  # A timeout or a cancellation ended the wait, not what was waited for.
AWAITED = 0x20  # The result comes back by a way that we do not see.

stream = transport.Stream("REQS", "<QQQQIHxB")
write = stream.write


class Identity:
    """What follows a request's work. It may outlive the request, in a task or thread that it started."""

    __slots__ = ("id", "is_open")

    id: int
    is_open: bool


def identity_of(request_id: int) -> Identity:
    identity = Identity()
    identity.id, identity.is_open = request_id, True
    return identity


Requests = tuple[Identity, ...]
current: ContextVar[Requests] = ContextVar("perflat_requests", default=())


class _ThisThread(local):
    requests: Requests = ()  # Those with a run on this thread now.
    strand = 0  # Names the task or job that is running, so that its runs can be strung together.


here = _ThisThread()


def still_open(requests: Requests) -> Requests:
    for request in requests:
        if not request.is_open:
            return tuple([request for request in requests if request.is_open])
    return requests


def post(requests: Requests, detail: int, pool: int = 0, time_ns: int = 0, tid: int | None = None) -> int:
    """Record that some work is ready to run, by the doing of thread `tid`, and return its ticket."""
    ticket = transport.new_id()
    time_ns = time_ns or monotonic_ns()
    tid = transport.this_thread.tid if tid is None else tid
    for request in requests:
        if request.is_open:
            write(time_ns, request.id, ticket, pool, tid, detail, POST)
    return ticket


def enter(requests: Requests, ticket: int = 0) -> None:
    time_ns, tid = monotonic_ns(), transport.this_thread.tid
    for request in requests:
        if request.is_open:
            write(time_ns, request.id, ticket, here.strand or tid, tid, 0, ENTER)


def leave(requests: Requests, how: int, site: str = "") -> None:
    site_id = transport.name_ids[site] if site else 0
    time_ns = monotonic_ns()
    for request in requests:
        if request.is_open:
            write(time_ns, request.id, 0, site_id, transport.this_thread.tid, how, LEAVE)


def switch_to(requests: Requests) -> None:
    """Work for these requests from now on, without breaking the runs that go on."""
    before = here.requests
    here.requests = requests
    if before:
        leave(tuple([request for request in before if request not in requests]), SUSPENDED)
    if requests:
        enter(tuple([request for request in requests if request not in before]))


class Job:
    """Runs a ticket's work on this thread, in place of whatever the thread had inherited."""

    __slots__ = ("_outer", "requests", "ticket")

    def __init__(self, requests: Requests, ticket: int) -> None:
        self.requests = requests
        self.ticket = ticket

    def __enter__(self) -> None:
        self._outer = (current.get(), here.requests, here.strand)
        if here.requests:
            switch_to(())
        current.set(self.requests)
        here.requests, here.strand = self.requests, self.ticket
        enter(self.requests, self.ticket)

    def __exit__(self, *error: object) -> None:
        leave(here.requests, FINISHED)
        inherited, running, here.strand = self._outer
        current.set(inherited)
        here.requests = ()
        if running:
            switch_to(running)


def note_arrival(request: Identity, arrived_ns: int, is_from_kernel: bool, queue: int) -> None:
    write(monotonic_ns(), request.id, arrived_ns, is_from_kernel, transport.this_thread.tid, queue, ARRIVED)


def note_pool_thread(kind: int, pool: int) -> None:
    write(monotonic_ns(), 0, 0, pool, transport.this_thread.tid, 0, kind)


def _leave_parents_requests() -> None:
    current.set(())
    here.requests, here.strand = (), 0


os.register_at_fork(after_in_child=_leave_parents_requests)
