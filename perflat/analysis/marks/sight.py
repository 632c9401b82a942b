"""What one window sees of the marks: it replays calls with their true times, and then cuts them to its own."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.intervals import Window
from perflat.analysis.marks.nesting import Axis, Nest, Stretches, Surroundings


@dataclass(frozen=True)
class Sight:
    axis: Axis
    whole_axis: Axis  # Of all that is not cut.
    reach: Window  # The time of which it knows all calls.

    def cut(self, position: Ints) -> Ints:
        """From the whole's axis to its own."""
        whole = self.whole_axis
        if whole is self.axis:
            return position
        return self.axis.window.key(whole.thread_at(position), whole.time_ns_at(position))

    def cut_stretches(self, uncut: Stretches) -> Stretches:
        if self.whole_axis is self.axis:
            return uncut
        start, end = self.cut(uncut.start), self.cut(uncut.end)
        stretches = replace(uncut, start=start, end=end).take(end > start)
        stretches.surroundings = Surroundings(uncut, self.whole_axis.window, self.reach)
        return stretches

    def holds(self, position: Ints) -> Mask:
        """Each position of the whole's axis is in one window."""
        time_ns, window = self.whole_axis.time_ns_at(position), self.axis.window
        return (time_ns >= window.start_ns) & (time_ns < window.end_ns)


@dataclass(frozen=True)
class Calls:
    """Those that overlap a profile's time. A window also has some from around it, whose length in `nest` is 0."""

    sight: Sight
    uncut: Nest  # On the whole's axis.

    @property
    def axis(self) -> Axis:
        return self.sight.axis

    @cached_property
    def nest(self) -> Nest:
        """Cut to the profile's time."""
        return Nest(self.sight.cut(self.uncut.start), self.sight.cut(self.uncut.end), self.uncut.parent)

    @property
    def start_ns(self) -> Ints:
        return self.sight.whole_axis.time_ns_at(self.uncut.start)

    @property
    def end_ns(self) -> Ints:
        return self.sight.whole_axis.time_ns_at(self.uncut.end)

    @cached_property
    def begins_here(self) -> Mask:
        return self.sight.holds(self.uncut.start)

    @cached_property
    def ends_here(self) -> Mask:
        """A call counts in the window in which it ends."""
        return self.sight.holds(np.maximum(self.uncut.end - 1, self.uncut.start))

    @property
    def is_here(self) -> Mask:
        return self.begins_here | (self.nest.end > self.nest.start)
