"""A recording: its metadata, and its tables as numpy arrays."""

import copy
import io
import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from perflat.errors import PerflatError
from perflat.recording import chunks
from perflat.recording.capabilities import Capability, read_capabilities
from perflat.recording.masking import masked_command
from perflat.recording.stored import FOREVER_NS, Blocks, StoredTable, blocks_of, rows_during
from perflat.recording.tables import NODES, SAMPLES, TEXT, Source, Table
from perflat.text import decode_argument, decode_name

Records = NDArray[Any]


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value < 1 << 62


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < 1 << 62


_COUNTS = "period_ns tick_ns start_ns end_ns root_pid cpus usable_cpus lost_samples lost_switches rank runs"
_META_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_COUNTS.split(), _is_count),
    **dict.fromkeys(("cpu_quota", "throttled_seconds", "rusage_cpu_seconds", "host_busy_seconds"), _is_amount),
    **dict.fromkeys(("command", "capabilities", "installed_files"), lambda value: isinstance(value, list)),
    "packages": lambda value: isinstance(value, dict),
}


class Recording:
    """Observations only. `meta` merges the META documents in order, and gathers their `warnings`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.meta: dict[str, Any] = {}
        self.warnings: list[str] = []
        self.intact_bytes = len(chunks.FILE_HEADER)
        self._payloads: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        self._stored: dict[bytes, StoredTable] = {}
        self._given: dict[bytes, Records] = {}
        self._record_bytes: dict[bytes, int] = {}
        self._documents: defaultdict[bytes, list[Any]] = defaultdict(list)

    @property
    def capabilities(self) -> Capability:
        return read_capabilities(self.meta)

    def table(self, table: Table) -> Records:
        """The table's rows, without a copy. A table that the file lacks is empty."""
        if self._record_bytes.get(table.tag, table.dtype.itemsize) != table.dtype.itemsize:
            raise self.damaged(f"its {table.tag.decode()} records have the wrong size")
        if table.tag in self._given:
            return self._given[table.tag]
        if table.tag in self._stored:
            for rows in self._stored.pop(table.tag).batches(0, FOREVER_NS):
                self._payloads[table.tag] += rows.tobytes()
        return np.frombuffer(self._payloads.get(table.tag, b""), table.dtype)

    def blocks(self, table: Table) -> Blocks:
        """How a timed table's rows lie in time, without reading those that are still in the file."""
        return self._stored[table.tag].blocks if table.tag in self._stored else blocks_of(self.table(table))

    def row_count(self, table: Table) -> int:
        return int(self.blocks(table).row_count.sum()) if table.tag in self._stored else len(self.table(table))

    def batches(self, table: Table, start_ns: int = 0, end_ns: int = FOREVER_NS) -> Iterator[Records]:
        """A timed table's rows that touch this time, in the file's order."""
        stored = self._stored.get(table.tag)
        for rows in stored.batches(start_ns, end_ns) if stored else [self.table(table)]:
            yield rows if (start_ns, end_ns) == (0, FOREVER_NS) else rows_during(rows, start_ns, end_ns)

    def without_tables(self) -> "Recording":
        bare = Recording(self.name)
        bare.meta, bare.warnings = self.meta, self.warnings
        return bare

    def with_tables(self, rows: Mapping[Table, Records]) -> "Recording":
        """Another that has these rows for some tables, and shares all else with this one."""
        other = copy.copy(self)
        other._given = self._given | {table.tag: records for table, records in rows.items()}
        other._stored = {tag: stored for tag, stored in self._stored.items() if tag not in other._given}
        other._payloads = defaultdict(bytearray, self._payloads)
        return other

    def samples_by_stack(self) -> Records:
        """The number of TIMER samples with each stack id."""
        counts = np.zeros(len(self.table(NODES)) + 1, np.int64)
        for samples in self.batches(SAMPLES):
            stacks = samples["stack"][samples["source"] == Source.TIMER]
            np.add.at(counts, stacks[stacks < len(counts)], 1)
        return counts

    def documents(self, tag: bytes) -> list[Any]:
        return self._documents.get(tag, [])

    def raw_text(self, reference: Any) -> bytes:
        offset, length = int(reference["offset"]), int(reference["length"])
        return bytes(self._payloads.get(TEXT.tag, b"")[offset : offset + length])

    def text(self, reference: Any) -> str:
        return decode_name(self.raw_text(reference))

    def add_records(self, table: Table, records: Records) -> None:
        """Set a table in memory only, in place of what the file had."""
        self._payloads[table.tag] = bytearray(records.astype(table.dtype, copy=False).tobytes())
        self._record_bytes[table.tag] = table.dtype.itemsize
        self._stored.pop(table.tag, None)

    def add_document(self, tag: bytes, document: Any) -> None:
        """Add a document in memory only."""
        if tag != chunks.META_TAG:
            self._documents[tag].append(document)
            return
        if not isinstance(document, dict) or not isinstance(document.get("warnings", []), list):
            raise self.damaged("its metadata is malformed")
        for key, value in document.items():
            if value is not None and not _META_CHECKS.get(key, lambda _: True)(value):
                raise self.damaged(f"its metadata has an impossible {key}")
            if value is not None and key != "warnings":
                self.meta[key] = value
        if document.get("command"):  # Linux perf keeps secrets, and so may an older recording.
            self.meta["command"] = masked_command(list(map(str, document["command"])))
        self.warnings += [text for text in map(str, document.get("warnings", [])) if text not in self.warnings]

    def damaged(self, cause: str) -> PerflatError:
        return PerflatError(f"{self.name} is damaged: {cause}. Record it again.")

    def _add_chunk(self, chunk: chunks.Chunk) -> None:
        if chunk.record_bytes == 0:
            try:
                self.add_document(chunk.tag, json.loads(chunk.payload))
            except (ValueError, RecursionError):
                raise self.damaged("it holds malformed JSON") from None
        elif self._record_bytes.setdefault(chunk.tag, chunk.record_bytes) == chunk.record_bytes:
            self._payloads[chunk.tag] += chunk.payload
        else:
            raise self.damaged("the records of one table differ in size")
        self.intact_bytes = chunk.end_offset


