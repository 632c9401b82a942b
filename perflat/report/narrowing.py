"""The part of a recording that a report's flags make its 100%, window by window."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from perflat.analysis.build import Analysis
from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import overlaps
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.marked_rows import MARKS_TABLES
from perflat.analysis.query.filters import time_ranges_ns
from perflat.analysis.query.imports import without_imports
from perflat.analysis.query.narrowing import narrow_to_times
from perflat.analysis.query.operators import cut_at_operators
from perflat.analysis.query.regions import cut_at_regions, narrow_to_region
from perflat.errors import PerflatError
from perflat.loading import add_source_lines
from perflat.progress import StepDone
from perflat.report.request_windows import ChosenRequests


@dataclass(frozen=True)
class Narrowing:
    request_name: str | None = None
    request_id: int | None = None
    tail: float | None = None
    region: str | None = None
    warmup: int = 0
    time_ranges: str | None = None
    no_imports: bool = False

    @property
    def is_of_requests(self) -> bool:
        return (self.request_name, self.request_id, self.tail) != (None, None, None)

    def in_words(self) -> str:
        requests = {"named": self.request_name, "with id": self.request_id, "from percentile": self.tail}
        which = "".join(f" {word} {value}" for word, value in requests.items() if value is not None)
        after = f" after its first {self.warmup} calls" * bool(self.warmup)
        parts = {
            f"requests{which}": self.is_of_requests,
            f"region {self.region}{after}": self.region is not None,
            f"the time {self.time_ranges}": self.time_ranges is not None,
            "the time outside imports, start-up and shutdown": self.no_imports,
        }
        return ", and ".join(words for words, holds in parts.items() if holds)


class NarrowedWindows:
    """Their profiles, the latest first, ready to be labelled by `keys`. One of which nothing is left gives none."""

    def __init__(self, analysis: Analysis, narrowing: Narrowing, keys: Collection[str], step_done: StepDone) -> None:
        self._analysis, self._narrowing, self._keys, self._step_done = analysis, narrowing, keys, step_done
        self._ranges_ns: tuple[Ints, Ints] | None = None
        if narrowing.time_ranges is not None:
            self._ranges_ns = time_ranges_ns(narrowing.time_ranges, analysis.run.window)
        has_marks = narrowing.region is not None or "region" in keys or "op" in keys
        ranges_ns = self._ranges_ns and list(map(tuple, np.column_stack(self._ranges_ns).tolist()))
        marks = MARKS_TABLES if has_marks else ()
        self._requests: ChosenRequests | None = None
        if narrowing.is_of_requests:
            filters = narrowing.request_name, narrowing.request_id, narrowing.tail
            self._requests = ChosenRequests(analysis, *filters, self._ranges_ns, marks)
        self.plan = self._requests.plan if self._requests else analysis.plan(ranges_ns, marks)
        self._first_ns = self._requests.first_ns if self._requests else self.plan[0].start_ns

    @property
    def warnings(self) -> list[str]:
        """Those whose counts are sums over the windows."""
        return self._requests.warnings if self._requests else []

    def __iter__(self) -> Iterator[Profile]:
        count = 0
        for part in filter(None, map(self._narrowed, self._analysis.profiles(self.plan, self._step_done))):
            # A region may have no call in any of them, as under --time. Then the last gives the empty report.
            is_empty = self._narrowing.region is not None and not len(part.charges)
            if not is_empty or (not count and part.whole.start_ns <= self._first_ns):
                count += 1
                yield part
            del part
        if not count:
            raise PerflatError(
                "The recording holds nothing but imports. Leave --no-imports out, or use --sort import.", 2
            )

    def _narrowed(self, profile: Profile) -> Profile | None:
        narrowing = self._narrowing
        if "srcline" in self._keys:
            add_source_lines(profile)
        if self._requests:
            if (part := self._requests.narrowed(profile)) is None:
                return None
            profile = part
        if "op" in self._keys:
            profile = cut_at_operators(profile)
        if narrowing.region is not None:
            profile = narrow_to_region(profile, narrowing.region, narrowing.warmup)
        elif "region" in self._keys:
            profile = cut_at_regions(profile)
        if self._ranges_ns is not None:
            within = overlaps(*self._ranges_ns, np.array([profile.start_ns]), np.array([profile.end_ns]))
            if not len(within.start):
                return None
            profile = narrow_to_times(profile, within.start, within.end)
        return without_imports(profile) if narrowing.no_imports else profile
