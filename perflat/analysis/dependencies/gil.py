"""Who held the GIL while another thread waited for it, and whether faster code there would have helped."""

from dataclasses import replace

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.intervals import nearest_in_group
from perflat.analysis.core.waits import SLIGHT_SHARE, Link, Waits
from perflat.analysis.dependencies.busy_periods import BusyPeriods
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason, SampleFlag, Source


def link_to_holders(observed: Observed, waits: Waits) -> None:
    """Threads take turns at the GIL, as they would on one CPU.

    So a holder delays the waiter by its own work only if that work ends first. One that outlasts the waiter
    takes its turns however fast it is. One that was at work first, and ends about when the waiter can, is what
    the waiter really waits for: a DataLoader's worker can hand a batch over only once it has made the next.
    """
    rows = np.flatnonzero(waits.reason == Reason.GIL)
    if not len(rows):
        return
    holder = _holders(observed, waits.take(rows))
    rows, holder = rows[holder >= 0], holder[holder >= 0]
    threads, is_long = observed.threads, waits.end_ns - waits.start_ns > observed.rates.first_period_ns
    is_known = (waits.sample >= 0) | (waits.start_ns >= observed.window.end_ns)  # An unread one may be for the GIL.
    is_idle = (waits.reason != Reason.GIL) & is_long & is_known
    own_began_ns, own_end_ns = BusyPeriods(observed.window, threads, waits, is_idle).around(
        waits.thread[rows], waits.start_ns[rows]
    )
    # A short wait's reason is a guess, but no other process can have held the GIL.
    is_idle |= (waits.waker >= 0) & (threads.process[waits.waker] != threads.process[waits.thread])
    began_ns, end_ns = BusyPeriods(observed.window, threads, waits, is_idle).around(holder, waits.start_ns[rows])
    is_passing = own_end_ns - end_ns > SLIGHT_SHARE * (end_ns - began_ns)

    own_ns = own_end_ns - own_began_ns
    job_given = observed.window.latest(waits.thread[is_idle], waits.end_ns[is_idle], holder, began_ns)

    def ends_with_waiter(began_ns: Ints, end_ns: Ints) -> Mask:
        is_near: Mask = (began_ns < own_began_ns) & (end_ns - own_end_ns < SLIGHT_SHARE * own_ns)
        is_near &= is_passing | (end_ns < threads.end_ns[holder])  # One that exits just then was told to.
        return is_near & (own_ns > SLIGHT_SHARE * (end_ns - began_ns))

    is_ahead = ends_with_waiter(began_ns, end_ns)
    # A worker whose next job has come in time never rests. Its helpers still wait for the job at hand.
    is_ahead |= ~waits.is_own[rows] & ends_with_waiter(
        *_jobs(observed, waits, is_idle).around(holder, waits.start_ns[rows])
    )
    is_ahead &= lookup(waits.awaited[is_idle], job_given, -1) >= 0
    waits.awaited[rows] = holder
    waits.link[rows] = np.select([is_ahead, is_passing], [Link.HANDED_OVER, Link.GIL_PASSING], Link.GIL_LASTING)


def _jobs(observed: Observed, waits: Waits, is_idle: Mask) -> BusyPeriods:
    """Busy periods that also end where a thread hands a result to an idle one."""
    breaks, woken = waits.take(is_idle), waits.take(is_idle & (waits.waker >= 0))
    breaks.extend([replace(woken, thread=woken.waker, start_ns=woken.woken_ns, end_ns=woken.woken_ns)])
    breaks.reorder(np.argsort(observed.window.key(breaks.thread, breaks.end_ns), kind="stable"))
    return BusyPeriods(observed.window, observed.threads, breaks, np.ones(len(breaks), bool))


def _holders(observed: Observed, waits: Waits) -> Ints:
    """The thread that was sampled with the GIL during each wait; else the one that ended it; else -1."""
    samples, window, process = observed.samples, observed.window, observed.threads.process
    holding = observed.rows_from(Source.TIMER, Source.MISSED, Source.POLLED)
    holding = holding[samples.flags[holding] & SampleFlag.HOLDS_GIL != 0]
    position = window.key(process[samples.thread[holding]], samples.time_ns[holding])
    order = np.argsort(position, kind="stable")
    holding, within = holding[order], process[waits.thread]
    middle = window.key(within, (waits.start_ns + waits.end_ns) // 2)
    nearest = lookup(holding, nearest_in_group(process[samples.thread[holding]], position[order], within, middle), -1)
    holder, time_ns = lookup(samples.thread, nearest, -1), lookup(samples.time_ns, nearest, 0)
    is_during = (waits.start_ns <= time_ns) & (time_ns <= waits.end_ns) & (holder != waits.thread)
    return np.where(is_during, holder, waits.waker)
