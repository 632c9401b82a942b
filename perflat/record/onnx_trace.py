"""Turns the JSON traces that ONNX Runtime wrote into the spool into rows of the OPERATORS table."""

import errno
import json
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

from perflat.probes import transport
from perflat.probes.frameworks import adapter
from perflat.probes.frameworks.onnx_runtime import NOTE_PREFIX, TRACE_PREFIX
from perflat.record.probe_tables import ProbeTables
from perflat.recording import chunks

_NODE_SUFFIX = "_kernel_time"
_FLUSH_BYTES = 4 << 20
_MATRIX_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm")
_CONVOLUTIONS = ("Conv", "FusedConv")
_UNFINISHED = (
    "An ONNX Runtime session's operators are missing: it writes them only when it ends, and its process was "
    "killed or still ran when the recording ended."
)
_UNREADABLE = "Some of ONNX Runtime's operator events were cut short or in an unknown form, and are left out."


def open_spooled(path: str, flags: int = os.O_RDONLY) -> int:
    """Only a regular file. Its writer may have fewer rights than we have."""
    fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(errno.EINVAL, "it is no regular file")
    return fd


def append_traces(folder: str, names: list[str], fd: int, tables: ProbeTables) -> list[str]:
    """Append every trace among the spool's files, and return warnings."""
    warnings = []
    for name in names:
        if not name.startswith(TRACE_PREFIX):
            continue
        trace_id = name.split(".")[1]
        try:
            facts = os.readlink(f"{folder}/{NOTE_PREFIX}{trace_id}").split()
            start_ns, shapes, memory, pid_namespace, time_namespace, clock_offset_ns = map(int, facts)
            origin = (pid_namespace % 2**64, time_namespace, clock_offset_ns)
            trace = _Trace(int(trace_id, 16), start_ns, bool(shapes), bool(memory))
            file = open(f"{folder}/{name}", "rb", opener=open_spooled)  # noqa: SIM115
        except (OSError, ValueError):
            continue  # The session failed to start.
        with file:
            for records in trace.convert(file):
                tables.append(fd, adapter.OPERATORS.tag.encode(), adapter.OPERATORS.layout.size, records, origin)
            if file.tell() == 0:
                warnings.append(_UNFINISHED)
        texts = b"".join(transport.NAMES.layout.pack(*piece) for piece in trace.text_pieces)
        chunks.append_records(fd, transport.NAMES.tag.encode(), transport.NAMES.layout.size, texts)
        if trace.unreadable_lines:
            warnings.append(_UNREADABLE)
    return warnings


class _Trace:
    def __init__(self, graph_id: int, start_ns: int, shapes: bool, memory: bool) -> None:
        self.text_pieces: list[tuple[int, bytes, int, int, int]] = []
        self.unreadable_lines = 0
        self._graph_id = graph_id
        self._start_ns = start_ns
        self._wants_shapes = shapes
        self._wants_memory = memory
        self._text_ids: dict[str, int] = {}

    def convert(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """The trace is an array with one event a line. A forked process adds another, with a copy of the past."""
        records = bytearray()
        earlier_tids: set[int] = set()
        tids: set[int] = set()
        for line in map(bytes.strip, lines):
            if line == b"[":
                earlier_tids |= tids
            elif line not in (b"", b"]"):
                try:
                    event = json.loads(line.rstrip(b",").decode("utf-8", "surrogateescape"))
                    tids.add(event["tid"])
                    if event["tid"] not in earlier_tids:
                        records += self._record(event)
                except (ValueError, LookupError, TypeError, AttributeError, struct.error):
                    self.unreadable_lines += 1
            if len(records) > _FLUSH_BYTES:
                yield bytes(records)
                records.clear()
        yield bytes(records)

    def _record(self, event: dict[str, Any]) -> bytes:
        start_ns = self._start_ns + event["ts"] * 1000
        times = (start_ns, start_ns + event["dur"] * 1000)
        pack = adapter.OPERATORS.layout.pack
        if event["name"] == "model_run":
            return pack(*times, 0, self._graph_id, 0, 0, 0, event["tid"], adapter.RUN)
        if event["cat"] != "Node" or not event["name"].endswith(_NODE_SUFFIX):
            return b""
        details = event["args"]
        inputs, outputs = _shapes(details.get("input_type_shape")), _shapes(details.get("output_type_shape"))
        return pack(
            *times,
            self._text_id(details["op_name"]),
            self._text_id(event["name"].removesuffix(_NODE_SUFFIX)),
            self._text_id(str(inputs)) if self._wants_shapes else 0,
            _flops(details["op_name"], inputs, outputs),
            int(details.get("output_size", 0)) if self._wants_memory else 0,
            event["tid"],
            adapter.OPERATOR,
        )

    def _text_id(self, text: str) -> int:
        if text not in self._text_ids:
            pieces = transport.text_pieces(text)
            self.text_pieces += pieces
            self._text_ids[text] = pieces[0][0]
        return self._text_ids[text]


def _shapes(typed_shapes: list[dict[str, list[int]]] | None) -> list[list[int]]:
    return [shape for entry in typed_shapes or [] for shape in entry.values()]


def _flops(operator: str, inputs: list[list[int]], outputs: list[list[int]]) -> int:
    """Weights that were packed ahead are missing from the inputs, so this leans on the output's shape."""
    if not inputs or not outputs:
        return 0
    if operator in _MATRIX_PRODUCTS and inputs[0]:
        left, result = inputs[0], outputs[0]
        is_transposed = min(len(left), len(result)) > 1 and left[-2] != result[-2] == left[-1]
        return 2 * prod(result) * left[-2 if is_transposed and operator != "MatMul" else -1]
    if operator in _CONVOLUTIONS and len(inputs) > 1 and len(inputs[1]) == len(inputs[0]):
        return 2 * prod(outputs[0]) * prod(inputs[1][1:])
    return 0
