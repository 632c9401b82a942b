"""Each request's latency along its critical path, and the stacks beneath any set of requests."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, lookup, ratio, sum_by
from perflat.analysis.core.cutting import pieces_of
from perflat.analysis.core.intervals import Window, expand, without_overlap
from perflat.analysis.core.profile import Charges, Profile, Spans, State
from perflat.analysis.query.narrowing import narrowed
from perflat.analysis.requests.intervals import ThreadIntervals
from perflat.analysis.requests.paths import read_paths
from perflat.analysis.requests.pieces import Part, cut_legs
from perflat.analysis.requests.stacks import attach_stacks
from perflat.analysis.requests.whole_run import RunRequests, by_name


@dataclass
class Shares(Columns):
    """Time under the stacks of pieces. A pooled stack's piece may be of another request of the name."""

    piece: Ints
    seconds: Floats


class RequestProfile:
    """The requests that touch a profile's window. All but `requests` and their latency is of that window's time."""

    def __init__(self, profile: Profile, run: RunRequests) -> None:
        self.run, self.window = run, Window(profile.start_ns, profile.end_ns)
        self.paths = read_paths(self.run, self.window)
        self.rows, self.requests, spans = self.paths.rows, self.paths.requests, profile.timeline
        self.timeline = ThreadIntervals(self.window, spans.thread, spans.start_ns, spans.end_ns)
        self.pieces = cut_legs(profile, self.timeline, self.paths)
        self.profile, self.stacks = attach_stacks(profile, self.paths, self.pieces)
        self.latency_seconds = self.requests.latency_seconds
        request = self.paths.legs.request[self.pieces.leg]
        cells = sum_by(request * len(Part) + self.pieces.part, self.pieces.length_ns, len(self.requests) * len(Part))
        self.part_seconds = cells.reshape(-1, len(Part)) / 1e9  # By request, then Part.
        self._first_piece = np.searchsorted(request, np.arange(len(self.requests) + 1))
        self.pool = self.requests.name[request] * len(Part) + self.pieces.part  # Whose samples a piece borrows.
        self._donors = np.flatnonzero(self.stacks.pool_weight > 0)

    def local(self, run_rows: Ints) -> Ints:
        """The rows here of those of the whole run's that touch this window."""
        return np.flatnonzero(np.isin(self.rows, run_rows))

    def by_name(self, rows: Ints) -> dict[str, Ints]:
        return by_name(self.requests, self.run.texts, rows)

    def pieces_of(self, rows: Ints) -> Ints:
        request, offset = expand(self._first_piece[rows + 1] - self._first_piece[rows])
        pieces: Ints = self._first_piece[rows][request] + offset
        return pieces

    def shares(self, rows: Ints) -> Shares:
        """The stacks of these requests. Their seconds add up to the requests' latency.

        Unsampled time is spread over the samples that fell in equally short stretches of the same name and
        part: those of these very requests where there are any, so that the tail keeps its own stacks.
        """
        pieces, weight = self.pieces_of(rows), self.stacks.pool_weight
        seconds = self.pieces.length_ns[pieces] / 1e9
        count = len(self.run.texts) * len(Part)
        unsampled = self.stacks.needs_pool[pieces]
        wanted = sum_by(self.pool[pieces], seconds * unsampled, count)
        donors = pieces[weight[pieces] > 0] if len(rows) > 1 else pieces[:0]
        lacking = np.bincount(self.pool[donors], minlength=count) == 0
        donors = np.concatenate([donors, self._donors[lacking[self.pool[self._donors]]]])
        offered = sum_by(self.pool[donors], weight[donors], count)
        lent = Shares(donors, weight[donors] * ratio(wanted, offered)[self.pool[donors]])
        own = Shares(pieces, seconds).take(~unsampled | (offered[self.pool[pieces]] == 0))
        return Shares.concatenate([own, lent.take(lent.seconds > 0)])


def profile_of(followed: RequestProfile, rows: Ints) -> Profile:
    """A profile whose charges are these requests' critical paths. They add up to the requests' latency."""
    return narrowed(followed.profile, charges_of(followed, followed.shares(rows)), _spans(followed, rows), True)


def _spans(followed: RequestProfile, rows: Ints) -> Spans:
    """What threads did on these requests' critical paths. A moment that several share counts once."""
    pieces, spans = followed.pieces.take(followed.pieces_of(rows)), followed.profile.timeline
    pieces = pieces.take(pieces.span >= 0)
    start_ns = np.maximum(pieces.start_ns, spans.start_ns[pieces.span])
    end_ns = np.minimum(pieces.end_ns, spans.end_ns[pieces.span])
    start, end = (followed.window.key(spans.thread[pieces.span], edge) for edge in (start_ns, end_ns))
    kept, kept_start, kept_end = without_overlap(start, end)
    offset = (start_ns - start)[kept]
    return pieces_of(spans, pieces.span[kept], kept_start + offset, kept_end + offset)


def charges_of(followed: RequestProfile, shares: Shares) -> Charges:
    spans, legs = followed.profile.timeline, followed.paths.legs
    pieces, stacks = followed.pieces.take(shares.piece), followed.stacks.take(shares.piece)
    # A wait that is on no thread goes to the one on which its request began.
    owner = legs.thread[pieces.leg]
    owner = np.where(owner >= 0, owner, np.maximum(followed.requests.thread[legs.request[pieces.leg]], 0))
    on_cpu: Mask = lookup(spans.state, pieces.span, State.BLOCKED) <= State.SPINNING
    cpu_share = lookup(ratio(spans.cpu_seconds, (spans.end_ns - spans.start_ns) / 1e9), pieces.span, 0)
    instant_ns = lookup(spans.instant_ns, stacks.span, 0)
    return Charges(
        thread=np.where(pieces.span >= 0, lookup(spans.thread, pieces.span, 0), owner),
        owner=owner,
        start_ns=pieces.start_ns,
        end_ns=pieces.end_ns,
        instant_ns=np.where(
            stacks.span >= 0,
            np.clip(instant_ns, pieces.start_ns, pieces.end_ns),
            (pieces.start_ns + pieces.end_ns) // 2,
        ),
        stack=stacks.stack,
        kind=stacks.kind,
        reason=lookup(spans.reason, stacks.span, 0),
        sample=lookup(spans.sample, stacks.span, -1),
        cpu=lookup(spans.cpu, pieces.span, -1),
        parallelism=(pieces.part == Part.RUNNING).astype(np.int16),
        team_call=np.full(len(pieces), -1, np.int32),
        latency_seconds=shares.seconds,
        critical_seconds=shares.seconds,
        cpu_seconds=shares.seconds * cpu_share * on_cpu,
    )
