"""The container: a file header, then checksummed chunks. docs/format.md describes it."""

import functools
import json
import os
import struct
import zlib
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from perflat.errors import PerflatError

MAGIC = b"PERFLAT\0"
FORMAT_VERSION = 2
META_TAG = b"META"
MAX_CHUNK_BYTES = 64 << 20

_FILE_HEADER = struct.Struct("<8sII")
_CHUNK_FIELDS = struct.Struct("<4sHHII")  # Tag, record size, flags, stored bytes, raw bytes.
_CHECKSUM = struct.Struct("<I")
_HEADER_BYTES = _CHUNK_FIELDS.size + _CHECKSUM.size
_TIMES = struct.Struct("<QQ")
_ZLIB_FLAG, _DELTAS_FLAG, _TIMED_FLAG = 1, 2, 4

FILE_HEADER = _FILE_HEADER.pack(MAGIC, FORMAT_VERSION, 0)


@dataclass(frozen=True)
class Chunk:
    tag: bytes
    record_bytes: int  # 0 marks a JSON document.
    payload: bytes
    end_offset: int


class StoredChunk(NamedTuple):
    """One whose checksum is right."""

    tag: bytes
    record_bytes: int
    encoding: int  # Its flags that say how to decode it. 0 for none.
    raw_bytes: int
    times_ns: tuple[int, int] | None
    stored: bytes  # What follows the times.
    end_offset: int

    def decoded(self) -> Chunk | None:
        payload = decode(self.stored, self.encoding, self.record_bytes, self.raw_bytes)
        return None if payload is None else Chunk(self.tag, self.record_bytes, payload, self.end_offset)


class IndexEntry(NamedTuple):
    """What a chunk says of itself ahead of its records. Only reading the chunk checks it."""

    tag: bytes
    offset: int
    raw_bytes: int
    times_ns: tuple[int, int] | None  # The earliest and the latest. Version 1 has none.


@functools.cache
def _time_field_counts() -> dict[bytes, int]:
    """By tag, how many times a record begins with. The modules that define the probes' tables need numpy."""
    from perflat.recording import tables

    known = (table for table in vars(tables).values() if isinstance(table, tables.Table))
    counts = {table.tag: {"time_ns": 1, "start_ns": 2}.get(table.fields[0][0], 0) for table in known}
    return counts | {b"EVNT": 1, b"REQS": 1, b"OPER": 2}


