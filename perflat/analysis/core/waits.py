"""The table of dependencies: who waited, when, on what, who ended it, and how that is known."""

from dataclasses import dataclass
from enum import IntEnum

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask
from perflat.analysis.core.intervals import Window

# What lasts less than this share of something else makes no difference to who waits for whom.
SLIGHT_SHARE = 0.1


class WakerEvidence(IntEnum):
    """How it is known who ended a wait."""

    UNKNOWN = 0
    TIMED_OUT = 1  # Nobody did.
    OUTSIDE = 2  # A device, or a process that was not recorded.
    TIMING = 3
    SHARED_OBJECT = 4
    RECORDED = 5  # By the kernel, or by a probe.


class Link(IntEnum):
    """What a wait means for a path that reaches it."""

    NONE = 0  # The time is the wait's own.
    IN_DOUBT = 1  # Somebody in the recording may have ended it.
    HANDED_OVER = 2  # The path goes on in the awaited thread.
    BIRTH = 3  # The same, for the thread's creator. Nobody waited.
    GIL_PASSING = 4  # The holder's work ends before the waiter's, so each moment of it delays the waiter.
    GIL_LASTING = 5  # The holder would go on holding it, however fast its code were.
    SERVED = 6  # The waiter's own pool works meanwhile, and shares the time.
    CERTAIN = 7  # As HANDED_OVER, between parties that have no other purpose: the path never gives up on the awaited.
    UNPROMPTED = 8  # A birth for an outside cause. The path returns to its waiter, or else goes on in the awaited.


@dataclass
class Waits(Columns):
    """Sorted by thread and then time. A thread is any party that does one thing at a time.

    A window also has some waits from after its time, without stacks.
    """

    thread: Ints
    start_ns: Ints
    end_ns: Ints  # When it was ready to run again.
    reason: Ints
    sample: Ints  # The read that gave its stack, which may be that of a similar wait, or -1.
    stack: Ints
    site: Ints  # Equal for one thread's waits at one place in the code.
    is_own: Mask  # Whether it is the program's own wait, as opposed to that of a relay or an idle worker.
    waker: Ints  # A thread, or -1.
    woken_ns: Ints  # A moment at which the waker was on a CPU.
    evidence: Ints  # WakerEvidence.
    awaited: Ints  # The waker; or the GIL's holder, or the thread that a polling loop watches; or -1.
    counterpart: Ints  # Equal for one thread's waits for one party: a thread or process, and its peers.
    link: Ints  # Link.
    dispatched_ns: Ints  # When the awaited pool began its work, if that was before the wait. Else `start_ns`.


@dataclass
class Legs(Columns):
    """Stretches of critical paths. Those of one path cover its time exactly once."""

    path: Ints
    thread: Ints
    start_ns: Ints
    end_ns: Ints


@dataclass
class TeamSpans(Columns):
    """The timeline of the threads that have a pool, sorted by thread and then time."""

    thread: Ints
    start_ns: Ints
    end_ns: Ints
    call: Ints  # As Charges.team_call.
    working_share: Floats  # How much of it the thread or its pool worked.


@dataclass
class Dependencies:
    window: Window  # The whole recording's, however a profile is narrowed.
    waits: Waits
    main_thread: int  # The one whose end is the run's.
    peer_group: Ints  # Per thread. Equal for threads that were made for one job, such as an executor's.
    is_pool_thread: Mask  # Per thread: a native thread of a Python process.
    takes_jobs: Mask  # Per thread: it works for whoever has a job, as an executor's or a pool's thread does.
    runs_python: Mask  # Per thread: whether any thread of its process does.
