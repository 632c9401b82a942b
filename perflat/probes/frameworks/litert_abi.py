"""Attaches perflat's native profiler to a TFLite interpreter, whose Python API has no way to do so.

This calls a private C++ function. So it first checks, by the library's own symbols, that the function has the
expected signature and that tflite::Profiler has exactly the virtual functions that ours has.
"""

from __future__ import annotations

import ctypes
import mmap
import struct

from .. import NATIVE_LIBRARY
from .adapter import Unsupported

_SET_PROFILER = (
    b"_ZN6tflite4impl11Interpreter15SetProfilerImplESt10unique_ptrINS_8ProfilerESt14default_deleteIS3_EE",
    b"_ZN6tflite11Interpreter15SetProfilerImplESt10unique_ptrINS_8ProfilerESt14default_deleteIS2_EE",
)
_ROOT_PROFILER = b"N6tflite9profiling12RootProfiler"
_VIRTUAL_FUNCTIONS = (
    b"D2Ev",
    b"D0Ev",
    b"10BeginEventEPKcNS_8Profiler9EventTypeEll",
    b"8EndEventEjll",
    b"8EndEventEj",
    b"8AddEventEPKcNS_8Profiler9EventTypeEmll",
    b"16AddEventWithDataEPKcNS_8Profiler9EventTypeEPKv",
)
_VTABLE_HEADER_WORDS = 2
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_SYMTAB_TYPE = 2


class Profiler:
    """native/probes/litert_profiler.c, and the way to give it to the interpreters of one package."""

    def __init__(self, package_folder: str) -> None:
        set_profiler = _find_set_profiler(package_folder)
        self._set_profiler = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(set_profiler)
        try:
            library = ctypes.PyDLL(NATIVE_LIBRARY)
        except OSError as error:
            raise Unsupported(f"perflat's profiler for it did not load ({error})") from None
        self._object = ctypes.addressof(ctypes.c_void_p.in_dll(library, "perflat_profiler"))
        self.lend_buffer = library.perflat_lend_buffer
        self.lend_buffer.argtypes = [ctypes.c_void_p, ctypes.c_uint32]
        self.return_buffer = library.perflat_return_buffer
        self.return_buffer.restype = ctypes.c_uint32

    def attach(self, interpreter_address: int) -> None:
        # It takes a unique_ptr, which C++ passes by address. Our profiler's destructor does nothing.
        self._set_profiler(interpreter_address, ctypes.byref(ctypes.c_void_p(self._object)))


def _find_set_profiler(package_folder: str) -> int:
    found = []
    for path, base in _loaded_libraries(package_folder).items():
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            symbols = _SymbolTable(image)
            function = next(filter(None, map(symbols.find, _SET_PROFILER)), None)
            if function is not None:
                _check_virtual_functions(symbols, base)
                found.append(base + function[0])
    if len(found) != 1:
        raise Unsupported("this build does not show the private function that attaches a profiler")
    return found[0]


def _loaded_libraries(folder: str) -> dict[str, int]:
    """The load address of each library in the folder that may hold the interpreter."""
    bases: dict[str, int] = {}
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        for line in maps:
            addresses, _, offset, _, _, *rest = line.rstrip("\n").split(None, 5)
            path = rest[0] if rest else ""
            if path.startswith(folder + "/") and "pywrap" in path and path.endswith(".so") and not int(offset, 16):
                bases.setdefault(path, int(addresses.partition("-")[0], 16))
    return bases


def _check_virtual_functions(symbols: _SymbolTable, base: int) -> None:
    table = symbols.find(b"_ZTV" + _ROOT_PROFILER + b"E")
    functions = [symbols.find(b"_Z" + _ROOT_PROFILER + name) for name in _VIRTUAL_FUNCTIONS]
    words = _VTABLE_HEADER_WORDS + len(functions)
    if table is not None and table[1] == 8 * words:
        slots = struct.unpack(f"{words}Q", ctypes.string_at(base + table[0], table[1]))
        if list(slots[_VTABLE_HEADER_WORDS:]) == [function and base + function[0] for function in functions]:
            return
    raise Unsupported("this version's private profiler interface differs from the one that perflat knows")


class _SymbolTable:
    """The .symtab of a 64-bit little-endian ELF file. It is empty for any other file."""

    def __init__(self, image: mmap.mmap) -> None:
        self._entries = self._names = b""
        if image[:6] != b"\x7fELF\x02\x01":
            return
        (first,), (count,) = struct.unpack_from("<Q", image, 0x28), struct.unpack_from("<H", image, 0x3C)
        sections = [_SECTION.unpack_from(image, first + number * _SECTION.size) for number in range(count)]
        for _, kind, _, _, offset, size, link, *_ in sections:
            if kind == _SYMTAB_TYPE:
                names_offset, names_size = sections[link][4:6]
                self._entries = image[offset : offset + size]
                self._names = image[names_offset : names_offset + names_size]

    def find(self, name: bytes) -> tuple[int, int] | None:
        """The address and size of a symbol that the file defines."""
        name_offset = self._names.find(name + b"\0")
        key, position = struct.pack("<i", name_offset), -1
        while name_offset > 0 and (position := self._entries.find(key, position + 1)) >= 0:
            if position % _SYMBOL.size == 0:
                _, _, _, section, address, size = _SYMBOL.unpack_from(self._entries, position)
                return (address, size) if section else None
        return None