def parse_recording(file: BinaryIO, name: str, left_in_file: Collection[Table] = ()) -> Recording:
    """The timed tables `left_in_file` are checked and indexed, and read when they are asked for."""
    left = {table.tag: table for table in left_in_file if file.seekable()}
    file = file if file.seekable() else io.BytesIO(file.read())
    chunks.check_header(file, name)
    recording = Recording(name)
    for stored in chunks.checked_chunks(file):
        if stored.tag in left and stored.record_bytes:
            if stored.record_bytes != left[stored.tag].dtype.itemsize:
                raise recording.damaged(f"its {stored.tag.decode()} records have the wrong size")
            if stored.tag not in recording._stored:
                recording._stored[stored.tag] = StoredTable(left[stored.tag], file.fileno(), name)
            if not recording._stored[stored.tag].add(stored):
                break
            recording.intact_bytes = stored.end_offset
        elif chunk := stored.decoded():
            recording._add_chunk(chunk)
        else:
            break
    unread_bytes = file.seek(0, os.SEEK_END) - recording.intact_bytes
    if unread_bytes:
        recording.warnings.append(
            f"The file is cut or damaged at byte {recording.intact_bytes:,}. "
            f"The {unread_bytes:,} bytes from there on are left out."
        )
    return recording


@contextmanager
def open_input(path: str | os.PathLike[str]) -> Iterator[io.BufferedReader]:
    name = decode_argument(os.fspath(path))
    try:
        with open(path, "rb") as file:
            yield file
    except FileNotFoundError:
        raise PerflatError(
            f"{name} does not exist. Make it with `perflat record -- COMMAND`, or name another file with -i."
        ) from None
    except OSError as error:
        raise PerflatError(f"Cannot read {name}: {error.strerror}. Name a recording that you may read.") from None


def read_recording(path: str | os.PathLike[str]) -> Recording:
    with open_input(path) as file:
        return parse_recording(file, decode_argument(os.fspath(path)))
