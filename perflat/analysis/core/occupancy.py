"""Rule 2: how many CPUs do useful work at each instant, and the share that each gets of it."""

from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, ratio
from perflat.analysis.core.intervals import Window, differs_from_next, without_seams

_MOST_STEPS = 3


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
        return self.level.take(self.step_at(time_ns))

    def step_at(self, time_ns: Ints) -> Ints:
        """The last edge up to each moment of the window, leaving out the edge at its end."""
        edges_ns = self.edges_ns[:-1]
        if len(time_ns) < len(edges_ns) // 4:
            return np.maximum(np.searchsorted(edges_ns, time_ns, "right") - 1, 0)
        # Bisecting a million edges mostly misses the cache. A table by time leaves a step or two to take.
        shift, table = self._table
        step: Ints = table[np.clip((time_ns - self._start_ns) >> shift, 0, len(table) - 1)]
        next_ns = np.append(edges_ns[1:], np.iinfo(np.int64).max)
        rows = np.flatnonzero(next_ns[step] <= time_ns)
        for _ in range(_MOST_STEPS):
            step[rows] += 1
            rows = rows[next_ns[step[rows]] <= time_ns[rows]]
        step[rows] = np.searchsorted(edges_ns, time_ns[rows], "right") - 1
        return step

    @cached_property
    def _table(self) -> tuple[int, Ints]:
        """For each stretch of 2^shift ns, the last edge before it."""
        offsets_ns = self.edges_ns[:-1] - self._start_ns
        shift = (int(offsets_ns[-1]) // (2 * len(offsets_ns))).bit_length()
        counts = np.bincount(offsets_ns >> shift)
        return shift, np.maximum(np.cumsum(counts) - counts - 1, 0)

    def share_ns(self, start_ns: Ints, end_ns: Ints) -> Floats:
        """The latency that one working CPU earns in each interval."""
        return self.share_until_ns(end_ns) - self.share_until_ns(start_ns)

    @cached_property
    def _earning(self) -> tuple[Floats, Floats]:
        """Per step: what has been earned before it, and the rate within it."""
        rate = ratio(np.ones(len(self.level)), self.level)
        return np.append(0, np.cumsum(np.diff(self.edges_ns) * rate)), rate

    def share_until_ns(self, time_ns: Ints) -> Floats:
        time_ns = np.clip(time_ns, self.edges_ns[0], self.edges_ns[-1])
        (before_ns, rate), step = self._earning, self.step_at(time_ns)
        result: Floats = before_ns[step] + (time_ns - self.edges_ns[step]) * rate[step]
        return result

    def idle(self) -> tuple[Ints, Ints]:
        """The starts and ends of the stretches without useful work."""
        rows = np.flatnonzero((self.level == 0) & (np.diff(self.edges_ns) > 0))
        return self.edges_ns[rows], self.edges_ns[rows + 1]
