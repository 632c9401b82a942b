"""Packs a document with large integer columns small. static/data.js is the reader."""

import base64
import gzip
import json
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, Ints


def whole_numbers(values: Floats) -> Ints:
    """Round so that every run of neighbours keeps its sum to within 1."""
    totals = np.append(0, np.rint(np.cumsum(values))).astype(np.int64)
    return totals[1:] - totals[:-1]


def microseconds(seconds: Floats) -> Ints:
    return whole_numbers(seconds * 1e6)


def thinned(group: Ints, seconds: Floats, stands_for: Ints, most: int) -> tuple[Ints, Ints]:
    """The rows to list, and how many each then stands for: the longest, and every nth of each group."""
    if len(group) <= most:
        return np.arange(len(group)), stands_for
    rest = np.sort(np.argsort(seconds, kind="stable")[: -(most // 10 + 1)])
    rest = rest[np.argsort(group[rest], kind="stable")]
    counts, stands_for = stands_for[rest], stands_for.copy()
    before, step = np.cumsum(counts) - counts, -(-counts.sum() // (most - most // 10))
    place_in_group = before - before[np.searchsorted(group[rest], group[rest])]
    listed = np.flatnonzero(-place_in_group % step < counts)
    stands_for[rest] = 0
    stands_for[rest[listed]] = np.diff(before[listed], append=counts.sum())
    rows = np.flatnonzero(stands_for)
    return rows, stands_for[rows]


def pack(document: dict[str, Any]) -> str:
    """Base64, which nothing in a name can break out of. numpy arrays must be integers, and in no list."""
    planes = bytearray()

    def add_column(column: Ints) -> dict[str, Any]:
        values = column.astype(np.int64, casting="same_kind")
        steps = np.diff(values, prepend=0)
        is_nearly_sorted = np.count_nonzero(steps < 0) * 8 < len(values)
        stored = steps if is_nearly_sorted else values
        base = int(stored.min(initial=0))
        # A row of bytes for each place value: the high ones are nearly constant, and compress to nothing.
        stored = (stored - base).astype("<u8")
        plane_count = (int(stored.max(initial=0)).bit_length() + 7) // 8
        layout = {"offset": len(planes), "length": len(values), "planes": plane_count, "base": base}
        planes.extend(stored.view(np.uint8).reshape(-1, 8)[:, :plane_count].T.tobytes())
        return {"column": {**layout, "delta": bool(is_nearly_sorted)}}

    text = json.dumps(document, default=add_column, separators=(",", ":"), allow_nan=False).encode()
    packed = len(text).to_bytes(4, "little") + text + planes
    return base64.b64encode(gzip.compress(packed, compresslevel=5, mtime=0)).decode()
