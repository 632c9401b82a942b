"""Carries fixed-size records from the profiled program to the recorder.

The recorder makes a private folder, the spool, and names it in the environment. Each process writes into
memory-mapped segment files there. So a record costs no system call, and outlives os._exit and SIGKILL.
perflat/record/spool.py is the other end, and relies on three things:

- A segment is named TAG.RECORD_BYTES.WRITER.NUMBER.
- A record's last byte is written last, and is never 0.
- A segment ends with the trailer of segments.py.

A process that cannot reach the spool, as after a chroot, sends its warnings to the recorder's socket.
"""

from __future__ import annotations

import os
from binascii import crc32
from itertools import count
from struct import Struct

from .primitives import get_native_id, local
from .segments import Segment, create_segment

TYPE_CHECKING = False  # Importing typing would slow the start of every profiled interpreter.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

SPOOL_VARIABLE = "PERFLAT_SPOOL"
WARNING_PREFIX = "warning."
LAST_WARNING_PREFIX = "unless-withdrawn."
MAX_NAME_BYTES = 8192
_MAX_NOTE_BYTES = 1000
NAME_PIECE_BYTES = 53
MAX_REMEMBERED_NAMES = 20_000
_FIRST_SEGMENT_RECORDS = 1 << 10
_LARGEST_SEGMENT_RECORDS = 1 << 16
_MAX_UNREAD_SEGMENTS = 128  # Only a recorder that has died or hangs falls this far behind.

folder: str | None = None  # The spool, or None while nobody records.
streams: list[Stream] = []
_listeners: list[Callable[[bool], None]] = []


def _random_bits() -> int:
    return int.from_bytes(os.urandom(8), "little") >> 2


class Stream:
    """This process's records of one table. Any thread, signal handler or finalizer may write."""

    def __init__(self, tag: str, layout: str) -> None:
        self.tag = tag
        self.layout = Struct(layout)
        self.reset()
        streams.append(self)

    def reset(self) -> None:
        # One tuple, so that a writer never pairs one segment's memory with another's offsets.
        self.segment: tuple[Segment | bytearray, Iterator[int], int] = (bytearray(), count(), 0)
        self._numbers = count()
        self._writer = ""
        self._failed = False

    def write(self, *fields: object) -> None:
        while True:
            memory, offsets, size = self.segment
            offset = next(offsets)
            if offset < size:
                self.layout.pack_into(memory, offset, *fields)
                return
            if (fresh := self.next_segment()) is None:
                return
            self.segment = (fresh, count(0, self.layout.size), fresh.record_area_bytes)

    def next_segment(self) -> Segment | None:
        """None if there can be no more. If two threads ask at once, one segment merely stays short."""
        spool = folder
        if spool is None or self._failed:
            return None
        self._writer = self._writer or f"{_random_bits():x}"
        stem = f"{spool}/{self.tag}.{self.layout.size}.{self._writer}."
        number = next(self._numbers)
        size = self.layout.size * min(_FIRST_SEGMENT_RECORDS << min(number, 16), _LARGEST_SEGMENT_RECORDS)
        try:
            if all(os.path.exists(f"{stem}{number - back}") for back in (1, _MAX_UNREAD_SEGMENTS)):
                raise OSError(0, "the recorder does not keep up")
            return create_segment(f"{stem}{number}", size)
        except OSError as error:
            self._failed = True
            warn(
                f"A process stopped reporting regions, requests or operators: {error.strerror}. "
                f"They pass through {os.path.dirname(os.path.dirname(spool))}. Set TMPDIR to a folder "
                "that has room, and that every process of the program can reach."
            )
            return None


def _fingerprint(raw: bytes) -> int:
    return crc32(raw) << 32 | crc32(raw[::-1]) or 1


