"""Each thread's states over time, as segments: exact where they are few, else as shares of equal stretches."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, sum_by
from perflat.analysis.core.profile import Kind, Profile, State, runs_on_gpu
from perflat.report.page.bars import Bars, LongestBars
from perflat.report.page.pile import Pile
from perflat.report.page.slices import Cells, Grid, joined, spread
from perflat.report.writing.output import format_duration
from perflat.text import printable

MAX_LANES = 384
MAX_LEGS = 150_000
_MAX_SEGMENTS = 150_000
# Which threads get a lane is known only at the end, so until then all share this many times the lanes' room.
_ROOM_FOR_ALL_THREADS = 4
_FULL_SHARE = 250
# The first four are in the order of State.
_STATES = ("running", "spinning", "runnable", "waiting", "gil", "gpu")


@dataclass
class Lanes:
    lane_of_thread: Ints  # -1 for a thread without one.
    data: dict[str, Any]
    omissions: list[str]


def path_data(
    legs: LongestBars, is_shown: Mask, lane_of_thread: Ints, grid: Grid, detail: float
) -> tuple[dict[str, Ints], list[str]]:
    """The legs of each shown part's critical path, in order of time. A leg's name is its part."""
    held = legs.held()
    drawn, shortest = legs.drawn(held.take(is_shown[held.name]), lane_of_thread, detail)
    drawn = drawn.take(np.lexsort((drawn.start_ns, drawn.name)))
    start, end = grid.offsets_us(drawn.start_ns), grid.offsets_us(drawn.end_ns)
    data = {"part": drawn.name, "lane": lane_of_thread[drawn.thread], "start": start, "length": end - start}
    return data, [f"The lanes leave out legs of critical paths that are shorter than {shortest}."] * bool(shortest)


def _stretches(grid: Grid, lifetimes_ns: int, max_segments: int) -> Grid:
    return Grid(grid.start_ns, grid.end_ns, 1000 * (lifetimes_ns // max_segments // 1000 + 1))


def _blended(runs: Bars, stretches: Grid) -> Cells:
    """By thread and state."""
    key = runs.thread.astype(np.int64) * len(_STATES) + runs.name
    return spread(stretches, runs.start_ns, runs.end_ns, key, ns=(runs.end_ns - runs.start_ns).astype(float))


def _exact_segments(runs: Bars, lane_of_thread: Ints, grid: Grid) -> dict[str, Ints]:
    start, end = grid.offsets_us(runs.start_ns), grid.offsets_us(runs.end_ns)
    shares = {name: (runs.name == index) * _FULL_SHARE for index, name in enumerate(_STATES)}
    return {"lane": lane_of_thread[runs.thread], "start": start, "length": end - start, **shares}


def _blended_segments(blended: Cells, lane_of_thread: Ints) -> dict[str, Ints]:
    grid, (thread, state) = blended.grid, np.divmod(blended.key, len(_STATES))
    times_ns = {name: blended.sums["ns"] * (state == index) for index, name in enumerate(_STATES)}
    cells = Cells(grid, blended.slice, lane_of_thread[thread], times_ns).merged()
    start_ns = grid.start_ns + cells.slice.astype(np.int64) * grid.slice_ns
    end_ns = np.minimum(start_ns + grid.slice_ns, grid.end_ns)
    shares = {name: np.rint(_FULL_SHARE * ns / (end_ns - start_ns)).astype(int) for name, ns in cells.sums.items()}
    start = grid.offsets_us(start_ns)
    return {"lane": cells.key, "start": start, "length": grid.offsets_us(end_ns) - start, **shares}


class ThreadStates:
    """Of all windows. `run` is a profile without rows."""

    def __init__(self, run: Profile, grid: Grid) -> None:
        self._run, self._grid, self._titles = run, grid, run.thread_titles
        self._weights = np.zeros(len(run.threads))
        self._runs: list[Bars] = []  # Of one state each, which is their name.
        self._blended = Pile(joined, _MAX_SEGMENTS)
        lifetimes_ns = np.sort(run.threads.end_ns - run.threads.start_ns)
        most_ns = max(lifetimes_ns[-MAX_LANES:].sum(), lifetimes_ns.sum() // _ROOM_FOR_ALL_THREADS)
        self._stretches = _stretches(grid, int(most_ns), _MAX_SEGMENTS)

    def add(self, profile: Profile) -> None:
        if self._blended.tables or sum(map(len, self._runs)) > _ROOM_FOR_ALL_THREADS * _MAX_SEGMENTS:
            while self._runs:
                self._blended.add(_blended(self._runs.pop(), self._stretches))
        spans, charges = profile.timeline, profile.charges
        state = np.where((spans.state == State.BLOCKED) & (spans.kind == Kind.GIL), _STATES.index("gil"), spans.state)
        state[runs_on_gpu(spans)] = _STATES.index("gpu")
        self._runs.append(Bars(spans.thread, spans.start_ns, spans.end_ns, state).joined())
        seconds = charges.latency_seconds + charges.cpu_seconds + charges.critical_seconds
        self._weights += sum_by(charges.thread, seconds, len(self._weights))
        # A title has the thread's function only in a window that saw it.
        pairs = zip(self._titles, profile.thread_titles, strict=True)
        self._titles = [earlier if earlier.startswith(later) else later for later, earlier in pairs]

    def lanes(self, detail: float) -> Lanes:
        threads, count = self._busiest(), len(self._weights)
        lane_of_thread = np.full(count, -1)
        lane_of_thread[threads] = np.arange(len(threads))
        omissions = []
        if len(threads) < count:
            omissions.append(
                f"Only the {len(threads)} busiest of the {count:,} threads have a lane. "
                "Every other view counts them all."
            )
        segments, stretch_ns = self._segments(lane_of_thread, int(_MAX_SEGMENTS * detail))
        if stretch_ns:
            omissions.append(
                "The threads changed state too often to keep each change. A lane shows each state's share of "
                f"every {format_duration(stretch_ns / 1e9)}."
            )
        return Lanes(lane_of_thread, {"lanes": self._describe(threads), "segments": segments}, omissions)

    def _busiest(self) -> Ints:
        """The main thread, then the others by what they weigh."""
        run, work = self._run, self._run.gpu.work
        gpu_seconds = (work.end_ns - work.start_ns) / 1e9
        weights = self._weights + sum_by(run.gpu.streams.thread[work.stream], gpu_seconds, len(self._weights))
        weights[run.threads.tid == run.recording.meta.get("root_pid")] = np.inf
        return np.argsort(-weights, kind="stable")[:MAX_LANES]

    def _segments(self, lane_of_thread: Ints, max_segments: int) -> tuple[dict[str, Ints], int]:
        """By lane. Also the length of the stretches, or 0 if they are exact."""
        runs = Bars.concatenate(self._runs[::-1])
        runs = runs.take(lane_of_thread[runs.thread] >= 0)
        runs = runs.take(np.argsort(lane_of_thread[runs.thread], kind="stable")).joined()
        earlier = [cells.take(lane_of_thread[cells.key // len(_STATES)] >= 0) for cells in self._blended.tables]
        if not earlier and len(runs) <= max_segments:
            return _exact_segments(runs, lane_of_thread, self._grid), 0
        lifetimes_ns = int((runs.end_ns - runs.start_ns).sum() + sum(cells.sums["ns"].sum() for cells in earlier))
        stretches = _stretches(self._grid, lifetimes_ns, max_segments)
        if earlier:
            held_ns = self._stretches.slice_ns
            stretches = replace(stretches, slice_ns=-(-stretches.slice_ns // held_ns) * held_ns)
        return _blended_segments(joined([_blended(runs, stretches), *earlier]), lane_of_thread), stretches.slice_ns

    def _describe(self, rows: Ints) -> list[dict[str, Any]]:
        threads, start_us = self._run.threads, self._grid.offsets_us(self._run.threads.start_ns)
        return [
            {
                "tid": int(threads.tid[row]),
                "name": printable(self._titles[row]),
                "is_stream": bool(row in self._run.gpu.streams.thread),
                "start": int(start_us[row]),
                "process": int(process),
                "pid": int(threads.pid[row]),
                "process_name": printable(self._titles[process]),
                "process_start": int(start_us[process]),
            }
            for row, process in zip(rows, threads.process[rows], strict=True)
        ]