def _packed_times(tag: bytes, record_bytes: int, records: bytes) -> bytes:
    width = 8 * _time_field_counts().get(tag, 0) if record_bytes else 0
    if not 0 < width <= record_bytes or len(records) % record_bytes:
        return b""
    gathered = bytearray(len(records) // record_bytes * width)
    for byte in range(width):
        gathered[byte::width] = records[byte::record_bytes]
    times_ns = memoryview(gathered).cast("Q")
    return _TIMES.pack(min(times_ns), max(times_ns))


def encode_chunks(tag: bytes, record_bytes: int, payload: bytes, compress: bool = False) -> Iterator[bytes]:
    """Frame whole records, in as many chunks as their size needs."""
    step = MAX_CHUNK_BYTES - MAX_CHUNK_BYTES % record_bytes if record_bytes else MAX_CHUNK_BYTES
    if not record_bytes and len(payload) > step:
        raise PerflatError(f"The recording's {tag.decode()} part is over {step >> 20} MiB. Record a shorter run.")
    for offset in range(0, len(payload), step):
        raw = payload[offset : offset + step]
        times = _packed_times(tag, record_bytes, raw)
        stored = times + (zlib.compress(raw, 1) if compress else raw)
        flags = _ZLIB_FLAG * compress | _TIMED_FLAG * bool(times)
        fields = _CHUNK_FIELDS.pack(tag, record_bytes, flags, len(stored), len(raw))
        yield fields + _CHECKSUM.pack(zlib.crc32(stored, zlib.crc32(fields))) + stored


def append_records(fd: int, tag: bytes, record_bytes: int, payload: bytes, compress: bool = False) -> None:
    """Append to a file opened with O_APPEND. One write a chunk keeps two writers from interleaving."""
    for chunk in encode_chunks(tag, record_bytes, payload, compress):
        written = os.write(fd, chunk)
        while written < len(chunk):  # The next write raises the reason, such as a full disk.
            written += os.write(fd, chunk[written:])


def append_document(fd: int, tag: bytes, document: object) -> None:
    payload = json.dumps(document, separators=(",", ":")).encode()
    append_records(fd, tag, 0, payload, compress=len(payload) > 4096)


def check_header(file: BinaryIO, name: str) -> None:
    """Consume the file header, or say why this is no recording that we can read."""
    header = file.read(_FILE_HEADER.size)
    again = "Make a recording with: perflat record -- COMMAND"
    if not header:
        raise PerflatError(f"{name} is empty. {again}")
    if not header.startswith(MAGIC[: len(header)]):
        raise PerflatError(f"{name} is not a perflat recording. {again}")
    if len(header) < _FILE_HEADER.size:
        raise PerflatError(f"{name} is cut off before its first record. {again}")
    _, version, _ = _FILE_HEADER.unpack(header)
    if version > FORMAT_VERSION:
        raise PerflatError(
            f"{name} has the newer format version {version}, and this perflat reads up to "
            f"{FORMAT_VERSION}. Upgrade perflat to open it."
        )
    if version == 0:
        raise PerflatError(f"{name} has a damaged header. {again}")


def read_chunks(file: BinaryIO, tags: Container[bytes] | None = None) -> Iterator[Chunk]:
    """Yield the chunks that follow the header, up to the end of the file or the first damage.

    Given `tags`, it seeks past all other chunks, and so does not notice damage in them.
    """
    for stored in checked_chunks(file, tags):
        if (chunk := stored.decoded()) is None:
            return
        yield chunk


def intact_bytes(file: BinaryIO) -> int:
    """Where the last chunk with a right checksum ends."""
    file.seek(_FILE_HEADER.size)
    return max((chunk.end_offset for chunk in checked_chunks(file)), default=_FILE_HEADER.size)


def read_index(file: BinaryIO) -> Iterator[IndexEntry]:
    """Every chunk that the file has room for, from the headers alone."""
    size, offset = file.seek(0, os.SEEK_END), file.seek(_FILE_HEADER.size)
    while len(head := file.read(_HEADER_BYTES + _TIMES.size)) >= _HEADER_BYTES:
        tag, _, flags, stored_bytes, raw_bytes = _CHUNK_FIELDS.unpack_from(head)
        end_offset = offset + _HEADER_BYTES + stored_bytes
        if end_offset > size or (flags & _TIMED_FLAG and stored_bytes < _TIMES.size):
            return
        yield IndexEntry(tag, offset, raw_bytes, _TIMES.unpack(head[_HEADER_BYTES:]) if flags & _TIMED_FLAG else None)
        offset = file.seek(end_offset)


def checked_chunks(file: BinaryIO, tags: Container[bytes] | None = None) -> Iterator[StoredChunk]:
    """Like `read_chunks`, without decoding."""
    offset = _FILE_HEADER.size
    while len(header := file.read(_HEADER_BYTES)) == _HEADER_BYTES:
        tag, record_bytes, flags, stored_bytes, raw_bytes = _CHUNK_FIELDS.unpack_from(header)
        if max(stored_bytes // 2, raw_bytes) > MAX_CHUNK_BYTES:
            return
        offset += _HEADER_BYTES + stored_bytes
        if tags is not None and tag not in tags:
            file.seek(stored_bytes, os.SEEK_CUR)
            continue
        stored = file.read(stored_bytes)
        (checksum,) = _CHECKSUM.unpack_from(header, _CHUNK_FIELDS.size)
        is_timed = bool(flags & _TIMED_FLAG)
        if zlib.crc32(stored, zlib.crc32(header[: _CHUNK_FIELDS.size])) != checksum:
            return
        if (is_timed and len(stored) < _TIMES.size) or (record_bytes and raw_bytes % record_bytes):
            return
        times_ns, encoding = _TIMES.unpack_from(stored) if is_timed else None, flags & (_ZLIB_FLAG | _DELTAS_FLAG)
        yield StoredChunk(tag, record_bytes, encoding, raw_bytes, times_ns, stored[_TIMES.size * is_timed :], offset)


def decode(stored: bytes, encoding: int, record_bytes: int, raw_bytes: int) -> bytes | None:
    """None if it does not give that many bytes."""
    if encoding & _DELTAS_FLAG:
        from perflat.recording.deltas import decode_deltas

        return decode_deltas(stored, record_bytes, raw_bytes // record_bytes) if record_bytes else None
    try:
        payload = zlib.decompressobj().decompress(stored, raw_bytes + 1) if encoding else stored
    except zlib.error:
        return None
    return payload if len(payload) == raw_bytes else None
