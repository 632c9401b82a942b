"""The wake-ups that the kernel reported: all that recorded threads made, and on some kernels the rest."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Mask, lookup
from perflat.analysis.ingest.observed import Observed
from perflat.recording import tables
from perflat.recording.capabilities import Capability
from perflat.recording.tables import WakeContext

_FALLING_ASLEEP_NS = 5_000  # A thread can be woken this long before it has left its CPU.
_LONGEST_EXIT_NS = 1_000_000_000  # A thread reports nothing while it frees its memory and closes its descriptors.


@dataclass
class WakeUps(Columns):
    wait: Ints  # Its place among those asked for.
    time_ns: Ints
    waker: Ints  # A thread, or -1.
    context: Ints  # WakeContext.


def find_wake_ups(observed: Observed, thread: Ints, blocked_ns: Ints, resumed_ns: Ints) -> WakeUps:
    """The wake-up of each wait that has one. The waits are sorted by thread and then time."""
    records, window = observed.recording.table(tables.WAKE_UPS), observed.window
    time_ns = records["time_ns"].astype(np.int64)
    woken = observed.thread_at(records["tid"], time_ns)
    order = np.argsort(window.key(woken, time_ns), kind="stable")
    order = order[(woken[order] >= 0) & (time_ns[order] <= window.end_ns)]
    if not len(order):
        return WakeUps(order, order, order, order)
    row = lookup(order, window.latest(woken[order], time_ns[order], thread, resumed_ns), -1)
    is_its_own = (time_ns[row] >= blocked_ns - _FALLING_ASLEEP_NS) & (row != np.append(-1, row[:-1]))
    wait = np.flatnonzero((row >= 0) & is_its_own)
    row = row[wait]
    return WakeUps(wait, time_ns[row], observed.thread_at(records["waker"][row], time_ns[row]), records["context"][row])


def would_be_reported(observed: Observed, thread: Ints, blocked_ns: Ints, resumed_ns: Ints) -> Mask:
    """For each wait: if a recorded thread had ended it, would there be a record?"""
    records, threads = observed.recording.table(tables.WAKE_UPS), observed.threads
    if Capability.WAKERS not in observed.capabilities or not len(records):
        return np.zeros(len(thread), bool)
    time_ns = records["time_ns"].astype(np.int64)
    # In a container, a thread has records only from some moment on. A file that is cut lacks the last ones.
    first_ns = np.full(len(threads) + 1, observed.window.end_ns)
    for column in ("tid", "waker"):
        np.minimum.at(first_ns, observed.thread_at(records[column], time_ns), time_ns)
    is_covered = (first_ns[thread] <= blocked_ns) | (threads.start_ns[thread] < observed.window.start_ns)
    if not observed.recording.meta.get("complete"):
        is_covered &= resumed_ns <= time_ns.max()
    begins_ns, ends_ns = (
        np.sort(time_ns[records["context"] == edge]) for edge in (WakeContext.LOSS_BEGINS, WakeContext.LOSS_ENDS)
    )
    is_covered &= np.searchsorted(begins_ns, resumed_ns, "right") == np.searchsorted(ends_ns, blocked_ns)
    exits_ns = np.sort(threads.end_ns[threads.end_ns < observed.window.end_ns])
    is_covered &= np.searchsorted(exits_ns, resumed_ns, "right") == np.searchsorted(
        exits_ns, resumed_ns - _LONGEST_EXIT_NS
    )
    return np.asarray(is_covered)
