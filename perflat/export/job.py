"""The recordings that an export reads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Frame, Profile
from perflat.analysis.query.sums import ChargeSums
from perflat.recording.file import Recording


@dataclass(frozen=True)
class Rank:
    """One recording, opened."""

    recording: Recording
    span: Window  # From the first exported moment to the last.
    frames: Sequence[Frame]  # Those of all its samples.
    window_count: int
    windows: Iterable[Profile]  # The latest first. They are analysed as they are asked for.

    @property
    def number(self) -> int:
        return int(self.recording.meta.get("rank") or 0)

    @property
    def title(self) -> str:
        return f"rank {self.number}"

    def sums(self, keys: Iterable[str] = ()) -> ChargeSums:
        sums = ChargeSums(keys)
        for profile in self.windows:
            sums.add(profile)
            del profile
        return sums


# Each opens its recording, so that only one need be in memory.
Job = Sequence[Callable[[], Rank]]
