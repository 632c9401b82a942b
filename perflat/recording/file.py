"""A recording in memory: its metadata, and its tables as numpy arrays."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from perflat.errors import PerflatError
from perflat.recording import chunks
from perflat.recording.capabilities import Capability, read_capabilities
from perflat.recording.masking import masked_command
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
        self._record_bytes: dict[bytes, int] = {}
        self._documents: defaultdict[bytes, list[Any]] = defaultdict(list)

    @property
    def capabilities(self) -> Capability:
        return read_capabilities(self.meta)

    def table(self, table: Table) -> Records:
        """The table's rows, without a copy. A table that the file lacks is empty."""
        if self._record_bytes.get(table.tag, table.dtype.itemsize) != table.dtype.itemsize:
            raise self.damaged(f"its {table.tag.decode()} records have the wrong size")
        return np.frombuffer(self._payloads.get(table.tag, b""), table.dtype)

    def samples_by_stack(self) -> Records:
        """The number of TIMER samples with each stack id."""
        samples = self.table(SAMPLES)
        stacks = samples["stack"][samples["source"] == Source.TIMER]
        return np.bincount(stacks[stacks <= len(self.table(NODES))])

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


def parse_recording(file: BinaryIO, name: str) -> Recording:
    file = file if file.seekable() else io.BytesIO(file.read())
    chunks.check_header(file, name)
    recording = Recording(name)
    for chunk in chunks.read_chunks(file):
        recording._add_chunk(chunk)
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
