"""Asks running processes for their regions and requests, through the mailbox of perflat/probes/mailbox.py."""

import contextlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import psutil

from perflat.probes import mailbox
from perflat.record.spool import Spool

LEASE_SECONDS = 3.0
_LONGEST_SEARCH_INTERVAL_SECONDS = 8.0
_REST_PER_LISTING = 100  # Finding descendants means asking every process of the host for its parent.
_SHARED_ANONYMOUS = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-s .* /dev/zero \(deleted\)$", re.MULTILINE)
_MISSING = "The regions and requests of process {} are missing: {}."


@dataclass
class _Process:
    addresses: list[int] = field(default_factory=list)  # Of its mailboxes: each of its interpreters has one.
    search_due: float = 0.0
    search_interval_seconds: float = 0.25


class Invitations:
    """`renew` them about twice a second, and `withdraw` them at the end. They reach descendants too."""

    def __init__(self, pids: Sequence[int], spool: Spool) -> None:
        self._pids, self._spool = pids, spool
        self._offer = mailbox.SPOOL.pack(os.fsencode(spool.folder_in_target or ""))
        self._known: dict[psutil.Process, _Process] = {}
        self._warnings: dict[int, str] = {}
        self._listing_due = 0.0

    def renew(self) -> None:
        if self._spool.folder is None:
            return
        if time.monotonic() >= self._listing_due:
            began = time.thread_time()
            self._known = {process: self._known.get(process) or _Process() for process in self._family()}
            rest_seconds = min(_REST_PER_LISTING * (time.thread_time() - began), LEASE_SECONDS / 2)
            self._listing_due = time.monotonic() + rest_seconds  # A forked child's lease must not lapse meanwhile.
        for process, known in self._known.items():
            if not known.addresses and time.monotonic() >= known.search_due:  # It may yet import perflat.
                known.addresses = _likely_mailboxes(process.pid)
                known.search_due = time.monotonic() + known.search_interval_seconds
                known.search_interval_seconds = min(2 * known.search_interval_seconds, _LONGEST_SEARCH_INTERVAL_SECONDS)
            for memory, address, contents in self._mailboxes(process.pid, known):
                if obstacle := self._obstacle(process.pid, contents):
                    self._warnings.setdefault(process.pid, obstacle)
                    continue
                with contextlib.suppress(OSError):  # It has just ended.
                    os.pwrite(memory, self._offer, address + mailbox.SPOOL_OFFSET)
                    os.pwrite(memory, mailbox.LEASE.pack(time.time() + LEASE_SECONDS), address + mailbox.LEASE_OFFSET)
                    os.pwrite(memory, b"\1", address + mailbox.ALERT)

    def withdraw(self) -> list[str]:
        """Returns a warning for each reason that kept marks out."""
        for process, known in self._known.items():
            for memory, address, contents in self._mailboxes(process.pid, known):
                if contents[mailbox.SPOOL_OFFSET :] == self._offer:
                    with contextlib.suppress(OSError):
                        os.pwrite(memory, mailbox.LEASE.pack(0), address + mailbox.LEASE_OFFSET)
        self._known = {}
        first_pids = {reason: pid for pid, reason in reversed(self._warnings.items())}
        return [_MISSING.format(pid, reason) for reason, pid in first_pids.items()]

    def _family(self) -> set[psutil.Process]:
        """An orphan stays in it."""
        family = {process for process in self._known if process.is_running()}
        for pid in self._pids:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(pid)
                family |= {root, *root.children(recursive=True)}
        return {process for process in family if process.pid != os.getpid()}

    def _mailboxes(self, pid: int, known: _Process) -> Iterator[tuple[int, int, bytes]]:
        """The descriptor stays with one address space, so what was checked through it is what gets written."""
        addresses, known.addresses = known.addresses, []
        if not addresses:
            return
        try:
            memory = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        except OSError as error:
            if isinstance(error, PermissionError):
                self._warnings.setdefault(pid, "perflat may not write to its memory. Attach as root")
            return
        try:
            for address in addresses:
                with contextlib.suppress(OSError):
                    contents = os.pread(memory, mailbox.SPOOL_OFFSET + mailbox.SPOOL.size, address)
                    if contents.startswith(mailbox.MAGIC):
                        known.addresses.append(address)
                        yield memory, address, contents
        finally:
            os.close(memory)

    def _obstacle(self, pid: int, contents: bytes) -> str:
        (lapses,) = mailbox.LEASE.unpack_from(contents, mailbox.LEASE_OFFSET)
        if contents[mailbox.TAKEN] or (lapses > time.time() and contents[mailbox.SPOOL_OFFSET :] != self._offer):
            return "for some or all of the time, another perflat was collecting them"
        if not _shares_namespace(pid, "pid"):  # Its marks would name threads by ids that the recording does not have.
            return "it is in another PID namespace. Run perflat inside its container"
        return ""


def target_temporary_folder(pid: int) -> str | None:
    """The way to the process's /tmp, if it may not be ours, as under systemd's PrivateTmp."""
    folder = f"/proc/{pid}/root/tmp"
    is_usable = not os.path.islink(folder) and os.access(folder, os.W_OK)
    return folder if is_usable and not _shares_namespace(pid, "mnt") and _shares_namespace(pid, "pid") else None


def _shares_namespace(pid: int, kind: str) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/ns/{kind}") == os.readlink(f"/proc/self/ns/{kind}")
    except OSError:
        return True


def _likely_mailboxes(pid: int) -> list[int]:
    try:
        with open(f"/proc/{pid}/maps", "rb") as maps:
            ranges = [(int(start, 16), int(end, 16)) for start, end in _SHARED_ANONYMOUS.findall(maps.read())]
    except OSError:
        return []
    return [start for start, end in ranges if end - start == mailbox.SIZE_BYTES]
