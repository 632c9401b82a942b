"""The description in a perf.data file: its events, its build-ids and the machine that it was made on."""

import os
import struct
from dataclasses import dataclass, field
from enum import IntEnum
from typing import BinaryIO

from perflat.record.perf_data.events import Event
from perflat.record.perf_data.refusals import damaged, unsupported
from perflat.text import decode_name

MAX_EVENTS = 4096
MAX_SECTION_BYTES = 64 << 20

_FILE_HEADER = struct.Struct("<8sQQQQQQ16x32s")  # Magic, own size, attr size, two sections, feature bits.
_SECTION = struct.Struct("<QQ")
_BUILD_ID_ENTRY = struct.Struct("<4xHHi20sB3x")  # Misc, entry size, pid, id, id size. The path follows.
_PIPE_HEADER_BYTES = 16
_MISC_HAS_BUILD_ID_SIZE = 1 << 15
_UPDATE_OF_NAME = 2


class Feature(IntEnum):
    BUILD_ID = 2
    HOSTNAME = 3
    OS_RELEASE = 4
    ARCH = 6
    CPU_COUNTS = 7
    COMMAND_LINE = 11
    EVENT_NAMES = 12
    AUXTRACE = 18
    STAT = 19
    DIRECTORY = 24
    COMPRESSED = 27


class RecordType(IntEnum):
    """The records that perf adds to the kernel's."""

    ATTRIBUTES = 64
    TRACING_DATA = 66
    BUILD_ID = 67
    AUXTRACE = 71
    THREAD_MAP = 73
    STAT = 76
    EVENT_UPDATE = 78
    FEATURE = 80
    COMPRESSED = 81
    COMPRESSED2 = 83


_REFUSED_FEATURES = {Feature.AUXTRACE: "hardware trace", Feature.STAT: "counts"}


@dataclass
class Header:
    events: list[Event]
    data_offset: int
    data_bytes: int
    is_whole: bool  # perf writes the data's size and the features last. Without them, the rest is empty.
    is_piped: bool = False  # Then the description comes as records, for `read_description`.
    is_compressed: bool = False
    is_directory: bool = False
    build_ids: dict[bytes, bytes] = field(default_factory=dict)  # By path.
    host: str = ""
    kernel: str = ""
    machine: str = ""
    possible_cpus: int = 0
    online_cpus: int = 0
    perf_command: list[str] = field(default_factory=list)


