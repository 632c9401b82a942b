"""One executable or library: which function lies at an address, from every source that it has."""

import glob
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, Self

from perflat.recording.file import Recording
from perflat.recording.tables import ModuleType
from perflat.symbols.debug_files import embedded_symbols, find_debug_file
from perflat.symbols.elf import Elf, Section
from perflat.symbols.files import open_regular
from perflat.symbols.function_bounds import FunctionBounds
from perflat.symbols.imports import Imports
from perflat.symbols.symbol_table import Function, SymbolTable, symbol_table


class Binary:
    def __init__(self, elf: Elf, path: bytes = b"", root: bytes = b"", like_perf: bool = False) -> None:
        self.elf = elf
        self._path, self._root, self._like_perf = path, root, like_perf
        self._last_bounds = range(0)
        self._files = ExitStack()
        self._files.enter_context(elf)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @cached_property
    def debug_file(self) -> Elf | None:
        debug = find_debug_file(self.elf, self._path, self._root)
        return debug and self._files.enter_context(debug)

    @cached_property
    def imports(self) -> Imports:
        return Imports(self.elf, self._dynamic_symbols)

    @cached_property
    def _dynamic_symbols(self) -> SymbolTable | None:
        return symbol_table(self.elf, "SHT_DYNSYM", self._like_perf)

    @cached_property
    def _full_symbols(self) -> SymbolTable | None:
        if own := symbol_table(self.elf, "SHT_SYMTAB", self._like_perf):
            return own
        other = self.debug_file or embedded_symbols(self.elf)
        return symbol_table(other, "SHT_SYMTAB", self._like_perf) if other else None

    @cached_property
    def _bounds(self) -> FunctionBounds:
        return FunctionBounds(self.elf)

    def functions_at(self, addresses: list[int]) -> list[Function | None]:
        """The function around each virtual address. None outside the file's code."""
        found: list[Function | None] = [None] * len(addresses)
        if self._full_symbols:
            self._fill_from(self._full_symbols, addresses, found)
        if None in found and self._dynamic_symbols:
            self._fill_from(self._dynamic_symbols, addresses, found)
        for row, address in enumerate(addresses):
            found[row] = found[row] or self.imports.stub_at(address) or self._unnamed_function(address)
        return found

    def function_start(self, address: int) -> int | None:
        if address not in self._last_bounds:
            self._last_bounds = self._bounds.preceding(address)
        if address in self._last_bounds:
            return self._last_bounds.start
        (function,) = self.functions_at([address]) if 0 <= address < 1 << 64 else [None]
        return function.start if function else None

    def _fill_from(self, table: SymbolTable, addresses: list[int], found: list[Function | None]) -> None:
        rows = [row for row, function in enumerate(found) if function is None]
        for row, symbol in zip(rows, table.preceding([addresses[row] for row in rows]), strict=True):
            if symbol and self._covers(table, *symbol, addresses[row]):
                found[row] = symbol[0]
            elif symbol and (bounds := self._bounds.preceding(addresses[row])) and addresses[row] in bounds:
                # A label or a second entry point may stand between a function's symbol and the address.
                (outer,) = table.preceding([bounds.start])
                if outer and self._covers(table, *outer, addresses[row]):
                    found[row] = outer[0]

    def _covers(self, table: SymbolTable, function: Function, size_bytes: int, address: int) -> bool:
        if size_bytes:
            return address < function.start + size_bytes
        # Hand-written assembly often gives no size.
        bounds = self._bounds.preceding(address)
        if address in bounds or bounds.start >= function.start:
            return address in bounds and bounds.start == function.start
        # Only a table that lists every function can vouch that no other one begins in between.
        return (
            table.lists_locals
            and not self.elf.section(b".gnu_debugdata")
            and any(s.address <= function.start <= address < s.address + s.size_bytes for s in self._code)
        )

    @cached_property
    def _code(self) -> list[Section]:
        return [section for section in self.elf.sections if section.is_code]

    def _unnamed_function(self, address: int) -> Function | None:
        bounds = self._bounds.preceding(address)
        if address in bounds:
            return Function(bounds.start, b"")
        for section in self._code:
            if section.address <= address < section.address + section.size_bytes:
                return Function(self._bounds.guess_start(address, max(bounds.stop, section.address)), b"")
        return None


def is_from_perf(recording: Recording) -> bool:
    """Such a recording gets perf's choice of names, so that the two reports can be compared row by row."""
    return recording.meta.get("origin") == "perf.data"


def open_module(recording: Recording, module: Any, held_fd: int | None = None) -> Binary | None:
    """The very file that a row of MODULES had mapped, or None if that is no longer to be had."""
    if module["type"] == ModuleType.VDSO:
        elf = _own_vdso() if recording.meta.get("kernel", os.uname().release) == os.uname().release else None
        return Binary(elf) if elf else None
    if module["type"] != ModuleType.FILE:
        return None
    path = recording.raw_text(module["path"])
    mapped = (module["inode"], module["size_bytes"], module["mtime_ns"])
    for root, place in _places(recording, path, module["pid"]):
        if file := open_regular(place):
            status = os.fstat(file.fileno())
            if (status.st_ino, status.st_size, status.st_mtime_ns) != mapped:
                file.close()
            elif elf := Elf.parse(file):
                return Binary(elf, path, root, is_from_perf(recording))
    if held_fd is not None and (elf := Elf.parse(open(held_fd, "rb", closefd=False))):  # noqa: SIM115
        return Binary(elf, path)
    return None


def _places(recording: Recording, path: bytes, pid: int) -> Iterator[tuple[bytes, bytes]]:
    """Where a mapped file may be, each with the root of its file system."""
    for root in (b"", b"/proc/%d/root" % pid):
        yield root, root + path
    if isinstance(cache := recording.meta.get("build_id_cache"), str):  # perf's copies, for its recordings.
        with suppress(ValueError):
            for copy in glob.glob(glob.escape(os.fsencode(cache) + path) + b"/*/elf"):
                yield b"", copy


def _own_vdso() -> Elf | None:
    """The kernel gives every 64-bit process the same one."""
    with suppress(OSError), open("/proc/self/maps", "rb") as maps, open("/proc/self/mem", "rb", 0) as memory:
        for line in maps:
            if line.endswith(b" [vdso]\n"):
                start, end = (int(bound, 16) for bound in line.split()[0].split(b"-"))
                return Elf.parse(io.BytesIO(os.pread(memory.fileno(), end - start, start)))
    return None
