"""The source line of each native location, from DWARF."""

import bisect
import itertools
import os
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

from perflat.recording.file import Recording
from perflat.recording.tables import LOCATIONS, MODULES, ModuleType, NodeType
from perflat.symbols.binary import Binary, open_module
from perflat.symbols.locations import lookup_addresses, rows_by_module
from perflat.symbols.naming import module_file_name
from perflat.text import decode_name


def source_lines(recording: Recording, wanted_rows: Container[int] | None = None) -> list[str]:
    """`file:line` for each row of LOCATIONS, or `library+0xADDRESS` where no line is known or wanted."""
    locations, modules = recording.table(LOCATIONS), recording.table(MODULES)
    lines = [
        f"[{'kernel' if node_type == NodeType.KERNEL else 'jit'}]+{address:#x}"
        for node_type, address in zip(locations["type"].tolist(), locations["address"].tolist(), strict=True)
    ]
    for module_id, rows in rows_by_module(locations).items():
        if not 1 <= module_id <= len(modules) or modules[module_id - 1]["type"] == ModuleType.ANONYMOUS:
            continue
        addresses, known = lookup_addresses(locations[rows]), {}
        if binary := open_module(recording, modules[module_id - 1]):
            with binary:
                addresses = [binary.elf.address_of(offset) or offset for offset in addresses]
                pairs = zip(rows.tolist(), addresses, strict=True)
                wanted = sorted({address for row, address in pairs if wanted_rows is None or row in wanted_rows})
                known = _lines_in(binary, wanted) if wanted else {}
        file_name = module_file_name(recording, modules[module_id - 1])
        for row, address in zip(rows.tolist(), addresses, strict=True):
            lines[row] = known.get(address) or f"{file_name}+{address:#x}"
    return lines


def _lines_in(binary: Binary, addresses: list[int]) -> dict[int, str]:
    from elftools.elf.elffile import ELFFile

    elf = binary.elf if binary.elf.section(b".debug_line") else binary.debug_file
    lines: dict[int, str] = {}
    if elf is None:
        return lines
    # On damaged DWARF, pyelftools raises errors of many kinds. The lines found before the damage stand.
    with suppress(Exception):
        dwarf = ELFFile(elf.file).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        for unit in _units_holding(dwarf, addresses):
            if program := dwarf.line_program_for_CU(unit):
                lines.update(_lines_of_program(program, addresses))
    return lines


def _units_holding(dwarf: Any, addresses: list[int]) -> Iterator[Any]:
    """Line programs are slow to decode, so skip the units that .debug_aranges places elsewhere."""
    index = dwarf.get_aranges()
    indexed = {entry.info_offset for entry in index.entries} if index else set()
    wanted = {
        entry.info_offset
        for entry in (index.entries if index else [])
        if _between(addresses, entry.begin_addr, entry.begin_addr + entry.length)
    }
    # clang writes no index, and its units may be linked with those of gcc.
    return (unit for unit in dwarf.iter_CUs() if unit.cu_offset in wanted or unit.cu_offset not in indexed)


def _lines_of_program(program: Any, addresses: list[int]) -> Iterator[tuple[int, str]]:
    first_file = 0 if program["version"] >= 5 else 1
    states = [entry.state for entry in program.get_entries() if entry.state]
    sequence_start = None
    for state, following in itertools.pairwise(states):
        if state.end_sequence:
            sequence_start = None
            continue
        sequence_start = state.address if sequence_start is None else sequence_start
        if state.line and sequence_start:  # The linker leaves the lines of discarded functions at address 0.
            for address in _between(addresses, state.address, following.address):
                path = decode_name(program["file_entry"][state.file - first_file].name)
                yield address, f"{os.path.basename(path)}:{state.line}"


def _between(addresses: list[int], start: int, end: int) -> list[int]:
    return addresses[bisect.bisect_left(addresses, start) : bisect.bisect_left(addresses, end)]
