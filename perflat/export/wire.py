"""Protocol Buffers' wire format, for writing only. It spares users a compiler's runtime for two small schemas."""

import struct
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from perflat.analysis.core.columns import Floats, Ints

# Many encodings of one size, a row for each.
Rows = NDArray[np.uint8]

_VARINT, _FIXED64, _LENGTH_PREFIXED = 0, 1, 2
_ONE_BYTE = [bytes([value]) for value in range(0x80)]


def varint(value: int) -> bytes:
    if 0 <= value < 0x80:
        return _ONE_BYTE[value]
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def integer(field: int, value: int) -> bytes:
    return varint(field << 3 | _VARINT) + varint(value)


def double(field: int, value: float) -> bytes:
    return varint(field << 3 | _FIXED64) + struct.pack("<d", value)


def message(field: int, *parts: bytes) -> bytes:
    payload = b"".join(parts)
    return varint(field << 3 | _LENGTH_PREFIXED) + varint(len(payload)) + payload


def text(field: int, value: str) -> bytes:
    return message(field, value.encode("utf-8", "backslashreplace"))


def integers(field: int, values: Iterable[int]) -> bytes:
    return message(field, *map(varint, values))


def integer_rows(field: int, values: Ints) -> Rows:
    """All are padded to the longest one's size, which the format allows."""
    unsigned = values.astype(np.uint64)
    size_bytes = len(varint(int(unsigned.max(initial=0))))
    groups = [(unsigned >> 7 * index).astype(np.uint8) | 0x80 for index in range(size_bytes)]
    groups[-1] &= 0x7F
    return _side_by_side(varint(field << 3 | _VARINT), np.stack(groups, axis=1))


def double_rows(field: int, values: Floats) -> Rows:
    return _side_by_side(varint(field << 3 | _FIXED64), values.astype("<f8").view(np.uint8).reshape(-1, 8))


def message_rows(field: int, *parts: bytes | Rows) -> Rows:
    """A part given as bytes is the same in every row."""
    size_bytes = sum(len(part) if isinstance(part, bytes) else part.shape[1] for part in parts)
    return _side_by_side(varint(field << 3 | _LENGTH_PREFIXED) + varint(size_bytes), *parts)


def _side_by_side(*parts: bytes | Rows) -> Rows:
    count = next(len(part) for part in parts if not isinstance(part, bytes))
    arrays = (np.frombuffer(part, np.uint8) if isinstance(part, bytes) else part for part in parts)
    return np.hstack([np.broadcast_to(array, (count, array.shape[-1])) for array in arrays])
