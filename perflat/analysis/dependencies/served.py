"""Tells the waits in which a caller's pool does the call's work from those for work that it dispatched earlier."""

import numpy as np

from perflat.analysis.core.columns import lookup
from perflat.analysis.core.intervals import Coverage, differs_from_previous, without_overlap, without_seams
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.waits import Link, Waits
from perflat.analysis.ingest.observed import Observed

# A pool's work is known only at its samples, so its edges are blurred by this many periods.
_BLUR_PERIODS = 3


def link_pool_waits(observed: Observed, timeline: Spans, waits: Waits) -> None:
    window, is_working = observed.window, timeline.state == State.RUNNING
    # A pool thread that loses its CPU in the middle of a job still works for the same caller, or for none.
    is_preempted = (timeline.state == State.RUNNABLE) & np.roll(is_working, 1) & ~differs_from_previous(timeline.thread)
    is_working |= is_preempted
    works_for = np.where(is_preempted, np.roll(timeline.owner, 1), timeline.owner)
    helping = np.flatnonzero(is_working & (works_for != timeline.thread))
    for_pool = (waits.link == Link.HANDED_OVER) & ~lookup(observed.is_caller, waits.awaited, True)
    rows = np.flatnonzero((for_pool | (waits.link == Link.IN_DOUBT)) & observed.is_caller[waits.thread])
    if not len(helping) or not len(rows):
        return
    owner, thread = works_for[helping], waits.thread[rows]
    helped = Coverage(window.key(owner, timeline.start_ns[helping]), window.key(owner, timeline.end_ns[helping]))
    start, end = window.key(thread, waits.start_ns[rows]), window.key(thread, waits.end_ns[rows])
    is_served = 2 * helped.within(start, end) > end - start

    last_owner = np.full(len(observed.threads), -1)
    last_owner[timeline.thread[helping]] = owner
    alone = np.flatnonzero(is_working & (works_for == timeline.thread) & (last_owner[timeline.thread] >= 0))
    blur_ns, owner = (
        _BLUR_PERIODS * observed.rates.period_ns(timeline.end_ns[alone]),
        last_owner[timeline.thread[alone]],
    )
    _, began, ended = without_overlap(
        window.key(owner, timeline.start_ns[alone]), window.key(owner, timeline.end_ns[alone] + blur_ns)
    )
    began, ended = without_seams(began, ended)
    stretch = np.searchsorted(began, start, "right") - 1
    earlier_ns, period_ns = start - lookup(began, stretch, 0), observed.rates.period_ns(waits.start_ns[rows])
    is_early = is_served & (lookup(ended, stretch, -1) >= start) & (earlier_ns > _BLUR_PERIODS * period_ns)
    is_early &= (end - start > period_ns) & for_pool[rows]
    waits.dispatched_ns[rows[is_early]] -= earlier_ns[is_early]
    waits.link[rows[is_served & ~is_early]] = Link.SERVED
