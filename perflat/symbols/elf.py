"""An ELF file's headers and bytes. The file may be garbage: every read is bounded by its size."""

import io
import struct
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MAX_HEADERS = 4096
MAX_READ_BYTES = 1 << 30
MAX_STRING_BYTES = 1 << 16
_EXECUTABLE_SECTION = 4


class Section(NamedTuple):
    name: bytes
    type: str
    address: int
    offset: int
    size_bytes: int
    link: int
    is_code: bool


class Segment(NamedTuple):
    type: str
    address: int
    offset: int
    size_bytes: int


class Elf:
    """Little-endian files only. It reads rather than maps: a mapped file that shrinks raises SIGBUS."""

    def __init__(self, file: BinaryIO) -> None:
        from elftools.elf.elffile import ELFFile  # 60 ms that a report on named code need not spend.

        self.file = file
        self._size_bytes = file.seek(0, io.SEEK_END)
        parsed = ELFFile(file)
        if not parsed.little_endian:
            raise ValueError("big-endian")
        self.machine = str(parsed["e_machine"])
        self.is_64_bit = parsed.elfclass == 64
        self.segments = [
            Segment(str(header.p_type), header.p_vaddr, header.p_offset, header.p_filesz)
            for header in self._headers(parsed.structs.Elf_Phdr, parsed["e_phoff"], parsed["e_phnum"])
        ]
        self._loads = [segment for segment in self.segments if segment.type == "PT_LOAD"]
        # iter_sections() would also parse the hash tables, which takes 70 ms for libtorch.
        headers = self._headers(parsed.structs.Elf_Shdr, parsed["e_shoff"], parsed["e_shnum"])
        names_offset = headers[parsed["e_shstrndx"]].sh_offset if parsed["e_shstrndx"] < len(headers) else 0
        self.sections = [
            Section(
                self.string(names_offset + header.sh_name),
                str(header.sh_type),
                header.sh_addr,
                header.sh_offset,
                header.sh_size,
                header.sh_link,
                bool(header.sh_flags & _EXECUTABLE_SECTION),
            )
            for header in headers
        ]

    @classmethod
    def parse(cls, file: BinaryIO | None) -> Self | None:
        """Take the file over. None, with the file closed, if it is no ELF file that we can read."""
        if file is None:
            return None
        try:
            return cls(file)
        except Exception:  # On garbage, pyelftools raises errors of many kinds besides its own.
            file.close()
            return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def _headers(self, layout: Any, offset: int, count: int) -> list[Any]:
        size = layout.sizeof()
        raw = self.read(offset, min(count, MAX_HEADERS) * size)
        return [layout.parse(raw[start : start + size]) for start in range(0, len(raw) - size + 1, size)]

    def read(self, offset: int, size_bytes: int) -> bytes:
        """As many of these bytes as the file has."""
        if not 0 <= offset < self._size_bytes:
            return b""
        try:
            self.file.seek(offset)
            return self.file.read(max(0, min(size_bytes, self._size_bytes - offset, MAX_READ_BYTES)))
        except OSError:
            return b""

    def read_memory(self, address: int, size_bytes: int) -> bytes:
        """The same by virtual address, up to the end of its segment."""
        for load in self._loads:
            if 0 <= (inside := address - load.address) < load.size_bytes:
                return self.read(load.offset + inside, min(size_bytes, load.size_bytes - inside))
        return b""

    def string(self, offset: int) -> bytes:
        raw = self.read(offset, 512)
        if b"\0" not in raw:
            raw = self.read(offset, MAX_STRING_BYTES)
        return raw.partition(b"\0")[0]

    def address_of(self, offset: int) -> int | None:
        """The virtual address, as readelf and addr2line count it, of an offset in the file."""
        for load in self._loads:
            if 0 <= (inside := offset - load.offset) < load.size_bytes and load.address < 1 << 62:
                return load.address + inside
        return None

    def section(self, name: bytes) -> Section | None:
        return next((s for s in self.sections if s.name == name and s.type != "SHT_NOBITS"), None)

    def contents(self, name: bytes) -> bytes:
        section = self.section(name)
        return self.read(section.offset, section.size_bytes) if section else b""

    def records(self, offset: int, size_bytes: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        raw = self.read(offset, size_bytes)
        return np.frombuffer(raw, dtype, len(raw) // dtype.itemsize)

    def build_id(self) -> bytes:
        note = self.contents(b".note.gnu.build-id")
        if len(note) < 16:
            return b""
        (id_bytes,) = struct.unpack_from("<I", note, 4)
        return note[16 : 16 + min(id_bytes, 64)]
