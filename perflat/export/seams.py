"""Writes a layer's slices window by window, and joins those that the windows' edges have cut.

A reader sorts events by time, and keeps the file's order among equal times. Windows come the latest first, so what
begins with a window is held back until the ends of the window before have been written. An end and a beginning of the
same slice then cancel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import Window
from perflat.export.trace_formats import BATCH_EVENTS, END, Events, Trace
from perflat.export.tracks import Layer, nested_tracks


class _Held(NamedTuple):
    """A track's events at the start of a window."""

    events: Events
    continued_count: int  # So many of the first begin slices that may be older.


class LayerWriter:
    def __init__(self, trace: Trace, new_track: Callable[[int, int], int], first_ns: int, origin_ns: int) -> None:
        """`new_track` takes a thread, and the number of its track. No window starts before `first_ns`."""
        self._trace, self._new_track, self._first_ns, self._origin_ns = trace, new_track, first_ns, origin_ns
        self._tracks: dict[tuple[int, int], int] = {}
        self._held: dict[int, _Held] = {}

    def add(self, layer: Layer, window: Window) -> None:
        held, self._held, slices = self._held, {}, layer.slices
        for thread, number, events in nested_tracks(slices):
            if (thread, number) not in self._tracks:
                self._tracks[thread, number] = self._new_track(thread, number)
            track = self._tracks[thread, number]
            if track in held:
                events, held[track] = self._joined(layer, events, held[track])
            head_count = 0
            if window.start_ns > self._first_ns:
                head_count = int(np.searchsorted(_times_ns(layer, events), window.start_ns, "right"))
            if head_count:
                head = events[:head_count]
                is_continued = (head >= 0) & layer.may_be_older(np.maximum(head, 0))
                self._held[track] = _Held(self._events(layer, head), int(np.append(is_continued, False).argmin()))
            for first in range(head_count, len(events), BATCH_EVENTS):
                self._trace.slices(track, self._events(layer, events[first : first + BATCH_EVENTS]))
        self._write(held)

    def finish(self) -> None:
        self._write(self._held)

    def _write(self, held: dict[int, _Held]) -> None:
        for track, (events, _) in held.items():
            if len(events.name):
                self._trace.slices(track, events)

    def _joined(self, layer: Layer, events: Ints, held: _Held) -> tuple[Ints, _Held]:
        """Both without the events that cancel. The earlier piece of a slice gets the later one's weights."""
        later, count = held.events, 0
        for event in events[::-1][: held.continued_count].tolist():
            if event >= 0 or layer.slices.end_ns[~event] - self._origin_ns != later.time_ns[count]:
                break
            if layer.names[layer.slices.name[~event]] != later.names[later.name[count]]:
                break
            for key, values in layer.arguments.items():
                values[~event] += later.arguments[key][count]
            count += 1
        arguments = {key: values[count:] for key, values in later.arguments.items()}
        rest = Events(later.time_ns[count:], later.name[count:], later.names, arguments)
        return events[: len(events) - count], _Held(rest, 0)

    def _events(self, layer: Layer, events: Ints) -> Events:
        row = np.where(events >= 0, events, ~events)
        name = np.where(events >= 0, layer.slices.name[row].astype(int), END)
        arguments = {key: values[row] for key, values in layer.arguments.items()}
        return Events(_times_ns(layer, events) - self._origin_ns, name, layer.names, arguments)


def _times_ns(layer: Layer, events: Ints) -> Ints:
    row = np.where(events >= 0, events, ~events)
    return np.where(events >= 0, layer.slices.start_ns[row], layer.slices.end_ns[row])
