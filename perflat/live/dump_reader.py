"""Reads what `perflat-helper dump` wrote, and turns its stack nodes into the frames that users see."""

import io
import json
import os
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from perflat.recording import chunks, tables
from perflat.recording.tables import InterpreterStatus, Marker, ModuleType, NodeType
from perflat.symbols.demangle import short_name
from perflat.text import decode_name

_STRUCT_CODES = {"u1": "B", "<u4": "I", "<u8": "Q"}
_LAUNCHER = re.compile(r"python[\d.]*t?$")
_MARKERS: dict[int, str] = {
    Marker.NATIVE_GAP: "[native frames missing]",
    Marker.DEPTH_CUT: "[stack cut: too deep]",
    Marker.PYTHON_UNREADABLE: "[python stack unreadable]",
}
# The interpreter's functions that only pass a call on.
_CALL_MACHINERY = re.compile(r"_?PyEval_(Eval|Vector)|_TAIL_CALL_|.*([vV]ectorcall|Call|call)(_|Dict|Tstate|Method|$)")


class StackFrame(NamedTuple):
    symbol: str
    file: str  # The path of the Python source or of the library. A marker has none.
    line: int | None  # Only a Python frame has one.


class DumpReader:
    """`facts` holds the values of the helper's documents, by their one key."""

    def __init__(self, output: bytes, interpreter_frames: bool) -> None:
        self.facts: defaultdict[str, list[Any]] = defaultdict(list)
        self._payloads: defaultdict[bytes, bytes] = defaultdict(bytes)
        for chunk in chunks.read_chunks(io.BytesIO(output)):
            if chunk.record_bytes:
                self._payloads[chunk.tag] += chunk.payload
            else:
                for key, value in json.loads(chunk.payload).items():
                    self.facts[key].append(value)
        self._shows_interpreter = interpreter_frames
        self._nodes, self._codes, self._modules = map(self._rows, (tables.NODES, tables.CODES, tables.MODULES))
        self._symbols = {tuple(site): name for *site, name in self.facts["symbol"]}
        interpreters = self._rows(tables.INTERPRETERS)
        self.interpreter_statuses = {row["pid"]: row["status"] for row in interpreters}
        self._interpreters = {row["module"] for row in interpreters if row["status"] == InterpreterStatus.READABLE}
        self._stacks: dict[int, list[StackFrame]] = {}

    def text(self, reference: Sequence[int]) -> str:
        return decode_name(self._raw_text(reference))

    def stack(self, node: int) -> list[StackFrame]:
        """Outermost first."""
        if node not in self._stacks:
            path = [self._nodes[node - 1]] if node else []
            while path and path[-1]["parent"]:
                path.append(self._nodes[path[-1]["parent"] - 1])
            path.reverse()
            shown = path if self._shows_interpreter else self._without_interpreter(path)
            self._stacks[node] = [self._frame(row) for row in shown]
        return self._stacks[node]

    def _raw_text(self, reference: Sequence[int]) -> bytes:
        offset, length = reference
        return self._payloads[tables.TEXT.tag][offset : offset + length]

    def _rows(self, table: tables.Table) -> list[dict[str, Any]]:
        """A field with fields of its own becomes a tuple."""
        parts = [[form for _, form in kind] if isinstance(kind, list) else [kind] for _, kind in table.fields]
        layout = "<" + "".join(_STRUCT_CODES[form] for forms in parts for form in forms)
        rows = []
        for values in map(iter, struct.iter_unpack(layout, self._payloads[table.tag])):
            fields = (tuple(next(values) for _ in forms) if len(forms) > 1 else next(values) for forms in parts)
            rows.append(dict(zip((name for name, _ in table.fields), fields, strict=True)))
        return rows

    def _without_interpreter(self, path: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Of the interpreter's C frames, only those beneath the last Python line say what the thread is doing."""
        python_levels = [level for level, row in enumerate(path) if row["type"] == NodeType.PYTHON]
        if not python_levels:
            return path
        return [
            row
            for level, row in enumerate(path)
            if level >= python_levels[0]
            and (not self._is_interpreter(row) or (level > python_levels[-1] and self._says_something(row)))
        ]

    def _is_interpreter(self, node: dict[str, Any]) -> bool:
        if node["type"] not in (NodeType.NATIVE, NodeType.NATIVE_RETURN):
            return False
        path = self._frame(node).file
        return node["owner"] in self._interpreters or "/lib-dynload/" in path or bool(_LAUNCHER.search(path))

    def _says_something(self, node: dict[str, Any]) -> bool:
        is_named = (node["owner"], node["address"], node["type"]) in self._symbols
        return is_named and not _CALL_MACHINERY.match(self._frame(node).symbol)

    def _frame(self, node: dict[str, Any]) -> StackFrame:
        if "frame" not in node:
            node["frame"] = self._named(node["type"], node["owner"], node["address"])
        frame: StackFrame = node["frame"]
        return frame

    def _named(self, node_type: int, owner: int, address: int) -> StackFrame:
        if node_type == NodeType.PYTHON:
            code = self._codes[owner - 1]
            return StackFrame(self.text(code["name"]), self.text(code["file"]), address)
        if node_type == NodeType.MARKER or not owner:
            return StackFrame(_MARKERS.get(address, "[unknown code]"), "", None)
        module = self._modules[owner - 1]
        if module["type"] == ModuleType.ANONYMOUS:
            return StackFrame("[JIT code]", "", None)
        path, name = self.text(module["path"]), self._symbols.get((owner, address, node_type))
        symbol = short_name(self._raw_text(name).partition(b"@")[0]) if name else ""
        return StackFrame(symbol or f"{os.path.basename(path)}+{address:#x}", path, None)
