"""Says whether a process makes progress, from what its threads wait for and when they last ran."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from perflat.live.snapshot import Snapshot, ThreadState, Wait
from perflat.recording.tables import Reason, WaitFlag

# A standstill that is over sooner than this is a pause.
LEAST_STANDSTILL_SECONDS = 1.0
_MOST_NAMED_THREADS = 4
_AWAITED = {
    Reason.SLEEP: "a timer or a signal",
    Reason.FILE: "a file",
    Reason.SOCKET: "a socket",
    Reason.PIPE: "a pipe",
    Reason.CHILD: "a child process",
    Reason.LOCK: "a lock",
    Reason.GIL: "the GIL",
    Reason.GPU: "the GPU",
}
# To the kernel, all of these are locks. But a thread may wait in them for as long as it has nothing to do.
_WAITS_FOR_WORK = re.compile(
    r"/python\d[\d.]*t?/(threading|queue|concurrent/futures/\w+|multiprocessing/(queues|pool|synchronize))\.py$"
)
_NATIVE_LOCK = re.compile(r"pthread_(mutex_(timed|clock)?lock|rwlock_\w*lock)")
_NATIVE_CONDITION = re.compile(r"pthread_(cond_\w*wait|\w*join)")


class Progress(NamedTuple):
    verdict: str  # "running", "idle", "sleeping", "stuck", "stopped" or "unknown".
    sentences: list[str]


def rough_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds * 1e3:.0f} ms" if seconds < 0.9995 else f"{seconds:.{int(seconds < 9.95)}f} s"


def awaited(thread: ThreadState, wait: Wait) -> str:
    """What it waits for, as in "a socket"."""
    if wait.subject and wait.reason in (Reason.CHILD, Reason.LOCK):
        return f"{'process' if wait.reason == Reason.CHILD else 'thread'} {wait.subject} to end"
    if wait.reason == Reason.SLEEP and wait.timeout_seconds is not None:
        return "a timer"
    if wait.reason == Reason.LOCK and not _takes_a_lock(thread):
        return "work or an event"
    return _AWAITED.get(wait.reason, "something that perflat cannot name")


def judge_progress(snapshot: Snapshot) -> Progress:
    threads = snapshot.threads
    # A thread that waits for the GIL wakes every 5 ms to ask for it, which is no progress.
    held_pids = {thread.pid for thread in threads if thread.holds_gil and thread.wait and thread.wait.seconds}
    threads = [thread for thread in threads if not (thread.pid in held_pids and _asks_for_gil(thread))]
    waits = [(thread, thread.wait) for thread in threads if thread.wait]
    locked = [(thread, wait) for thread, wait in waits if wait.reason == Reason.LOCK and _takes_a_lock(thread)]
    locked += [(thread, wait) for thread, wait in waits if thread.holds_gil and wait.reason != Reason.LOCK]
    locked = [(thread, wait) for thread, wait in locked if wait.seconds]
    subject = "The process" if len(snapshot.commands) == 1 else "This tree of processes"

    running = sum(thread.state == "running" for thread in threads) + sum(not wait.seconds for _, wait in waits)
    if running:
        return Progress("running", [f"{subject} is running: {_count(running, len(threads))}.", *_long_waits(locked)])
    if stopped := sorted({thread.pid for thread in threads if thread.state == "stopped"}):
        pids = " ".join(map(str, stopped))
        return Progress("stopped", [f"Stopped by a signal or a debugger: {pids}. To go on: kill -CONT {pids}"])

    still_seconds = min(wait.seconds for _, wait in waits)
    still = f"no thread has run for {rough_duration(still_seconds)}"
    if outside := [(thread, wait) for thread, wait in waits if _may_end_from_outside(snapshot, thread, wait)]:
        thread, wait = min(outside, key=lambda pair: pair[1].reason == Reason.OTHER)
        cause = f"{still}, and {_names([thread])} waits for {awaited(thread, wait)}"
        if wait.reason in (Reason.OTHER, Reason.FILE, Reason.GPU):
            return Progress("unknown", [f"{subject} is waiting: {cause}.", *_long_waits(locked)])
        return Progress("idle", [f"{subject} is idle: {cause}.", *_long_waits(locked)])

    timed = [(wait.timeout_seconds, thread, wait) for thread, wait in waits if wait.timeout_seconds is not None]
    stuck = f"{subject} is making no progress: {still}, and each waits for something that only another could give."
    if not timed:
        return Progress("stuck", [stuck, *_long_waits(locked, least_seconds=0)])
    timeout_seconds, first, _ = min(timed, key=lambda entry: entry[0])
    # A timeout on a lock or a queue is a last resort. Any other timer is the program's plan.
    only_last_resorts = all(wait.reason == Reason.LOCK for _, _, wait in timed)
    if locked and only_last_resorts and still_seconds + timeout_seconds >= LEAST_STANDSTILL_SECONDS:
        timeout = f"The wait of {_names([first])} times out in {rough_duration(timeout_seconds)}."
        return Progress("stuck", [stuck, *_long_waits(locked, least_seconds=0), timeout])
    wakes = f"{_names([first])} wakes in {rough_duration(timeout_seconds)}"
    return Progress("sleeping", [f"{subject} is sleeping: {still}, and {wakes}.", *_long_waits(locked)])


def _native_symbols(thread: ThreadState) -> list[str]:
    """Those beneath its last Python line."""
    return [frame.symbol for frame in takewhile(lambda frame: frame.line is None, reversed(thread.stack))]


def _asks_for_gil(thread: ThreadState) -> bool:
    """It may have been seen between two of its waits."""
    has_python = any(frame.line is not None for frame in thread.stack)
    if thread.wait is None:
        return has_python and thread.state == "running" and (not thread.has_native_stack or _in_take_gil(thread))
    return thread.wait.reason == Reason.GIL


def _in_take_gil(thread: ThreadState) -> bool:
    return any(symbol in ("take_gil", "pthread_cond_timedwait") for symbol in _native_symbols(thread))


def _takes_a_lock(thread: ThreadState) -> bool:
    """As opposed to waiting for work, an event or a thread's end, which look the same to the kernel."""
    symbols = _native_symbols(thread)
    if any(map(_NATIVE_LOCK.search, symbols)):
        return True
    files = [frame.file for frame in thread.stack if frame.line is not None]
    return bool(files) and not _WAITS_FOR_WORK.search(files[-1]) and not any(map(_NATIVE_CONDITION.search, symbols))


