"""All that a report shows of one recording, gathered in one pass over its windows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from perflat.analysis.advice.findings import findings
from perflat.analysis.advice.margin import points_of, sampling_variance
from perflat.analysis.advice.path_trust import PathTrust
from perflat.analysis.compare.ranks import RankTimes
from perflat.analysis.core.gpu import GpuActivity
from perflat.analysis.core.probe_records import ProbeRecords
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.excerpt import Excerpt
from perflat.analysis.query.filters import having
from perflat.analysis.query.rows import Measure, Totals, totals_of
from perflat.analysis.query.sums import ChargeSums
from perflat.analysis.query.thread_times import summed_thread_rows, thread_rows
from perflat.analysis.query.thread_waits import ThreadWait, summed_waits, thread_waits
from perflat.recording.file import Recording


@dataclass(frozen=True)
class Question:
    """What to gather."""

    keys: Sequence[str] = ("comm", "parallelism")  # The rows can then be sorted by these, and by any of the stack.
    filters: Mapping[str, Collection[str | int]] = field(default_factory=dict)  # The wanted values of sort keys.
    with_findings: bool = True
    with_threads: bool = False
    with_rank_times: bool = False

    @property
    def tids(self) -> list[int]:
        """Those that were asked for, where that is the only filter within a process."""
        return [int(tid) for tid in self.filters.get("tid", ())] if self.filters.keys() <= {"tid", "pid"} else []


@dataclass
class Digest:
    sums: Profile  # Of the charges that pass the filters.
    totals: Totals  # Before the filters, as in perf, so that a row's share does not depend on them.
    wall_seconds: float
    overhead_seconds: float
    stolen_seconds: float
    sample_count: int
    margin_points: float
    period_range_ns: tuple[int, int]
    threads: pd.DataFrame
    waits: list[ThreadWait]
    rank_times: RankTimes | None
    findings: list[str]
    warnings: list[str]
    measure: Measure  # The one to act on.
    excerpt_share: float  # Of the time. The last three go by that part.

    @property
    def recording(self) -> Recording:
        """For its name and metadata."""
        return self.sums.recording


def digest(windows: Iterable[Profile], window_count: int, question: Question) -> Digest:
    sums, excerpt = ChargeSums(question.keys), Excerpt(window_count)
    totals, figures, periods_ns = np.zeros(len(Totals._fields)), np.zeros(5), set[int]()
    threads, waits, matched = pd.DataFrame(), list[ThreadWait](), set[int]()
    for profile in windows:
        totals += totals_of([profile])
        figures += (
            profile.wall_seconds,
            profile.overhead_seconds,
            profile.stolen_seconds,
            profile.sample_count,
            sampling_variance(profile),
        )
        periods_ns.update(profile.period_range_ns)
        excerpt.add(profile)
        for key, wanted in question.filters.items():
            profile = having(profile, key, wanted)
        sums.add(profile)
        if question.with_threads:
            threads = summed_thread_rows([threads, thread_rows(profile)])
            matched.update(pd.unique(profile.charges.thread).tolist())
        if question.tids:
            waits = summed_waits([*waits, *thread_waits(profile, question.tids)])
        del profile
    if question.with_threads and question.filters:
        threads = threads[threads.index.isin(matched) | threads["tid"].isin(question.tids)]
    wall_seconds, overhead_seconds, stolen_seconds, sample_count, variance = figures.tolist()
    detail, summed = excerpt.profile(), sums.profile()
    trust = PathTrust(detail)
    # They speak of one program's wall clock, so a filtered or a perf-weighted report has none.
    has_findings = question.with_findings and not question.filters and detail.model == "wall"
    recording = summed.recording.without_tables()
    summed = replace(
        summed,
        recording=recording,
        probes=ProbeRecords(recording),
        instructions=np.zeros(0, np.uint8),
        mapped_files=[],
        gpu=GpuActivity(),
    )
    return Digest(
        sums=summed,
        totals=Totals(*totals.tolist()),
        wall_seconds=wall_seconds,
        overhead_seconds=overhead_seconds,
        stolen_seconds=stolen_seconds,
        sample_count=round(sample_count),
        margin_points=points_of(variance, totals[0], min(periods_ns), detail.capabilities),
        period_range_ns=(min(periods_ns), max(periods_ns)),
        threads=threads,
        waits=waits,
        rank_times=RankTimes(summed) if question.with_rank_times else None,
        findings=findings(detail) if has_findings else [],
        warnings=[*detail.warnings, *trust.warnings()],
        measure=trust.measure,
        excerpt_share=excerpt.share,
    )
