"""The header of a perf.data file: its events, its build-ids and the machine that it was made on."""

import os
import struct
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from typing import BinaryIO

from perflat.errors import PerflatError
from perflat.text import decode_name

MAX_EVENTS = 4096
MAX_SECTION_BYTES = 64 << 20

_FILE_HEADER = struct.Struct("<8sQQQQQQ16x32s")  # Magic, own size, attr size, two sections, feature bits.
_SECTION = struct.Struct("<QQ")
_ATTRIBUTES = struct.Struct("<I4xQQQQQ24xQQ")
_BUILD_ID_ENTRY = struct.Struct("<4xHHi20sB3x")  # Misc, entry size, pid, id, id size. The path follows.
_PIPE_HEADER_BYTES = 16
_MISC_HAS_BUILD_ID_SIZE = 1 << 15

_VARIANTS = {
    "pipe": ("was written in pipe mode", "Record to a file, with -o FILE"),
    "directory": ("is in the directory format of `perf record --threads`", "Record without --threads"),
    "compressed": ("is compressed", "Record without -z"),
    "big-endian": ("is from a big-endian machine", "perflat reads little-endian x86-64 and AArch64 files"),
    "version 1": ("has the old format PERFFILE", "Record it again with a newer perf"),
    "hardware trace": ("holds a hardware trace (AUX area), such as Intel PT", "Record with -e cpu-clock"),
    "counts": ("holds the counts of `perf stat record`, and no samples", "Use `perf record --latency`"),
    "system-wide": (
        "is a system-wide recording (-a or -C), and latency is defined for one program",
        "Record with `perf record --switch-events -- COMMAND`, or with -p PID",
    ),
    "overwrite": ("was recorded with --overwrite, so it lacks its beginning", "Record without it"),
    "lbr": ("has LBR call graphs", "Record with --call-graph dwarf, or with -g"),
    "deferred": ("has deferred call graphs", "Record with --call-graph dwarf, or with fp but not defer"),
    "group read": ("samples a group through its leader (:S)", "Record without that modifier"),
    "untimed": ("lacks timestamps or thread ids", "Record with -T, and without --per-thread"),
}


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


_UNSUPPORTED_FEATURES = {
    Feature.DIRECTORY: "directory",
    Feature.COMPRESSED: "compressed",
    Feature.AUXTRACE: "hardware trace",
    Feature.STAT: "counts",
}


class EventFlag(IntFlag):
    FREQUENCY = 1 << 10
    SAMPLE_ID_ALL = 1 << 18
    CONTEXT_SWITCH = 1 << 26
    WRITE_BACKWARD = 1 << 27
    DEFER_CALLCHAIN = 1 << 38


@dataclass(eq=False)
class Event:
    """The fields of a perf_event_attr that conversion needs."""

    type: int
    config: int
    period_or_frequency: int
    sample_type: int
    read_format: int
    flags: int
    branch_sample_type: int
    sample_regs_user: int
    ids: list[int] = field(default_factory=list)
    name: str = ""


@dataclass
class Header:
    events: list[Event]
    data_offset: int
    data_bytes: int
    is_whole: bool  # perf writes the data's size and the features last. Without them, the rest is empty.
    build_ids: dict[bytes, bytes] = field(default_factory=dict)  # By path.
    host: str = ""
    kernel: str = ""
    machine: str = ""
    possible_cpus: int = 0
    online_cpus: int = 0
    perf_command: list[str] = field(default_factory=list)


def unsupported(name: str, variant: str) -> PerflatError:
    what, remedy = _VARIANTS[variant]
    return PerflatError(f"{name} {what}, which perflat does not read. {remedy}.")


def damaged(name: str, cause: str) -> PerflatError:
    return PerflatError(f"{name} is a damaged perf.data file: {cause}. Record it again.")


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
        return decode_name(self.take(self.number()).partition(b"\0")[0])


def read_header(file: BinaryIO, name: str) -> Header:
    start = file.read(_FILE_HEADER.size)
    if variant := {b"2ELIFREP": "big-endian", b"PERFFILE": "version 1"}.get(start[:8]):
        raise unsupported(name, variant)
    if int.from_bytes(start[8:16], "little") == _PIPE_HEADER_BYTES:
        raise unsupported(name, "pipe")
    try:
        _, _, event_bytes, events_offset, events_bytes, data_offset, data_bytes, bits = _FILE_HEADER.unpack(start)
        features = [bit for bit in range(8 * len(bits)) if bits[bit // 8] >> bit % 8 & 1]
        for feature, variant in _UNSUPPORTED_FEATURES.items():
            if feature in features:
                raise unsupported(name, variant)
        events = _read_events(file, event_bytes, events_offset, events_bytes)
    except struct.error:
        raise damaged(name, "its list of events is cut off or malformed") from None

    available_bytes = os.fstat(file.fileno()).st_size - data_offset
    if available_bytes <= 0:
        raise damaged(name, "it ends before its first record")
    if not 0 < data_bytes <= available_bytes:
        return Header(events, data_offset, available_bytes, is_whole=False)
    header = Header(events, data_offset, data_bytes, is_whole=True)
    for position, number in enumerate(features):
        if number not in list(Feature):
            continue
        try:
            place = _read_section(file, data_offset + data_bytes + position * _SECTION.size, _SECTION.size)
            _read_feature(header, Feature(number), _Fields(_read_section(file, *_SECTION.unpack(place))))
        except struct.error:
            header.is_whole = False
    return header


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
        attributes = entries.take(event_bytes - _SECTION.size).ljust(_ATTRIBUTES.size, b"\0")
        ids = _read_section(file, *_SECTION.unpack(entries.take(_SECTION.size)))
        if (spare_id_bytes := spare_id_bytes - len(ids)) < 0:
            raise struct.error
        events.append(Event(*_ATTRIBUTES.unpack_from(attributes)))
        events[-1].ids = [number for (number,) in struct.iter_unpack("<Q", ids)]
    return events


def _read_feature(header: Header, feature: Feature, fields: _Fields) -> None:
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
                event.name = fields.string()
                fields.take(8 * id_count)
        case Feature.BUILD_ID:
            while fields:
                misc, entry_bytes, _, build_id, id_bytes = _BUILD_ID_ENTRY.unpack(fields.take(_BUILD_ID_ENTRY.size))
                path = fields.take(entry_bytes - _BUILD_ID_ENTRY.size).partition(b"\0")[0]
                header.build_ids[path] = build_id[:id_bytes] if misc & _MISC_HAS_BUILD_ID_SIZE else build_id
