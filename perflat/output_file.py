"""Opens the file that a command writes its result to."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from perflat.errors import PerflatError
from perflat.recording.chunks import FILE_HEADER
from perflat.text import decode_argument

_RECORDING_STARTS = (FILE_HEADER[:8], b"PERFILE2")


def _is_recording(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(8) in _RECORDING_STARTS
    return False


@contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    draft = os.path.join(os.path.dirname(path), f".perflat-{os.urandom(6).hex()}.part")
    try:
        with open(draft, "xb") as file:
            yield file
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


@contextmanager
def open_output(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """`-` is standard output. An existing file is replaced only by a finished one, and a recording never."""
    path = os.fspath(path)
    name = decode_argument(path)
    if path == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if os.path.isfile(path) and _is_recording(path):
        raise PerflatError(f"{name} is a recording, which this would destroy. Name another file to write.")
    # A device, a pipe or a link such as /dev/stdout must be written to, not replaced.
    in_place = os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path))
    try:
        with open(path, "wb") if in_place else _replacing(path) as file:
            yield file
    except OSError as error:
        raise PerflatError(f"Cannot write {name}: {error.strerror or error}. Name another file.") from None
