"""Files mapped into memory, with no descriptor left open: the program may close any, and reuse its number.

A segment is its records and then a trailer. That tells the recorder when nobody can write to it any more:
it has been sealed, or its process has gone. It also says by which namespaces the records' ids and times count.
"""

from __future__ import annotations

import mmap
import os
import posix  # Unlike os, no library patches it.
import sys
from struct import Struct

TRAILER = Struct("<QQqI?")  # The writer's origin, its process id, and whether it is sealed.
_MAP_FIXED = 0x10

# The pid namespace, the time namespace, and how far that sets CLOCK_MONOTONIC ahead, in ns. What is not known is 0.
Origin = tuple[int, int, int]


def own_origin() -> Origin:
    return namespace("pid"), namespace("time"), _clock_offset_ns()


def namespace(kind: str) -> int:
    """Older gVisor makes up a number for each link, so two must agree."""
    try:
        link, other = (posix.readlink(f"/proc/{name}/ns/{kind}") for name in ("self", "thread-self"))
        return int(link[len(kind) + 2 : -1]) if link == other else 0
    except (OSError, ValueError):
        return 0


def _clock_offset_ns() -> int:
    try:
        with open("/proc/self/timens_offsets", "rb", buffering=0) as file:
            _monotonic, seconds, nanoseconds = file.read().split()[:3]
    except (OSError, ValueError):
        return 0
    return int(seconds) * 10**9 + int(nanoseconds)


class Segment(mmap.mmap):
    """It is sealed when the last writer lets go of it."""

    record_area_bytes = 0
    _pid = 0

    def __del__(self, getpid=posix.getpid) -> None:  # type: ignore[no-untyped-def]  # Globals go first at exit.
        if self._pid == getpid():  # A forked child must not seal its parent's.
            self[-1] = 1


def create_segment(path: str, record_area_bytes: int) -> Segment:
    draft = path + ".new"  # The recorder must not see it before it has its trailer.
    size, pid = record_area_bytes + TRAILER.size, posix.getpid()
    fd = posix.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        posix.fchmod(fd, 0o644)  # The recorder may be another user. The folder keeps all others out.
        posix.posix_fallocate(fd, 0, size)  # Else a full disk would be a SIGBUS later.
        segment = _map(fd, size)
        TRAILER.pack_into(segment, record_area_bytes, *own_origin(), pid, False)
        posix.rename(draft, path)
    except OSError:
        posix.unlink(draft)
        raise
    finally:
        posix.close(fd)
    segment.record_area_bytes, segment._pid = record_area_bytes, pid
    return segment


def _map(fd: int, size: int) -> Segment:
    if sys.version_info >= (3, 13):
        return Segment(fd, size, trackfd=False)
    # Older versions keep a copy of the descriptor. So let them own anonymous memory, and map the file over that.
    try:
        import ctypes
    except ImportError:
        raise OSError(0, "this Python lacks ctypes") from None
    segment = Segment(-1, size)
    address = ctypes.addressof(ctypes.c_char.from_buffer(segment))
    map_file = ctypes.CDLL(None, use_errno=True).mmap
    map_file.restype = ctypes.c_void_p
    map_file.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    if map_file(address, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, fd, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return segment
