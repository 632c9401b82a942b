"""What the timeline draws as bars: calls of regions and operators, layers, requests, and the GPUs' kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Columns, Ints
from perflat.analysis.core.gpu import short_kernel_name
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.stack_keys import NO_LAYER, stack_labels
from perflat.report.page.names import numbered
from perflat.report.page.pile import Pile
from perflat.report.page.slices import Grid
from perflat.report.writing.output import format_duration
from perflat.text import printable

_MAX_BARS = 40_000
_MAX_ROWS_PER_LANE = 8


@dataclass
class Bars(Columns):
    thread: Ints
    start_ns: Ints
    end_ns: Ints
    name: Ints

    def joined(self) -> "Bars":
        """One for each series with the same thread and name, and no gap."""
        is_apart = np.ones(len(self) + 1, bool)
        is_apart[1:-1] = (np.diff(self.thread) != 0) | (np.diff(self.name) != 0)
        is_apart[1:-1] |= self.start_ns[1:] != self.end_ns[:-1]
        first, last = np.flatnonzero(is_apart[:-1]), np.flatnonzero(is_apart[1:])
        return Bars(self.thread[first], self.start_ns[first], self.end_ns[last], self.name[first])

    def longest(self, most: int) -> tuple["Bars", int]:
        """In their order. Also the length from which none is left out, or -1 if all are kept."""
        if len(self) <= most:
            return self, -1
        rows = np.argsort(self.start_ns - self.end_ns, kind="stable")[:most]
        return self.take(np.sort(rows)), int(self.end_ns[rows[-1]] - self.start_ns[rows[-1]])


class LongestBars:
    """Of all windows."""

    def __init__(self, most: int = _MAX_BARS) -> None:
        self._most, self._shortest_ns = most, -1
        self._pile = Pile(self._shrunk, 2 * most)

    def add(self, bars: Bars) -> None:
        self._pile.add(bars.take(bars.end_ns - bars.start_ns > self._shortest_ns))

    def held(self) -> Bars:
        return Bars.concatenate(self._pile.tables or [Bars.empty()])

    def drawn(self, bars: Bars, lane_of_thread: Ints, detail: float) -> tuple[Bars, str | None]:
        """Of these held ones, those that there is room for. If any went, also the length that they fall short of."""
        bars, shortest_ns = bars.take(lane_of_thread[bars.thread] >= 0).longest(int(self._most * detail) + 1)
        shortest_ns = max(shortest_ns, self._shortest_ns)
        return bars, format_duration(shortest_ns / 1e9) if shortest_ns >= 0 else None

    def data(self, title: str, lane_of_thread: Ints, grid: Grid, detail: float) -> tuple[dict[str, Ints], list[str]]:
        """Also what was left out."""
        return _bar_data(title, *self.drawn(self.held(), lane_of_thread, detail), lane_of_thread, grid)

    def _shrunk(self, tables: list[Bars]) -> Bars:
        bars, shortest_ns = Bars.concatenate(tables).longest(self._most + 1)
        self._shortest_ns = max(self._shortest_ns, shortest_ns)
        return bars


def _stacked(bars: Bars) -> Ints:
    """Gives each bar the first row of its thread's lane that is free, or -1."""
    busy_until: dict[int, list[int]] = {}
    depths = []
    for thread, start, end in zip(bars.thread.tolist(), bars.start_ns.tolist(), bars.end_ns.tolist(), strict=True):
        rows = busy_until.setdefault(thread, [0] * _MAX_ROWS_PER_LANE)
        depths.append(next((depth for depth, until in enumerate(rows) if until <= start), -1))
        if depths[-1] >= 0:
            rows[depths[-1]] = end
    return np.array(depths, int)


def _bar_data(
    title: str, bars: Bars, shortest: str | None, lane_of_thread: Ints, grid: Grid
) -> tuple[dict[str, Ints], list[str]]:
    bars = bars.take(np.lexsort((bars.start_ns, lane_of_thread[bars.thread])))
    depth, causes = _stacked(bars), [f"shorter than {shortest}"] * bool(shortest)
    if (depth < 0).any():
        bars, depth = bars.take(depth >= 0), depth[depth >= 0]
        causes.append(f"beneath {_MAX_ROWS_PER_LANE} others")
    lane, start, end = lane_of_thread[bars.thread], grid.offsets_us(bars.start_ns), grid.offsets_us(bars.end_ns)
    omission = f"The lanes leave out {title} that are {' or '.join(causes)}. Every other view counts them all."
    data = {"lane": lane, "depth": depth, "name": bars.name, "start": start, "length": end - start}
    return data, [omission] * bool(causes)


def bar_data(
    title: str, bars: Bars, lane_of_thread: Ints, grid: Grid, detail: float
) -> tuple[dict[str, Ints], list[str]]:
    """For bars that come all at once."""
    longest = LongestBars()
    longest.add(bars)
    return longest.data(title, lane_of_thread, grid, detail)


class LayerBars:
    """A bar for each stretch in which a thread's samples were in one layer. A pool's are its caller's."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._bars = LongestBars()
        self._at_edge = Bars.empty()  # They begin with their window, and so may begin earlier.

    def add(self, profile: Profile) -> None:
        spans, (codes, names) = profile.timeline, stack_labels(profile, "block")
        bars = Bars.empty()
        if list(names) != [NO_LAYER]:
            layer = numbered(self._numbers, names)[codes[spans.stack]]
            is_drawn = (layer != self._numbers[NO_LAYER]) & ~profile.dependencies.is_pool_thread[spans.thread]
            bars = Bars(spans.thread, spans.start_ns, spans.end_ns, layer).take(is_drawn)
        bars = Bars.concatenate([bars, self._at_edge])
        bars = bars.take(np.argsort(bars.thread, kind="stable")).joined()
        is_at_edge = (bars.start_ns == profile.start_ns) & (profile.start_ns > profile.dependencies.window.start_ns)
        self._bars.add(bars.take(~is_at_edge))
        self._at_edge = bars.take(is_at_edge)

    def data(self, lane_of_thread: Ints, grid: Grid, detail: float) -> tuple[dict[str, Any], list[str]]:
        drawn = self._bars.drawn(Bars.concatenate([self._bars.held(), self._at_edge]), lane_of_thread, detail)
        data, omissions = _bar_data("stretches of layers", *drawn, lane_of_thread, grid)
        return {**data, "names": [printable(name) for name in self._numbers]}, omissions


def kernel_bars(profile: Profile, lane_of_thread: Ints, grid: Grid, detail: float) -> tuple[dict[str, Any], list[str]]:
    gpu, work = profile.gpu, profile.gpu.work
    bars = Bars(gpu.streams.thread[work.stream], work.start_ns, work.end_ns, work.name)
    data, omissions = bar_data("kernels", bars, lane_of_thread, grid, detail)
    return {**data, "names": [printable(short_kernel_name(name)) for name in gpu.names]}, omissions
