"""Names for the kernels of torch.compile, which builds a library for each and calls them all `kernel`."""

import os
import re
from functools import cached_property

from perflat.recording.file import Recording
from perflat.recording.tables import CODES
from perflat.symbols.files import read_start

_LIBRARY = re.compile(rb".*/c[a-z0-9]{51}(\.main)?\.so")
_CALLER = re.compile(rb".*/c[a-z0-9]{51}\.py")
_DEFINITION = re.compile(rb"^(\w+) = async_compile\.cpp_pybinding\(\[.*?\], r?'''(.*?)'''", re.MULTILINE | re.DOTALL)
_KERNEL = re.compile(r"^kernel(?=$|\.)")
_MAX_SOURCE_BYTES = 32 << 20


class InductorKernels:
    """The Python that calls a kernel holds its name and its source, which also lies beside the library."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    @cached_property
    def _definitions(self) -> list[tuple[bytes, bytes]]:
        paths = filter(_CALLER.fullmatch, {self._recording.raw_text(f) for f in self._recording.table(CODES)["file"]})
        return [found for path in sorted(paths) for found in _DEFINITION.findall(read_start(path, _MAX_SOURCE_BYTES))]

    def renamed(self, library_path: bytes, names: list[str]) -> list[str]:
        if not _LIBRARY.fullmatch(library_path):
            return names
        built_from = read_start(library_path.removesuffix(b".so") + b".cpp", _MAX_SOURCE_BYTES)
        kernel = next((name for name, source in self._definitions if source.strip() in built_from), b"kernel")
        return [_KERNEL.sub(os.fsdecode(kernel), name) for name in names]
