"""A loop that waits with a timeout, or sleeps, until another thread is done is one wait for that thread."""

import numpy as np

from perflat.analysis.core.columns import Ints, lookup, sum_by
from perflat.analysis.core.intervals import Coverage, differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.waits import SLIGHT_SHARE, Waits, WakerEvidence
from perflat.analysis.dependencies.busy_periods import BusyPeriods, is_waiting_for_work
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Reason

_FINISHES_LOOKED_AT = 8


def link_polling_loops(observed: Observed, timeline: Spans, waits: Waits) -> None:
    """Sets `awaited` for the turns of such loops, and `woken_ns` for the last turns of one that only sleeps."""
    # Shorter waits are seldom read, so their site is a guess. The GIL's belong to the loop's body.
    rows = np.flatnonzero(
        (waits.reason != Reason.GIL) & (waits.end_ns - waits.start_ns >= observed.rates.first_period_ns)
    )
    turns, window = waits.take(rows), observed.window
    goes_on = (turns.evidence == WakerEvidence.TIMED_OUT) & ~differs_from_next(turns.site)
    if not goes_on.any():
        return
    on_cpu = timeline.take((timeline.state <= State.SPINNING) & np.isin(timeline.thread, turns.thread[goes_on]))
    ran_from, ran_until = (window.key(on_cpu.thread, edge) for edge in (on_cpu.start_ns, on_cpu.end_ns))
    woke = window.key(turns.thread, turns.end_ns)
    body_ns = Coverage(ran_from, ran_until).within(woke, window.key(turns.thread, np.roll(turns.start_ns, -1)))
    # Now and then a turn does more, such as print the progress.
    length_ns = turns.end_ns - turns.start_ns
    goes_on &= body_ns < length_ns
    stretch, count = np.cumsum(~np.roll(goes_on, 1)) - 1, len(turns)
    is_light = sum_by(stretch, body_ns * goes_on, count) < SLIGHT_SHARE * sum_by(stretch, length_ns * goes_on, count)
    goes_on &= is_light[stretch]
    loop = np.cumsum(~np.roll(goes_on, 1)) - 1
    first, last = np.flatnonzero(differs_from_previous(loop)), np.flatnonzero(differs_from_next(loop))

    awaited, done_ns = turns.awaited[last], turns.woken_ns[last]
    sleeping = np.flatnonzero((last > first) & (turns.evidence[last] == WakerEvidence.TIMED_OUT) & (awaited < 0))
    # A loop looks when it gets a CPU, and a process takes a while from its last record to being seen to end.
    ending = turns.take(last[sleeping])
    resumed = np.searchsorted(ran_from, woke[last[sleeping]])
    is_resumed = np.append(on_cpu.thread, -1)[resumed] == ending.thread
    ending.start_ns = turns.start_ns[last[sleeping] - 1]
    ending.end_ns = np.where(is_resumed, np.append(on_cpu.start_ns, 0)[resumed], ending.end_ns)
    awaited[sleeping], done_ns[sleeping] = _finishers(observed, waits, turns.start_ns[first[sleeping]], ending)

    is_awaiting = (awaited[loop] >= 0) & (turns.start_ns < done_ns[loop])
    is_awaiting &= lookup(observed.threads.start_ns, awaited[loop], 0) < turns.end_ns
    waits.awaited[rows[is_awaiting]] = awaited[loop[is_awaiting]]
    waits.woken_ns[rows[is_awaiting]] = np.minimum(turns.woken_ns, done_ns[loop])[is_awaiting]


def _finishers(observed: Observed, waits: Waits, began_ns: Ints, last: Waits) -> tuple[Ints, Ints]:
    """The thread that finished during each loop's last two sleeps, and when. It is -1 where none did.

    One finishes by its exit, if the sleeper's process made it, or by going idle after working for most of the loop.
    """
    threads, window = observed.threads, observed.window
    is_idle = is_waiting_for_work(waits) & (waits.end_ns - waits.start_ns > observed.rates.first_period_ns)
    periods, idle = BusyPeriods(window, threads, waits, is_idle), waits.take(is_idle)
    exited = np.flatnonzero(threads.end_ns < window.end_ns)
    thread = np.append(idle.thread, exited)
    time_ns = np.append(idle.start_ns, threads.end_ns[exited])
    until_ns = np.append(idle.end_ns, np.full(len(exited), window.end_ns))
    busy_since_ns, _ = periods.around(thread, time_ns - 1)
    maker = np.append(np.full(len(idle), -1), lookup(threads.process, threads.creator[exited], -1))
    # The loop's own process and its children are all that it can watch cheaply.
    family = np.append(threads.process[thread], lookup(threads.process, threads.creator[threads.process[thread]], -1))
    order = np.argsort(window.key(family, np.tile(time_ns, 2)), kind="stable")
    family, event = family[order], order % max(len(thread), 1)

    process = threads.process[last.thread]
    latest = window.latest(family, time_ns[event], process, last.end_ns)
    found = np.full(len(last), -1)
    for step in range(_FINISHES_LOOKED_AT):
        rows = np.flatnonzero((found < 0) & (latest >= step))
        rows = rows[family[latest[rows] - step] == process[rows]]
        finish = event[latest[rows] - step]
        fits = (time_ns[finish] > last.start_ns[rows]) & (thread[finish] != last.thread[rows])
        has_worked = 2 * (time_ns[finish] - busy_since_ns[finish]) > last.end_ns[rows] - began_ns[rows]
        fits &= (until_ns[finish] >= last.end_ns[rows]) & (has_worked | (maker[finish] == process[rows]))
        found[rows[fits]] = finish[fits]
    return lookup(thread, found, -1), lookup(time_ns, found, 0)
