"""A trace for Perfetto: each thread's states, stacks, regions and operators, GPU streams, and counters of CPUs."""

import itertools
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from perflat.analysis.compare.ranks import rank_titles
from perflat.analysis.core.columns import Ints
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.operator_calls import read_operators
from perflat.analysis.marks.region_calls import read_regions
from perflat.analysis.query.rows import has_critical_time
from perflat.export.trace_formats import BATCH_EVENTS, Events, JsonTrace, ProtobufTrace
from perflat.export.tracks import (
    MAX_STACK_SLICES,
    Layer,
    call_layer,
    counters,
    kernel_layer,
    nested_tracks,
    path_layer,
    stack_layer,
    state_layer,
)

# Above every id that Linux gives out.
_FIRST_SPARE_ID = 1 << 22

_Trace = JsonTrace | ProtobufTrace


class _Ids:
    """Keeps process and thread ids as they are, unless an earlier recording has used them."""

    def __init__(self) -> None:
        self._given: dict[tuple[int, int], int] = {}
        self._taken: set[int] = set()
        self._spare = itertools.count(_FIRST_SPARE_ID)

    def of(self, recording: int, original: int) -> int:
        if (recording, original) not in self._given:
            self._given[recording, original] = next(self._spare) if original in self._taken else original
            self._taken.add(original)
        return self._given[recording, original]


def _origins_ns(profiles: Sequence[Profile]) -> list[int]:
    """Recordings of one host share a clock. Each host's time starts with its earliest recording."""
    hosts = [str(profile.recording.meta.get("host")) for profile in profiles]
    earliest: dict[str, int] = {}
    for host, profile in zip(hosts, profiles, strict=True):
        earliest[host] = min(earliest.get(host, profile.start_ns), profile.start_ns)
    return [earliest[host] for host in hosts]


def _write_layer(trace: _Trace, layer: Layer, places: Sequence[tuple[int, int]], origin_ns: int) -> None:
    slices = layer.slices

    def events(rows: Ints) -> Iterator[Events]:
        for first in range(0, len(rows), BATCH_EVENTS):
            row = rows[first : first + BATCH_EVENTS]
            begins, row = row >= 0, np.where(row >= 0, row, ~row)
            times_ns = np.where(begins, slices.start_ns[row], slices.end_ns[row]) - origin_ns
            arguments = {key: values[row] for key, values in layer.arguments.items()}
            yield Events(times_ns, np.where(begins, slices.name[row].astype(int), -1), layer.names, arguments)

    for thread, number, rows in nested_tracks(slices):
        trace.slices(*places[thread], f"{layer.title} {number + 1}" if number else layer.title, events(rows))


def _layers(profile: Profile, omissions: list[str]) -> Iterator[Layer]:
    yield state_layer(profile)
    if has_critical_time(profile):
        yield path_layer(profile)
    stacks, dropped_ns = stack_layer(profile)
    if dropped_ns:
        omissions.append(
            f"The trace keeps {MAX_STACK_SLICES:,} frames of stacks, and leaves out those that lasted "
            f"{dropped_ns / 1e6:.3f} ms or less. Export a shorter --time to keep them all."
        )
    yield stacks
    yield kernel_layer(profile)
    for title, calls in (("regions", read_regions(profile)), ("operators", read_operators(profile))):
        layer = call_layer(title, calls.axis, calls.nest, calls.name)
        is_known = layer.slices.thread < len(profile.threads)
        if not is_known.all():
            omissions.append(f"{np.sum(~is_known):,} calls of {title} are left out: their threads were not recorded.")
            layer.slices = layer.slices.take(is_known)
        yield layer


def write(profiles: Sequence[Profile], file: BinaryIO, as_json: bool) -> list[str]:
    """Returns what was left out."""
    trace: _Trace = JsonTrace(file) if as_json else ProtobufTrace(file)
    ids, omissions = _Ids(), list[str]()
    recordings = zip(profiles, rank_titles(profiles), _origins_ns(profiles), strict=True)
    for number, (profile, rank, origin_ns) in enumerate(recordings):
        threads = zip(profile.threads.pid.tolist(), profile.threads.tid.tolist(), strict=True)
        places = [(ids.of(number, pid), ids.of(number, tid)) for pid, tid in threads]
        titles = dict(zip(places, profile.thread_titles, strict=True))
        for pid in dict.fromkeys(pid for pid, _ in places):
            name = titles.get((pid, pid), "process")
            trace.process(pid, f"{rank}: {name}" if len(profiles) > 1 else name)
        for place, title in titles.items():
            trace.thread(*place, title)
        for layer in _layers(profile, omissions):
            _write_layer(trace, layer, places, origin_ns)
        for title, times_ns, values in counters(profile):
            trace.counter(places[0][0], title, times_ns - origin_ns, values)
    trace.finish()
    return omissions
