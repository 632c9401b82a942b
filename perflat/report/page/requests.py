"""The page's list of requests. Each is a part, and so is each pool of samples that requests borrow from."""

from collections import defaultdict
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, ratio, sum_by
from perflat.analysis.requests.latency import RequestProfile, Shares, charges_of
from perflat.analysis.requests.legs import Leg
from perflat.analysis.requests.pieces import Part
from perflat.analysis.requests.summary import Explainer
from perflat.analysis.requests.whole_run import RunRequests
from perflat.recording.request_events import Outcome
from perflat.report.page.bars import Bars, bar_data
from perflat.report.page.packing import thinned
from perflat.report.page.slices import Grid
from perflat.report.page.stack_sums import PartCharges, in_parts
from perflat.text import printable

_MAX_REQUESTS = 30_000
_MOST_EXPLAINED = 500
_STACKS_INSTEAD = 8
_HELD_UP = [Part.QUEUED, Part.GIL]
_Cause = tuple[str, str | None, tuple[str, ...]]  # What it waited for, whom that ran for, and its stack.


class RequestList:
    """Its parts are numbered from `first_part`: first those of the list, and then the pools."""

    def __init__(self, run: RunRequests, first_part: int) -> None:
        self._run, self._first_part = run, first_part
        self._rows, self._stands_for = thinned(
            run.requests.name, run.latency_seconds, np.ones(len(run.requests), int), _MAX_REQUESTS + 1
        )
        self._requests = run.requests.take(self._rows)
        self._names, self._name = np.unique(self._requests.name, return_inverse=True)
        self._first_pool = first_part + len(self._rows)
        self._part_seconds, self._borrowed_seconds = np.zeros((2, len(self._rows), len(Part)))
        self._offered = np.zeros(len(self._names) * len(Part))
        self._instead: dict[int, defaultdict[_Cause, float]] = {}
        self._lost_count = 0

    @property
    def warnings(self) -> list[str]:
        return self._run.warnings(self._lost_count)

    def add(self, followed: RequestProfile) -> tuple[list[PartCharges], Bars]:
        """Single requests are as `RequestProfile.shares` has them, with what they borrow kept once for all."""
        self._lost_count += int(followed.paths.is_lost.sum())
        place = np.where(np.isin(followed.rows, self._rows), np.searchsorted(self._rows, followed.rows), -1)
        pieces, legs, weight = followed.pieces, followed.paths.legs, followed.stacks.pool_weight / 1e9
        request, seconds = legs.request[pieces.leg], pieces.length_ns / 1e9
        pool = np.searchsorted(self._names, followed.requests.name)[request] * len(Part) + pieces.part
        offered = sum_by(pool, weight, len(self._offered))
        self._offered += offered
        borrows, is_listed = followed.stacks.needs_pool & (offered[pool] > 0), place[request] >= 0
        loans = np.flatnonzero(borrows & is_listed)
        np.add.at(self._borrowed_seconds, (place[request[loans]], pieces.part[loans]), seconds[loans])
        self._explain(followed, place)
        self._part_seconds[place[place >= 0]] += followed.part_seconds[place >= 0]

        charges = [
            _timeless(followed, part[is_counted], Shares(np.flatnonzero(is_counted), shares[is_counted]))
            for part, shares, is_counted in (
                (self._first_pool + pool, weight, weight > 0),
                (self._first_part + place[request], seconds, ~borrows & is_listed),
            )
        ]
        path = Bars(legs.thread, legs.start_ns, legs.end_ns, self._first_part + place[legs.request])
        return charges, path.take((legs.leg <= Leg.WAKING) & (legs.thread >= 0) & (place[legs.request] >= 0))

    def factors(self, detail: float) -> Floats:
        """For each of its parts: 1 for a request that is listed at this detail, and what makes a pool one second."""
        is_listed = np.isin(np.arange(len(self._rows)), self._listed(detail)[0])
        return np.append(is_listed, ratio(np.ones(len(self._offered)), self._offered))

    def data(self, grid: Grid, detail: float) -> tuple[dict[str, Any] | None, list[str]]:
        """None where there are no requests. Also, what was left out."""
        warnings, count = self.warnings, len(self._run.requests)
        if not count:
            return None, warnings
        listed, stands_for = self._listed(detail)
        requests, ids = self._requests.take(listed), self._rows + 1
        parts_us = np.rint(self._part_seconds[listed] * 1e6).astype(int)
        bars = Bars(np.zeros(len(listed), int), requests.start_ns, requests.end_ns, np.arange(len(listed)))
        drawn, undrawn = bar_data("requests", bars, np.zeros(1, int), grid, detail)
        place, part_of_time = np.nonzero(self._borrowed_seconds[listed])
        borrower = listed[place]
        data = {
            "names": [printable(self._run.texts[text]) for text in self._names],
            "outcomes": [outcome.name.lower() for outcome in Outcome],
            "id": ids[listed],
            "part": self._first_part + listed,
            "name": self._name[listed],
            "outcome": requests.outcome,
            "start": grid.offsets_us(requests.start_ns),
            "length": (requests.end_ns - requests.start_ns + 500) // 1000,
            "stands_for": stands_for,
            **{part.name.lower(): parts_us[:, part] for part in Part},
            "bars": drawn,  # A bar's name is its row of this list.
            "loans": {
                "id": ids[borrower],
                "part": self._first_pool + self._name[borrower] * len(Part) + part_of_time,
                "time": np.rint(self._borrowed_seconds[borrower, part_of_time] * 1e6).astype(int),
            },
            "instead": {str(ids[row]): _largest(found) for row, found in self._instead.items() if row in listed},
        }
        omissions = [*warnings, *undrawn]
        if len(listed) < count:
            omissions.append(
                f"{len(listed):,} of the {count:,} requests are listed: the slowest, and an even sample "
                "of the rest. The figures by name are estimated from them; `perflat requests` has the exact ones."
            )
        return data, omissions

    def _listed(self, detail: float) -> tuple[Ints, Ints]:
        """Their places in the list, and how many requests each stands for."""
        most = int(_MAX_REQUESTS * detail) + 1 if detail < 1 else len(self._rows)
        return thinned(self._name, self._run.latency_seconds[self._rows], self._stands_for, most)

    def _explain(self, followed: RequestProfile, place: Ints) -> None:
        """Keeps what ran instead of the requests that were held up for longest so far."""
        here_seconds, held_seconds = (
            seconds[:, _HELD_UP].sum(axis=1) for seconds in (followed.part_seconds, self._part_seconds)
        )
        local = np.flatnonzero((place >= 0) & (here_seconds > 0))
        # One that a later window passed over could be explained only in part.
        is_candidate = held_seconds == 0
        is_candidate[list(self._instead)] = True
        held_seconds[place[local]] += here_seconds[local]
        held_seconds *= is_candidate
        longest = np.argsort(-held_seconds, kind="stable")[: min(_MOST_EXPLAINED, np.count_nonzero(held_seconds))]
        self._instead = {row: self._instead.get(row, defaultdict(float)) for row in longest.tolist()}
        if len(local := local[np.isin(place[local], longest)]):
            explainer = Explainer(followed)
            for row in local.tolist():
                for found in explainer.instead(np.array([row])):
                    cause = found["waited_for"], found["ran_for"], tuple(found["stack"])
                    self._instead[place[row]][cause] += found["seconds"]


def _timeless(followed: RequestProfile, part: Ints, shares: Shares) -> PartCharges:
    """No range cuts these charges, so they all go into the first slice."""
    at_start = np.zeros(len(part), np.int64)
    return in_parts(followed.profile, part, charges_of(followed, shares))._replace(start_ns=at_start, end_ns=at_start)


def _largest(seconds: dict[_Cause, float]) -> list[dict[str, Any]]:
    return [
        {
            "waited_for": waited_for,
            "ran_for": ran_for and printable(ran_for),
            "stack": [printable(name) for name in stack],
            "time": round(seconds[waited_for, ran_for, stack] * 1e6),
        }
        for waited_for, ran_for, stack in sorted(seconds, key=lambda cause: -seconds[cause])[:_STACKS_INSTEAD]
    ]
