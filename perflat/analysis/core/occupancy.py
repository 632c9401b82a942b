"""Rule 2: how many CPUs do useful work at each instant, and the share that each gets of it."""

from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, ratio
from perflat.analysis.core.intervals import Window, differs_from_next, without_seams


class Occupancy:
    """A step function: `level[i]` intervals hold the time from `edges_ns[i]` to the next edge."""

    def __init__(self, window: Window, start_ns: Ints, end_ns: Ints) -> None:
        starts, ends = without_seams(start_ns, end_ns)
        time_ns = np.concatenate([[window.start_ns], starts, ends])
        order = np.argsort(time_ns, kind="stable")
        level = np.cumsum(np.repeat(np.array([0, 1, -1], np.int32), [1, len(starts), len(ends)])[order])
        settled = differs_from_next(time_ns[order]) & (time_ns[order] < max(window.end_ns, window.start_ns + 1))
        time_ns, level = time_ns[order][settled], level[settled]
        changed = np.append(True, level[1:] != level[:-1])
        self.edges_ns = np.append(time_ns[changed], window.end_ns)
        self.level: Ints = level[changed]
        self._start_ns = window.start_ns

    def level_at(self, time_ns: Ints) -> Ints:
        return self.level.take(np.searchsorted(self.edges_ns[:-1], time_ns, "right") - 1)

    def share_ns(self, start_ns: Ints, end_ns: Ints) -> Floats:
        """The latency that one working CPU earns in each interval."""
        return self.share_until_ns(end_ns) - self.share_until_ns(start_ns)

    @cached_property
    def _earned_by_edge(self) -> tuple[Floats, Floats]:
        """Kept as floats, or np.interp would convert the whole run at each call."""
        earned_ns = np.append(0, np.cumsum(ratio(np.diff(self.edges_ns), self.level)))
        return (self.edges_ns - self._start_ns).astype(float), earned_ns

    def share_until_ns(self, time_ns: Ints) -> Floats:
        result: Floats = np.interp(time_ns - self._start_ns, *self._earned_by_edge)
        return result

    def idle(self) -> tuple[Ints, Ints]:
        """The starts and ends of the stretches without useful work."""
        rows = np.flatnonzero((self.level == 0) & (np.diff(self.edges_ns) > 0))
        return self.edges_ns[rows], self.edges_ns[rows + 1]
