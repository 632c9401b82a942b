"""The stretches in which a thread has something to do."""

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Threads
from perflat.analysis.core.waits import Link, Waits
from perflat.recording.tables import Reason


class BusyPeriods:
    """They run from a thread's birth to its exit, and are broken by the waits that `is_break` marks."""

    def __init__(self, window: Window, threads: Threads, waits: Waits, is_break: Mask) -> None:
        self._window, self._threads = window, threads
        self._thread, self._start_ns, self._end_ns = (
            column[is_break] for column in (waits.thread, waits.start_ns, waits.end_ns)
        )

    def around(self, thread: Ints, time_ns: Ints) -> tuple[Ints, Ints]:
        """The start and the end of the period that holds each moment, or that is the last before it."""
        window = self._window
        ending = np.searchsorted(window.key(self._thread, self._end_ns), window.key(thread, time_ns), "right")
        before, after = ending - 1, np.where(ending < len(self._thread), ending, -1)
        return (
            np.where(
                lookup(self._thread, before, -1) == thread,
                lookup(self._end_ns, before, 0),
                self._threads.start_ns[thread],
            ),
            np.where(
                lookup(self._thread, after, -1) == thread,
                lookup(self._start_ns, after, 0),
                self._threads.end_ns[thread],
            ),
        )


def is_waiting_for_work(waits: Waits) -> Mask:
    """The waits that another thread ends, or may. A job's sleeps and reads are part of the job."""
    is_for_thread = (waits.awaited >= 0) | (waits.link == Link.IN_DOUBT) | (waits.reason == Reason.LOCK)
    result: Mask = is_for_thread & (waits.reason != Reason.GIL) & (waits.link != Link.BIRTH)
    return result
