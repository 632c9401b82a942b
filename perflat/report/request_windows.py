"""Which windows to analyse for some of a run's requests."""

from collections.abc import Collection

import numpy as np

from perflat.analysis.build import Analysis
from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import Coverage, Window, overlaps
from perflat.analysis.core.profile import Profile
from perflat.analysis.requests.latency import RequestProfile, profile_of
from perflat.analysis.requests.whole_run import RunRequests
from perflat.errors import PerflatError
from perflat.recording.request_events import REQUEST_EVENTS
from perflat.recording.tables import Table
from perflat.recording.windows import TimeWindow

_MOST_GAPS_SKIPPED = 1000


def requests_of(analysis: Analysis) -> RunRequests:
    return RunRequests(analysis.recording, analysis.run.threads, analysis.run.window)


def plan_around(analysis: Analysis, start_ns: Ints, end_ns: Ints, marks: Collection[Table] = ()) -> list[TimeWindow]:
    """Windows over these times of requests, and a little more: a short one borrows from its neighbours' samples."""
    run, order, marks = analysis.run.window, np.argsort(start_ns), [REQUEST_EVENTS, *marks]
    # A request may take no time.
    start_ns, end_ns = run.clip(start_ns[order] - 1), run.clip(np.maximum.accumulate(end_ns[order]) + 1)
    gap_ns = start_ns[1:] - end_ns[:-1]
    gaps = np.sort(np.argsort(-gap_ns)[: min(np.count_nonzero(gap_ns > 0), _MOST_GAPS_SKIPPED)])
    ranges_ns = zip(start_ns[np.append(0, gaps + 1)].tolist(), end_ns[np.append(gaps, -1)].tolist(), strict=True)
    return analysis.plan([(tight.first_ns, tight.last_ns) for tight in analysis.plan(list(ranges_ns), marks)], marks)


class ChosenRequests:
    """Narrows each window to the critical paths of the requests that pass a report's filters."""

    def __init__(
        self,
        analysis: Analysis,
        name: str | None,
        request_id: int | None,
        tail: float | None,
        ranges_ns: tuple[Ints, Ints] | None,
        marks: Collection[Table],
    ) -> None:
        """`ranges_ns` are the sorted times that the report is narrowed to as well."""
        self._run, self._lost_count = requests_of(analysis), 0
        self._rows, self._ranges_ns = self._run.select(name, request_id, tail), ranges_ns
        start_ns, end_ns = self._run.requests.start_ns[self._rows], self._run.requests.end_ns[self._rows]
        if ranges_ns is not None:
            _, _, start_ns, end_ns = overlaps(start_ns, end_ns, *ranges_ns)
        if not len(start_ns):
            raise PerflatError(
                "None of these requests lies in that time. `perflat requests --format csv` says when each began.", 2
            )
        self.plan, self.first_ns = plan_around(analysis, start_ns, end_ns, marks), int(start_ns.min())

    @property
    def warnings(self) -> list[str]:
        """Of the windows so far."""
        return self._run.warnings(self._lost_count)

    def narrowed(self, profile: Profile) -> Profile | None:
        """None if the window has none of them."""
        rows = np.flatnonzero(np.isin(self._run.touching(Window(profile.start_ns, profile.end_ns)), self._rows))
        if not len(rows):
            return None
        followed = RequestProfile(profile, self._run)
        lost_ns = followed.requests.end_ns[rows[followed.paths.is_lost[rows]]]
        if self._ranges_ns is not None:
            lost_ns = lost_ns[Coverage(*self._ranges_ns).within(lost_ns - 1, lost_ns) > 0]
        self._lost_count += len(lost_ns)
        return profile_of(followed, rows)
