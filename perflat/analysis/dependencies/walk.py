"""The backward walk: from the end of a run, a call or a request, to whatever made each thread on the way ready.

A strict walk never comes back from a thread that did not wait. One lock that a bystander held for a moment, or
the join after it was told to stop, would put the bystander's whole life on the path, though speeding it up could
save that moment at most. So the path stays with the awaited thread only for as long as the waiter's own waits for
that party are more than a slight share of the time. A near tie goes to the waiter.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import differs_from_previous
from perflat.analysis.core.waits import SLIGHT_SHARE, Legs, Link, Waits
from perflat.recording.tables import Reason

_STOPS = [Link.IN_DOUBT, Link.HANDED_OVER, Link.BIRTH, Link.GIL_PASSING, Link.CERTAIN, Link.UNPROMPTED]
_IN_DOUBT, _HANDED_OVER, _BIRTH = int(Link.IN_DOUBT), int(Link.HANDED_OVER), int(Link.BIRTH)
_UNPROMPTED, _GIL_PASSING, _GIL_LASTING = int(Link.UNPROMPTED), int(Link.GIL_PASSING), int(Link.GIL_LASTING)
_GIL_TURN_NS = 5_000_000  # Python's default.
# These two bounds only keep a damaged recording from looping.
_MOST_HOPS_AT_ONE_INSTANT = 256
_MOST_VISITS_PER_WAIT = 32


class _Waiter(NamedTuple):
    thread: int
    row: int
    first_to_give_up: int  # Of this waiter and those that wait for it, the place of the one with the latest horizon.


class Position(NamedTuple):
    """Where a walk stands."""

    thread: int
    now_ns: int
    waiting_rows: Sequence[int] = ()  # The stops by which it came here.
    is_past_wait: bool = False  # It has dealt with the wait that its thread is in, and stays.


def stops_of(waits: Waits) -> Waits:
    """The waits at which a path may change its thread."""
    # A thread that waits for the GIL gets it back now and then, which matters once the path has left it for the holder.
    left_for_holder = waits.thread[(waits.link == Link.HANDED_OVER) & (waits.reason == Reason.GIL)]
    may_return = (waits.link == Link.GIL_LASTING) & np.isin(waits.awaited, np.unique(left_for_holder))
    return waits.take(np.isin(waits.link, _STOPS) | may_return)


def walk(waits: Waits, thread: Ints, start_ns: Ints, end_ns: Ints) -> Legs:
    """A path for each stretch of time that ends in the given thread."""
    stops = stops_of(waits)
    legs = Legs(np.arange(len(thread)), thread.astype(np.int64), start_ns, end_ns)
    if not len(stops) or not len(legs):
        return legs
    # Most calls of a region wait for no other thread.
    origin_ns = min(stops.start_ns.min(), start_ns.min())
    stride = max(stops.end_ns.max(), end_ns.max()) - origin_ns + 1
    begun = stops.thread.astype(np.int64) * stride + (stops.start_ns - origin_ns)
    last = np.searchsorted(begun, legs.thread * stride + (end_ns - origin_ns)) - 1
    has_stop = (last >= 0) & (stops.thread[last] == thread) & (stops.woken_ns[last] > start_ns)
    if not has_stop.any():
        return legs
    walker, found = Walker(stops), array("q")
    for path in np.flatnonzero(has_stop).tolist():
        walker.follow(found, path, Position(int(thread[path]), int(end_ns[path])), int(start_ns[path]))
    return Legs.concatenate([legs.take(~has_stop), Legs(*np.frombuffer(found, np.int64).reshape(-1, 4).T)])


def _limits(start_ns: Ints, woken_ns: Ints) -> tuple[Ints, Ints]:
    """For each wait for one party: how far back the waiter's slack supports a path elsewhere, and where it begins.

    The surplus is the waiter's time in those waits, less a slight share of all time. Going back from a wait, the
    horizon is where it turns negative, and the slack begins where it was largest.
    """
    length_ns = np.maximum(woken_ns - start_ns, 0)
    at_start = np.cumsum(length_ns) - length_ns - SLIGHT_SHARE * (start_ns - start_ns[0])
    at_end = at_start + length_ns * (1 - SLIGHT_SHARE)
    # Where a surplus never runs out, as in most busy threads, it reaches back to the first wait.
    is_lasting, rows = at_end >= np.maximum.accumulate(at_end), np.arange(len(at_end))
    is_lowest = at_start <= np.minimum.accumulate(at_start)
    earliest, lowest = np.zeros(len(rows), np.int64), np.maximum.accumulate(rows * is_lowest)
    peaks: list[int] = []
    starts, ends, firsts, lows = at_start.data, at_end.data, earliest.data, lowest.data
    for row in np.flatnonzero(~is_lasting).tolist():
        if peaks and peaks[-1] != row - 1:
            peaks.clear()
        first = low = row
        while peaks and ends[peaks[-1]] <= ends[row]:
            peak = peaks.pop()
            first = firsts[peak]
            if starts[lows[peak]] < starts[low]:
                low = lows[peak]
        peaks.append(row)
        firsts[row], lows[row] = first, low
    return start_ns[earliest] - ((at_end - at_start[earliest]) / SLIGHT_SHARE).astype(np.int64), start_ns[lowest]


class Walker:
    """The columns are memory views, which Python indexes quickly and which copy nothing."""

    def __init__(self, stops: Waits, thread_count: int = 0) -> None:
        count = max(int(stops.thread.max(initial=0)) + 1, int(stops.awaited.max(initial=0)) + 1, thread_count)
        self._first = np.searchsorted(stops.thread, np.arange(count + 1)).tolist()
        self._thread, self._start, self._woken = stops.thread.data, stops.start_ns.data, stops.woken_ns.data
        self._awaited, self._link, self._is_own = stops.awaited.data, stops.link.data, stops.is_own.data
        self._stops = stops
        self._has_limits = (np.bincount(stops.thread[stops.link == Link.HANDED_OVER], minlength=count) == 0).tolist()
        self.horizon_ns = np.where(stops.link == Link.CERTAIN, np.iinfo(np.int64).min, stops.start_ns)
        self.slack_from_ns = stops.start_ns.copy()
        self._horizon, self._slack_from = self.horizon_ns.data, self.slack_from_ns.data

    def find_limits(self, thread: int) -> None:
        """Those of its waits. Most threads are on no path, and never need them."""
        if self._has_limits[thread]:
            return
        self._has_limits[thread], stops, first = True, self._stops, self._first[thread]
        rows = first + np.flatnonzero(stops.link[first : self._first[thread + 1]] == Link.HANDED_OVER)
        rows = rows[np.argsort(stops.counterpart[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(differs_from_previous(stops.counterpart[rows])))[1:]:
            self.horizon_ns[own], self.slack_from_ns[own] = _limits(stops.start_ns[own], stops.woken_ns[own])

    def _last_before(self, thread: int, time_ns: int) -> int:
        return bisect_left(self._start, time_ns, self._first[thread], self._first[thread + 1]) - 1

    def follow(self, legs: "array[int]", path: int, position: Position, begin_ns: int) -> Position:
        """Appends (path, thread, start, end) for each leg, the latest first.

        It ends at `begin_ns`, or later than it began if a waiter takes back time that earlier walks have given out.
        """
        start, woken, horizon, first = self._start, self._woken, self._horizon, self._first
        thread, now_ns = position.thread, position.now_ns
        waiters: list[_Waiter] = []
        places: dict[int, int] = {}
        row, stalled, visits_left = self._last_before(thread, now_ns), 0, _MOST_VISITS_PER_WAIT * len(start)
        row -= position.is_past_wait and row >= first[thread] and woken[row] >= now_ns

        def go_back_to(time_ns: int) -> bool:
            """False if the walk ends before it gets there."""
            nonlocal now_ns, stalled
            if time_ns < now_ns and begin_ns < now_ns:
                until_ns, now_ns, stalled = now_ns, max(time_ns, begin_ns), 0
                legs.extend((path, thread, now_ns, until_ns))
            return time_ns >= begin_ns

        def wait_in(row: int) -> None:
            self.find_limits(self._thread[row])
            place = waiters[-1].first_to_give_up if waiters else 0
            if not waiters or horizon[row] > horizon[waiters[place].row]:
                place = len(waiters)
            places[self._thread[row]] = len(waiters)
            waiters.append(_Waiter(self._thread[row], row, place))

        def return_to(place: int) -> None:
            nonlocal thread, row
            thread = waiters[place].thread
            row = min(waiters[place].row - 1, self._last_before(thread, now_ns))
            while len(waiters) > place:
                del places[waiters.pop().thread]

        for waiting_row in position.waiting_rows:
            wait_in(waiting_row)
        while now_ns > begin_ns:
            visits_left -= 1
            stop_ns = max(woken[row], begin_ns) if row >= first[thread] else begin_ns
            if waiters and horizon[waiters[place := waiters[-1].first_to_give_up].row] > stop_ns:
                back_ns = self._slack_from[waiters[place].row]
                if back_ns > position.now_ns:
                    return Position(waiters[place].thread, back_ns, [waiter.row for waiter in waiters[:place]])
                go_back_to(back_ns)
                while back_ns > now_ns and visits_left > 0 and legs and legs[-4] == path:
                    now_ns = legs[-2] = min(back_ns, legs[-1])
                    if now_ns == legs[-1]:
                        del legs[-4:]
                return_to(place)
                continue
            go_back_to(stop_ns)
            if now_ns <= begin_ns:
                break
            stalled += 1
            link, awaited = self._link[row], self._awaited[row]
            if link == _UNPROMPTED:
                link, awaited = _BIRTH, waiters[-1].thread if waiters else awaited
            known = places.get(awaited)
            is_waiting_itself = (
                known is not None and link not in (_BIRTH, _GIL_PASSING) and now_ns > start[waiters[known].row]
            )
            if stalled > _MOST_HOPS_AT_ONE_INSTANT or (link == _GIL_LASTING and known is None):
                row -= 1
            elif link == _GIL_LASTING and known is not None:
                since_ns, until_ns = start[waiters[known].row], woken[waiters[known].row]
                is_brief = woken[row] - start[row] < SLIGHT_SHARE * max(until_ns - since_ns, _GIL_TURN_NS)
                if since_ns <= start[row] or is_brief:
                    row -= 1
                elif go_back_to(since_ns):
                    return_to(known)
            elif link == _IN_DOUBT or is_waiting_itself:
                if (time_ns := self._time_to_give_back(waiters, row, now_ns)) is None:
                    row -= 1
                elif go_back_to(time_ns):
                    return_to(len(waiters) - 1)
            elif link == _GIL_PASSING or (
                link == _HANDED_OVER and known is not None and self._is_slight(row, waiters[known].row)
            ):
                waiter, thread = thread, awaited
                row -= go_back_to(start[row])
                thread = waiter
            elif known is not None:
                return_to(known)
            else:
                if link != _BIRTH:
                    wait_in(row)
                thread, row = awaited, self._last_before(awaited, now_ns)
        is_past_wait = row < self._last_before(thread, now_ns)
        return Position(thread, now_ns, [waiter.row for waiter in waiters], is_past_wait)

    def _is_slight(self, row: int, other: int) -> bool:
        """Whether all that a thread has lately waited for another is slight beside that one's wait for it."""
        self.find_limits(self._thread[row])
        return self._woken[row] - self._horizon[row] < self._woken[other] - self._start[other]

    def _time_to_give_back(self, waiters: list[_Waiter], row: int, now_ns: int) -> int | None:
        """When a wait of doubtful cause leaves the path with the thread that waits for this one, if it does."""
        if not waiters:
            return None
        since_ns, until_ns = self._start[waiters[-1].row], self._woken[waiters[-1].row]
        if now_ns - self._start[row] <= SLIGHT_SHARE * (until_ns - since_ns):
            return None
        if not self._is_own[row]:
            return now_ns
        return since_ns if self._start[row] < since_ns else None
