"""How much of each call of a region or an operator is on a critical path."""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, lookup
from perflat.analysis.core.intervals import Window, without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.waits import Legs
from perflat.analysis.dependencies.awaited import LONGEST_CHAIN, Awaitable, Awaited
from perflat.analysis.marks.sight import Sight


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


class PathAcrossWindows:
    """Makes a call's seconds add up over windows, if it sees them all, the latest first."""

    def __init__(self) -> None:
        # Of the calls that cross the last cut: the first moment after it at which the path was in each.
        self._since_ns: dict[tuple[int, int], int] = {}

    def seconds(self, on_path: OnPath, sight: Sight, start: Ints, end: Ints) -> Floats:
        since_ns, until_ns = self.bounds_ns(on_path, sight, start, end)
        return (until_ns - since_ns) / 1e9

    def bounds_ns(self, on_path: OnPath, sight: Sight, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """For intervals of the whole's axis, in order. They may reach into later windows."""
        axis, whole = sight.axis, sight.whole_axis
        since, until = (axis.time_ns_at(edge) for edge in on_path.bounds(sight.cut(start), sight.cut(end)))
        is_on_path, start_ns, end_ns = until > since, whole.time_ns_at(start), whole.time_ns_at(end)

        def crossing(cut_ns: int) -> dict[tuple[int, int], int]:
            """Their rows, by thread and depth. The windows on both sides agree on those."""
            rows = np.flatnonzero((start_ns < cut_ns) & (end_ns > cut_ns))
            thread = whole.thread_at(start[rows])
            depth = np.arange(len(rows)) - np.searchsorted(thread, thread)
            return dict(zip(zip(thread.tolist(), depth.tolist(), strict=True), rows.tolist(), strict=True))

        for place, row in crossing(axis.window.end_ns).items():
            if (later_ns := self._since_ns.get(place)) is not None:
                since[row], until[row], is_on_path[row] = since[row] if is_on_path[row] else later_ns, later_ns, True
        earlier = crossing(axis.window.start_ns)
        self._since_ns = {place: int(since[row]) for place, row in earlier.items() if is_on_path[row]}
        return since, until
