"""The records that follow requests. perflat/probes/requests/events.py writes them.

An activation is a stretch in which one thread works for a request. A strand is a task, a job or a thread: its
activations follow one another. A ticket links an activation to the moment that made it ready. Texts are ids, as in
events.py.
"""

from enum import IntEnum

from perflat.recording.tables import table

REQUEST_EVENTS = table(
    "REQS", time_ns="<u8", request="<u8", first="<u8", second="<u8", tid="<u4", detail="<u2", spare="u1",
    kind="u1",
)  # fmt: skip


class RequestEvent(IntEnum):
    """With what `first`, `second` and `detail` hold."""

    BEGIN = 1  # The name, and the strand. It starts an activation.
    END = 2  # The final name, the error's name, and the Outcome.
    ENTER = 3  # The ticket or 0, and the strand. It starts an activation.
    LEAVE = 4  # Nothing, the site, and the Leaving. It ends this thread's activation.
    POST = 5  # The ticket, the pool or 0, and the Queue with its flags. `tid` caused it, or is 0.
    WORKER_BUSY = 6  # Nothing, and the pool. These two belong to no request.
    WORKER_IDLE = 7
    ARRIVED = 8  # When it had reached the server; 1 if the kernel said so, else 0; its Queue until its BEGIN.


class Outcome(IntEnum):
    """Users see `name.lower()`."""

    OK = 0
    RAISED = 1
    CANCELLED = 2
    OPEN = 3  # Never recorded: it stands for a missing END.


class Leaving(IntEnum):
    FINISHED = 0
    SUSPENDED = 1  # The thread goes on to other work, and the strand may resume later.
    BLOCKED = 2  # The thread itself waits.


class Queue(IntEnum):
    """What stands between a ticket and its activation."""

    POOL = 0
    LOOP = 1
    TIMER = 2  # A loop's timer. The ticket's time is when it was due.
    WAKE = 3  # A blocked thread has to get a CPU and the GIL.
    THREAD = 4  # A new thread has to start.
    HAND_OVER = 5
    PROCESS_POOL = 6
    SERVER = 7  # The listen backlog, or the queue of a server without an event loop.


QUEUE_MASK = 0x0F
INTERRUPTED = 0x10  # A timeout or a cancellation ended the wait, not what was waited for.
AWAITED = 0x20  # The result comes back by a way that the probes do not see.
SITE_FIELDS = 4  # A site is a stack, innermost first: name, file, line and first line, each ended by a NUL.
