"""Parquet: a row for each weighted stack, with a column for each sort key of `perflat report`."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from perflat.analysis.core.profile import Profile
from perflat.analysis.query.keys import charge_labels
from perflat.analysis.query.operators import cut_at_operators
from perflat.analysis.query.regions import cut_at_regions
from perflat.analysis.query.rows import has_critical_time
from perflat.errors import PerflatError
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
_SCHEMA = pa.schema(
    [
        *((name, pa.float64()) for name in ("start_seconds", "end_seconds", "latency_seconds", "cpu_seconds")),
        *((key, pa.string()) for key in _TEXT_KEYS),
        *((key, pa.int64()) for key in _NUMBER_KEYS),
        ("stack", pa.list_(pa.string())),
        ("critical_seconds", pa.float64()),
    ]
)


def _row_groups(profile: Profile) -> Iterator[Any]:
    profile = cut_at_regions(cut_at_operators(profile))
    keys = {}
    for key in (*_TEXT_KEYS, *_NUMBER_KEYS):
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
            "start_seconds": (charges.start_ns - profile.start_ns) / 1e9,
            "end_seconds": (charges.end_ns - profile.start_ns) / 1e9,
            "latency_seconds": charges.latency_seconds,
            "cpu_seconds": charges.cpu_seconds,
            **{key: values.take(codes[rows]) for key, (codes, values) in keys.items()},
            "stack": pa.ListArray.from_arrays(paths.offsets, symbols.take(paths.values)).take(stack_of_row),
            "critical_seconds": charges.critical_seconds if has_critical_time(profile) else pa.nulls(len(rows)),
        }
        yield pa.table(columns, schema=_SCHEMA)


def write(profiles: Iterable[Profile], file: BinaryIO) -> None:
    with pq.ParquetWriter(file, _SCHEMA) as writer:
        for profile in profiles:
            for table in _row_groups(profile):
                writer.write_table(table)
            del profile  # Before the next is loaded.


def write_partitions(profiles: Iterable[Profile], folder: str, force: bool) -> list[str]:
    """A file for each rank, in Hive's layout, where the folder's name holds that column. Returns warnings."""
    schema = _SCHEMA.remove(_SCHEMA.get_field_index("rank"))
    written = set()
    for profile in profiles:
        written.add(partition := f"rank={profile.recording.meta.get('rank') or 0}")
        os.makedirs(os.path.join(folder, partition), exist_ok=True)
        output = OutputFile(os.path.join(folder, partition, "data.parquet"), EXPORT, force)
        with output.open() as file, pq.ParquetWriter(file, schema) as writer:
            for table in _row_groups(profile):
                writer.write_table(table.drop_columns("rank"))
        del profile
    if others := [name for name in os.listdir(folder) if name.startswith("rank=") and name not in written]:
        return [
            f"{decode_argument(folder)} holds other ranks too ({len(others):,} of them), and a query will count them. "
            "Remove them if they are another job's."
        ]
    return []