class _Fields:
    """Reads a section from front to back. Raises struct.error at its end."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def __bool__(self) -> bool:
        return self._offset < len(self._data)

    def take(self, size_bytes: int) -> bytes:
        if not 0 <= size_bytes <= len(self._data) - self._offset:
            raise struct.error
        self._offset += size_bytes
        return self._data[self._offset - size_bytes : self._offset]

    def number(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def string(self) -> str:
        return _text(self.take(self.number()))


def _text(padded: bytes) -> str:
    return decode_name(padded.partition(b"\0")[0])


def read_header(file: BinaryIO, name: str) -> Header:
    start, file_bytes = file.read(_FILE_HEADER.size), os.fstat(file.fileno()).st_size
    if variant := {b"2ELIFREP": "big-endian", b"PERFFILE": "version 1"}.get(start[:8]):
        raise unsupported(name, variant)
    if int.from_bytes(start[8:16], "little") == _PIPE_HEADER_BYTES:
        return Header([], _PIPE_HEADER_BYTES, file_bytes - _PIPE_HEADER_BYTES, is_whole=True, is_piped=True)
    try:
        _, _, event_bytes, events_offset, events_bytes, data_offset, data_bytes, bits = _FILE_HEADER.unpack(start)
        features = [bit for bit in range(8 * len(bits)) if bits[bit // 8] >> bit % 8 & 1]
        for feature, variant in _REFUSED_FEATURES.items():
            if feature in features:
                raise unsupported(name, variant)
        events = _read_events(file, event_bytes, events_offset, events_bytes)
    except struct.error:
        raise damaged(name, "its list of events is cut off or malformed") from None

    available_bytes = file_bytes - data_offset
    if available_bytes <= 0:
        raise damaged(name, "it ends before its first record")
    header = Header(events, data_offset, data_bytes, is_whole=0 < data_bytes <= available_bytes)
    header.is_compressed, header.is_directory = Feature.COMPRESSED in features, Feature.DIRECTORY in features
    if not header.is_whole:
        header.data_bytes = available_bytes
        return header
    for position, number in enumerate(features):
        if number not in list(Feature):
            continue
        try:
            place = _read_section(file, data_offset + data_bytes + position * _SECTION.size, _SECTION.size)
            _read_feature(header, number, _Fields(_read_section(file, *_SECTION.unpack(place))))
        except struct.error:
            header.is_whole = False
    return header


def read_description(header: Header, record_type: int, record: bytes, name: str) -> None:
    """Takes in one of the records that stand for the header in pipe mode."""
    body = record[8:]
    try:
        match record_type:
            case RecordType.ATTRIBUTES:
                if len(header.events) == MAX_EVENTS:
                    raise damaged(name, f"it has more than {MAX_EVENTS:,} events")
                (attribute_bytes,) = struct.unpack_from("<I", body, 4)
                header.events.append(Event.parse(body[:attribute_bytes], body[attribute_bytes:]))
            case RecordType.FEATURE:
                (number,) = struct.unpack_from("<Q", body)
                _read_feature(header, number, _Fields(body[8:]))
            case RecordType.BUILD_ID:
                _read_feature(header, Feature.BUILD_ID, _Fields(record))
            case RecordType.EVENT_UPDATE:
                update, event_id = struct.unpack_from("<QQ", body)
                for event in header.events if update == _UPDATE_OF_NAME else []:
                    if event.ids[:1] == [event_id]:
                        event.name = _text(body[16:]) or event.name
    except struct.error:
        header.is_whole = False


def _read_section(file: BinaryIO, offset: int, size_bytes: int) -> bytes:
    if size_bytes > MAX_SECTION_BYTES or offset + size_bytes > os.fstat(file.fileno()).st_size:
        raise struct.error
    file.seek(offset)
    return file.read(size_bytes)


def _read_events(file: BinaryIO, event_bytes: int, offset: int, size_bytes: int) -> list[Event]:
    if event_bytes <= _SECTION.size or not 0 < size_bytes // event_bytes <= MAX_EVENTS:
        raise struct.error
    entries, events = _Fields(_read_section(file, offset, size_bytes)), []
    spare_id_bytes = MAX_SECTION_BYTES
    while entries:
        attributes = entries.take(event_bytes - _SECTION.size)
        ids = _read_section(file, *_SECTION.unpack(entries.take(_SECTION.size)))
        if (spare_id_bytes := spare_id_bytes - len(ids)) < 0:
            raise struct.error
        events.append(Event.parse(attributes, ids))
    return events


def _read_feature(header: Header, feature: int, fields: _Fields) -> None:
    match feature:
        case Feature.HOSTNAME:
            header.host = fields.string()
        case Feature.OS_RELEASE:
            header.kernel = fields.string()
        case Feature.ARCH:
            header.machine = fields.string()
        case Feature.CPU_COUNTS:
            header.possible_cpus, header.online_cpus = fields.number(), fields.number()
        case Feature.COMMAND_LINE:
            header.perf_command = [fields.string() for _ in range(fields.number())]
        case Feature.EVENT_NAMES:
            count, attribute_bytes = fields.number(), fields.number()
            for event in header.events[:count]:
                fields.take(attribute_bytes)
                id_count = fields.number()
                event.name = fields.string() or event.name
                fields.take(8 * id_count)
        case Feature.BUILD_ID:
            while fields:
                misc, entry_bytes, _, build_id, id_bytes = _BUILD_ID_ENTRY.unpack(fields.take(_BUILD_ID_ENTRY.size))
                path = fields.take(entry_bytes - _BUILD_ID_ENTRY.size).partition(b"\0")[0]
                header.build_ids[path] = build_id[:id_bytes] if misc & _MISC_HAS_BUILD_ID_SIZE else build_id
