"""Protocol Buffers' wire format, for writing only. It spares users a compiler's runtime for two small schemas."""

import struct
from collections.abc import Iterable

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
