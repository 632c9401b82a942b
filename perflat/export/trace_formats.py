"""The two encodings of a trace that Perfetto reads. Both take the same calls."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from perflat.analysis.core.columns import Floats, Ints
from perflat.export.wire import double_rows, integer, integer_rows, message, message_rows, text

BATCH_EVENTS = 1 << 14
END = -1  # In place of a name, it ends the innermost open slice.


class Events(NamedTuple):
    """Some of a track's events, in order."""

    time_ns: Ints
    name: Ints  # An index of `names`, or END.
    names: Sequence[str]
    arguments: dict[str, Floats]


class ProtobufTrace:
    """Perfetto's own format. Field numbers are those of perfetto_trace.proto."""

    _BEGIN, _END, _COUNTER = 1, 2, 4
    _EVENT_NAMES, _ARGUMENT_NAMES = 2, 3
    _STATE_CLEARED, _NEEDS_STATE = 1, 2

    def __init__(self, file: BinaryIO) -> None:
        self.slice_count = 0
        self._file = file
        self._uuids = itertools.count(1)
        self._counter_tracks: dict[tuple[int, str], int] = {}
        self._process_tracks: dict[int, int] = {}
        self._thread_tracks: dict[tuple[int, int], int] = {}
        self._name_ids: dict[tuple[int, str], int] = {}
        self._sequence = integer(10, 1) + integer(13, self._NEEDS_STATE)
        file.write(message(1, integer(10, 1), integer(13, self._STATE_CLEARED)))

    def _packet(self, *fields: bytes) -> None:
        self._file.write(message(1, self._sequence, *fields))

    def _track(self, *fields: bytes) -> int:
        uuid = next(self._uuids)
        self._packet(message(60, integer(1, uuid), *fields))
        return uuid

    def _interned(self, sort: int, name: str) -> int:
        if (sort, name) not in self._name_ids:
            number = self._name_ids[sort, name] = len(self._name_ids) + 1
            self._packet(message(12, message(sort, integer(1, number), text(2, name))))
        return self._name_ids[sort, name]

    def process(self, pid: int, name: str) -> None:
        self._process_tracks[pid] = self._track(message(3, integer(1, pid), text(6, name)))

    def thread(self, pid: int, tid: int, name: str) -> None:
        self._thread_tracks[pid, tid] = self._track(message(4, integer(1, pid), integer(2, tid), text(5, name)))

    def track(self, pid: int, tid: int, title: str) -> int:
        return self._track(text(2, title), integer(5, self._thread_tracks[pid, tid]))

    def slices(self, track: int, events: Events) -> None:
        self.slice_count += int(np.sum(events.name != END))
        self._file.write(self._slice_packets(integer(11, track), events))

    def _slice_packets(self, track: bytes, events: Events) -> bytes:
        is_begin, times = events.name != END, integer_rows(8, events.time_ns)
        names, name = np.unique(events.name[is_begin], return_inverse=True)
        name_ids = np.array([self._interned(self._EVENT_NAMES, events.names[each]) for each in names.tolist()], int)
        notes = [
            message_rows(4, integer(1, self._interned(self._ARGUMENT_NAMES, key)), double_rows(5, values[is_begin]))
            for key, values in events.arguments.items()
        ]
        begin = message_rows(11, integer(9, self._BEGIN), track, integer_rows(10, name_ids[name]), *notes)
        begins = message_rows(1, self._sequence, times[is_begin], begin)
        ends = message_rows(1, self._sequence, times[~is_begin], message(11, integer(9, self._END), track))
        # An end is the shorter packet, and the rest of its row is left out.
        packets, is_kept = (np.ones((len(is_begin), begins.shape[1]), dtype) for dtype in (np.uint8, bool))
        packets[is_begin], packets[~is_begin, : ends.shape[1]] = begins, ends
        is_kept[~is_begin, ends.shape[1] :] = False
        return packets[is_kept].tobytes()

    def counter(self, pid: int, title: str, times_ns: Ints, values: Ints) -> None:
        if (pid, title) not in self._counter_tracks:
            parent = integer(5, self._process_tracks[pid])
            self._counter_tracks[pid, title] = self._track(text(2, title), parent, message(8))
        track = integer(11, self._counter_tracks[pid, title])
        for first in range(0, len(values), BATCH_EVENTS):
            rows = slice(first, first + BATCH_EVENTS)
            event = message_rows(11, integer(9, self._COUNTER), track, integer_rows(30, values[rows]))
            self._file.write(message_rows(1, self._sequence, integer_rows(8, times_ns[rows]), event).tobytes())

    def finish(self) -> None:
        """A trace is only its packets."""


class JsonTrace:
    """The Trace Event format, which older viewers read too. It has one track per thread, so each of ours
    becomes a thread of its own."""

    _FIRST_MADE_UP_TID = 1 << 30

    def __init__(self, file: BinaryIO) -> None:
        self.slice_count = 0
        self._file = file
        self._tracks: dict[int, tuple[int, str]] = {}  # By the made-up tid, the pid and the title.
        self._thread_names: dict[tuple[int, int], str] = {}
        self._separator = ""
        file.write(b'{"displayTimeUnit":"ms","traceEvents":[\n')

    def _event(self, **fields: Any) -> None:
        # Perfetto does not join the escaped halves of a character beyond U+FFFF.
        event = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
        self._file.write((self._separator + event).encode("utf-8", "replace"))
        self._separator = ",\n"

    def process(self, pid: int, name: str) -> None:
        self._event(ph="M", name="process_name", pid=pid, args={"name": name})

    def thread(self, pid: int, tid: int, name: str) -> None:
        self._thread_names[pid, tid] = name

    def track(self, pid: int, tid: int, title: str) -> int:
        track = self._FIRST_MADE_UP_TID + len(self._tracks)
        self._tracks[track] = pid, title
        name = f"{self._thread_names[pid, tid]} {tid}: {title}"
        self._event(ph="M", name="thread_name", args={"name": name}, pid=pid, tid=track)
        return track

    def slices(self, track: int, events: Events) -> None:
        self.slice_count += int(np.sum(events.name != END))
        pid, title = self._tracks[track]
        place, columns = {"pid": pid, "tid": track}, (events.time_ns, events.name, *events.arguments.values())
        for time_ns, name, *values in zip(*(column.tolist() for column in columns), strict=True):
            if name == END:
                self._event(ph="E", ts=time_ns / 1000, **place)
            else:
                arguments = dict(zip(events.arguments, values, strict=True))
                self._event(ph="B", ts=time_ns / 1000, name=events.names[name], cat=title, args=arguments, **place)

    def counter(self, pid: int, title: str, times_ns: Ints, values: Ints) -> None:
        for time_ns, value in zip(times_ns.tolist(), values.tolist(), strict=True):
            self._event(ph="C", ts=time_ns / 1000, name=title, pid=pid, args={"value": value})

    def finish(self) -> None:
        self._file.write(b"\n]}\n")


Trace = JsonTrace | ProtobufTrace
