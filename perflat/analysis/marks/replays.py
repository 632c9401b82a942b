"""The marks of a run, or of one of its windows. It keeps what was replayed from them."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar, cast

from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.marked_rows import MarkedRows
from perflat.analysis.marks.sight import Sight

_CELLS_PER_PART = 4
_Result = TypeVar("_Result")


class Marks:
    def __init__(self, rows: MarkedRows, window: Window, whole: "Marks | None" = None) -> None:
        """Without a `whole` that it is a window of, its calls end at its edges."""
        self.rows, self.window, self._whole = rows, window, whole
        self._replays: dict[Hashable, Any] = {}
        self._surveys: dict[Hashable, Any] = {}

    @cached_property
    def sight(self) -> Sight:
        # A sample that stands for some of its time may have been taken outside it.
        return self._sight(self.rows.reach(self.window, spare_cells=1))

    def part(self, window: Window) -> "Marks":
        return self if window == self.window else Marks(self.rows, window, self._whole or self)

    def replayed(self, replay: Callable[[MarkedRows, Sight], _Result]) -> _Result:
        if replay not in self._replays:
            self._replays[replay] = replay(self.rows, self.sight)
        return cast(_Result, self._replays[replay])

    def of_whole(self, survey: Callable[..., _Result], *arguments: Hashable) -> _Result:
        """Calls `survey(parts, *arguments)` once for all windows. The parts come in order of time."""
        whole, key = self._whole or self, (survey, *arguments)
        if key not in whole._surveys:
            whole._surveys[key] = survey(whole._parts(), *arguments)
        return cast(_Result, whole._surveys[key])

    def _sight(self, reach: Window) -> Sight:
        axis = self.rows.axis(self.window)
        return Sight(axis, self._whole.sight.axis if self._whole else axis, reach)

    def _parts(self) -> Iterator["Marks"]:
        start_ns, end_ns, cuts_ns = self.window.start_ns, self.window.end_ns, self.rows.cuts_ns
        cuts_ns = cuts_ns[(cuts_ns > start_ns) & (cuts_ns < end_ns)][_CELLS_PER_PART - 1 :: _CELLS_PER_PART]
        if self._replays or not len(cuts_ns):
            yield self
            return
        for edges_ns in pairwise([start_ns, *cuts_ns.tolist(), end_ns]):
            part = self.part(Window(*edges_ns))
            part.sight = part._sight(self.rows.reach(part.window, spare_cells=0))
            yield part


def marks_of(profile: Profile) -> Marks:
    marks, window = profile.probes.marks, Window(profile.start_ns, profile.end_ns)
    return marks if window == marks.window else Marks(marks.rows, window)
