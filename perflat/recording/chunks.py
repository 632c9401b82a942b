"""The container: a file header, then checksummed chunks. docs/format.md describes it."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from perflat.errors import PerflatError

MAGIC = b"PERFLAT\0"
FORMAT_VERSION = 1
META_TAG = b"META"
MAX_CHUNK_BYTES = 64 << 20

_FILE_HEADER = struct.Struct("<8sII")
_CHUNK_FIELDS = struct.Struct("<4sHHII")  # Tag, record size, flags, stored bytes, raw bytes.
_CHECKSUM = struct.Struct("<I")
_ZLIB_FLAG = 1

FILE_HEADER = _FILE_HEADER.pack(MAGIC, FORMAT_VERSION, 0)


@dataclass(frozen=True)
class Chunk:
    tag: bytes
    record_bytes: int  # 0 marks a JSON document.
    payload: bytes
    end_offset: int


def encode_chunks(tag: bytes, record_bytes: int, payload: bytes, compress: bool = False) -> Iterator[bytes]:
    """Frame whole records, in as many chunks as their size needs."""
    step = MAX_CHUNK_BYTES - MAX_CHUNK_BYTES % record_bytes if record_bytes else MAX_CHUNK_BYTES
    if not record_bytes and len(payload) > step:
        raise PerflatError(f"The recording's {tag.decode()} part is over {step >> 20} MiB. Record a shorter run.")
    for offset in range(0, len(payload), step):
        raw = payload[offset : offset + step]
        stored = zlib.compress(raw, 1) if compress else raw
        fields = _CHUNK_FIELDS.pack(tag, record_bytes, _ZLIB_FLAG * compress, len(stored), len(raw))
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


def read_chunks(file: BinaryIO) -> Iterator[Chunk]:
    """Yield the chunks that follow the header, up to the end of the file or the first damage."""
    offset = _FILE_HEADER.size
    header_bytes = _CHUNK_FIELDS.size + _CHECKSUM.size
    while len(header := file.read(header_bytes)) == header_bytes:
        tag, record_bytes, flags, stored_bytes, raw_bytes = _CHUNK_FIELDS.unpack_from(header)
        if max(stored_bytes // 2, raw_bytes) > MAX_CHUNK_BYTES:
            return
        payload = file.read(stored_bytes)
        (checksum,) = _CHECKSUM.unpack_from(header, _CHUNK_FIELDS.size)
        if zlib.crc32(payload, zlib.crc32(header[: _CHUNK_FIELDS.size])) != checksum:
            return
        if flags & _ZLIB_FLAG:
            try:
                payload = zlib.decompressobj().decompress(payload, raw_bytes + 1)
            except zlib.error:
                return
        if len(payload) != raw_bytes or (record_bytes and raw_bytes % record_bytes):
            return
        offset += header_bytes + stored_bytes
        yield Chunk(tag, record_bytes, payload, offset)
