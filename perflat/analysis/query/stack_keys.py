"""The sort keys that depend on the stack alone: each gives every node of the tree a label."""

from collections.abc import Callable, Iterable

import numpy as np

from perflat.analysis.core.columns import Ints, Labels, Mask, lookup
from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.analysis.core.sources import is_own_code, short_paths
from perflat.analysis.ingest.frames import PYTHON_UNREADABLE

NO_PYTHON = "[no Python frame]"
PYTHON_KEYS = ("function", "line")
STACK_KEYS = ("dso", "symbol", "srcline", *PYTHON_KEYS)


def labels_of(values: Iterable[str | int]) -> Labels:
    numbers: dict[str | int, int] = {}
    codes = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int32)
    return Labels(codes, list(numbers))


def marked_nodes(profile: Profile, is_marked: Callable[[Frame], object]) -> Mask:
    return profile.tree.per_node(np.array([bool(is_marked(frame)) for frame in profile.frames], bool))


def frame_functions(profile: Profile) -> Ints:
    """Per frame, a number that the lines of one function share."""
    return labels_of(f"{frame.file}\0{frame.symbol}" for frame in profile.frames).codes


def python_nodes(profile: Profile) -> Ints:
    """For each stack, its innermost Python node, or the root."""
    return profile.tree.innermost(marked_nodes(profile, lambda f: f.type == FrameType.PYTHON or f == PYTHON_UNREADABLE))


def own_nodes(profile: Profile) -> Ints:
    """For each stack, its innermost node in the user's own Python code, or the root."""
    return profile.tree.innermost(marked_nodes(profile, is_own_code))


def frame_lines(profile: Profile) -> list[str]:
    """Per frame: `file:line` for Python, and the symbol for the rest."""
    paths = short_paths(frame.file for frame in profile.frames if frame.type == FrameType.PYTHON)
    return [
        f"{paths[frame.file]}:{frame.line}" if frame.type == FrameType.PYTHON else frame.symbol
        for frame in profile.frames
    ]


def stack_labels(profile: Profile, key: str) -> Labels:
    """A label for each node of the tree, for one of STACK_KEYS."""
    if key in ("line", "srcline"):
        names = frame_lines(profile)
    else:
        names = [frame.dso if key == "dso" else frame.symbol for frame in profile.frames]
    codes, values = labels_of([*names, NO_PYTHON if key in PYTHON_KEYS else "[unknown]"])
    return Labels(codes[profile.tree.frame[python_nodes(profile) if key in PYTHON_KEYS else slice(None)]], values)


def shown_locations(profile: Profile) -> Ints:
    """Per charge whose innermost frame is machine code, that sample's location. Otherwise -1."""
    charges = profile.charges
    is_code = np.array([frame.type in (FrameType.NATIVE, FrameType.KERNEL) for frame in profile.frames], bool)
    return np.where(
        profile.tree.per_node(is_code)[charges.stack], lookup(profile.samples.location, charges.sample, -1), -1
    )
