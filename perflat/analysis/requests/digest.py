"""All that `perflat requests` shows of some requests, gathered in one pass over the windows."""

from collections.abc import Iterator
from enum import IntEnum
from itertools import islice

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Profile
from perflat.analysis.requests import summary
from perflat.analysis.requests.code import OwnCode
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part
from perflat.analysis.requests.summary import Row
from perflat.analysis.requests.tail import Comparison, compared_requests, extras
from perflat.analysis.requests.times import Times, TimeSums, WindowTimes, pooled
from perflat.analysis.requests.whole_run import RunRequests


class _Band(IntEnum):
    ANY = 0
    TAIL = 1
    MEDIAN = 2


class RequestDigest:
    def __init__(self, run: RunRequests, rows: Ints, percentile: float, names_explained: int | None = None) -> None:
        """Of the names with the most time, `names_explained` get their tail, stacks and what ran instead; or all."""
        self._run, self._percentile, self._by_name = run, percentile, run.by_name(rows)
        self._part_seconds, self._sums, self._lost_count = np.zeros((len(run.requests), len(Part))), TimeSums(), 0
        self._band = np.full(len(run.requests), -1, np.int8)  # Of the chosen requests.
        self._band[rows] = _Band.ANY
        self._compared: dict[str, Comparison | None] = {}
        for name, members in islice(self._by_name.items(), names_explained):
            self._compared[name] = compared = compared_requests(run, members, percentile)
            if compared:
                self._band[compared.tail], self._band[compared.median] = _Band.TAIL, _Band.MEDIAN

    def add(self, profile: Profile) -> None:
        band = self._band[self._run.touching(Window(profile.start_ns, profile.end_ns))]
        if not (band >= 0).any():
            return
        followed = RequestProfile(profile, self._run)
        self._part_seconds[followed.rows] += followed.part_seconds
        self._lost_count += int(followed.paths.is_lost[band >= 0].sum())
        if self._compared:
            self._sums.add(followed, list(self._times_within(followed, band)))

    @property
    def warnings(self) -> list[str]:
        return self._run.warnings(self._lost_count)

    def request_rows(self, rows: Ints) -> Iterator[Row]:
        return summary.request_rows(self._run, self._part_seconds, rows)

    def name_rows(self) -> list[Row]:
        run, total = self._run, self._sums.total()
        found = [summary.name_row(run, self._part_seconds, *group) for group in self._by_name.items()]
        code, times = OwnCode(total), total.times.take(np.argsort(total.times.group, kind="stable"))
        for row, (name, compared) in zip(found, self._compared.items(), strict=False):
            members = self._by_name[name]
            edges = np.searchsorted(times.group, self._first_group(members[0]) + np.arange(len(_Band) + 1))
            every, slow, usual = (times.take(slice(edges[band], edges[band + 1])) for band in _Band)
            row["tail"] = compared and self._tail_row(
                code, compared, pooled(slow, len(compared.tail), every), pooled(usual, len(compared.median), every)
            )
            row["stacks"] = summary.stack_rows(code, pooled(every, len(members), every), len(members))
            row["instead"] = summary.instead_rows(code, run.texts, every, len(members))
        return found

    def _first_group(self, row: int) -> int:
        """A name has one for each band."""
        return int(self._run.requests.name[row]) * len(_Band)

    def _times_within(self, followed: RequestProfile, band: Ints) -> Iterator[tuple[int, Times]]:
        times = WindowTimes(followed)
        for name, of_name in followed.by_name(np.arange(len(band))).items():
            if name not in self._compared:
                continue
            group, chosen = self._first_group(followed.rows[of_name[0]]), of_name[band[of_name] >= 0]
            yield group, Times.concatenate([times.spent(chosen), times.offered(of_name), times.instead(chosen)])
            for each in (_Band.TAIL, _Band.MEDIAN):
                if len(rows := of_name[band[of_name] == each]):
                    yield group + each, Times.concatenate([times.spent(rows), times.offered(rows), times.held_up(rows)])

    def _tail_row(self, code: OwnCode, compared: Comparison, slow: Times, usual: Times) -> Row:
        slowest, median = (
            {"count": len(rows), **summary.averages(self._run, self._part_seconds, rows)}
            for rows in (compared.tail, compared.median)
        )
        rows = [summary.extra_row(code, extra) for extra in extras(code, compared, slow, usual)]
        return {"percentile": self._percentile, "slowest": slowest, "median": median, "rows": rows}
