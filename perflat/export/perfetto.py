"""A trace for Perfetto: each thread's states, stacks, regions and operators, GPU streams, and counters of CPUs."""

import itertools
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import numpy as np

from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.operator_calls import read_operators
from perflat.analysis.marks.region_calls import read_regions
from perflat.analysis.query.rows import has_critical_time
from perflat.export.job import Job, Rank
from perflat.export.seams import LayerWriter
from perflat.export.trace_formats import JsonTrace, ProtobufTrace, Trace
from perflat.export.tracks import Layer, call_layer, counters, kernel_layer, path_layer, stack_layer, state_layer

KEYS = ("region", "op")
MAX_STACK_SLICES = 2_000_000
MANY_SLICES = 10_000_000
# Above every id that Linux gives out.
_FIRST_SPARE_ID = 1 << 22


class _Ids:
    """Keeps process and thread ids as they are, unless an earlier recording has used them."""

    def __init__(self) -> None:
        self._given: dict[int, int] = {}
        self._taken: set[int] = set()
        self._spare = itertools.count(_FIRST_SPARE_ID)

    def next_recording(self) -> None:
        self._given.clear()

    def of(self, original: int) -> int:
        if original not in self._given:
            self._given[original] = next(self._spare) if original in self._taken else original
            self._taken.add(original)
        return self._given[original]


class _Threads:
    """Each is declared in the last window of its life, which knows its title."""

    def __init__(self, trace: Trace, ids: _Ids, prefix: str) -> None:
        self._trace, self._ids, self._prefix = trace, ids, prefix
        self._places: list[tuple[int, int]] = []
        self._undeclared: dict[tuple[int, int], str] = {}

    @property
    def first_pid(self) -> int:
        return self._places[0][0]

    def next_window(self, profile: Profile) -> None:
        if not self._places:
            threads = zip(profile.threads.pid.tolist(), profile.threads.tid.tolist(), strict=True)
            self._places = [(self._ids.of(pid), self._ids.of(tid)) for pid, tid in threads]
            self._undeclared = dict(zip(self._places, profile.thread_titles, strict=True))
            for pid in dict.fromkeys(pid for pid, _ in self._places):
                self._trace.process(pid, self._prefix + self._undeclared.get((pid, pid), "process"))
        for thread in np.flatnonzero(np.bincount(profile.timeline.thread))[::-1].tolist():
            if self._places[thread] in self._undeclared:
                self._undeclared[self._places[thread]] = profile.thread_titles[thread]
                self._declare(self._places[thread])

    def new_track(self, title: str, thread: int, number: int) -> int:
        self._declare(self._places[thread])
        return self._trace.track(*self._places[thread], f"{title} {number + 1}" if number else title)

    def finish(self) -> None:
        for place in list(self._undeclared):
            self._declare(place)

    def _declare(self, place: tuple[int, int]) -> None:
        if place in self._undeclared:
            self._trace.thread(*place, self._undeclared.pop(place))


class _Layers:
    """Makes those of each window, and keeps count of what they leave out."""

    def __init__(self, rank: Rank) -> None:
        self._first_ns, self._windows_left = rank.span.start_ns, rank.window_count
        self._stack_slices_left = MAX_STACK_SLICES
        self._dropped_ns, self._strays = 0, Counter[str]()

    def of(self, profile: Profile) -> Iterator[Layer]:
        yield state_layer(profile)
        if has_critical_time(profile):
            yield path_layer(profile)
        stacks, dropped_ns = stack_layer(profile, self._stack_slices_left // self._windows_left)
        self._dropped_ns = max(self._dropped_ns, dropped_ns)
        self._stack_slices_left -= len(stacks.slices)
        self._windows_left -= 1
        yield stacks
        yield kernel_layer(profile)
        for title, calls in (("regions", read_regions(profile.whole)), ("operators", read_operators(profile.whole))):
            layer = call_layer(title, calls, Window(profile.start_ns, profile.end_ns))
            is_known = layer.slices.thread < len(profile.threads)
            is_counted_earlier = layer.may_be_older(np.flatnonzero(~is_known)) & (profile.start_ns > self._first_ns)
            self._strays[title] += int(np.sum(~is_counted_earlier))
            yield layer.take(is_known)

    def omissions(self) -> Iterator[str]:
        if self._dropped_ns:
            yield (
                f"The trace keeps {MAX_STACK_SLICES:,} frames of stacks, and leaves out those that lasted "
                f"{self._dropped_ns / 1e6:.3f} ms or less. Export a shorter --time to keep them all."
            )
        for title, count in (+self._strays).items():
            yield f"{count:,} calls of {title} are left out: their threads were not recorded."


def _origins_ns(job: Job) -> list[int]:
    """Recordings of one host share a clock. Each host's time starts with its earliest recording."""
    starts = [(str(rank.recording.meta.get("host")), rank.span.start_ns) for rank in (each() for each in job)]
    earliest_ns = dict(sorted(starts, reverse=True))
    return [earliest_ns[host] for host, _ in starts]


def _write_rank(trace: Trace, ids: _Ids, rank: Rank, origin_ns: int | None) -> Iterator[str]:
    """A rank without an origin is the only one. Returns what was left out."""
    threads = _Threads(trace, ids, "" if origin_ns is None else f"{rank.title}: ")
    origin_ns = rank.span.start_ns if origin_ns is None else origin_ns
    layers, writers, later_start_ns = _Layers(rank), dict[str, LayerWriter](), -1
    for profile in rank.windows:
        threads.next_window(profile)
        for layer in layers.of(profile):
            if layer.title not in writers:
                new_track = partial(threads.new_track, layer.title)
                writers[layer.title] = LayerWriter(trace, new_track, rank.span.start_ns, origin_ns)
            writers[layer.title].add(layer, Window(profile.start_ns, profile.end_ns))
        for title, times_ns, values in counters(profile):
            is_own = times_ns != later_start_ns
            trace.counter(threads.first_pid, title, times_ns[is_own] - origin_ns, values[is_own])
        later_start_ns = profile.start_ns
        del profile
    for writer in writers.values():
        writer.finish()
    threads.finish()
    return layers.omissions()


def write(job: Job, file: BinaryIO, as_json: bool) -> list[str]:
    """Returns warnings."""
    trace: Trace = JsonTrace(file) if as_json else ProtobufTrace(file)
    ids, warnings = _Ids(), list[str]()
    origins_ns = _origins_ns(job) if len(job) > 1 else [None]
    for open_rank, origin_ns in zip(job, origins_ns, strict=True):
        ids.next_recording()
        warnings += _write_rank(trace, ids, open_rank(), origin_ns)
    trace.finish()
    if trace.slice_count > MANY_SLICES:
        warnings.append(
            f"The trace has {trace.slice_count:,} slices, which may be too many for a browser. "
            "Export a shorter --time, or open it with Perfetto's native trace_processor."
        )
    return warnings
