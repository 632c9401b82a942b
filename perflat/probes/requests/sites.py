"""Says where a request waits, as text. No sample can: a suspended task is on no thread's stack."""

from __future__ import annotations

import os
from types import CoroutineType, FrameType

from .. import FOLDER, transport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_DEPTH = 128
_MAX_REMEMBERED_SITES = 5000
_OWN_FOLDER = FOLDER + os.sep

# Hashing a code object is slow, so the key holds its address, and the value keeps that from being reused.
_sites: dict[tuple[int, ...], tuple[str, list[Any]]] = {}


def thread_site(frame: FrameType | None) -> str:
    frames: list[FrameType] = []
    while frame is not None and len(frames) < MAX_DEPTH:
        frames.append(frame)
        frame = frame.f_back
    return _describe(frames)


def task_site(awaited: Any) -> str:
    """The chain of awaits from a suspended coroutine, or the stack of a suspended greenlet's frame."""
    if type(awaited) is FrameType:
        return thread_site(awaited)
    frames: list[FrameType] = []
    while True:
        if type(awaited) is CoroutineType:
            frame, awaited = awaited.cr_frame, awaited.cr_await
        else:  # A generator-based awaitable, or the future at the chain's end.
            frame, awaited = getattr(awaited, "gi_frame", None), getattr(awaited, "gi_yieldfrom", None)
        if frame is None:
            return _describe(frames[: -MAX_DEPTH - 1 : -1])
        frames.append(frame)


def _describe(innermost_first: list[FrameType]) -> str:
    key = tuple([id(frame.f_code) << 20 ^ frame.f_lasti for frame in innermost_first])
    known = _sites.get(key)
    if known is None:
        if len(_sites) >= _MAX_REMEMBERED_SITES:
            _sites.clear()
        known = _sites[key] = (_spell(innermost_first), [frame.f_code for frame in innermost_first])
    return known[0]


def _spell(innermost_first: list[FrameType]) -> str:
    """Four fields a frame, each ended by a NUL. Outer frames are left out if the text would be too long."""
    parts = []
    spare_bytes = transport.MAX_NAME_BYTES
    for frame in innermost_first:
        code = frame.f_code
        if code.co_filename.startswith(_OWN_FOLDER):
            continue
        name = getattr(code, "co_qualname", code.co_name)
        part = f"{name}\0{code.co_filename}\0{frame.f_lineno or 0}\0{code.co_firstlineno}\0"
        spare_bytes -= len(part.encode("utf-8", "backslashreplace"))
        if spare_bytes < 0:
            break
        parts.append(part)
    return "".join(parts)
