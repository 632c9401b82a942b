"""A profile as tracks of nested slices and of counters, which is what trace viewers draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, sum_by
from perflat.analysis.core.intervals import Window, differs_from_previous
from perflat.analysis.core.profile import Kind, Profile, State, runs_on_gpu
from perflat.analysis.core.tree import ROOT
from perflat.analysis.marks.operator_calls import OperatorCalls
from perflat.analysis.marks.region_calls import RegionCalls
from perflat.export.stacks import measures_of, relabelled
from perflat.recording.tables import Reason

_STATE_NAMES = [
    "running", "spinning", "runnable",
    *("wait" if reason <= Reason.OTHER else f"wait: {reason.name.lower()}" for reason in Reason),
    "on the GPU",
]  # fmt: skip


@dataclass
class Slices(Columns):
    thread: Ints
    start_ns: Ints
    end_ns: Ints
    name: Ints


@dataclass
class Layer:
    """One sort of slice, on all threads. Of two slices with equal times, the outer one comes first."""

    title: str
    names: Sequence[str]
    slices: Slices
    arguments: dict[str, Floats]
    is_older: Mask | None = None  # Per slice, whether it began before its window. Without it, any may have.

    def take(self, rows: Mask) -> "Layer":
        arguments = {key: values[rows] for key, values in self.arguments.items()}
        is_older = None if self.is_older is None else self.is_older[rows]
        return Layer(self.title, self.names, self.slices.take(rows), arguments, is_older)

    def may_be_older(self, rows: Ints) -> Mask:
        return np.ones(len(rows), bool) if self.is_older is None else self.is_older[rows]


def state_layer(profile: Profile) -> Layer:
    """Its slices carry the weights, so their sums are the report's totals."""
    spans, charges = profile.timeline, profile.charges
    name = np.where(spans.state == State.BLOCKED, State.BLOCKED + spans.reason, spans.state)
    name[runs_on_gpu(spans)] = len(_STATE_NAMES) - 1
    slices = _joined(Slices(spans.thread, spans.start_ns, spans.end_ns, name))
    window = Window(profile.start_ns, profile.end_ns)
    # A process's exit is charged after its last slice, so a charge goes to the latest one before it.
    keys = window.key(slices.thread, slices.start_ns)
    time_ns = np.where(charges.kind == Kind.GPU, charges.start_ns, charges.instant_ns)
    row = np.maximum(np.searchsorted(keys, window.key(charges.thread, time_ns), "right") - 1, 0)
    arguments = {measure.value: sum_by(row, measure.of(charges), len(slices)) for measure in measures_of(profile)}
    return Layer("state", _STATE_NAMES, slices, arguments)


def path_layer(profile: Profile) -> Layer:
    """When the critical path is in each thread."""
    legs = profile.path.take(profile.path.end_ns > profile.path.start_ns)
    legs = legs.take(np.lexsort((legs.start_ns, legs.thread)))
    slices = _joined(Slices(legs.thread, legs.start_ns, legs.end_ns, np.zeros(len(legs), np.int8)))
    return Layer("critical path", ["on the critical path"], slices, {})


def kernel_layer(profile: Profile) -> Layer:
    """Each kernel, copy and memset on its stream, under its whole name."""
    work, window = profile.gpu.work, Window(profile.start_ns, profile.end_ns)
    work = work.take((work.end_ns > window.start_ns) & (work.start_ns < window.end_ns))
    thread = profile.gpu.streams.thread[work.stream]
    slices = Slices(thread, window.clip(work.start_ns), window.clip(work.end_ns), work.name)
    return Layer("kernels", profile.gpu.names, slices, {}, work.start_ns < window.start_ns)


def _joined(slices: Slices) -> Slices:
    """Neighbours on one thread with one name become one slice."""
    label = slices.thread.astype(np.int64) << 32 | slices.name
    is_first = differs_from_previous(label) | (slices.start_ns != np.roll(slices.end_ns, 1))
    joined = slices.take(is_first)
    joined.end_ns = slices.end_ns[np.roll(is_first, -1)]
    return joined


