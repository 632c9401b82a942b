"""The Python source around the sampled lines. A recording holds only notebook cells: files are read from here."""

import importlib.util
import os
import re
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, sum_by
from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.recording.cells import read_cells
from perflat.text import printable

_MAX_FILE_BYTES = 4_000_000
_MAX_TOTAL_CHARACTERS = 2_000_000
_MAX_LINE_CHARACTERS = 300
_CONTEXT_LINES = 3
_SPELLED_BYTE = re.compile(rb"\\x([89a-f][0-9a-f])")


def _on_disk(name: str) -> Path:
    """Undoes the spelling of bytes that were not UTF-8."""
    return Path(os.fsdecode(_SPELLED_BYTE.sub(lambda match: bytes([int(match[1], 16)]), name.encode())))


def _read_lines(path: Path) -> list[str] | None:
    """A recording can name any file, and a page gets shared, so only what is plainly Python is read."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            return None
        content = path.read_bytes()
        if path.resolve().suffix != ".py" and not re.match(rb"#![^\n]*python", content):
            return None
        return importlib.util.decode_source(content).split("\n")
    except (OSError, ValueError, SyntaxError, LookupError):
        return None


def _excerpt(lines: list[str], frames: list[Frame]) -> list[tuple[int, str]]:
    """Each function from its start to its last sampled line. Of a module's body, the sampled lines only."""
    wanted: set[int] = set()
    for frame in frames:
        first = frame.line - _CONTEXT_LINES if frame.symbol == "<module>" else min(frame.first_line, frame.line)
        wanted.update(range(max(first, 1), min(frame.line + _CONTEXT_LINES, len(lines)) + 1))
    return [(line, printable(lines[line - 1][:_MAX_LINE_CHARACTERS].expandtabs())) for line in sorted(wanted)]


def _staleness(path: Path, profile: Profile) -> str:
    meta = profile.recording.meta
    if meta.get("host", os.uname().nodename) != os.uname().nodename:
        return "This file was read on another host than the one that was recorded. Its lines may not match."
    try:
        if path.stat().st_mtime > datetime.fromisoformat(meta["started_at"]).timestamp() + 1:
            return "This file has changed since the recording began. Its lines may not match."
    except (KeyError, TypeError, ValueError):
        pass  # Not every recording says when it began.
    return ""


def read_sources(
    profile: Profile, own: Floats, places: list[str], detail: float
) -> tuple[list[dict[str, Any]], list[str]]:
    """The excerpts, heaviest file first while there is room, and a note of the files left out. `own` is per node."""
    tree = profile.tree
    weights = sum_by(tree.frame[1:], tree.subtree_sums(own)[1:], len(profile.frames))
    place_numbers = {place: number for number, place in enumerate(places)}
    frames_by_file: defaultdict[str, list[Frame]] = defaultdict(list)
    for index in np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]:
        frame = profile.frames[index]
        if frame.type == FrameType.PYTHON and not frame.file.startswith("<"):
            frames_by_file[frame.file].append(frame)

    cells = {cell.name: cell.source.split("\n") for cell in read_cells(profile.recording).values()}
    sources = []
    room = _MAX_TOTAL_CHARACTERS * detail
    unread = unfitting = 0
    for name, frames in frames_by_file.items():
        if room <= 0 or printable(name) not in place_numbers:
            unfitting += 1
        elif (lines := cells.get(name) or _read_lines(_on_disk(name))) and (excerpt := _excerpt(lines, frames)):
            room -= sum(len(text) for _, text in excerpt)
            place = place_numbers[printable(name)]
            note = "" if name in cells else _staleness(_on_disk(name), profile)
            sources.append({"place": place, "lines": excerpt, "note": note})
        else:
            unread += 1
    causes = {"that could not be read": unread, "with too little time to make room for": unfitting}
    return sources, [
        f"Python files {cause} have no source here: {count:,} of {len(frames_by_file):,}."
        for cause, count in causes.items()
        if count
    ]
