"""Each thread's states over time, as segments: exact where they are few, else as shares of equal stretches."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Ints, sum_by
from perflat.analysis.core.profile import Kind, Profile, Spans, State, runs_on_gpu
from perflat.analysis.core.waits import Legs
from perflat.report.page.slices import Grid, spread
from perflat.report.writing.output import format_duration
from perflat.text import printable

MAX_LANES = 384
_MAX_SEGMENTS = 150_000
_MAX_LEGS = 150_000
_FULL_SHARE = 250
# The first four are in the order of State.
_STATES = ("running", "spinning", "runnable", "waiting", "gil", "gpu")


@dataclass
class Lanes:
    lane_of_thread: Ints  # -1 for a thread without one.
    data: dict[str, Any]
    omissions: list[str]


def _choose_threads(profile: Profile) -> Ints:
    """The main thread, then the others by what they weigh."""
    charges, count = profile.charges, len(profile.threads)
    weight = sum_by(charges.thread, charges.latency_seconds + charges.cpu_seconds + charges.critical_seconds, count)
    work = profile.gpu.work
    weight += sum_by(profile.gpu.streams.thread[work.stream], (work.end_ns - work.start_ns) / 1e9, count)
    weight[profile.threads.tid == profile.recording.meta.get("root_pid")] = np.inf
    return np.argsort(-weight, kind="stable")[:MAX_LANES]


def _exact_segments(spans: Spans, lane: Ints, state: Ints, first: Ints, grid: Grid) -> dict[str, Ints]:
    start = grid.offsets_us(spans.start_ns[first])
    end = grid.offsets_us(spans.end_ns[np.append(first[1:], len(spans))[: len(first)] - 1])
    shares = {name: (state[first] == index) * _FULL_SHARE for index, name in enumerate(_STATES)}
    return {"lane": lane[first], "start": start, "length": end - start, **shares}


def _blended_segments(spans: Spans, lane: Ints, state: Ints, grid: Grid) -> dict[str, Ints]:
    lengths_ns = (spans.end_ns - spans.start_ns).astype(float)
    times_ns = {name: lengths_ns * (state == index) for index, name in enumerate(_STATES)}
    cells = spread(grid, spans.start_ns, spans.end_ns, lane, **times_ns)
    start_ns = grid.start_ns + cells.slice * grid.slice_ns
    end_ns = np.minimum(start_ns + grid.slice_ns, grid.end_ns)
    shares = {name: np.rint(_FULL_SHARE * ns / (end_ns - start_ns)).astype(int) for name, ns in cells.sums.items()}
    start = grid.offsets_us(start_ns)
    return {"lane": cells.key, "start": start, "length": grid.offsets_us(end_ns) - start, **shares}


def _describe(profile: Profile, rows: Ints, grid: Grid) -> list[dict[str, Any]]:
    threads, titles = profile.threads, profile.thread_titles
    start_us = grid.offsets_us(threads.start_ns)
    return [
        {
            "tid": int(threads.tid[row]),
            "name": printable(titles[row]),
            "is_stream": bool(row in profile.gpu.streams.thread),
            "start": int(start_us[row]),
            "process": int(process),
            "pid": int(threads.pid[row]),
            "process_name": printable(titles[process]),
            "process_start": int(start_us[process]),
        }
        for row, process in zip(rows, threads.process[rows], strict=True)
    ]


def path_data(legs: Legs, lane_of_thread: Ints, grid: Grid, detail: float) -> tuple[dict[str, Ints], list[str]]:
    """The legs of each part's critical path, in order of time."""
    legs, omissions = legs.take(lane_of_thread[legs.thread] >= 0), []
    if len(legs) > (most := int(_MAX_LEGS * detail) + 1):
        legs = legs.take(np.argsort(legs.start_ns - legs.end_ns, kind="stable")[:most])
        shortest = format_duration((legs.end_ns[-1] - legs.start_ns[-1]) / 1e9)
        omissions.append(f"The lanes leave out legs of critical paths that are shorter than {shortest}.")
    legs = legs.take(np.lexsort((legs.start_ns, legs.path)))
    start, end = grid.offsets_us(legs.start_ns), grid.offsets_us(legs.end_ns)
    return {"part": legs.path, "lane": lane_of_thread[legs.thread], "start": start, "length": end - start}, omissions


def build_lanes(profile: Profile, grid: Grid, detail: float) -> Lanes:
    threads = _choose_threads(profile)
    lane_of_thread = np.full(len(profile.threads), -1)
    lane_of_thread[threads] = np.arange(len(threads))
    omissions = []
    if len(threads) < len(profile.threads):
        omissions.append(
            f"Only the {len(threads)} busiest of the {len(profile.threads):,} threads have a lane. "
            "Every other view counts them all."
        )

    spans = profile.timeline
    if omissions:
        spans = spans.take(lane_of_thread[spans.thread] >= 0)
    lane = lane_of_thread[spans.thread]
    state = np.where((spans.state == State.BLOCKED) & (spans.kind == Kind.GIL), _STATES.index("gil"), spans.state)
    state[runs_on_gpu(spans)] = _STATES.index("gpu")
    first = np.flatnonzero(np.diff(lane * len(_STATES) + state, prepend=-1))
    max_segments = int(_MAX_SEGMENTS * detail)
    if len(first) <= max_segments:
        segments = _exact_segments(spans, lane, state, first, grid)
    else:
        lifetimes_ns = int((spans.end_ns - spans.start_ns).sum())
        stretches = Grid(grid.start_ns, grid.end_ns, 1000 * (lifetimes_ns // max_segments // 1000 + 1))
        segments = _blended_segments(spans, lane, state, stretches)
        omissions.append(
            "The threads changed state too often to keep each change. A lane shows each state's share of "
            f"every {format_duration(stretches.slice_ns / 1e9)}."
        )
    order = np.argsort(segments["lane"], kind="stable")
    data = {
        "lanes": _describe(profile, threads, grid),
        "segments": {name: column[order] for name, column in segments.items()},
    }
    return Lanes(lane_of_thread, data, omissions)
