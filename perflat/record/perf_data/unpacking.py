"""Turns pipe mode, zstd (-z) and directories (--threads) into one plain series of records for the helper."""

import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import zstandard

from perflat.errors import PerflatError
from perflat.record.perf_data.header import MAX_SECTION_BYTES, Header, RecordType, read_description
from perflat.record.perf_data.refusals import damaged, unsupported
from perflat.text import decode_argument

# Copies of stacks, which shrink most, do so a few hundred times.
MAX_EXPANSION = 4096

_RECORD_HEADER = struct.Struct("<I2xH")
_BLOCK_BYTES = 1 << 20
_ZSTD_STEP_BYTES = 1024  # zstd can make 32 MiB of this.
_PART_NAME = re.compile(r"data\.(\d+)")
_FIRST_TYPE_OF_PERF = RecordType.ATTRIBUTES.value


class _DamageError(Exception):
    pass


class _Splitter:
    """Cuts a stream into records, however its pieces are cut."""

    def __init__(self) -> None:
        self._rest = b""
        self.whole_bytes = 0  # To the end of the last record that was dealt with.

    def records(self, piece: bytes) -> Iterator[tuple[int, bytes]]:
        data, offset = self._rest + piece, 0
        while offset + _RECORD_HEADER.size <= len(data):
            record_type, size_bytes = _RECORD_HEADER.unpack_from(data, offset)
            if record_type == 0 or size_bytes < _RECORD_HEADER.size:
                raise _DamageError
            if record_type == RecordType.TRACING_DATA:  # Its contents follow it, outside its size.
                size_bytes = max(size_bytes, 12) + int.from_bytes(data[offset + 8 : offset + 12], "little")
                if size_bytes > MAX_SECTION_BYTES:
                    raise _DamageError
            if offset + size_bytes > len(data):
                break
            yield record_type, data[offset : offset + size_bytes]
            offset += size_bytes
            self.whole_bytes += size_bytes
        self._rest = data[offset:]

    def finish(self) -> None:
        if self._rest:
            raise _DamageError


class _Part:
    """One file's records. Its compressed ones are slices of a single zstd stream, which holds records in turn."""

    def __init__(self, header: Header, output: BinaryIO, name: str) -> None:
        self._header, self._output, self._name = header, output, name
        self._outer, self._inner = _Splitter(), _Splitter()
        self._zstd = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)

    def copy(self, file: BinaryIO, offset: int, size_bytes: int) -> int | None:
        """Returns the place in the file at which the damage begins, if there is any."""
        file.seek(offset)
        try:
            for done_bytes in range(0, size_bytes, _BLOCK_BYTES):
                for record_type, record in self._outer.records(file.read(min(size_bytes - done_bytes, _BLOCK_BYTES))):
                    if record_type < _FIRST_TYPE_OF_PERF:
                        self._output.write(record)
                    elif record_type in (RecordType.COMPRESSED, RecordType.COMPRESSED2):
                        self._decompress(record_type, record, size_bytes)
                    else:
                        self._take_in(record_type, record)
            self._outer.finish()
            self._inner.finish()
        except (_DamageError, zstandard.ZstdError):
            return offset + self._outer.whole_bytes
        return None

    def _decompress(self, record_type: int, record: bytes, file_bytes: int) -> None:
        packed = record[_RECORD_HEADER.size :]
        if record_type == RecordType.COMPRESSED2:  # It is padded, so its true size comes first.
            packed = packed[8 : 8 + int.from_bytes(packed[:8], "little")]
        for start in range(0, len(packed), _ZSTD_STEP_BYTES):
            piece = self._zstd.decompress(packed[start : start + _ZSTD_STEP_BYTES])
            if self._inner.whole_bytes + len(piece) > MAX_EXPANSION * file_bytes:
                raise damaged(self._name, f"it unpacks to more than {MAX_EXPANSION:,} times its size")
            for inner_type, inner in self._inner.records(piece):
                if inner_type < _FIRST_TYPE_OF_PERF:
                    self._output.write(inner)
                else:
                    self._take_in(inner_type, inner)

    def _take_in(self, record_type: int, record: bytes) -> None:
        """One of perf's own records."""
        if record_type in (RecordType.AUXTRACE, RecordType.STAT):
            raise unsupported(self._name, "counts" if record_type == RecordType.STAT else "hardware trace")
        if self._header.is_piped:
            read_description(self._header, record_type, record, self._name)
        if record_type == RecordType.THREAD_MAP:
            self._output.write(record)


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename:
            raise PerflatError(f"Cannot read {decode_argument(error.filename)}: {error.strerror}.") from None
        raise PerflatError(f"Cannot unpack {name}: {error.strerror}. Name a folder with room in TMPDIR.") from None


@contextmanager
def drained(pipe: BinaryIO, name: str) -> Iterator[BinaryIO]:
    """A file that holds all that came through the pipe."""
    with _explaining_failure(name), tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.seek(0)
        yield copy


def unpack(file: BinaryIO, header: Header, output: BinaryIO, name: str) -> list[str]:
    """Writes the records to `output`, and completes a piped file's header. Returns the places that are damaged."""
    places = []
    with _explaining_failure(name):
        if (offset := _Part(header, output, name).copy(file, header.data_offset, header.data_bytes)) is not None:
            places.append(f"byte {offset:,}")
        for path in _other_parts(str(file.name), name) if header.is_directory else []:
            with open(path, "rb") as part:
                if (offset := _Part(header, output, name).copy(part, 0, os.path.getsize(path))) is not None:
                    places.append(f"byte {offset:,} of {os.path.basename(path)}")
        output.flush()
    if not header.events:
        raise damaged(name, "it ends before its list of events")
    return places


def _other_parts(header_path: str, name: str) -> list[str]:
    folder = os.path.dirname(header_path) or "."
    parts = {
        int(match[1]): entry.path
        for entry in os.scandir(folder)
        if (match := _PART_NAME.fullmatch(entry.name)) and entry.is_file()
    }
    if not parts or max(parts) >= len(parts):
        raise PerflatError(
            f"{name} was recorded with --threads, and some of its files data.0, data.1, ... are missing. "
            "Copy the whole folder that perf wrote."
        )
    return [parts[number] for number in sorted(parts)]
