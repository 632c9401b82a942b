"""What ran instead, while requests were queued or waited for the GIL."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, group_rows, lookup
from perflat.analysis.core.intervals import Coverage, expand, without_overlap
from perflat.analysis.core.profile import Kind, State
from perflat.analysis.requests.following import BusyIntervals
from perflat.analysis.requests.intervals import ThreadIntervals, outside, share_waits
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.legs import Leg
from perflat.analysis.requests.pieces import Part
from perflat.recording.tables import SampleFlag, Source

CONTESTED = ("gil", "pool", "event loop", "handed over", "server")
_GIL, _POOL, _LOOP, _HANDED_OVER, _SERVER = range(len(CONTESTED))


@dataclass
class HeldTime(Columns):
    """The seconds add up to the waits asked about."""

    waiter: Ints  # As given for the waits.
    contested: Ints  # An index into CONTESTED.
    span: Ints  # What ran instead: a row of the timeline. -1 where nothing did, as while a pool thread wakes up.
    request: Ints  # Whom that ran for, or -1.
    seconds: Floats

    @property
    def part(self) -> Ints:
        return np.where(self.contested == _GIL, Part.GIL, Part.QUEUED)


@dataclass
class _Holders(Columns):
    span: Ints
    start_ns: Ints
    end_ns: Ints


class _HoldersInOrder:
    """Finds those that meet some waits, without a pass over all."""

    def __init__(self, holders: _Holders) -> None:
        self._holders = holders.take(np.argsort(holders.start_ns, kind="stable"))
        self._reach_ns = np.maximum.accumulate(self._holders.end_ns)

    def during(self, start_ns: Ints, end_ns: Ints) -> _Holders:
        _, start_ns, end_ns = without_overlap(start_ns, end_ns)
        first, stop = (
            np.searchsorted(self._reach_ns, start_ns, "right"),
            np.searchsorted(self._holders.start_ns, end_ns),
        )
        first[1:] = np.maximum(first[1:], stop[:-1])
        wait, offset = expand(np.maximum(stop - first, 0))
        found = self._holders.take(first[wait] + offset)
        return found.take(Coverage(start_ns, end_ns).within(found.start_ns, found.end_ns) > 0)


class Contention:
    def __init__(self, followed: RequestProfile) -> None:
        self._followed = followed
        profile, activations = followed.profile, followed.paths.activations
        self._activations = ThreadIntervals(
            profile.dependencies.window, activations.thread, activations.start_ns, activations.end_ns
        )
        spans, samples = profile.timeline, profile.samples
        holds_gil = lookup(samples.flags, spans.sample, 0) & SampleFlag.HOLDS_GIL != 0
        was_preempted = lookup(samples.source, spans.sample, Source.BLOCKED) != Source.BLOCKED
        is_active = (spans.state <= State.SPINNING) | (spans.state == State.RUNNABLE) & was_preempted
        self._gil_holders = np.flatnonzero(is_active & (holds_gil | (spans.kind == Kind.PYTHON)))
        self._holders_by_place: dict[tuple[int, int], _HoldersInOrder] = {}

    def of(self, piece_rows: Ints, waiter: Ints) -> HeldTime:
        """Pieces of other parts than `queued` and `gil` are ignored. Those that differ in `waiter` stay apart."""
        followed = self._followed
        is_held_up = np.isin(followed.pieces.part[piece_rows], [Part.QUEUED, Part.GIL])
        pieces, waiter = followed.pieces.take(piece_rows[is_held_up]), waiter[is_held_up]
        legs = followed.paths.legs.take(pieces.leg)
        contested = np.select(
            [pieces.part == Part.GIL, legs.leg == Leg.POOL, legs.leg == Leg.HAND_OVER, legs.leg == Leg.SERVER],
            [_GIL, _POOL, _HANDED_OVER, _SERVER],
            _LOOP,
        )
        pid = lookup(followed.profile.threads.pid, legs.thread, -1)
        place = np.select([contested == _GIL, contested == _POOL], [pid, legs.pool], legs.thread)
        groups, example = group_rows(waiter, contested, place, pid)
        members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        found = [HeldTime(groups[:0], groups[:0], groups[:0], groups[:0], np.zeros(0))]
        for rows, first in zip(members, example.tolist(), strict=False):
            waits = (pieces.start_ns[rows], pieces.end_ns[rows])
            found.append(self._share(waiter[first], contested[first], place[first], pid[first], *waits))
        return HeldTime.concatenate(found)

    def _share(self, waiter: int, contested: int, place: int, pid: int, start_ns: Ints, end_ns: Ints) -> HeldTime:
        busy = self._holders(contested, place).during(start_ns, end_ns)
        seconds = share_waits(start_ns, end_ns, busy.start_ns, busy.end_ns)
        if contested == _POOL:  # A pool thread that is free still needs the GIL to take the job.
            free = outside(start_ns, end_ns, busy.start_ns, busy.end_ns)
            holders = self._holders(_GIL, pid).during(*free)
            seconds = np.append(seconds, share_waits(*free, holders.start_ns, holders.end_ns))
            busy = _Holders.concatenate([busy, holders])
        spans, activations = self._followed.profile.timeline, self._followed.paths.activations
        instant_ns = np.clip(spans.instant_ns[busy.span], busy.start_ns, busy.end_ns - 1)
        request = lookup(activations.busy_for, self._activations.row_at(spans.owner[busy.span], instant_ns), -1)
        unexplained = max((end_ns - start_ns).sum() / 1e9 - seconds.sum(), 0)
        return HeldTime(
            np.full(len(busy) + 1, waiter),
            np.full(len(busy) + 1, contested),
            np.append(busy.span, -1),
            np.append(request, -1),
            np.append(seconds, unexplained),
        )

    @cached_property
    def _jobs(self) -> BusyIntervals:
        return self._followed.run.pool_jobs.during(self._followed.window)

    def _holders(self, contested: int, place: int) -> _HoldersInOrder:
        if (contested, place) not in self._holders_by_place:
            self._holders_by_place[contested, place] = _HoldersInOrder(self._find_holders(contested, place))
        return self._holders_by_place[contested, place]

    def _find_holders(self, contested: int, place: int) -> _Holders:
        """The spans that held the GIL, the pool's threads or the one thread."""
        followed = self._followed
        spans, window = followed.profile.timeline, followed.window
        if contested == _GIL:
            span = self._gil_holders[followed.profile.threads.pid[spans.thread[self._gil_holders]] == place]
            return _Holders(span, spans.start_ns[span], spans.end_ns[span])
        if contested == _POOL:
            jobs = self._jobs.take(self._jobs.busy_for == place)
            return _Holders(*followed.timeline.meet(jobs.thread, jobs.start_ns, jobs.end_ns)[1:])
        whole = (np.array([value]) for value in (place, window.start_ns, window.end_ns))
        return _Holders(*followed.timeline.meet(*whole)[1:])
