"""Opens paths that the profiled program chose, and so may name anything."""

import os
import stat
from typing import BinaryIO


def open_regular(path: bytes, follow_links: bool = True) -> BinaryIO | None:
    """A regular file, or None. Opening a FIFO would hang, and opening a device may have effects."""
    flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow_links else os.O_NOFOLLOW)
    try:
        if not stat.S_ISREG(os.stat(path, follow_symlinks=follow_links).st_mode):
            return None
        fd = os.open(path, flags)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        return None
    return os.fdopen(fd, "rb")


def read_start(path: str | bytes | os.PathLike[str], most_bytes: int) -> bytes:
    """Nothing, if it is no regular file."""
    file = open_regular(os.fsencode(path))
    if file is None:
        return b""
    with file:
        return file.read(most_bytes)
