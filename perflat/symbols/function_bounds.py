"""Function bounds from the unwind tables, which stripping leaves in place."""

import bisect
import re
import struct

import numpy as np
from numpy.typing import NDArray

from perflat.symbols.elf import Elf

# Version 1, a pc-relative pointer, a 4-byte count, and 4-byte entries relative to the header. Every linker
# writes this form.
_INDEX_HEADER = b"\x01\x1b\x03\x3b"
_INDEX_ENTRY = np.dtype([("start", "<i4"), ("entry", "<i4")])
_MAX_UNINDEXED_BYTES = 16 << 20
# How an entry may hold its start and size: the layout, and whether the start is relative to itself.
_ENCODINGS = [
    (struct.Struct("<iI"), True),
    (struct.Struct("<qQ"), True),
    (struct.Struct("<QQ"), False),
    (struct.Struct("<II"), False),
]

_MAX_GUESSED_BYTES = 1 << 16
_MAX_PADDING_BYTES = 64
# A `ret`, then int3 or nop of any length, then perhaps endbr64 or the setting of a frame pointer.
_X86_END = re.compile(
    rb"\xc3(?P<padding>(?:\xcc|\x66{0,6}\x2e?(?:\x90|\x0f\x1f[\x00\x40\x44\x80\x84]\0{0,5})){0,32})"
    rb"(?P<prologue>(?=\xf3\x0f\x1e\xfa|\x55\x48\x89\xe5))?"
)
_AARCH64_END = re.compile(rb"\xc0\x03\x5f\xd6(?:\x1f\x20\x03\xd5)*")  # ret, then nops


class FunctionBounds:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._base, self._index = _linker_index(elf) or _walk_entries(elf)
        self._guesses: dict[int, tuple[int, list[int]]] = {}  # By where the search began: its end and finds.
        self._starts = self._index["start"].astype(np.int64)

    def preceding(self, address: int) -> range:
        """The last function that starts at or before the address. It may well end before."""
        relative = address - self._base
        row = int(self._starts.searchsorted(relative, "right")) - 1 if abs(relative) < 1 << 62 else -1
        if row < 0:
            return range(0)
        start = self._base + int(self._starts[row])
        fields_address = self._base + int(self._index["entry"][row]) + 8
        fields = self._elf.read_memory(fields_address, 16).ljust(16, b"\0")
        # The index says where the function starts, which tells the encoding without parsing the CIE.
        for layout, is_relative in _ENCODINGS:
            stored_start, size = layout.unpack_from(fields)
            if stored_start + fields_address * is_relative == start:
                return range(start, start + size)
        return range(0)

    def guess_start(self, address: int, earliest: int) -> int:
        """For code without tables, such as hand-written kernels: where the last one ended."""
        start = max(earliest, (address - _MAX_GUESSED_BYTES) & -_MAX_GUESSED_BYTES)
        if start not in self._guesses or self._guesses[start][0] < address:
            size_bytes = min(address - start + _MAX_GUESSED_BYTES // 4, 3 * _MAX_GUESSED_BYTES)
            code = self._elf.read_memory(start, size_bytes + _MAX_PADDING_BYTES)
            self._guesses[start] = (
                start + size_bytes,
                [start, *_likely_starts(code, start, self._elf.machine)],
            )
        starts = self._guesses[start][1]
        return starts[max(0, bisect.bisect(starts, address) - 1)]


def _likely_starts(code: bytes, address: int, machine: str) -> list[int]:
    if machine == "EM_AARCH64":
        return [address + end.end() for end in _AARCH64_END.finditer(code)]
    return [
        address + end.end()
        for end in _X86_END.finditer(code)
        if end["prologue"] is not None or (end["padding"] and (address + end.end()) % 16 == 0)
    ]


def _linker_index(elf: Elf) -> tuple[int, NDArray[np.void]] | None:
    for segment in elf.segments:
        header = elf.read(segment.offset, 12) if segment.type == "PT_GNU_EH_FRAME" else b""
        if len(header) == 12 and header.startswith(_INDEX_HEADER):
            size_bytes = min(int.from_bytes(header[8:], "little") * 8, segment.size_bytes - 12)
            return segment.address, elf.records(segment.offset + 12, size_bytes, _INDEX_ENTRY)
    return None


def _walk_entries(elf: Elf) -> tuple[int, NDArray[np.void]]:
    """Build the index that static executables lack."""
    section = elf.section(b".eh_frame")
    raw = elf.read(section.offset, min(section.size_bytes, _MAX_UNINDEXED_BYTES)) if section else b""
    entries, offset = [], 0
    while offset + 12 <= len(raw):
        length, cie_distance, relative_start = struct.unpack_from("<IIi", raw, offset)
        if length == 0:
            break
        if cie_distance and (start := offset + 8 + relative_start) < 1 << 31:
            entries.append((start, offset))
        offset += 4 + length
    return section.address if section else 0, np.array(sorted(entries), _INDEX_ENTRY)
