"""Gives each recorded stack node its frame, and says what sort of code it is in."""

import os
import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from perflat.analysis.core.columns import Ints, group_rows, lookup
from perflat.analysis.core.profile import Frame, FrameType, Label
from perflat.analysis.core.tree import StackTree
from perflat.recording import tables
from perflat.recording.cells import read_cells
from perflat.recording.file import Recording, Records
from perflat.recording.tables import CodeFlag, InterpreterStatus, Marker, ModuleType, NodeType

MAX_DEPTH = 20_000
_SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|util)[-.]|libc\.musl|ld-musl|\[vdso\])")
_LAUNCHER = re.compile(r"python[\d.]*t?$")
_OWN_PROBES = re.compile(r"(^|/)perflat/probes/")


class Role(IntEnum):
    ROOT = 0
    PYTHON = 1
    PYTHON_FORKING = 2  # What lies above it was inherited from the parent process.
    PYTHON_PROBE = 3  # perflat's own wrapper.
    INTERPRETER = 4
    SYSTEM = 5  # The C library: whoever calls it decides what the work is.
    LIBRARY = 6
    KERNEL = 7
    GAP = 8
    CUT = 9
    UNREADABLE = 10


PYTHON_ROLES = [Role.PYTHON, Role.PYTHON_FORKING, Role.PYTHON_PROBE]


def marker(symbol: str, dso: str = "[unknown]") -> Frame:
    return Frame(FrameType.MARKER, symbol, dso)


PYTHON_UNREADABLE = marker("[python stack unreadable]")
NATIVE_GAP = marker("[native frames missing]")
_MARKERS: dict[int, tuple[Frame, Role]] = {
    Marker.NATIVE_GAP: (NATIVE_GAP, Role.GAP),
    Marker.DEPTH_CUT: (marker("[stack cut: too deep]"), Role.CUT),
    Marker.PYTHON_UNREADABLE: (PYTHON_UNREADABLE, Role.UNREADABLE),
}


class FrameTable:
    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._numbers: dict[Frame, int] = {}

    def number(self, frame: Frame) -> int:
        if frame not in self._numbers:
            self._numbers[frame] = len(self.frames)
            self.frames.append(frame)
        return self._numbers[frame]


@dataclass
class RecordedNodes:
    """Indexed by the recording's node ids."""

    tree: StackTree
    role: Ints
    location: Ints  # A row of LOCATIONS, or -1.
    has_python_program: bool  # As opposed to one that only embeds Python.


def name_nodes(recording: Recording, table: FrameTable) -> RecordedNodes:
    nodes, locations = recording.table(tables.NODES), recording.table(tables.LOCATIONS)
    if (nodes["parent"] > np.arange(len(nodes))).any():
        raise recording.damaged("a stack refers to a frame that it does not have")
    sites, example = group_rows(
        *(np.concatenate([locations[field], nodes[field]]) for field in ("type", "owner", "address"))
    )
    site_location = np.full(len(example), -1, np.int32)
    site_location[sites[: len(locations)]] = np.arange(len(locations))
    location = site_location[sites[len(locations) :]]

    # Many addresses share a function, so name one node of each.
    name = lookup(locations["name"].astype(np.int64), location, -1)
    kinds, example = group_rows(nodes["type"], nodes["owner"], name, np.where(name < 0, nodes["address"], 0))
    namer = _Namer(recording)
    columns = (nodes["type"], nodes["owner"], nodes["address"], name)
    named = [namer.name(*row) for row in zip(*(column[example].tolist() for column in columns), strict=True)]
    frame = np.array([table.number(frame) for frame, _ in named], np.int32)[kinds]
    role = np.array([role for _, role in named], np.int8)[kinds]

    tree = StackTree(np.insert(nodes["parent"].astype(np.int32), 0, 0), np.insert(frame, 0, -1))
    if tree.depth.max() > MAX_DEPTH:
        raise recording.damaged(f"a stack is deeper than the limit of {MAX_DEPTH:,} frames")
    return RecordedNodes(tree, np.insert(role, 0, Role.ROOT), np.insert(location, 0, -1), namer.has_launcher)


class _Namer:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._kernel_dso = "[kernel.kallsyms]" if recording.meta.get("origin") == "perf.data" else "[kernel]"
        self._names = [str(name) for names in recording.documents(tables.NAMES_TAG)[-1:] for name in names]
        cell_names = {file: cell.name for file, cell in read_cells(recording).items()}
        self._codes = [
            (
                recording.text(code["name"]),
                cell_names.get(file := recording.text(code["file"]), file),
                int(code["first_line"]),
                code["flags"],
            )
            for code in recording.table(tables.CODES)
        ]
        self._labels = {
            int(row["code"]): Label(int(row["kind"]), recording.text(row["text"]), recording.text(row["pattern"]))
            for row in recording.table(tables.CODE_LABELS)
        }
        interpreters = recording.table(tables.INTERPRETERS)
        # Where the Python frames cannot be read, the interpreter's C frames are all there is to show.
        self._interpreters = set(interpreters["module"][interpreters["status"] == InterpreterStatus.READABLE])
        self._modules = [
            self._describe_module(number, module) for number, module in enumerate(recording.table(tables.MODULES), 1)
        ]
        self.has_launcher = any(role == Role.INTERPRETER and _LAUNCHER.match(dso) for dso, _, role in self._modules)

    def _describe_module(self, number: int, module: Records) -> tuple[str, str, Role]:
        path = self._recording.text(module["path"])
        special: dict[int, str] = {ModuleType.VDSO: "[vdso]", ModuleType.ANONYMOUS: "[jit]"}
        dso = special.get(int(module["type"])) or os.path.basename(path)
        # Builds differ in which standard modules they link in, so those count as the interpreter too.
        if number in self._interpreters or (self._interpreters and ("/lib-dynload/" in path or _LAUNCHER.match(dso))):
            return dso, path, Role.INTERPRETER
        return dso, path, Role.SYSTEM if _SYSTEM_LIBRARY.match(dso) else Role.LIBRARY

    def name(self, node_type: int, owner: int, address: int, name: int) -> tuple[Frame, Role]:
        symbol = self._names[name] if 0 <= name < len(self._names) else None
        if node_type == NodeType.PYTHON and 0 < owner <= len(self._codes):
            function, file, first_line, flags = self._codes[owner - 1]
            role = Role.PYTHON_FORKING if flags & CodeFlag.CALLS_FORK else Role.PYTHON
            frame = Frame(FrameType.PYTHON, function, "[python]", file, address, first_line, self._labels.get(owner))
            return frame, Role.PYTHON_PROBE if _OWN_PROBES.search(file) else role
        if node_type == NodeType.KERNEL:
            return Frame(FrameType.KERNEL, symbol or "[kernel]", self._kernel_dso), Role.KERNEL
        if node_type in (NodeType.NATIVE, NodeType.NATIVE_RETURN):
            if not 0 < owner <= len(self._modules):
                return Frame(FrameType.NATIVE, "[unknown]", "[unknown]"), Role.LIBRARY
            dso, path, role = self._modules[owner - 1]
            return Frame(FrameType.NATIVE, symbol or f"{dso}+{address:#x}", dso, path), role
        if node_type == NodeType.MARKER and address in _MARKERS:
            return _MARKERS[address]
        raise self._recording.damaged("a stack holds a frame of no known sort")
