"""What all findings start from: the measure to go by, and the work that is off the critical path."""

from typing import NamedTuple

import numpy as np

from perflat.analysis.advice.margin import notable_share
from perflat.analysis.advice.path_trust import PathTrust
from perflat.analysis.advice.places import Places
from perflat.analysis.core.columns import Floats, Ints, Mask, lookup, sum_by
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import SLIGHT_SHARE
from perflat.analysis.query.rows import Measure

WORTH_SAYING = 0.1
_WORTH_NAMING = 0.01


class Finding(NamedTuple):
    share: float  # What it is ranked by.
    text: str
    rows: Mask | None = None  # The charges that it is about.


class Reading:
    def __init__(self, profile: Profile) -> None:
        self.profile, self.charges = profile, profile.charges
        self.trust, self.places = PathTrust(profile), Places(profile)
        self.follows_path = self.trust.measure == Measure.CRITICAL
        self.seconds = self.trust.measure.of(self.charges)
        self.total_seconds = max(float(self.seconds.sum()), 1e-12)
        # Per stack, its outermost function that works beside the path, or ROOT.
        self.bystander: Ints = np.zeros(len(profile.tree), np.int32)
        if self.follows_path:
            self._find_bystanders()
        self.is_bystander: Mask = (self.bystander != ROOT)[self.charges.stack]

    def _find_bystanders(self) -> None:
        """It goes by function: of many workers with one job the path takes one, and the job is on it all the same."""
        tree, charges, function = self.profile.tree, self.charges, self.places.function
        least_seconds = notable_share(self.profile) * self.total_seconds
        if charges.latency_seconds[charges.critical_seconds == 0].sum() <= least_seconds:
            return
        is_counted = tree.first_occurrences(function + 1) & (function >= 0)
        latency, critical = (
            sum_by(function[is_counted], self.inclusive(seconds)[is_counted], len(self.profile.frames))
            for seconds in (charges.latency_seconds * (charges.parallelism > 0), charges.critical_seconds)
        )
        is_off = lookup((latency > least_seconds) & (critical <= SLIGHT_SHARE * latency), function, False)
        # Deep in a library, a routine may be off the path in one call only by chance.
        is_off &= self.places.is_own | (np.arange(len(tree)) == self.places.blamed)
        self.bystander = tree.outermost(is_off)
        within = charges.latency_seconds * (self.bystander != ROOT)[charges.stack]
        shared = sum_by(function[self.places.blamed[charges.stack]] + 1, within, len(self.profile.frames) + 1)[1:]
        self.places.pass_over(lookup(shared > least_seconds, function, False) & ~is_off)

    def inclusive(self, seconds: Floats) -> Floats:
        """Per node."""
        return self.profile.tree.subtree_sums(sum_by(self.charges.stack, seconds, len(self.profile.tree)))

    def share(self, rows: Mask) -> float:
        return float(self.seconds[rows].sum()) / self.total_seconds

    def in_words(self, share: float) -> str:
        return f"{share:.0%} of the {'critical path' if self.is_bystander.any() else 'wall clock'}"

    def cpu_share(self, rows: Mask) -> float:
        return float(self.charges.cpu_seconds[rows].sum() / max(self.charges.cpu_seconds.sum(), 1e-12))

    def threads_that_count(self) -> Mask:
        """Those with some of the time, or whose pool or peers have."""
        group, count = self.profile.dependencies.peer_group, len(self.profile.threads)
        seconds = sum_by(group[self.charges.thread], self.seconds, count)
        seconds += sum_by(group[self.charges.owner], self.seconds * (self.charges.owner != self.charges.thread), count)
        found: Mask = seconds[group] > _WORTH_NAMING * self.total_seconds
        return found

    def where(self, rows: Mask) -> str:
        """A sentence that names the line of the user's own code with the most of this time, or else the function."""
        seconds = self.places.by_frame(self.places.blamed[self.charges.stack[rows]], self.seconds[rows])
        if seconds.max(initial=0) < _WORTH_NAMING * self.total_seconds:
            return ""
        title = self.places.title(int(seconds.argmax()))
        if seconds.max() > 0.95 * self.seconds[rows].sum():
            return f" It is in {title}."
        return f" The largest part, {seconds.max() / self.total_seconds:.0%}, is in {title}."
