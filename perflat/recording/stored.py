"""A timed table that stays in its file, and is read a stretch of time at a time."""

import os
import weakref
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perflat.errors import PerflatError
from perflat.recording import chunks
from perflat.recording.tables import Table

Records = NDArray[Any]
FOREVER_NS = 2**63 - 1
_BLOCK_ROWS = 1 << 15
_BATCH_ROWS = 1 << 18


class Blocks(NamedTuple):
    """A table's rows in groups, which may overlap in time."""

    earliest_ns: Records
    latest_ns: Records
    row_count: Records


def edges_ns(rows: Records) -> tuple[Records, Records]:
    """When each row begins and ends. Most are of an instant."""
    names = ("start_ns", "end_ns") if "start_ns" in (rows.dtype.names or ()) else ("time_ns", "time_ns")
    return rows[names[0]], rows[names[1]]


def blocks_of(rows: Records) -> Blocks:
    firsts, (start_ns, end_ns) = np.arange(0, len(rows), _BLOCK_ROWS), edges_ns(rows)
    bounds = np.minimum.reduceat(start_ns, firsts), np.maximum.reduceat(end_ns, firsts)
    earliest_ns, latest_ns = (np.minimum(bound, FOREVER_NS).astype(np.int64) for bound in bounds)
    return Blocks(earliest_ns, latest_ns, np.diff(firsts, append=len(rows)))


def rows_during(rows: Records, start_ns: int, end_ns: int) -> Records:
    """Both ends count."""
    begins_ns, ends_ns = edges_ns(rows)
    is_within = (ends_ns >= max(start_ns, 0)) & (begins_ns <= max(end_ns, 0))
    return rows if is_within.all() else rows.compress(is_within)


class StoredTable:
    def __init__(self, table: Table, fd: int, name: str) -> None:
        self._dtype, self._fd, self._name = table.dtype, os.dup(fd), name
        weakref.finalize(self, os.close, self._fd)
        self._index = array("q")  # For each block: the fields of Blocks, its offset and size, and its encoding.

    def add(self, chunk: chunks.StoredChunk) -> bool:
        """False if it is damaged."""
        offset, row_bytes = chunk.end_offset - len(chunk.stored), self._dtype.itemsize
        count = chunk.raw_bytes // row_bytes
        if chunk.times_ns and (chunk.encoding or count <= _BLOCK_ROWS):
            times_ns = [min(time_ns, FOREVER_NS) for time_ns in chunk.times_ns]
            self._index.extend((*times_ns, count, offset, len(chunk.stored), chunk.encoding))
            return True
        if (decoded := chunk.decoded()) is None:
            return False
        earliest_ns, latest_ns, counts = blocks_of(np.frombuffer(decoded.payload, self._dtype))
        if chunk.encoding and count:
            self._index.extend((earliest_ns.min(), latest_ns.max(), count, offset, len(chunk.stored), chunk.encoding))
        elif count:
            offsets = offset + (np.cumsum(counts) - counts) * row_bytes
            columns = earliest_ns, latest_ns, counts, offsets, counts * row_bytes, 0 * counts
            self._index.extend(np.column_stack(columns).ravel().tolist())
        return True

    @property
    def blocks(self) -> Blocks:
        return Blocks(*self._entries.T[:3])

    @property
    def _entries(self) -> Records:
        return np.frombuffer(self._index, np.int64).reshape(-1, 6)

    def batches(self, start_ns: int, end_ns: int) -> Iterator[Records]:
        """The blocks that touch this time, in the file's order."""
        blocks, batch = self.blocks, bytearray()
        touched = self._entries[(blocks.latest_ns >= start_ns) & (blocks.earliest_ns <= end_ns)]
        row_bytes = self._dtype.itemsize
        for _, _, count, offset, size, encoding in touched.tolist():
            payload = chunks.decode(os.pread(self._fd, size, offset), encoding, row_bytes, count * row_bytes)
            if payload is None:
                raise PerflatError(f"{self._name} is damaged at byte {offset:,}, or has changed. Record it again.")
            batch += payload
            if len(batch) >= _BATCH_ROWS * row_bytes:
                yield np.frombuffer(batch, self._dtype)
                batch = bytearray()
        if batch:
            yield np.frombuffer(batch, self._dtype)
