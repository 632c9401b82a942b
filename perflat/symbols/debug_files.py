"""Finds the symbols that were split off a file, in the places where gdb looks."""

import io
import lzma
import os
import zlib
from typing import BinaryIO

from perflat.symbols.elf import Elf
from perflat.symbols.files import open_regular

DEBUG_FOLDER = b"/usr/lib/debug"
_MAX_EMBEDDED_BYTES = 256 << 20


def find_debug_file(elf: Elf, path: bytes, root: bytes) -> Elf | None:
    """The separate debug file of the one at `path`, in a file system whose / is at `root`."""
    build_id = elf.build_id()
    if build_id:
        digits = build_id.hex().encode()
        candidate = b"%s/.build-id/%s/%s.debug" % (root + DEBUG_FOLDER, digits[:2], digits[2:])
        if debug := _open_matching(candidate, build_id, None):
            return debug
    link = elf.contents(b".gnu_debuglink")
    name = os.path.basename(link.partition(b"\0")[0])
    if not name:
        return None
    folder = os.path.dirname(path)
    for place in (folder, folder + b"/.debug", DEBUG_FOLDER + folder):
        candidate = b"%s%s/%s" % (root, place, name)
        if debug := _open_matching(candidate, build_id, int.from_bytes(link[-4:], "little")):
            return debug
    return None


def embedded_symbols(elf: Elf) -> Elf | None:
    """MiniDebugInfo: the compressed symbol table that Fedora's stripped files carry."""
    packed = elf.contents(b".gnu_debugdata")
    if not packed:
        return None
    try:
        unpacker = lzma.LZMADecompressor(memlimit=_MAX_EMBEDDED_BYTES)
        embedded = Elf.parse(io.BytesIO(unpacker.decompress(packed, _MAX_EMBEDDED_BYTES)))
    except lzma.LZMAError:
        return None
    return embedded


def _open_matching(path: bytes, build_id: bytes, checksum: int | None) -> Elf | None:
    """A debug file of another build would give wrong names."""
    debug = Elf.parse(open_regular(path))
    if debug is None:
        return None
    if build_id and debug.build_id():
        matches = debug.build_id() == build_id
    else:
        matches = checksum is not None and _checksum(debug.file) == checksum
    if not matches:
        debug.file.close()
    return debug if matches else None


def _checksum(file: BinaryIO) -> int:
    file.seek(0)
    checksum = 0
    while block := file.read(1 << 20):
        checksum = zlib.crc32(block, checksum)
    return checksum