def text_pieces(text: str) -> list[tuple[int, bytes, int, int, int]]:
    """The records that carry a text. Its id, their first field, is its hash, so all processes agree on it."""
    try:
        raw = text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raw = text.encode("utf-8", "backslashreplace")
    if len(raw) > MAX_NAME_BYTES:
        raw = raw[:MAX_NAME_BYTES].decode("utf-8", "ignore").encode() + b"..."
    text_id = _fingerprint(raw)
    pieces = [raw[offset : offset + NAME_PIECE_BYTES] for offset in range(0, len(raw) or 1, NAME_PIECE_BYTES)]
    return [(text_id, piece, len(piece), number, 1) for number, piece in enumerate(pieces)]


class _NameIds(dict[str, int]):
    """Gives a text's id. The first look-up sends the text."""

    def __missing__(self, name: str) -> int:
        pieces = text_pieces(name)
        for piece in pieces:
            NAMES.write(*piece)
        name_id = pieces[0][0]
        if len(self) >= MAX_REMEMBERED_NAMES:
            self.clear()
        self[name] = name_id
        return name_id


class _ThisThread(local):
    def __init__(self) -> None:
        self.tid = get_native_id()


NAMES = Stream("PNAM", f"<Q{NAME_PIECE_BYTES}sBBB")
_ids = count(_random_bits() + 1)
name_ids = _NameIds()
this_thread = _ThisThread()


def new_id() -> int:
    """A number that no other call in any process gives, and never 0."""
    return next(_ids)


def leave_note(name: str, text: str) -> bool:
    """Leave a short text for the recorder, unless one of that name is there. False if that is impossible."""
    if folder is None:
        return False
    try:
        # Unlike a file, a link gets its name and its text in one step.
        os.symlink(_encode_note(text), f"{folder}/{name}")
    except OSError as error:
        return isinstance(error, FileExistsError)
    return True


def _encode_note(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")[:_MAX_NOTE_BYTES]


def socket_address(spool: str) -> bytes:
    """An abstract name, which no change of user or of root folder hides. It leaves out the spool's secret."""
    return b"\0" + os.fsencode(os.path.basename(os.path.dirname(spool)))


def _send(spool: str, text: str | None) -> bool:
    """Whether a recorder listens. Anyone may send there, so the spool's path shows that the text is ours."""
    import _socket

    try:
        sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            sender.connect(socket_address(spool))
            if text is not None:
                sender.send(os.fsencode(spool) + b"\0" + _encode_note(text), _socket.MSG_DONTWAIT)
        finally:
            sender.close()
    except OSError:
        return False
    return True


def warn(sentence: str) -> None:
    """Add a warning to the recording, once however many processes give it."""
    spool = folder
    if spool is not None and not leave_note(f"{WARNING_PREFIX}{_fingerprint(ascii(sentence).encode()):x}", sentence):
        _send(spool, sentence)


def warn_if_killed(topic: str, sentence: str | None) -> None:
    """Give a warning when the recording ends, unless this process withdraws it first, by passing None."""
    name = f"{LAST_WARNING_PREFIX}{topic}.{os.getpid()}"
    if sentence is not None:
        leave_note(name, sentence)
    elif folder is not None:
        try:
            os.unlink(f"{folder}/{name}")
        except OSError:
            return


def on_switch(listener: Callable[[bool], None]) -> None:
    """Call listener(is_recording) now, and whenever recording starts or stops in this process."""
    _listeners.append(listener)
    listener(folder is not None)


def switch_to(spool: str | None) -> None:
    """Send records to another spool from now on, or nowhere."""
    global folder
    folder = spool
    for stream in streams:
        stream.reset()
    name_ids.clear()
    for listener in _listeners:
        listener(spool is not None)


def _leave_parents_segments() -> None:
    global _ids
    _ids = count(_random_bits() + 1)
    this_thread.tid = get_native_id()
    for stream in streams:
        stream.reset()


os.register_at_fork(after_in_child=_leave_parents_segments)
_inherited = os.environ.get(SPOOL_VARIABLE)
if _inherited and (os.path.isdir(_inherited) or _send(_inherited, None)):
    switch_to(_inherited)
