"""The sort keys that depend on the stack alone: each gives every node of the tree a label."""

from collections.abc import Callable, Iterable

import numpy as np

from perflat.analysis.core.columns import Ints, Labels, Mask, group_rows, lookup
from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.analysis.core.sources import is_own_code, package_of, short_paths
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.causes import SHUTDOWN, START_UP, is_import
from perflat.analysis.ingest.frames import PYTHON_UNREADABLE
from perflat.recording.tables import LabelKind

NO_PYTHON = "[no Python frame]"
NO_IMPORT = "[no import]"
NO_LAYER = "[no layer]"
PYTHON_KEYS = ("function", "line", "package")
LAYER_KEYS = ("layer", "block")
STACK_KEYS = ("dso", "symbol", "srcline", *PYTHON_KEYS, "import", *LAYER_KEYS)
_IN_PLACE_OF_PYTHON = (PYTHON_UNREADABLE, START_UP, SHUTDOWN)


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
    return profile.tree.innermost(
        marked_nodes(profile, lambda f: f.type == FrameType.PYTHON or f in _IN_PLACE_OF_PYTHON)
    )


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
    if key in LAYER_KEYS:
        return _layer_labels(profile, key)
    if key in ("line", "srcline"):
        names = frame_lines(profile)
    elif key == "package":
        names = [package or "[unknown]" for package in _frame_packages(profile)]
    elif key == "import":
        names = [frame.label.text if frame.label else "[unnamed import]" for frame in profile.frames]
    else:
        names = [frame.dso if key == "dso" else frame.symbol for frame in profile.frames]
    at_root = NO_PYTHON if key in PYTHON_KEYS else NO_IMPORT if key == "import" else "[unknown]"
    codes, values = labels_of([*names, at_root])
    return Labels(codes[profile.tree.frame[deciding_nodes(profile, key)]], values)


def deciding_nodes(profile: Profile, key: str) -> Ints:
    """For each stack, the node that gives it its label for one of STACK_KEYS, or the root."""
    tree = profile.tree
    if key in LAYER_KEYS:
        return tree.innermost(marked_nodes(profile, _runs_layer))
    if key == "import":
        named = tree.innermost(marked_nodes(profile, lambda f: f.label and f.label.kind == LabelKind.IMPORT))
        return np.where(named != ROOT, named, tree.outermost(marked_nodes(profile, is_import)))
    if key == "package":
        return tree.innermost(tree.per_node(np.array([bool(name) for name in _frame_packages(profile)], bool)))
    return python_nodes(profile) if key in PYTHON_KEYS else np.arange(len(tree))


def _frame_packages(profile: Profile) -> list[str | None]:
    found_on_disk = profile.recording.meta.get("packages", {})
    return [
        str(found_on_disk.get(frame.file, "")) or package_of(frame)
        if frame.type == FrameType.PYTHON
        else frame.symbol * (frame in _IN_PLACE_OF_PYTHON)
        for frame in profile.frames
    ]


def _runs_layer(frame: Frame) -> bool:
    return frame.label is not None and frame.label.kind != LabelKind.IMPORT


def _layer_labels(profile: Profile, key: str) -> Labels:
    """Where models of different classes have a path in common, each layer's starts with its model."""
    tree, runs_layer = profile.tree, marked_nodes(profile, _runs_layer)
    outer, inner = tree.frame[tree.outermost(runs_layer)], tree.frame[tree.innermost(runs_layer)]
    groups, example = group_rows(outer + 1, inner + 1)
    labels = [*(frame.label for frame in profile.frames), None]
    pairs = []
    for top, layer in ((labels[outer[node]], labels[inner[node]]) for node in example.tolist()):
        model = top.text if top and top != layer and top.kind == LabelKind.MODEL else ""
        pairs.append((model, NO_LAYER if layer is None else layer.pattern if key == "block" else layer.text))
    in_models = {(model, path) for model, path in pairs if model}
    is_ambiguous = len({path for _, path in in_models}) < len(in_models)
    codes, values = labels_of(f"{model}.{path}" if model and is_ambiguous else path for model, path in pairs)
    return Labels(codes[groups], values)


def shown_locations(profile: Profile) -> Ints:
    """Per charge whose innermost frame is machine code, that sample's location. Otherwise -1."""
    charges = profile.charges
    is_code = np.array([frame.type in (FrameType.NATIVE, FrameType.KERNEL) for frame in profile.frames], bool)
    return np.where(
        profile.tree.per_node(is_code)[charges.stack], lookup(profile.samples.location, charges.sample, -1), -1
    )
