"""Looks addresses up in .symtab or .dynsym. TensorFlow's has 1.2 million symbols, so none is looped over."""

from typing import NamedTuple

import numpy as np

from perflat.symbols.elf import Elf, Section

_SYMBOL_64 = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("start", "<u8"), ("size", "<u8")]
)
_SYMBOL_32 = np.dtype(
    [("name", "<u4"), ("start", "<u4"), ("size", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2")]
)
_NO_TYPE, _FUNCTION, _INDIRECT_FUNCTION = 0, 2, 10
_LOCAL_BINDING, _WEAK_BINDING = 0, 2
_MAX_ALIASES = 16  # The linker folds thousands of identical functions into one.


class Function(NamedTuple):
    start: int
    name: bytes  # As the file spells it. Empty in stripped code.


class SymbolTable:
    def __init__(self, elf: Elf, section: Section, like_perf: bool) -> None:
        self._elf, self._like_perf = elf, like_perf
        self._names_offset = elf.sections[section.link].offset if section.link < len(elf.sections) else -1
        self._rows = elf.records(section.offset, section.size_bytes, _SYMBOL_64 if elf.is_64_bit else _SYMBOL_32)
        self.lists_locals = section.type == "SHT_SYMTAB"

        in_code = np.zeros(1 << 16, bool)
        in_code[: len(elf.sections)] = [s.is_code for s in elf.sections]
        is_function = np.zeros(256, bool)
        is_function[np.isin(np.arange(256) & 15, (_NO_TYPE, _FUNCTION, _INDIRECT_FUNCTION))] = True
        functions = np.flatnonzero(is_function[self._rows["info"]] & in_code[self._rows["section"]])
        starts = self._rows["start"][functions].astype(np.uint64)
        order = np.argsort(starts)
        self._functions, self._starts = functions[order], starts[order]

    def name(self, row: int) -> bytes:
        if not 0 < row < len(self._rows) or self._names_offset < 0:
            return b""
        return self._elf.string(self._names_offset + int(self._rows["name"][row])).partition(b"@")[0]

    def definition(self, row: int) -> int | None:
        """The address of a function that this very file defines."""
        if row < len(self._rows) and self._rows["section"][row] and self._rows["info"][row] & 15 == _FUNCTION:
            return int(self._rows["start"][row])
        return None

    def preceding(self, addresses: list[int]) -> list[tuple[Function, int] | None]:
        """The last symbol that starts at or before each address, with its size. It may well end before."""
        ends = np.searchsorted(self._starts, np.array(addresses, np.uint64), "right")
        firsts = np.searchsorted(self._starts, self._starts[ends - 1]) if len(self._starts) else ends
        found: dict[int, tuple[Function, int] | None] = {0: None}
        for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
            if end not in found:
                found[end] = self._best_alias(sorted(self._functions[first:end].tolist())[-_MAX_ALIASES:])
        return [found[end] for end in ends.tolist()]

    def _best_alias(self, rows: list[int]) -> tuple[Function, int] | None:
        """The name that a programmer would know: `malloc`, not `__GI___libc_malloc`."""
        ranked = []
        for row in rows:
            symbol, name = self._rows[row], self.name(row)
            if name and not name.startswith((b"$", b".L")):  # Labels of the assembler.
                size, binding = int(symbol["size"]), symbol["info"] >> 4
                underscores = len(name) - len(name.lstrip(b"_"))
                rank = (False, binding == _LOCAL_BINDING, underscores, len(name))
                if self._like_perf:
                    rank = (binding == _WEAK_BINDING, binding == _LOCAL_BINDING, underscores, -len(name))
                ranked.append((size == 0, rank, row, name, size, int(symbol["start"])))
        if not ranked:
            return None
        *_, name, size, start = min(ranked)
        return Function(start, name), size


def symbol_table(elf: Elf, section_type: str, like_perf: bool) -> SymbolTable | None:
    section = next((s for s in elf.sections if s.type == section_type), None)
    return SymbolTable(elf, section, like_perf) if section else None
