"""The two encodings of a trace that Perfetto reads. Both take the same calls."""

import itertools
import json
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

from perflat.export.wire import double, integer, message, text, varint


class Event(NamedTuple):
    time_ns: int
    name: str | None  # None ends the innermost open slice.
    arguments: Iterable[tuple[str, float]]


class ProtobufTrace:
    """Perfetto's own format. Field numbers are those of perfetto_trace.proto."""

    _BEGIN, _END, _COUNTER = 1, 2, 4
    _STATE_CLEARED, _NEEDS_STATE = 1, 2

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._uuids = itertools.count(1)
        self._process_tracks: dict[int, int] = {}
        self._thread_tracks: dict[tuple[int, int], int] = {}
        self._name_fields: dict[str, bytes] = {}
        self._sequence = integer(10, 1) + integer(13, self._NEEDS_STATE)
        file.write(message(1, integer(10, 1), integer(13, self._STATE_CLEARED)))

    def _packet(self, *fields: bytes) -> None:
        self._file.write(message(1, self._sequence, *fields))

    def _track(self, *fields: bytes) -> int:
        uuid = next(self._uuids)
        self._packet(message(60, integer(1, uuid), *fields))
        return uuid

    def _interned(self, name: str) -> bytes:
        if name not in self._name_fields:
            number = len(self._name_fields) + 1
            self._packet(message(12, message(2, integer(1, number), text(2, name))))
            self._name_fields[name] = integer(10, number)
        return self._name_fields[name]

    def process(self, pid: int, name: str) -> None:
        self._process_tracks[pid] = self._track(message(3, integer(1, pid), text(6, name)))

    def thread(self, pid: int, tid: int, name: str) -> None:
        self._thread_tracks[pid, tid] = self._track(message(4, integer(1, pid), integer(2, tid), text(5, name)))

    def slices(self, pid: int, tid: int, title: str, events: Iterable[Event]) -> None:
        track = integer(11, self._track(text(2, title), integer(5, self._thread_tracks[pid, tid])))
        begin, end = integer(9, self._BEGIN) + track, message(11, integer(9, self._END), track)
        timestamp_tag = integer(8, 0)[:-1]
        for time_ns, name, arguments in events:
            if name is None:
                self._packet(timestamp_tag, varint(time_ns), end)
            else:
                notes = [message(4, text(10, key), double(5, value)) for key, value in arguments]
                self._packet(timestamp_tag, varint(time_ns), message(11, begin, self._interned(name), *notes))

    def counter(self, pid: int, title: str, points: Iterable[tuple[int, int]]) -> None:
        track = integer(11, self._track(text(2, title), integer(5, self._process_tracks[pid]), message(8)))
        for time_ns, value in points:
            self._packet(integer(8, time_ns), message(11, integer(9, self._COUNTER), track, integer(30, value)))

    def finish(self) -> None:
        """A trace is only its packets."""


class JsonTrace:
    """The Trace Event format, which older viewers read too. It has one track per thread, so each of ours
    becomes a thread of its own."""

    _FIRST_MADE_UP_TID = 1 << 30

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tids = itertools.count(self._FIRST_MADE_UP_TID)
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

    def slices(self, pid: int, tid: int, title: str, events: Iterable[Event]) -> None:
        place = {"pid": pid, "tid": next(self._tids)}
        self._event(
            ph="M", name="thread_name", args={"name": f"{self._thread_names[pid, tid]} {tid}: {title}"}, **place
        )
        for time_ns, name, arguments in events:
            if name is None:
                self._event(ph="E", ts=time_ns / 1000, **place)
            else:
                self._event(ph="B", ts=time_ns / 1000, name=name, cat=title, args=dict(arguments), **place)

    def counter(self, pid: int, title: str, points: Iterable[tuple[int, int]]) -> None:
        for time_ns, value in points:
            self._event(ph="C", ts=time_ns / 1000, name=title, pid=pid, args={"value": value})

    def finish(self) -> None:
        self._file.write(b"\n]}\n")
