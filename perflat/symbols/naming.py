"""Gives every code address of a recording its name and its evidence of spinning."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from perflat.recording import chunks
from perflat.recording.file import Recording, Records
from perflat.recording.tables import (
    JIT_CODE,
    LOCATIONS,
    MODULES,
    NAMES_TAG,
    TASKS,
    ModuleType,
    NodeType,
    TaskEvent,
)
from perflat.symbols import kernel
from perflat.symbols.binary import Binary, is_from_perf, open_module
from perflat.symbols.demangle import short_name
from perflat.symbols.inductor import InductorKernels
from perflat.symbols.jit_symbols import announced_names
from perflat.symbols.locations import distinct_locations, lookup_addresses, rows_by_module
from perflat.symbols.perf_map import IgnoredMapError, jit_names
from perflat.symbols.python_files import describe_python_files
from perflat.symbols.spin.evidence import Site, file_evidence, hint_evidence
from perflat.symbols.spin.heat import measure_heat
from perflat.symbols.symbol_table import Function

UNKNOWN_CODE = "[unknown code]"
UNNAMED_JIT_CODE = "[unnamed JIT code]"
_INSTRUCTION_BYTES = 16
_MOST_KEPT_BINARIES = 128
_CLOCK_SLACK_SECONDS = 2  # File times are coarse.


class KeptBinaries:
    """For naming one recording after another of the same processes: their files stay open, and their symbols read."""

    def __init__(self) -> None:
        self._binaries: dict[bytes, Binary | None] = {}

    def open(self, recording: Recording, module: Any) -> Binary | None:
        key = module.tobytes()
        self._binaries[key] = self._binaries.pop(key, None) or open_module(recording, module)
        if len(self._binaries) > _MOST_KEPT_BINARIES and (oldest := self._binaries.pop(next(iter(self._binaries)))):
            oldest.__exit__()
        return self._binaries[key]


def add_names(
    recording: Recording,
    fd: int | None = None,
    kept: KeptBinaries | None = None,
    held_files: Mapping[int, int] | None = None,
) -> None:
    """Set LOCATIONS and the list of names, in memory and, given its O_APPEND descriptor, in the file.

    `held_files` has descriptors of modules' files, by id.
    """
    naming = _Naming(recording, kept, held_files or {})
    naming.name_all()
    documents: list[tuple[bytes, Any]] = [(NAMES_TAG, list(naming.name_ids))]
    if meta := describe_python_files(recording) | ({"warnings": naming.warnings} if naming.warnings else {}):
        documents.insert(0, (chunks.META_TAG, meta))

    recording.add_records(LOCATIONS, naming.locations)
    for tag, document in documents:
        recording.add_document(tag, document)
    if fd is not None:  # The names go last, so that a file which has them has the rest.
        payload = naming.locations.tobytes()
        chunks.append_records(fd, LOCATIONS.tag, LOCATIONS.dtype.itemsize, payload, compress=True)
        for tag, document in documents:
            chunks.append_document(fd, tag, document)


def module_file_name(recording: Recording, module: Any) -> str:
    if module["type"] == ModuleType.VDSO:
        return "[vdso]"
    return os.path.basename(recording.text(module["path"]).removesuffix(" (deleted)")) or "[unknown]"


def _other_machine(meta: dict[str, Any]) -> str:
    """Where the recording was made, in words, unless that was here."""
    host, release = meta.get("host"), meta.get("kernel")
    return f"another machine ({host}, Linux {release})" if host and host != os.uname().nodename else ""


class _Naming:
    def __init__(self, recording: Recording, kept: KeptBinaries | None, held_files: Mapping[int, int]) -> None:
        self.recording, self._kept, self._held_files = recording, kept, held_files
        self.locations, node_location = distinct_locations(recording)
        self._heat = measure_heat(recording, self.locations, node_location)
        self.name_ids: dict[str, int] = {}
        self.warnings: list[str] = []
        self._is_same_boot = kernel.is_same_boot(recording.meta)
        self._other_machine = _other_machine(recording.meta)
        self._like_perf = is_from_perf(recording)
        self._lost_files: list[str] = []
        self._inductor = InductorKernels(recording)

    def name_all(self) -> None:
        modules = self.recording.table(MODULES)
        for module_id, rows in rows_by_module(self.locations).items():
            if not 1 <= module_id <= len(modules):
                self._set_names(rows, [UNKNOWN_CODE] * len(rows))
            elif modules[module_id - 1]["type"] == ModuleType.ANONYMOUS:
                self._name_jit_code(rows, module_id, int(modules[module_id - 1]["pid"]))
            else:
                self._name_file(rows, modules[module_id - 1], self._held_files.get(module_id))
        self._name_kernel(np.flatnonzero(self.locations["type"] == NodeType.KERNEL))
        if lost := sorted(set(self._lost_files)):
            listed = ", ".join(lost[:3]) + (f" and {len(lost) - 3} more" if len(lost) > 3 else "")
            cause = "the file that ran was deleted or replaced, or cannot be read. Record again with it in place."
            if self._other_machine:
                cause = f"the files that ran are on {self._other_machine}."
                cause += " Run `perf archive` there, and unpack what it writes into ~/.debug." * self._like_perf
            self.warnings.append(f"Code in {listed} is shown by offset, and spin there is not recognised: {cause}")

    def _set_names(self, rows: Records, names: list[str]) -> None:
        self.locations["name"][rows] = [self.name_ids.setdefault(name, len(self.name_ids)) for name in names]

    def _name_file(self, rows: Records, module: Any, held_fd: int | None) -> None:
        file_name = module_file_name(self.recording, module)
        binary = self._kept.open(self.recording, module) if self._kept else open_module(self.recording, module, held_fd)
        if binary is None:
            self._lost_files.append(file_name)
            offsets = self.locations["address"][rows].tolist()
            self._set_names(rows, [f"{file_name}+{offset:#x}" for offset in offsets])
            return
        with nullcontext() if self._kept else binary:
            self._name_from_binary(rows, binary, file_name, module)

    def _name_from_binary(self, rows: Records, binary: Binary, file_name: str, module: Any) -> None:
        offsets = lookup_addresses(self.locations[rows])
        addresses = [binary.elf.address_of(offset) or offset for offset in offsets]
        functions = [
            function or Function(address, b"")
            for function, address in zip(binary.functions_at(addresses), addresses, strict=True)
        ]
        names = {f: short_name(f.name, self._like_perf) or f"{file_name}+{f.start:#x}" for f in set(functions)}
        path = self.recording.raw_text(module["path"])
        self._set_names(rows, self._inductor.renamed(path, [names[function] for function in functions]))

        is_leaf = self.locations["type"][rows] == NodeType.NATIVE
        code = b"".join(
            binary.elf.read(offset, _INSTRUCTION_BYTES).ljust(_INSTRUCTION_BYTES, b"\0")
            for offset in self.locations["address"][rows[is_leaf]].tolist()
        )
        self.locations["instruction"][rows[is_leaf]] = np.frombuffer(code, np.uint8).reshape(-1, _INSTRUCTION_BYTES)
        counts, is_hot = self._heat.sample_counts[rows].tolist(), self._heat.is_hot[rows].tolist()
        sites = list(map(Site, addresses, (~is_leaf).tolist(), functions, counts, is_hot))
        self.locations["evidence"][rows] = file_evidence(binary, sites, module["type"] == ModuleType.VDSO)

    def _name_jit_code(self, rows: Records, module_id: int, pid: int) -> None:
        addresses = lookup_addresses(self.locations[rows])
        names: dict[int, str] = {}
        for writer, written_after in self._map_writers(pid) if self._is_same_boot else []:
            try:
                names = jit_names(writer, addresses, written_after) | names
            except IgnoredMapError as reason:
                self.warnings.append(str(reason))
        names = announced_names(self.recording, module_id, addresses) | names
        self._set_names(rows, [names.get(address, UNNAMED_JIT_CODE) for address in addresses])

        copies = self.recording.table(JIT_CODE)
        copies = copies[copies["module"] == module_id]
        copy_rows = {address: row for row, address in enumerate(copies["address"].tolist())}
        machine = str(self.recording.meta.get("machine", os.uname().machine))
        for row, address in zip(rows.tolist(), addresses, strict=True):
            if self.locations["type"][row] == NodeType.NATIVE and address in copy_rows:
                copy = copies[copy_rows[address]]
                self.locations["instruction"][row] = copy["instruction"]
                self.locations["evidence"][row] = hint_evidence(
                    machine, copy["before"].tobytes(), copy["instruction"].tobytes()
                )

    def _map_writers(self, pid: int) -> list[tuple[int, float | None]]:
        """The process, then the one whose code it inherited, each with the earliest time of a fresh map."""
        tasks = self.recording.table(TASKS)
        started = kernel.started_at(self.recording.meta)
        writers: list[tuple[int, float | None]] = []
        while pid not in dict(writers):
            own = tasks[tasks["tid"] == pid]
            is_new = np.isin(own["event"], (TaskEvent.FORK, TaskEvent.EXEC)).any()
            writers.append((pid, started - _CLOCK_SLACK_SECONDS if is_new and started else None))
            parents = own["parent_tid"][own["event"] == TaskEvent.FORK]
            if len(parents) and not (own["event"] == TaskEvent.EXEC).any():
                pid = int(next(iter(tasks["pid"][tasks["tid"] == parents[0]]), pid))
        return writers

    def _name_kernel(self, rows: Records) -> None:
        if len(rows) == 0:
            return
        names = [kernel.UNKNOWN_KERNEL_CODE] * len(rows)
        if self._is_same_boot:
            names = kernel.kernel_names(self.locations["address"][rows].tolist(), self._like_perf)
        if set(names) == {kernel.UNKNOWN_KERNEL_CODE}:
            self.warnings.append(f"Kernel functions have no names: {self._why_no_kernel_names()}.")
        self._set_names(rows, names)

    def _why_no_kernel_names(self) -> str:
        if self._other_machine:
            return f"the recording is from {self._other_machine}"
        if not self._is_same_boot:
            return "the recording is from another boot or machine, and the kernel moves with each"
        return (
            "/proc/kallsyms hides its addresses from this user (see kernel.kptr_restrict), "
            "or the recording is from another boot"
        )