def stack_layer(profile: Profile, most_slices: int) -> tuple[Layer, int]:
    """A flame chart, and the length up to which slices were left out to keep within the limit."""
    symbols: dict[str, int] = {}
    tree, node_of = relabelled(profile, lambda frame: frame.symbol, symbols)
    spans = profile.timeline
    level = Slices(spans.thread, spans.start_ns, spans.end_ns, node_of[spans.stack])
    found, dropped_ns = [level.take(slice(0))], 0
    # From the leaves up: each round emits the deepest frames, and joins what is left of their stacks.
    while (level := _joined(level)).name.max(initial=ROOT) != ROOT:
        depth = tree.depth[level.name]
        is_deepest = depth == depth.max()
        found.insert(0, level.take(is_deepest & (level.end_ns - level.start_ns > dropped_ns)))
        level.name[is_deepest] = tree.parent[level.name[is_deepest]]
        if sum(map(len, found)) > most_slices:
            lengths_ns = np.concatenate([part.end_ns - part.start_ns for part in found])
            dropped_ns = int(np.partition(lengths_ns, -most_slices - 1)[-most_slices - 1])
            found = [part.take(part.end_ns - part.start_ns > dropped_ns) for part in found]
    slices = Slices.concatenate(found)
    slices.name = tree.frame[slices.name]
    return Layer("stack", list(symbols), slices, {}), dropped_ns


def call_layer(title: str, calls: RegionCalls | OperatorCalls, window: Window) -> Layer:
    start_ns, end_ns, (codes, names) = calls.start_ns, calls.end_ns, calls.name
    slices = Slices(calls.axis.thread_at(calls.nest.start), window.clip(start_ns), window.clip(end_ns), codes)
    is_older = start_ns < window.start_ns
    is_here = (start_ns < window.end_ns) & ~(is_older & (end_ns <= window.start_ns))
    return Layer(title, [str(name) for name in names], slices, {}, is_older).take(is_here)


def nested_tracks(slices: Slices) -> Iterator[tuple[int, int, Ints]]:
    """Yields (thread, track number, events). An event is the row of a slice that begins, or ~row at its end.

    A track's slices must nest. Those of coroutines need not, and then spill onto further tracks.
    """
    order = np.lexsort((-slices.end_ns, slices.start_ns, slices.thread))
    for rows in np.split(order, np.flatnonzero(differs_from_previous(slices.thread[order])))[1:]:
        start_ns, end_ns = slices.start_ns[rows], slices.end_ns[rows]
        one_track = _events_if_nested(start_ns, end_ns)
        tracks = _spilled_events(start_ns.tolist(), end_ns.tolist()) if one_track is None else [one_track]
        for number, events in enumerate(tracks):
            yield int(slices.thread[rows[0]]), number, np.append(rows, ~rows[::-1])[events]


def _events_if_nested(start_ns: Ints, end_ns: Ints) -> Ints | None:
    """Slices nest if each one ends at the depth at which it began."""
    start = 2 * (start_ns - start_ns[0])
    end = np.maximum(2 * (end_ns - start_ns[0]), start + 1)  # One of no length still ends after it begins.
    row = np.arange(len(start))
    ending = row[::-1][np.argsort(end[::-1], kind="stable")]
    ended, begun = np.searchsorted(end[ending], start, "right"), np.searchsorted(start, end[ending])
    if not np.array_equal((row - ended)[ending], begun - row - 1):
        return None
    events = np.empty(2 * len(row), np.int32)
    events[row + ended], events[row + begun] = row, ~ending
    return events


def _spilled_events(starts_ns: list[int], ends_ns: list[int]) -> list[Ints]:
    """Each slice goes on the first track in which it nests."""
    tracks: list[tuple[list[int], list[int]]] = []
    for row, (start_ns, end_ns) in enumerate(zip(starts_ns, ends_ns, strict=True)):
        for events, open_rows in tracks:
            while open_rows and ends_ns[open_rows[-1]] <= start_ns:
                events.append(~open_rows.pop())
            if not open_rows or end_ns <= ends_ns[open_rows[-1]]:
                events.append(row)
                open_rows.append(row)
                break
        else:
            tracks.append(([row], [row]))
    return [np.array([*events, *(~row for row in reversed(open_rows))]) for events, open_rows in tracks]


def counters(profile: Profile) -> Iterator[tuple[str, Ints, Ints]]:
    """Yields (name, times, the value from each time on)."""
    spans = profile.timeline
    for name, state in (("parallelism", State.RUNNING), ("spinning CPUs", State.SPINNING)):
        rows = spans.state == state
        times_ns, edge = np.unique(
            np.concatenate([[profile.start_ns], spans.start_ns[rows], spans.end_ns[rows]]), return_inverse=True
        )
        steps = np.append(0, np.repeat([1, -1], rows.sum()))
        values = np.cumsum(sum_by(edge, steps, len(times_ns))).astype(int)
        changes = differs_from_previous(values)
        yield name, times_ns[changes], values[changes]
