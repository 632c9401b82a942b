"""What a report is about: the digests of some recordings, and the totals that its shares are of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perflat.analysis.core.profile import Profile
from perflat.analysis.query.rows import Measure, Totals
from perflat.analysis.query.stack_keys import frame_lines
from perflat.analysis.query.thread_waits import ThreadWait
from perflat.report.digest import Digest, Question, digest


@dataclass(frozen=True)
class Selection:
    digests: Sequence[Digest]
    profiles: Sequence[Profile]  # Their sums: of each recording where a key is the rank, or else of them all.
    question: Question
    scope: str = ""  # What it was narrowed to, in words, or nothing.

    @property
    def totals(self) -> Totals:
        return Totals(*np.sum([each.totals for each in self.digests], axis=0).tolist())

    @property
    def wall_seconds(self) -> float:
        return sum(each.wall_seconds for each in self.digests)

    @property
    def margin_points(self) -> float:
        return max(each.margin_points for each in self.digests)

    @property
    def excerpt_share(self) -> float:
        return min(each.excerpt_share for each in self.digests)

    @property
    def measure(self) -> Measure:
        """The one to act on."""
        return Measure.CRITICAL if all(each.measure == Measure.CRITICAL for each in self.digests) else Measure.LATENCY

    @property
    def warnings(self) -> list[str]:
        return [
            f"Rank {each.recording.meta['rank']}: {text}" if len(self.digests) > 1 else text
            for each in self.digests
            for text in each.warnings
        ]

    def names(self) -> Iterator[str]:
        """What a finding or a warning may quote."""
        for profile in self.profiles:
            yield from frame_lines(profile)
            yield from (name for frame in profile.frames for name in (frame.symbol, frame.dso))

    def findings(self) -> list[str]:
        return self.digests[0].findings if len(self.digests) == 1 else []

    def waits(self) -> list[ThreadWait]:
        return [wait for each in self.digests for wait in each.waits]

    def summary(self) -> dict[str, Any]:
        """The top level of the JSON."""
        digests, profiles = self.digests, self.profiles
        return {
            "wall_seconds": self.wall_seconds,
            "cpu_seconds": self.totals.cpu_seconds,
            "spin_seconds": self.totals.spin_seconds,
            "overhead_seconds": sum(each.overhead_seconds for each in digests),
            "stolen_seconds": sum(each.stolen_seconds for each in digests),
            "samples": sum(each.sample_count for each in digests),
            "margin_points": self.margin_points,
            "lost_samples": self.meta_total("lost_samples"),
            "lost_switches": self.meta_total("lost_switches"),
            "backend": ",".join(sorted({str(each.recording.meta.get("backend", "perf")) for each in digests})),
            "model": profiles[0].model,
            "excerpt_share": self.excerpt_share,
            "warnings": self.warnings,
        }

    def meta_total(self, key: str) -> int:
        return sum(int(each.recording.meta.get(key) or 0) for each in self.digests)


def select(profile: Profile) -> Selection:
    """For the default report on a profile that is in memory."""
    found = digest([profile], 1, Question())
    return Selection([found], [found.sums], Question())
