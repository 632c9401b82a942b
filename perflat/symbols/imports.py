"""Which function a PLT stub or a GOT slot leads to."""

import re
import struct
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perflat.symbols.elf import Elf
from perflat.symbols.symbol_table import Function, SymbolTable

_RELOCATION = np.dtype([("slot", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_STUB_SECTIONS = (b".plt", b".plt.sec", b".plt.got", b".iplt")
_X86_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)  # endbr64; bnd jmp *slot


class Import(NamedTuple):
    name: bytes
    address: int | None  # Where it is, if this file defines it too.


class Imports:
    def __init__(self, elf: Elf, dynamic_symbols: SymbolTable | None) -> None:
        self._elf = elf
        self._symbols = dynamic_symbols
        self._stub_sections = [s for s in elf.sections if s.name in _STUB_SECTIONS]

    def is_in_stubs(self, address: int) -> bool:
        return any(0 <= address - section.address < section.size_bytes for section in self._stub_sections)

    def stub_at(self, address: int) -> Function | None:
        """The stub that holds the address, named as objdump does, or `[plt]` for the lazy-binding code."""
        for section in self._stub_sections:
            if 0 <= (inside := address - section.address) < section.size_bytes:
                for stub_bytes in (8, 16):
                    start = address - inside % stub_bytes
                    if target := self.through_stub(start):
                        return Function(start, target.name + b"@plt")
                return Function(section.address, b"[plt]")
        return None

    def through_stub(self, start: int) -> Import | None:
        code = self._elf.read_memory(start, 16)
        slot = _aarch64_slot(code, start) if self._elf.machine == "EM_AARCH64" else _x86_slot(code, start)
        return None if slot is None else self.through_slot(slot)

    def through_slot(self, slot: int) -> Import | None:
        if self._symbols is None or not 0 <= slot < 1 << 64:
            return None
        found = self._relocations[0].searchsorted(np.uint64(slot))
        if found == len(self._relocations[0]) or self._relocations[0][found] != slot:
            return None
        row = int(self._relocations[1][found])
        name = self._symbols.name(row)
        return Import(name, self._symbols.definition(row)) if name else None

    @cached_property
    def _relocations(self) -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
        """The slots that refer to a symbol, sorted, and each one's row in .dynsym."""
        parts = [np.empty(0, _RELOCATION)]
        for name in (b".rela.plt", b".rela.dyn"):
            if self._elf.is_64_bit and (section := self._elf.section(name)):
                rows = self._elf.records(section.offset, section.size_bytes, _RELOCATION)
                parts.append(rows[rows["symbol"] != 0])
        rows = np.concatenate(parts)
        order = np.argsort(rows["slot"])
        return rows["slot"][order], rows["symbol"][order]


def _x86_slot(code: bytes, start: int) -> int | None:
    match = _X86_STUB.match(code)
    return start + match.end() + int.from_bytes(match[1], "little", signed=True) if match else None


def _aarch64_slot(code: bytes, start: int) -> int | None:
    """A stub begins `adrp x16, page; ldr x17, [x16, offset]`."""
    page, load = struct.unpack_from("<II", code.ljust(8, b"\0"))
    if page & 0x9F00001F != 0x90000010 or load & 0xFFC003FF != 0xF9400211:
        return None
    pages = (page >> 5 & 0x7FFFF) << 2 | page >> 29 & 3
    pages -= (pages & 1 << 20) << 1
    return int((start & ~0xFFF) + (pages << 12) + (load >> 10 & 0xFFF) * 8)
