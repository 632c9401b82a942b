"""The figures of one window's regions or operators, slice by slice. They add up over windows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints
from perflat.analysis.core.intervals import Window, expand
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.call_samples import cpu_time
from perflat.analysis.marks.nesting import NO_CALL, Stretches
from perflat.analysis.marks.on_path import OnPath, PathAcrossWindows
from perflat.analysis.marks.sight import Calls
from perflat.report.page.slices import Cells, Grid, joined, spread

_MAX_PIECES = 1_000_000


@dataclass
class KeyedCalls:
    calls: Calls
    stretches: Stretches  # Not cut.
    key: Ints
    path: PathAcrossWindows | None  # Without one, they get no critical time.
    are_calls: bool = True  # Or else the time between them.
    later_critical_seconds: Floats | float = 0.0  # Of its kernels, once it has returned. It counts at the call's end.


def call_cells(profile: Profile, sets: list[KeyedCalls], grid: Grid) -> Cells:
    """On this grid, or on a coarser one if the calls would fall into too many pieces."""
    while sum(keyed.calls.nest.seconds.sum() for keyed in sets) * 1e9 / grid.slice_ns > _MAX_PIECES:
        grid = grid.doubled()
    on_path, tables = OnPath(profile, profile.path), []
    for keyed in sets:
        tables += [*_wall_cells(keyed, on_path, grid), *_cpu_cells(profile, keyed, grid)]
    cells = joined(tables)
    return cells.take(np.any([values != 0 for values in cells.sums.values()], axis=0))


def _wall_cells(keyed: KeyedCalls, on_path: OnPath, grid: Grid) -> list[Cells]:
    calls, nest, key = keyed.calls, keyed.calls.nest, keyed.key
    start_ns, end_ns = calls.axis.time_ns_at(nest.start), calls.axis.time_ns_at(nest.end)
    # Self time is a call's time less what its children cover. Those of concurrent tasks overlap one another.
    children = np.flatnonzero(nest.parent != NO_CALL)
    parent = nest.parent[children]
    covered_until = pd.Series(end_ns[children]).groupby(parent).cummax().groupby(parent).shift(fill_value=0)
    new_from_ns = np.clip(covered_until.to_numpy(), start_ns[children], end_ns[children])
    since_ns = until_ns = start_ns
    if keyed.path:
        since_ns, until_ns = keyed.path.bounds_ns(on_path, calls.sight, calls.uncut.start, calls.uncut.end)
    counts = np.full(len(nest), float(keyed.are_calls))
    return [
        spread(grid, start_ns, end_ns, key, total=nest.seconds, own=nest.seconds),
        spread(grid, new_from_ns, end_ns[children], key[parent], own=(new_from_ns - end_ns[children]) / 1e9),
        spread(grid, since_ns, until_ns, key, critical=(until_ns - since_ns) / 1e9),
        Cells(grid, grid.slice_at(start_ns), key, {"started": counts * calls.begins_here}),
        Cells(grid, grid.slice_at(np.maximum(end_ns - 1, start_ns)), key, {"ended": counts * calls.ends_here}),
        spread(grid, end_ns - 1, end_ns, key, critical=np.zeros(len(nest)) + keyed.later_critical_seconds),
    ]


def _sampled_time(profile: Profile) -> Window:
    """The window, and the instants of the samples that reach into it."""
    instants_ns = profile.timeline.instant_ns[profile.timeline.cpu_seconds > 0]
    return Window(int(instants_ns.min(initial=profile.start_ns)), int(instants_ns.max(initial=profile.end_ns)) + 1)


def _cpu_cells(profile: Profile, keyed: KeyedCalls, grid: Grid) -> list[Cells]:
    """The CPU time of each slice of each stretch, for its call and for every call around that."""
    sight, stretches, sampled = keyed.calls.sight, keyed.stretches, _sampled_time(profile)
    start_ns, end_ns = (sight.whole_axis.time_ns_at(edge) for edge in (stretches.start, stretches.end))
    to_axis, start_ns, end_ns = stretches.start - start_ns, sampled.clip(start_ns), sampled.clip(end_ns)
    first = grid.slice_at(start_ns)
    row, step = expand((grid.slice_at(end_ns - 1) - first + 1) * (end_ns > start_ns))
    slices = first[row] + step
    slice_start_ns = grid.start_ns + slices * grid.slice_ns
    start = np.maximum(start_ns[row], slice_start_ns) + to_axis[row]
    end = np.minimum(end_ns[row], slice_start_ns + grid.slice_ns) + to_axis[row]
    pieces = np.arange(len(row))
    times = cpu_time(profile, sight.cut_stretches(Stretches(start, end, pieces, pieces)), len(pieces))
    sums = {"cpu": times.total_seconds, "useful": times.useful_seconds, "spin": times.spin_seconds}
    parts = [Cells(grid, slices[:0], slices[:0], {name: values[:0] for name, values in sums.items()})]
    for rows, call in keyed.calls.nest.with_ancestors(stretches.call[row]):
        counted = {name: values[rows] for name, values in sums.items()}
        parts.append(Cells(grid, slices[rows], keyed.key[call], counted).merged())
    return parts
