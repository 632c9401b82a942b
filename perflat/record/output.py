"""Makes the recording's file, and keeps the one that was there."""

import contextlib
import errno
import fcntl
import json
import os
import shlex
import signal
import socket
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from perflat.errors import PerflatError
from perflat.files.kinds import RECORDING
from perflat.files.writing import PRIVATE_MODE, check_replaceable, follow_links, is_locked
from perflat.recording import chunks
from perflat.text import decode_argument

# torchrun, Open MPI, MPICH and Intel MPI, PMIx, MVAPICH, Slurm. The innermost launcher comes first.
_RANK_VARIABLES = (
    "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID",
)  # fmt: skip
_AT_ONCE_NS = 10 * 10**9  # Time enough to import a framework and then find an argument wrong.
# Being interrupted is how a server's run ends.
_GOOD_ENDINGS = (0, -signal.SIGINT, -signal.SIGTERM, 128 + signal.SIGINT, 128 + signal.SIGTERM)
_SAME_JOB_SECONDS = 10  # Ranks that end quickly may never run at the same time.
_IN_USE = "another perflat is recording to it"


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


@dataclass(frozen=True)
class _Earlier:
    """What decides the fate of a recording that is in the way."""

    rank: object = None
    failed_at_once: bool = False

    @classmethod
    def read(cls, path: str) -> "_Earlier":
        meta: dict[str, Any] = {}
        with contextlib.suppress(OSError, PerflatError, ValueError, TypeError), open(path, "rb") as file:
            chunks.check_header(file, path)
            for chunk in chunks.read_chunks(file, {chunks.META_TAG}):
                meta.update(json.loads(chunk.payload))
                if meta.get("end_ns", 0) - meta.get("start_ns", 0) > _AT_ONCE_NS:
                    return cls(meta.get("rank"))
            return cls(meta.get("rank"), meta.get("exit_status", 0) not in _GOOD_ENDINGS)
        return cls()


class Output:
    """A new file with its header, open for appending and locked against other recorders.

    `keep` or `withdraw` it once the start's fate is known.
    """

    def __init__(self, path: str, force: bool = False, pipe_fd: int | None = None) -> None:
        self.path = path
        self.fd = -1 if pipe_fd is None else pipe_fd
        self.is_file = pipe_fd is None
        self._force = force
        self._real_path = path
        self._renames: list[tuple[str, str]] = []
        self._discarded_paths: list[str] = []
        try:
            if self.is_file:
                self._open()
            written = os.write(self.fd, chunks.FILE_HEADER)
            if written < len(chunks.FILE_HEADER):
                os.write(self.fd, chunks.FILE_HEADER[written:])
        except OSError as error:
            self.withdraw()
            raise self._refusal(str(error.strerror)) from None
        except PerflatError:
            self.keep()  # Anything was moved only if another recorder then took the name, and is to keep it.
            raise

    def keep(self) -> None:
        for path in self._discarded_paths:
            with contextlib.suppress(OSError):
                os.unlink(path)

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

    def _refusal(self, cause: str, advice: str = "Name a file that you may write with -o.") -> PerflatError:
        name = decode_argument(self.path) or repr("")
        return PerflatError(f"Cannot write the recording to {name}: {cause}. {advice}")

    def _clash(self, cause: str) -> PerflatError:
        stem, extension = os.path.splitext(decode_argument(self.path))
        who, field = ("recorder", "{pid}") if job_rank() is None else ("rank", "{rank}")
        return self._refusal(cause, f"Give each {who} its own file: -o {shlex.quote(f'{stem}-{field}{extension}')}")

    def _open(self) -> None:
        if self.path == "-":
            raise self._refusal("standard output belongs to the command")
        self._real_path = follow_links(self.path)
        if os.path.exists(self.path):
            mode = os.stat(self.path).st_mode
            if stat.S_ISCHR(mode):  # Such as /dev/null.
                self.is_file = False
                self.fd = os.open(self.path, os.O_WRONLY | os.O_NOCTTY)
                return
            if not stat.S_ISREG(mode):
                raise self._refusal("it is a folder" if stat.S_ISDIR(mode) else "it is no regular file")
            self._real_path = os.path.realpath(self._real_path)
            with contextlib.suppress(FileNotFoundError), self._holding_earlier():  # Another recorder may move it.
                self._make_room()
        try:
            fd = os.open(self._real_path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, PRIVATE_MODE)
        except FileExistsError:
            raise self._clash(_IN_USE) from None
        if not self._takes(fd):
            os.close(fd)
            raise self._clash(_IN_USE)
        self.fd = fd

    def _takes(self, fd: int) -> bool:
        """Only the recorder that holds a file's lock may move it, so the name is ours from here on."""
        with contextlib.suppress(FileNotFoundError):
            return not is_locked(fd, fcntl.LOCK_EX) and os.path.samestat(os.fstat(fd), os.stat(self._real_path))
        return False

    @contextlib.contextmanager
    def _holding_earlier(self) -> Iterator[None]:
        with contextlib.ExitStack() as cleanup:
            with contextlib.suppress(PermissionError):
                may_write = os.access(self._real_path, os.W_OK)  # NFS locks only a file that is open for writing.
                fd = os.open(self._real_path, os.O_RDWR if may_write else os.O_RDONLY)
                cleanup.callback(os.close, fd)
                if not self._takes(fd):
                    raise self._clash(_IN_USE)
            yield

    def _make_room(self) -> None:
        path, old_path = self._real_path, self._real_path + ".old"
        status, earlier = os.stat(path), _Earlier.read(path)
        if not self._force:
            check_replaceable(path, RECORDING)
            is_fresh = time.time() - status.st_mtime < _SAME_JOB_SECONDS
            if is_fresh and len({earlier.rank, job_rank()} - {None}) == 2:
                raise self._clash(f"rank {earlier.rank} has just written it")
        if not status.st_size or (earlier.failed_at_once and _is_worth_keeping(old_path)):
            self._discard(path)
            return
        if os.path.isdir(old_path):
            raise OSError(errno.EISDIR, f"{decode_argument(old_path)} is a folder")
        if os.path.lexists(old_path):
            if not self._force:
                check_replaceable(old_path, RECORDING)
            self._discard(old_path)
        self._rename(path, old_path)

    def _discard(self, path: str) -> None:
        aside = os.path.join(os.path.dirname(path), f".perflat-{os.urandom(6).hex()}.old")
        self._rename(path, aside)
        self._discarded_paths.append(aside)

    def _rename(self, source: str, destination: str) -> None:
        os.rename(source, destination)
        self._renames.append((source, destination))


def _is_worth_keeping(path: str) -> bool:
    return os.path.isfile(path) and not _Earlier.read(path).failed_at_once