def _may_end_from_outside(snapshot: Snapshot, thread: ThreadState, wait: Wait) -> bool:
    if wait.flags & WaitFlag.OUTSIDE:
        return True
    # A lock in shared memory is taken to be shared within the family, so a process without one has another owner.
    is_shared_lock = wait.reason == Reason.LOCK and wait.flags & WaitFlag.UNLISTED and not wait.subject
    return bool(is_shared_lock) and len(snapshot.commands) == 1


def _long_waits(
    locked: Sequence[tuple[ThreadState, Wait]], least_seconds: float = LEAST_STANDSTILL_SECONDS
) -> list[str]:
    sentences = []
    for holds_gil, what in ((False, "Blocked on a lock"), (True, "Blocked while holding the GIL")):
        chosen = [pair for pair in locked if pair[0].holds_gil == holds_gil and pair[1].seconds >= least_seconds]
        if chosen:
            duration = rough_duration(min(wait.seconds for _, wait in chosen))
            sentences.append(f"{what} for {duration} or more: {_names([thread for thread, _ in chosen])}.")
    return sentences


def _names(threads: Sequence[ThreadState]) -> str:
    names = ", ".join(f'{thread.tid} "{thread.name}"' for thread in threads[:_MOST_NAMED_THREADS])
    more = len(threads) - _MOST_NAMED_THREADS
    return f"thread{'s' * (len(threads) > 1)} {names}" + (f" and {more} more" if more > 0 else "")


def _count(running: int, total: int) -> str:
    return (
        "its thread ran while perflat looked"
        if total == 1
        else f"{running} of {total} threads ran while perflat looked"
    )
