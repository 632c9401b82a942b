"""Makes the recording's file, and keeps the one that was there."""

import contextlib
import errno
import os
import socket
import stat

from perflat.errors import PerflatError
from perflat.recording import chunks
from perflat.text import decode_argument

# torchrun, Open MPI, MPICH and Intel MPI, PMIx, MVAPICH, Slurm. The innermost launcher comes first.
_RANK_VARIABLES = (
    "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID",
)  # fmt: skip


def job_rank() -> int | None:
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isascii() and value.isdigit()), None)


def expand_output_name(template: str) -> str:
    """Fill in {rank}, {host} and {pid}. Other braces are part of the name."""
    rank = job_rank()
    if rank is None and "{rank}" in template:
        raise PerflatError(
            f"-o has {{rank}}, but none of {', '.join(_RANK_VARIABLES)} is set. "
            "Let the job's launcher start perflat, or use {pid}."
        )
    for field, value in {"rank": rank, "host": socket.gethostname(), "pid": os.getpid()}.items():
        template = template.replace(f"{{{field}}}", str(value))
    return template


class Output:
    """A new file with its header, open for appending. `keep` or `withdraw` it once the start's fate is known."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = -1
        self.is_file = True
        self._real_path = path
        self._renames: list[tuple[str, str]] = []
        self._superseded_path: str | None = None
        try:
            self._open()
            written = os.write(self.fd, chunks.FILE_HEADER)
            if written < len(chunks.FILE_HEADER):
                os.write(self.fd, chunks.FILE_HEADER[written:])
        except OSError as error:
            self.withdraw()
            raise self._refusal(str(error.strerror)) from None

    def keep(self) -> None:
        if self._superseded_path:
            with contextlib.suppress(OSError):
                os.unlink(self._superseded_path)

    def withdraw(self) -> None:
        """Leave the folder as it was."""
        with contextlib.suppress(OSError):
            if self.fd >= 0 and self.is_file:
                os.unlink(self._real_path)
            for source, destination in reversed(self._renames):
                os.rename(destination, source)
        self.close()

    def close(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
        self.fd = -1

    def _refusal(self, cause: str) -> PerflatError:
        return PerflatError(
            f"Cannot write the recording to {decode_argument(self.path) or repr('')}: {cause}. "
            "Name a file that you may write with -o."
        )

    def _open(self) -> None:
        if self.path == "-":
            raise self._refusal("standard output belongs to the command")
        if os.path.islink(self.path):
            if os.lstat(self.path).st_uid not in (0, os.geteuid()):
                raise self._refusal("it is another user's symbolic link")
            self._real_path = os.path.realpath(self.path)
        if os.path.exists(self.path):
            mode = os.stat(self.path).st_mode
            if stat.S_ISCHR(mode):  # Such as /dev/null.
                self.is_file = False
                self.fd = os.open(self.path, os.O_WRONLY | os.O_NOCTTY)
                return
            if not stat.S_ISREG(mode):
                raise self._refusal("it is a folder" if stat.S_ISDIR(mode) else "it is no regular file")
            self._make_room()
        self.fd = os.open(self._real_path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)

    def _make_room(self) -> None:
        old_path = self._real_path + ".old"
        if os.path.isdir(old_path):
            raise OSError(errno.EISDIR, f"{decode_argument(old_path)} is a folder")
        if not os.access(self._real_path, os.W_OK) and os.stat(self._real_path).st_uid == os.geteuid():
            raise OSError(errno.EACCES, "it is write-protected")
        if os.path.lexists(old_path):
            self._superseded_path = f"{old_path}.{os.getpid()}"
            self._rename(old_path, self._superseded_path)
        self._rename(self._real_path, old_path)

    def _rename(self, source: str, destination: str) -> None:
        os.rename(source, destination)
        self._renames.append((source, destination))
