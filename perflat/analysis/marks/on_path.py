"""How much of each call of a region or an operator is on a critical path."""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup
from perflat.analysis.core.intervals import Window, without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.waits import Legs
from perflat.analysis.dependencies.awaited import LONGEST_CHAIN, Awaitable, Awaited


class OnPath:
    """The moments at which a path is in each thread, or beneath it."""

    def __init__(self, profile: Profile, path: Legs) -> None:
        charges, waits = profile.charges, profile.dependencies.waits
        in_pool = charges.take((charges.owner != charges.thread) & (charges.critical_seconds > 0))
        found = [(in_pool.thread, in_pool.start_ns, in_pool.end_ns), (path.thread, path.start_ns, path.end_ns)]
        awaited = Awaited(profile.dependencies, profile.threads)
        level = Awaitable(np.arange(len(path)), path.thread, path.start_ns, path.end_ns, np.full(len(path), -1))
        for _ in range(LONGEST_CHAIN):
            level = awaited.by_whom(level)
            level = level.take(level.wait >= 0)
            if not len(level):
                break
            level.thread = waits.thread[level.wait]
            # Work that was dispatched earlier stands beneath a wait that had not begun.
            found.append((level.thread, np.maximum(level.start_ns, waits.start_ns[level.wait]), level.end_ns))
        thread, start_ns, end_ns = map(np.concatenate, zip(*found, strict=True))
        window = Window(profile.start_ns, profile.end_ns)
        _, self._start, self._end = without_overlap(window.key(thread, start_ns), window.key(thread, end_ns))

    def seconds(self, start: Ints, end: Ints) -> Floats:
        since, until = self.bounds(start, end)
        return (until - since) / 1e9

    def bounds(self, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """For calls on the axis: from the first such moment within each to the last.

        In between, the path is in work that the call goes on to wait for, such as a loader's next batch.
        """
        first, last = np.searchsorted(self._end, start, "right"), np.searchsorted(self._start, end) - 1
        is_on_path = first <= last
        since = np.maximum(start, lookup(self._start, np.where(is_on_path, first, -1), 0))
        until = np.minimum(end, lookup(self._end, last, 0))
        return since, np.where(is_on_path, until, since)
