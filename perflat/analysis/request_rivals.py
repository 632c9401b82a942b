"""What ran instead, while requests were queued or waited for the GIL."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.columns import Columns, Floats, Ints, group_rows, lookup
from perflat.analysis.intervals import Coverage
from perflat.analysis.profile import Kind, State
from perflat.analysis.request_intervals import ThreadIntervals, share_waits
from perflat.analysis.request_pieces import Part
from perflat.analysis.request_walk import Leg
from perflat.analysis.requests import RequestProfile
from perflat.recording import tables
from perflat.recording.tables import SampleFlag, Source

CONTESTED = ("gil", "pool", "event loop", "handed over")
_GIL, _POOL, _LOOP, _HANDED_OVER = range(len(CONTESTED))


@dataclass
class Rivalry(Columns):
    """The seconds add up to the waits asked about."""

    contested: Ints  # An index into CONTESTED.
    span: Ints  # What ran instead: a row of the timeline. -1 where nothing did, as while a worker wakes up.
    request: Ints  # Whom that ran for, or -1.
    seconds: Floats

    @property
    def part(self) -> Ints:
        return np.where(self.contested == _GIL, Part.GIL, Part.QUEUED)


class Rivals:
    def __init__(self, followed: RequestProfile) -> None:
        self._followed = followed
        profile, runs = followed.profile, followed.paths.runs
        self._runs = ThreadIntervals(followed.window, runs.thread, runs.start_ns, runs.end_ns)
        spans, samples = profile.timeline, profile.recording.table(tables.SAMPLES)
        holds_gil = lookup(samples["flags"], spans.sample, 0) & SampleFlag.HOLDS_GIL != 0
        was_preempted = lookup(samples["source"], spans.sample, Source.BLOCKED) != Source.BLOCKED
        is_active = (spans.state <= State.SPINNING) | (spans.state == State.RUNNABLE) & was_preempted
        self._holders = np.flatnonzero(is_active & (holds_gil | (spans.kind == Kind.PYTHON)))

    def of(self, piece_rows: Ints) -> Rivalry:
        """Pieces of other parts than `queued` and `gil` are ignored."""
        followed = self._followed
        pieces = followed.pieces.take(piece_rows)
        pieces = pieces.take(np.isin(pieces.part, [Part.QUEUED, Part.GIL]))
        legs = followed.paths.legs.take(pieces.leg)
        contested = np.select(
            [pieces.part == Part.GIL, legs.leg == Leg.POOL, legs.leg == Leg.HAND_OVER],
            [_GIL, _POOL, _HANDED_OVER],
            _LOOP,
        )
        pid = lookup(followed.profile.threads.pid, legs.thread, -1)
        place = np.select([contested == _GIL, contested == _POOL], [pid, legs.pool], legs.thread)
        groups, example = group_rows(contested, place)
        order = np.argsort(groups, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(groups))[:-1])
        found = [Rivalry(groups[:0], groups[:0], groups[:0], np.zeros(0))]
        for rows, first in zip(members, example.tolist(), strict=False):
            found.append(
                self._share(contested[first], place[first], pieces.start_ns[rows], pieces.end_ns[rows])
            )
        return Rivalry.concatenate(found)

    def _share(self, contested: int, place: int, wait_start_ns: Ints, wait_end_ns: Ints) -> Rivalry:
        span, start_ns, end_ns = self._occupants(contested, place, Coverage(wait_start_ns, wait_end_ns))
        seconds = share_waits(wait_start_ns, wait_end_ns, start_ns, end_ns)
        spans = self._followed.profile.timeline
        instant_ns = np.clip(spans.instant_ns[span], start_ns, end_ns - 1)
        request = lookup(
            self._followed.paths.runs.employer, self._runs.row_at(spans.owner[span], instant_ns), -1
        )
        rest = max((wait_end_ns - wait_start_ns).sum() / 1e9 - seconds.sum(), 0)
        return Rivalry(
            np.full(len(span) + 1, contested),
            np.append(span, -1),
            np.append(request, -1),
            np.append(seconds, rest),
        )

    def _occupants(self, contested: int, place: int, waits: Coverage) -> tuple[Ints, Ints, Ints]:
        """The spans that held the GIL, the pool's workers or the one thread meanwhile, and when."""
        followed = self._followed
        spans, window = followed.profile.timeline, followed.window
        if contested == _GIL:
            span = self._holders[followed.profile.threads.pid[spans.thread[self._holders]] == place]
            start_ns, end_ns = spans.start_ns[span], spans.end_ns[span]
        elif contested == _POOL:
            jobs = followed.paths.jobs.take(followed.paths.jobs.employer == place)
            jobs = jobs.take(waits.within(jobs.start_ns, jobs.end_ns) > 0)
            _, span, start_ns, end_ns = followed.timeline.meet(jobs.thread, jobs.start_ns, jobs.end_ns)
        else:
            whole = (np.array([value]) for value in (place, window.start_ns, window.end_ns))
            _, span, start_ns, end_ns = followed.timeline.meet(*whole)
        during = waits.within(start_ns, end_ns) > 0
        return span[during], start_ns[during], end_ns[during]
