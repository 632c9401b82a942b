"""The recorder's end of perflat/probes/transport.py: moves the probes' records into the recording."""

import contextlib
import os
import re
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from perflat.probes import segments, transport
from perflat.probes.frameworks import kineto
from perflat.record import onnx_trace
from perflat.record.probe_tables import ProbeTables
from perflat.recording import chunks

_STARTUP_FOLDER = Path(transport.__file__).with_name("startup")
_SEGMENT_NAME = re.compile(r"([A-Z]{4})\.([1-9]\d{0,3})\.([0-9a-f]+)\.(\d+)")
_MAX_WARNINGS = 50
_MAX_MESSAGES = 1000  # Of one drain.
_MAX_MESSAGE_BYTES = 8192


class Spool:
    """Make it before the launch, `drain` it about twice a second, and `finish` it once the target is done.

    With `ops`, the target's interpreters also load the framework adapters, and with `gpu` those follow the GPU.
    One that `listens` keeps a socket
    open for the warnings of processes that cannot reach its folder. `target_tmp` is the way to the /tmp of a
    target that does not share ours.
    """

    def __init__(
        self, ops: bool = False, listens: bool = True, target_tmp: str | None = None, gpu: bool = False
    ) -> None:
        self.folder: str | None = None
        self.folder_in_target: str | None = None
        self._parent_fd: int | None = None
        self.warnings: list[str] = []  # They are in the recording too.
        self.collects_gpu = gpu and kineto.has_gpu()
        if gpu and not self.collects_gpu:
            self.warnings.append(kineto.NO_GPU)
        self._ops = ops or gpu
        self._tables = ProbeTables()
        self._written_warnings = 0
        self._drained_bytes: dict[str, int] = {}
        self._socket: socket.socket | None = None
        try:
            if target_tmp is None:
                self.folder = self.folder_in_target = _make_folder(None)
            else:  # That way ends with the target, and its last records are read after that.
                self._parent_fd = os.open(target_tmp, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
                self.folder = _make_folder(parent := f"/proc/{os.getpid()}/fd/{self._parent_fd}")
                self.folder_in_target = "/tmp" + self.folder.removeprefix(parent)
        except OSError as error:
            self.warnings.append(
                f"Regions, requests and operators were not recorded: {error.strerror}. "
                "Set TMPDIR to a folder that you may write to."
            )
        if listens and self.folder is not None:
            with contextlib.suppress(OSError):  # A sandbox may forbid it. The folder still works.
                self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
                self._socket.bind(transport.socket_address(self.folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def environment(self) -> dict[str, str]:
        """The variables to set for the target, on top of this process's."""
        if self.folder is None:
            return {}
        variables = {transport.SPOOL_VARIABLE: self.folder}
        if self.collects_gpu:
            variables[kineto.GPU_VARIABLE] = "1"
        if self._ops:
            variables |= {"PERFLAT_OPS": "1", "PYTHONPATH": startup_search_path()}
        return variables

    def drain(self, fd: int, *, last: bool = False) -> None:
        """Append what is new to a recording that is open with O_APPEND."""
        self._add_warnings(self._receive_warnings())
        names = self._list()
        found = [match for name in names if (match := _SEGMENT_NAME.fullmatch(name))]
        for segment in sorted(found, key=lambda match: (match[3], int(match[4]))):
            self._drain_segment(fd, segment, last)
        if last and self.folder is not None:
            self._add_warnings(onnx_trace.append_traces(self.folder, names, fd, self._tables))
        prefixes = (transport.WARNING_PREFIX, transport.LAST_WARNING_PREFIX)[: 1 + last]
        self._add_warnings(self._read_note(name) for name in names if name.startswith(prefixes))
        if new_warnings := self.warnings[self._written_warnings :]:
            chunks.append_document(fd, chunks.META_TAG, {"warnings": new_warnings})
            self._written_warnings = len(self.warnings)

    def finish(self, fd: int) -> None:
        try:
            self.drain(fd, last=True)
        finally:
            self.close()

    def close(self) -> None:
        """Remove the folder. A process that still runs stops reporting once its segment is full."""
        if self.folder is not None:
            shutil.rmtree(os.path.dirname(self.folder), ignore_errors=True)
            self.folder = None
        if self._socket is not None:
            self._socket.close()
            self._socket = None
        if self._parent_fd is not None:
            os.close(self._parent_fd)
            self._parent_fd = None

    def _receive_warnings(self) -> list[str]:
        sentences: list[str] = []
        if self._socket is None:
            return sentences
        with contextlib.suppress(OSError):  # None is left.
            for _ in range(_MAX_MESSAGES):
                spool, _separator, text = self._socket.recv(_MAX_MESSAGE_BYTES).partition(b"\0")
                if os.fsdecode(spool) == self.folder_in_target:
                    sentences.append(text.decode("utf-8", "replace"))
        return sentences

    def _list(self) -> list[str]:
        if self.folder is None:
            return []
        try:
            return sorted(os.listdir(self.folder))
        except OSError:
            self.warnings.append(
                f"{self.folder} was removed during the run, so later regions, requests and operators are "
                "missing. Set TMPDIR to a folder that nothing cleans."
            )
            self.close()
            return []

    def _drain_segment(self, output_fd: int, name: re.Match[str], last: bool) -> None:
        try:
            fd = onnx_trace.open_spooled(f"{self.folder}/{name[0]}")
        except OSError:
            return
        try:
            origin, has_no_writer = _read_trailer(fd)
            records = self._take_records(fd, name[0], int(name[2]), last or has_no_writer)
        finally:
            os.close(fd)
        self._tables.append(output_fd, name[1].encode(), int(name[2]), records, origin)

    def _take_records(self, fd: int, name: str, record_bytes: int, is_final: bool) -> bytes:
        start = self._drained_bytes.get(name, 0)
        if is_final:
            self._drained_bytes.pop(name, None)
            os.unlink(f"{self.folder}/{name}")
            return _without_holes(_read_from(fd, start), record_bytes)
        if os.pread(fd, 1, start + record_bytes - 1) in (b"", b"\0"):
            return b""
        # A hole may yet be filled, so stop at the first. Then read again: a copy that overtook the
        # writer could hold a record's last byte without its first.
        marks = _read_from(fd, start)[record_bytes - 1 :: record_bytes]
        size = len(marks.partition(b"\0")[0]) * record_bytes
        self._drained_bytes[name] = start + size
        return os.pread(fd, size, start)

    def _read_note(self, name: str) -> str:
        try:
            return os.readlink(os.fsencode(f"{self.folder}/{name}")).decode("utf-8", "replace")
        except OSError:
            return ""

    def _add_warnings(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            if sentence and sentence not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
                self.warnings.append(sentence)


def startup_search_path() -> str:
    """A PYTHONPATH under which every interpreter runs probes/startup/sitecustomize.py."""
    return os.pathsep.join(filter(None, [str(_STARTUP_FOLDER), os.environ.get("PYTHONPATH", "")]))


def pass_on(recording_path: str, spool_folder: str) -> None:
    """Give another recorder the probes' records of a recording that took them while it was running too."""
    tags = {stream.tag.encode() for stream in transport.streams}
    writer = f"{transport.new_id():x}"
    with open(recording_path, "rb") as file, contextlib.suppress(OSError):  # That recorder may have gone.
        chunks.check_header(file, recording_path)
        for number, chunk in enumerate(chunk for chunk in chunks.read_chunks(file) if chunk.tag in tags):
            segment = Path(spool_folder, f"{chunk.tag.decode()}.{chunk.record_bytes}.{writer}.{number}")
            draft = segment.with_name(segment.name + ".new")
            draft.write_bytes(bytes(chunk.payload) + segments.TRAILER.pack(*segments.own_origin(), 0, True))
            draft.rename(segment)


def _make_folder(parent: str | None) -> str:
    """Root's program may become any user. So all may write there who know its name, and nobody can list that."""
    outer = tempfile.mkdtemp(prefix="perflat-", dir=parent)
    folder = os.path.join(outer, secrets.token_hex(16))
    try:
        os.mkdir(folder, 0o700)
        if os.geteuid() == 0:
            os.chmod(folder, 0o733)
            os.chmod(outer, 0o711)
    except OSError:
        shutil.rmtree(outer, ignore_errors=True)
        raise
    return folder


def _record_area_bytes(fd: int) -> int:
    return max(0, os.fstat(fd).st_size - segments.TRAILER.size)


def _read_trailer(fd: int) -> tuple[segments.Origin, bool]:
    """The segment's origin, and whether nobody can write to it any more."""
    trailer = os.pread(fd, segments.TRAILER.size, _record_area_bytes(fd)).ljust(segments.TRAILER.size, b"\1")
    pid_namespace, time_namespace, clock_offset_ns, pid, is_sealed = segments.TRAILER.unpack(trailer)
    has_no_writer = is_sealed or (pid_namespace == segments.namespace("pid") != 0 and _has_ended(pid))
    return (pid_namespace, time_namespace, clock_offset_ns), has_no_writer


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return not isinstance(error, PermissionError)
    return False


def _read_from(fd: int, start: int) -> bytes:
    return os.pread(fd, max(0, min(_record_area_bytes(fd) - start, chunks.MAX_CHUNK_BYTES)), start)


def _without_holes(records: bytes, record_bytes: int) -> bytes:
    marks = records[record_bytes - 1 :: record_bytes]
    runs = re.finditer(rb"[^\0]+", marks)
    return b"".join(records[run.start() * record_bytes : run.end() * record_bytes] for run in runs)
