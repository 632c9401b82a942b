"""The run's critical path, one window at a time, from the last to the first.

The walk takes its waiters along into the window before, each with what is left of its slack. One that gives up there
takes back the time that it had lent in later windows. So a window's legs are held until no waiter can do that.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Floats, Ints
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.waits import SLIGHT_SHARE, Dependencies, Legs, Link, Waits
from perflat.analysis.dependencies.walk import Position, Walker, stops_of


class _Slack(NamedTuple):
    """A waiter's surplus, as walk.py defines it, counted from its wait back to `since_ns`."""

    wait: Waits  # One row.
    parties: frozenset[int]  # The threads that its counterpart is known to have.
    since_ns: int
    surplus_ns: float = 0
    peak_ns: float = -np.inf
    peak_at_ns: int | None = None

    @property
    def key(self) -> tuple[int, int]:
        return int(self.wait.thread[0]), int(self.wait.woken_ns[0])


class _Progress(NamedTuple):
    position: Position
    slacks: Sequence[_Slack] = ()


def paths_of_windows(
    windows: Sequence[Window], dependencies_of: Callable[[int], Dependencies]
) -> Iterator[tuple[int, Legs]]:
    """Yields the number of each window, the latest first, and its legs. The windows follow one another."""
    number = unyielded = len(windows) - 1
    progress = _Progress(Position(dependencies_of(number).main_thread, windows[number].end_ns))
    on_entry: dict[int, _Progress] = {}
    held: dict[int, Legs] = {}
    while number >= 0:
        on_entry.setdefault(number, progress)
        legs, progress, settled_ns = _walk_on(dependencies_of(number), progress, windows[number].start_ns)
        if (back_ns := min(progress.position.now_ns, windows[unyielded].end_ns)) > windows[number].start_ns:
            while back_ns > windows[number].end_ns:
                del on_entry[number]
                held.pop(number, None)
                number += 1
            kept = held.get(number, Legs.empty())
            held[number] = replace(kept, start_ns=np.maximum(kept.start_ns, back_ns)).take(kept.end_ns > back_ns)
            then = {slack.key: slack for slack in on_entry[number].slacks}
            slacks = [then.get(slack.key, _untouched(slack.wait)) for slack in progress.slacks]
            progress = _Progress(progress.position._replace(now_ns=back_ns), slacks)
            continue
        held[number] = Legs.concatenate([held.get(number, Legs.empty()), legs])
        while unyielded >= number and (number == 0 or settled_ns <= windows[unyielded].start_ns):
            del on_entry[unyielded]
            yield unyielded, held.pop(unyielded)
            unyielded -= 1
        number -= 1


def _untouched(wait: Waits) -> _Slack:
    return _Slack(wait, frozenset(wait.awaited.tolist()), int(wait.woken_ns[0]))


def _walk_on(dependencies: Dependencies, progress: _Progress, begin_ns: int) -> tuple[Legs, _Progress, int]:
    """Also returns the time after which no waiter can take anything back."""
    stops, rows = _with_waiters(stops_of(dependencies.waits), progress.slacks)
    walker, carried = Walker(stops, len(dependencies.peer_group)), dict(zip(rows, progress.slacks, strict=True))
    for row, slack in carried.items():
        walker.find_limits(slack.key[0])
        walker.horizon_ns[row], walker.slack_from_ns[row] = _limits(stops, row, slack)
    found = array("q")
    position = walker.follow(found, 0, progress.position._replace(waiting_rows=rows), begin_ns)
    slacks = [
        _counted_back(stops, carried.get(row) or _untouched(stops.take(np.array([row]))), begin_ns)
        for row in position.waiting_rows
    ]
    settled_ns = max((int(walker.slack_from_ns[row]) for row in position.waiting_rows), default=begin_ns)
    return Legs(*np.frombuffer(found, np.int64).reshape(-1, 4).T), _Progress(position, slacks), settled_ns


def _with_waiters(stops: Waits, slacks: Sequence[_Slack]) -> tuple[Waits, list[int]]:
    """Adds the waits of these waiters where the window does not have them, and returns the row of each."""

    def rows_of(wait: Waits) -> Ints:
        return np.flatnonzero((stops.thread == wait.thread) & (stops.woken_ns == wait.woken_ns))

    if missing := [replace(s.wait, counterpart=np.full(1, -1, np.int32)) for s in slacks if not len(rows_of(s.wait))]:
        stops.extend(missing)
        stops.reorder(np.lexsort((stops.start_ns, stops.thread)))
    return stops, [int(rows_of(slack.wait)[0]) for slack in slacks]


def _earlier_waits(stops: Waits, slack: _Slack) -> Waits:
    """Those for the same counterpart, the latest first, up to where the surplus has been counted."""
    thread = slack.wait.thread[0]
    own = stops.take(slice(*np.searchsorted(stops.thread, [thread, thread + 1])))
    own = own.take((own.link == Link.HANDED_OVER) & (own.start_ns < slack.since_ns))
    same = own.take(np.isin(own.counterpart, own.counterpart[np.isin(own.awaited, list(slack.parties))]))
    return replace(same, woken_ns=np.clip(same.woken_ns, same.start_ns, slack.since_ns)).take(slice(None, None, -1))


def _surplus_at_starts(waits: Waits, slack: _Slack) -> Floats:
    waited_ns = np.cumsum(waits.woken_ns - waits.start_ns)
    surplus_ns: Floats = slack.surplus_ns + waited_ns - SLIGHT_SHARE * (slack.since_ns - waits.start_ns)
    return surplus_ns


def _with_peak(slack: _Slack, start_ns: Ints, surplus_ns: Floats) -> _Slack:
    if surplus_ns.max(initial=-np.inf) <= slack.peak_ns:
        return slack
    return slack._replace(peak_ns=float(surplus_ns.max()), peak_at_ns=int(start_ns[surplus_ns.argmax()]))


def _limits(stops: Waits, row: int, slack: _Slack) -> tuple[int, int]:
    """As walk.py's, for a waiter that comes from a later window."""
    waits = _earlier_waits(stops, slack)
    surplus_ns = _surplus_at_starts(waits, slack)
    is_reached = np.logical_and.accumulate(surplus_ns >= (1 - SLIGHT_SHARE) * (waits.woken_ns - waits.start_ns))
    start_ns, surplus_ns = waits.start_ns[is_reached], surplus_ns[is_reached]
    last_ns, left_ns = (start_ns[-1], surplus_ns[-1]) if len(start_ns) else (slack.since_ns, slack.surplus_ns)
    peak_at_ns = _with_peak(slack, start_ns, surplus_ns).peak_at_ns
    return int(last_ns) - int(left_ns / SLIGHT_SHARE), int(stops.start_ns[row]) if peak_at_ns is None else peak_at_ns


def _counted_back(stops: Waits, slack: _Slack, until_ns: int) -> _Slack:
    waits = _earlier_waits(stops, slack)
    is_within = waits.start_ns >= until_ns
    waited_ns = np.maximum(waits.woken_ns - np.maximum(waits.start_ns, until_ns), 0).sum()
    return _with_peak(slack, waits.start_ns[is_within], _surplus_at_starts(waits, slack)[is_within])._replace(
        parties=slack.parties | set(np.unique(waits.awaited).tolist()),
        since_ns=until_ns,
        surplus_ns=slack.surplus_ns + waited_ns - SLIGHT_SHARE * (slack.since_ns - until_ns),
    )
