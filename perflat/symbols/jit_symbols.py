"""Names for code made at run time, from the symbols that the helper copied out of the compiler's memory."""

import re

import numpy as np

from perflat.recording.file import Recording
from perflat.recording.tables import JIT_SYMBOLS
from perflat.symbols.demangle import short_name

_NUMBA_TAG = re.compile(rb"B\d+v\d+B\d+")  # Two ABI tags: a serial number, and the compiler's options.
_NUMBA_ESCAPE = re.compile(r"_(3c|3e|2e)")
_NUMBA_WRAPPER = "cpython."  # It converts the arguments, and calls the function of that name.
_XLA_COPY = re.compile(r"(\.(\d+|clone))+$")


def announced_names(recording: Recording, module_id: int, addresses: list[int]) -> dict[int, str]:
    symbols = recording.table(JIT_SYMBOLS)
    symbols = symbols[symbols["module"] == module_id]
    wanted = np.unique(np.array(addresses, np.uint64))
    first, end = (np.searchsorted(wanted, symbols["address"] + size) for size in (np.uint64(0), symbols["size_bytes"]))
    names: dict[int, str] = {}
    for row in np.flatnonzero(end > first).tolist():
        name = _readable(recording.raw_text(symbols["name"][row]))
        names.update(dict.fromkeys(wanted[first[row] : end[row]].tolist(), name))
    return names


def _readable(symbol: bytes) -> str:
    if not _NUMBA_TAG.search(symbol):
        return _XLA_COPY.sub("", short_name(symbol))
    name = short_name(symbol.removeprefix(b"cfunc.")).replace("::", ".").replace("__main__.", "", 1)
    name = _NUMBA_ESCAPE.sub(lambda match: chr(int(match[1], 16)), name)
    return f"{name.removeprefix(_NUMBA_WRAPPER)} (call from Python)" if name.startswith(_NUMBA_WRAPPER) else name
