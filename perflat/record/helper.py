"""Runs the C helper and talks to it. native/session/supervisor.h describes the other end."""

import _socket
import contextlib
import os
import resource
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from perflat.errors import PerflatError

HELPER_PATH = Path(__file__).with_name("perflat-helper")
BEGIN, STOP_RECORDING = 0, 255
_DESCRIPTOR_BYTES = 4


def cannot_run_helper(error: OSError) -> PerflatError:
    return PerflatError(
        f"Cannot run {HELPER_PATH}: {error.strerror}. Install perflat again, or in a checkout run `make -C native`."
    )


def _inherited_descriptors() -> list[int]:
    descriptors = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            if os.get_inheritable(fd):
                descriptors.append(fd)
    return descriptors


class HeldDescriptor:
    """A program that profiles itself may close any descriptor of ours, and get its number for a file of its own."""

    def __init__(self, fd: int) -> None:
        self._fd, self._status = fd, os.fstat(fd)

    def is_ours(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._fd), self._status)
        except OSError:
            return False


class Helper:
    """`messages` holds what the helper has said so far, by each line's first word.

    `files` holds descriptors of the files whose code was sampled, by module id. They may have no name any more.

    With `environment`, it is to launch a command, which inherits that and this process's descriptors.
    """

    def __init__(
        self,
        output_fd: int,
        arguments: Sequence[str],
        environment: Mapping[str, str] | None,
        detached: bool = False,
        more_fds: Sequence[int] = (),
    ) -> None:
        self.messages: dict[str, list[str]] = {}
        self.files: dict[int, int] = {}
        self.has_left = False
        self._unfinished_line = b""
        self._socket, their_socket = _socket.socketpair()  # gevent and eventlet make socket's non-blocking.
        self.socket_descriptor = HeldDescriptor(self._socket.fileno())
        launches = environment is not None
        descriptors = [their_socket.fileno(), output_fd]
        try:
            self.process = subprocess.Popen(
                [HELPER_PATH, "record", *map(str, descriptors), *arguments],
                env=environment,
                pass_fds=[*descriptors, *more_fds, *(_inherited_descriptors() if launches else [])],
                process_group=None if launches or detached else 0,  # It tells which signals went to a command's group.
                start_new_session=detached,
            )
        except OSError as error:
            self._socket.close()
            raise cannot_run_helper(error) from None
        finally:
            their_socket.close()

    def send(self, byte: int) -> bool:
        """Send BEGIN, STOP_RECORDING, or the number of a signal to forward. False if the helper is gone."""
        try:
            return bool(self._socket.send(bytes([byte]), socket.MSG_NOSIGNAL))
        except OSError:
            return False

    def wait_for(self, word: str, timeout_seconds: float | None = None) -> bool:
        """False if the time ran out before the helper had either said `word` or left."""
        while word not in self.messages and not self.has_left:
            self._socket.settimeout(timeout_seconds)
            try:
                self._receive()
            except TimeoutError:
                return False
        return True

    def release_socket(self) -> None:
        """Never use it again. Close it only if the descriptor is still ours."""
        if self.socket_descriptor.is_ours():
            self._socket.close()
        else:
            self._socket.detach()
        self.has_left = True

    def close(self) -> None:
        with contextlib.suppress(OSError):  # Unlike a close, this works though a fork of ours holds the socket.
            self._socket.shutdown(socket.SHUT_RDWR)
        self.process.wait()
        self._socket.close()
        self.close_files()

    def close_files(self) -> None:
        while self.files:
            os.close(self.files.popitem()[1])

    def _receive(self) -> None:
        try:
            # A read ends with the first line that carries a descriptor.
            received, rights, _, _ = self._socket.recvmsg(
                4096, socket.CMSG_LEN(_DESCRIPTOR_BYTES), socket.MSG_CMSG_CLOEXEC
            )
        except ConnectionResetError:
            received, rights = b"", []
        self.has_left = not received
        *lines, self._unfinished_line = (self._unfinished_line + received).split(b"\n")
        for line in lines:
            word, *values = line.decode().split()
            self.messages[word] = values
        for _level, _type, content in rights:
            self._keep_file(int(self.messages["file"][0]), int.from_bytes(content, sys.byteorder))

    def _keep_file(self, module_id: int, fd: int) -> None:
        """The files that we could not open ourselves come first. Half of our descriptors stay free."""
        if fd < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            self.files[module_id] = fd
        else:
            os.close(fd)
