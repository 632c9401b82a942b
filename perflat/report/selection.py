"""What a report is about: some profiles, narrowed and filtered, and the totals that its shares are of."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from perflat.analysis.advice.findings import findings
from perflat.analysis.advice.margin import margin_points
from perflat.analysis.advice.path_trust import all_warnings, measure_to_act_on
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.filters import having
from perflat.analysis.query.rows import Measure, Totals, totals_of
from perflat.analysis.query.stack_keys import frame_lines
from perflat.analysis.query.thread_waits import ThreadWait, thread_waits


@dataclass(frozen=True)
class Selection:
    profiles: list[Profile]
    totals: Totals  # Before the filters, as in perf, so that a row's share does not depend on them.
    wall_seconds: float
    margin_points: float
    scope: str  # What it was narrowed to, in words, or nothing.
    is_filtered: bool
    warnings: list[str]
    measure: Measure  # The one to act on.
    tids: Collection[int] = ()  # Those that were asked for, where that is the only filter within a process.

    def names(self) -> Iterator[str]:
        """What a finding or a warning may quote."""
        for profile in self.profiles:
            yield from frame_lines(profile)
            yield from (name for frame in profile.frames for name in (frame.symbol, frame.dso))

    def findings(self) -> list[str]:
        """They speak of one program's wall clock, so a filtered or a perf-weighted report has none."""
        first, *others = self.profiles
        return [] if others or self.is_filtered or first.model != "wall" else findings(first)

    def waits(self) -> list[ThreadWait]:
        return [wait for profile in self.profiles for wait in thread_waits(profile, self.tids)] if self.tids else []

    def summary(self) -> dict[str, Any]:
        """The top level of the JSON."""
        profiles = self.profiles
        return {
            "wall_seconds": self.wall_seconds,
            "cpu_seconds": self.totals.cpu_seconds,
            "spin_seconds": self.totals.spin_seconds,
            "overhead_seconds": sum(profile.overhead_seconds for profile in profiles),
            "stolen_seconds": sum(profile.stolen_seconds for profile in profiles),
            "samples": sum(profile.sample_count for profile in profiles),
            "margin_points": self.margin_points,
            "lost_samples": self.meta_total("lost_samples"),
            "lost_switches": self.meta_total("lost_switches"),
            "backend": ",".join(sorted({profile.backend for profile in profiles})),
            "model": profiles[0].model,
            "warnings": self.warnings,
        }

    def meta_total(self, key: str) -> int:
        return sum(int(profile.recording.meta.get(key) or 0) for profile in self.profiles)


def select(
    profiles: Sequence[Profile], scope: str = "", filters: Mapping[str, Collection[str | int]] | None = None
) -> Selection:
    """`scope` says how the profiles were narrowed. `filters` gives the wanted values of some sort keys."""
    totals = totals_of(profiles)
    wall_seconds = sum(profile.wall_seconds for profile in profiles)
    margin = max(map(margin_points, profiles))
    measure = measure_to_act_on(profiles)
    warnings = [
        f"Rank {profile.recording.meta['rank']}: {text}" if len(profiles) > 1 else text
        for profile in profiles
        for text in all_warnings(profile)
    ]
    for key, wanted in (filters or {}).items():
        profiles = [having(profile, key, wanted) for profile in profiles]
    tids = [int(tid) for tid in filters.get("tid", ())] if filters and filters.keys() <= {"tid", "pid"} else []
    return Selection(list(profiles), totals, wall_seconds, margin, scope, bool(filters), warnings, measure, tids)
