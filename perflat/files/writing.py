"""Opens the file that a command writes its result to, and decides whether it may replace what is there."""

import errno
import fcntl
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from perflat.errors import PerflatError
from perflat.files.kinds import RECORDING, FileKind
from perflat.text import decode_argument

PRIVATE_MODE = 0o600
_MAX_LINKS = 40  # As in the kernel.
_DESCRIPTOR = re.compile(r"/proc/\d+(/task/\d+)?/fd/\d+")


def follow_links(path: str) -> str:
    """The name at the end of a chain of links. A descriptor's link, where /dev/stdout leads, is not followed."""
    for _ in range(_MAX_LINKS):
        if not os.path.islink(path):
            return path
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        if _DESCRIPTOR.fullmatch(path):
            return path
        if os.lstat(path).st_uid not in (0, os.geteuid()):
            raise OSError(errno.EACCES, "it is another user's symbolic link")
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def is_locked(fd: int, operation: int) -> bool:
    """Takes the flock unless another holds it, as a recorder does while it writes."""
    try:
        fcntl.flock(fd, operation | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # Some file systems have no locks.
    return False


def check_replaceable(path: str, kind: FileKind, force_flag: str = "--force") -> None:
    """Refuse an existing file unless it is of this kind, and its owner has not protected it."""
    if not os.path.lexists(path):
        return
    cause = f"is not {kind.name} that perflat wrote"
    if os.path.isfile(path):
        try:
            with open(path, "rb") as file:
                if not os.fstat(file.fileno()).st_mode & stat.S_IWUSR:
                    cause = "is write-protected"
                elif kind.describes(file):
                    return
                elif RECORDING.describes(file):
                    cause = "is a recording"
        except PermissionError:
            cause = "is a file that you may not read"
    raise PerflatError(f"{decode_argument(path)} {cause}. Name another file, or replace it with {force_flag}.")


@dataclass(frozen=True)
class OutputFile:
    """A file to be written. `-` is standard output. `check` it before long work, and `open` it after."""

    path: str
    kind: FileKind
    force: bool = False
    force_flag: str = "--force"

    def check(self) -> None:
        if self.path != "-":
            with self._naming_errors():
                if replaced := self._name_to_replace():
                    with _draft_beside(replaced):
                        pass

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The file is its owner's alone, and takes the name only once it is whole."""
        if self.path == "-":
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        with self._naming_errors():
            if replaced := self._name_to_replace():
                with _draft_beside(replaced) as draft:
                    yield draft
                    draft.close()
                    os.replace(draft.name, replaced)
            else:
                with open(self.path, "ab") as stream:
                    yield stream

    def _name_to_replace(self) -> str | None:
        """None for a pipe, a character device or an open descriptor, which is written to as it is."""
        path = follow_links(self.path)
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            if not path:
                raise
            return path
        if stat.S_ISDIR(mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if stat.S_ISBLK(mode):
            raise OSError(errno.EPERM, "it is a disk")
        if not stat.S_ISREG(mode) or _DESCRIPTOR.fullmatch(path):
            return None
        if not self.force:
            check_replaceable(path, self.kind, self.force_flag)
        with suppress(PermissionError), open(path, "rb") as file:
            if RECORDING.describes(file) and is_locked(file.fileno(), fcntl.LOCK_SH):
                raise OSError(errno.EBUSY, "perflat is still recording to it")
        return path

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            name = decode_argument(self.path) or repr("")
            raise PerflatError(f"Cannot write {name}: {error.strerror or error}. Name another file.") from None


@contextmanager
def _draft_beside(path: str) -> Iterator[BinaryIO]:
    draft = os.path.join(os.path.dirname(path), f".perflat-{os.urandom(6).hex()}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, PRIVATE_MODE)) as file:
            yield file
    finally:
        with suppress(OSError):
            os.unlink(draft)
