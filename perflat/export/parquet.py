"""Parquet: a row for each weighted stack, with a column for each sort key of `perflat report`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from perflat.analysis.core.profile import Profile
from perflat.analysis.query.keys import charge_labels
from perflat.analysis.query.rows import has_critical_time
from perflat.errors import PerflatError
from perflat.export.job import Job, Rank
from perflat.export.stacks import frames_from_leaf
from perflat.files.kinds import EXPORT
from perflat.files.writing import OutputFile
from perflat.text import decode_argument

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise PerflatError("Parquet needs pyarrow. Install it with `pip install pyarrow`.") from None

_ROWS_PER_GROUP = 100_000
_TEXT_KEYS = ("comm", "kind", "reason", "dso", "symbol", "function", "line", "region", "op")
_NUMBER_KEYS = ("rank", "pid", "tid", "cpu", "parallelism")
KEYS = (*_TEXT_KEYS, *_NUMBER_KEYS)
_SCHEMA = pa.schema(
    [
        *((name, pa.float64()) for name in ("start_seconds", "end_seconds", "latency_seconds", "cpu_seconds")),
        *((key, pa.string()) for key in _TEXT_KEYS),
        *((key, pa.int64()) for key in _NUMBER_KEYS),
        ("stack", pa.list_(pa.string())),
        ("critical_seconds", pa.float64()),
    ]
)


def _row_groups(profile: Profile, origin_ns: int) -> Iterator[Any]:
    keys = {}
    for key in KEYS:
        labels = charge_labels(profile, key)
        keys[key] = labels.codes, pa.array(labels.values, _SCHEMA.field(key).type)
    symbols = pa.array([frame.symbol for frame in profile.frames], pa.string())
    order = np.argsort(profile.charges.start_ns, kind="stable")
    for first in range(0, len(order), _ROWS_PER_GROUP):
        rows = order[first : first + _ROWS_PER_GROUP]
        charges = profile.charges.take(rows)
        stacks, stack_of_row = np.unique(charges.stack, return_inverse=True)
        paths = pa.array([frames[::-1] for frames in frames_from_leaf(profile.tree, stacks)], pa.list_(pa.int32()))
        columns = {
            "start_seconds": (charges.start_ns - origin_ns) / 1e9,
            "end_seconds": (charges.end_ns - origin_ns) / 1e9,
            "latency_seconds": charges.latency_seconds,
            "cpu_seconds": charges.cpu_seconds,
            **{key: values.take(codes[rows]) for key, (codes, values) in keys.items()},
            "stack": pa.ListArray.from_arrays(paths.offsets, symbols.take(paths.values)).take(stack_of_row),
            "critical_seconds": charges.critical_seconds if has_critical_time(profile) else pa.nulls(len(rows)),
        }
        yield pa.table(columns, schema=_SCHEMA)


def _write_rank(rank: Rank, writer: Any) -> None:
    # A line's label holds as much path as the profile's files make necessary, so each window must know all files.
    all_files = list({frame.file: frame for frame in rank.frames}.values()) if rank.window_count > 1 else []
    for profile in rank.windows:
        for table in _row_groups(replace(profile, frames=profile.frames + all_files), rank.span.start_ns):
            writer.write_table(table.select(writer.schema.names))
        del profile


def write(job: Job, file: BinaryIO) -> None:
    with pq.ParquetWriter(file, _SCHEMA) as writer:
        for open_rank in job:
            _write_rank(open_rank(), writer)


def write_partitions(job: Job, folder: str, force: bool) -> list[str]:
    """A file for each rank, in Hive's layout, where the folder's name holds that column. Returns warnings."""
    schema = _SCHEMA.remove(_SCHEMA.get_field_index("rank"))
    written = set()
    for open_rank in job:
        rank = open_rank()
        written.add(partition := f"rank={rank.number}")
        os.makedirs(os.path.join(folder, partition), exist_ok=True)
        output = OutputFile(os.path.join(folder, partition, "data.parquet"), EXPORT, force)
        with output.open() as file, pq.ParquetWriter(file, schema) as writer:
            _write_rank(rank, writer)
        del rank
    if others := [name for name in os.listdir(folder) if name.startswith("rank=") and name not in written]:
        return [
            f"{decode_argument(folder)} holds other ranks too ({len(others):,} of them), and a query will count them. "
            "Remove them if they are another job's."
        ]
    return []
