"""Lets a recorder that attaches to a running program switch its marks on. perflat/record/invitation.py writes here.

The mailbox is a few pages of anonymous memory, which the recorder finds by their size and their first bytes. So a
program that nobody records pays for no thread, signal, file or descriptor, and each mark only reads one byte.

The recorder names its spool there and keeps renewing a lease. When that lapses, however the recorder ended, the next
mark switches the marks off again.
"""

from __future__ import annotations

import mmap
import os
import sys
from struct import Struct
from time import monotonic, time

from . import transport
from .primitives import allocate_lock

SIZE_BYTES = 7 * mmap.PAGESIZE  # A size that few other mappings have. Only the first page is ever touched.
MAGIC = b"perflat marks 1\0"
ALERT = 16  # The offset of a byte that is 1 while marks must call `is_recording`. Both sides set it.
TAKEN = 17  # The offset of a byte that is 1 while the marks go to a recorder that did not come by the mailbox.
LEASE, LEASE_OFFSET = Struct("<d"), 24  # When it lapses, by time(), which no time namespace shifts.
SPOOL, SPOOL_OFFSET = Struct("1024s"), 32
_READING_INTERVAL_SECONDS = 0.01

page: mmap.mmap | bytearray
accepted_spool: str | None = None
_failed_spool: str | None = None
_next_reading = 0.0
_reading = allocate_lock()


def is_recording() -> bool:
    """For a mark that found `page[ALERT]` set."""
    if (transport.folder is None or transport.folder is accepted_spool) and monotonic() >= _next_reading:
        _read()
    return transport.folder is not None


def _read() -> None:
    global _next_reading
    if sys.is_finalizing() or not _reading.acquire(False):  # Another thread is at it, or a signal interrupted this one.
        return
    try:
        if (spool := _offered_spool()) != transport.folder:
            _accept(spool)
        if transport.folder is None:
            _show_state(False)
        else:
            _next_reading = monotonic() + _READING_INTERVAL_SECONDS
    finally:
        _reading.release()


def _accept(spool: str | None) -> None:
    """Switching on imports modules, which may have gone from the disk since. The program must not fail for that."""
    global accepted_spool, _failed_spool
    accepted_spool = spool
    try:
        transport.switch_to(spool)
    except Exception as error:
        transport.warn(f"A process could not switch its regions and requests on: {error!r}.")
        accepted_spool, _failed_spool = None, spool
        transport.switch_to(None)


def _offered_spool() -> str | None:
    (lapses,) = LEASE.unpack_from(page, LEASE_OFFSET)
    spool = os.fsdecode(SPOOL.unpack_from(page, SPOOL_OFFSET)[0].rstrip(b"\0"))
    return spool if lapses > time() and spool != _failed_spool else None


def _show_state(is_recording: bool) -> None:
    page[TAKEN] = is_recording and transport.folder is not accepted_spool
    page[ALERT] = is_recording
    if _offered_spool() is not None:  # A recorder sets ALERT last, so we have either seen its offer or left its ALERT.
        page[ALERT] = 1


def _open(contents: bytes) -> None:
    global page
    try:
        page = mmap.mmap(-1, SIZE_BYTES)
    except OSError:
        page = bytearray(mmap.PAGESIZE)
    page[: len(contents)] = contents


def _leave_parents_mailbox() -> None:
    """The memory is shared, or the kernel would merge it with its neighbours. A child needs its own."""
    global _reading
    _reading = allocate_lock()
    _open(bytes(page[: SPOOL_OFFSET + SPOOL.size]))


_open(MAGIC)
os.register_at_fork(after_in_child=_leave_parents_mailbox)
transport.on_switch(_show_state)
