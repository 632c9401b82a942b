"""Reads the compact chunks that native/output/deltas.c writes. docs/format.md has the encoding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_TOKEN_BYTES = 5


def decode_deltas(stored: bytes, record_bytes: int, record_count: int) -> bytes | None:
    """The packed records, or None if `stored` does not encode that many."""
    widths: list[int] = []
    covered_bytes = 0
    for width in stored[:record_bytes]:
        if covered_bytes >= record_bytes or width not in (1, 2, 4):
            break
        widths.append(width)
        covered_bytes += width
    tokens = _tokens(np.frombuffer(stored, np.uint8, offset=len(widths)))
    if covered_bytes != record_bytes or tokens is None:
        return None
    is_repeat, number = (tokens & 1).astype(bool), (tokens >> 1).astype(np.uint32)
    counts = np.where(is_repeat, number, 1)
    if counts.sum(dtype=np.uint64) != len(widths) * record_count:
        return None
    deltas = np.where(is_repeat, 0, number >> 1 ^ -(number & 1))
    columns = np.repeat(np.cumsum(deltas, dtype=np.uint32), counts).reshape(len(widths), record_count)
    return np.rec.fromarrays(list(columns), np.dtype([("", f"<u{width}") for width in widths])).tobytes()


def _tokens(data: NDArray[np.uint8]) -> NDArray[Any] | None:
    """LEB128 numbers, each read from its last byte backwards."""
    if len(data) == 0 or data[-1] >= 0x80:
        return None
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > _MAX_TOKEN_BYTES:
        return None
    tokens = data[ends].astype(np.uint64)
    longer = np.flatnonzero(lengths > 1)
    for back in range(1, int(lengths.max())):
        tokens[longer] = tokens[longer] << 7 | data[ends[longer] - back] & 0x7F
        longer = longer[lengths[longer] > back + 1]
    return tokens
