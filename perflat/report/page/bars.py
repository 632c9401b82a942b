"""What the timeline draws as bars: calls of regions and operators, layers, requests, and the GPUs' kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Columns, Ints, Labels
from perflat.analysis.core.gpu import short_kernel_name
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.stack_keys import NO_LAYER, stack_labels
from perflat.report.page.slices import Grid
from perflat.report.writing.output import format_duration
from perflat.text import printable

_MAX_BARS = 40_000
_MAX_ROWS_PER_LANE = 8


@dataclass
class Bars(Columns):
    """Those of one lane are in order of start."""

    lane: Ints  # -1 for a thread without one.
    start_ns: Ints
    end_ns: Ints
    name: Ints


def _stacked(bars: Bars) -> Ints:
    """Gives each bar the first row of its lane that is free, or -1."""
    busy_until: dict[int, list[int]] = {}
    depths = []
    for lane, start, end in zip(bars.lane.tolist(), bars.start_ns.tolist(), bars.end_ns.tolist(), strict=True):
        rows = busy_until.setdefault(lane, [0] * _MAX_ROWS_PER_LANE)
        depths.append(next((depth for depth, until in enumerate(rows) if until <= start), -1))
        if depths[-1] >= 0:
            rows[depths[-1]] = end
    return np.array(depths, int)


def bar_data(title: str, bars: Bars, grid: Grid, detail: float) -> tuple[dict[str, Ints], list[str]]:
    """The longest bars, and what was left out."""
    bars, causes = bars.take(bars.lane >= 0), []
    if len(bars) > (most := int(_MAX_BARS * detail) + 1):
        bars = bars.take(np.sort(np.argsort(bars.start_ns - bars.end_ns, kind="stable")[:most]))
        causes.append(f"shorter than {format_duration((bars.end_ns - bars.start_ns).min() / 1e9)}")
    bars = bars.take(np.argsort(bars.lane, kind="stable"))
    depth = _stacked(bars)
    if (depth < 0).any():
        bars, depth = bars.take(depth >= 0), depth[depth >= 0]
        causes.append(f"beneath {_MAX_ROWS_PER_LANE} others")
    start, end = grid.offsets_us(bars.start_ns), grid.offsets_us(bars.end_ns)
    omission = f"The lanes leave out {title} that are {' or '.join(causes)}. Every other view counts them all."
    data = {"lane": bars.lane, "depth": depth, "name": bars.name, "start": start, "length": end - start}
    return data, [omission] * bool(causes)


def layer_bars(profile: Profile, lane_of_thread: Ints, grid: Grid, detail: float) -> tuple[dict[str, Any], list[str]]:
    """A bar for each stretch in which a thread's samples were in one layer. A pool's are its caller's."""
    spans = profile.timeline
    labels: Labels = stack_labels(profile, "block")
    outside = list(labels.values).index(NO_LAYER)
    layer = np.where(profile.dependencies.is_pool_thread[spans.thread], outside, labels.codes[spans.stack])
    stretch = spans.thread.astype(np.int64) * len(labels.values) + layer
    first, last = differs_from_previous(stretch), differs_from_next(stretch)
    bars = Bars(lane_of_thread[spans.thread[first]], spans.start_ns[first], spans.end_ns[last], layer[first])
    data, omissions = bar_data("stretches of layers", bars.take(bars.name != outside), grid, detail)
    return {**data, "names": [printable(str(name)) for name in labels.values]}, omissions


def kernel_bars(profile: Profile, lane_of_thread: Ints, grid: Grid, detail: float) -> tuple[dict[str, Any], list[str]]:
    gpu, work = profile.gpu, profile.gpu.work
    bars = Bars(lane_of_thread[gpu.streams.thread[work.stream]], work.start_ns, work.end_ns, work.name)
    data, omissions = bar_data("kernels", bars, grid, detail)
    return {**data, "names": [printable(short_kernel_name(name)) for name in gpu.names]}, omissions
