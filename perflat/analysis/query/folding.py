"""Shortens stacks to the user's own frames, the calls by which they enter libraries, and where the time ends up."""

from dataclasses import replace

import numpy as np

from perflat.analysis.core.profile import Frame, FrameType, Profile
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT
from perflat.analysis.dependencies.choice import POOL_THREAD
from perflat.analysis.ingest.causes import is_import
from perflat.analysis.query.imports import in_library_import
from perflat.analysis.query.stack_keys import deciding_nodes, marked_nodes, python_nodes, stack_labels
from perflat.recording.tables import LabelKind


def with_libraries_folded(profile: Profile) -> Profile:
    """Only its charges have stacks of the new tree. A stack without Python stays whole."""
    tree, line = profile.tree, python_nodes(profile)
    is_own, is_line = marked_nodes(profile, is_own_code), line == np.arange(len(tree))
    is_marker = marked_nodes(profile, lambda frame: frame.type == FrameType.MARKER and frame != POOL_THREAD)
    imports = marked_nodes(profile, is_import)
    caller = line[tree.parent]
    # Above the user's code, or where there is none, each step into another package shows.
    package = stack_labels(profile, "package").codes
    enters = (tree.innermost(is_own) == ROOT) & (package != package[tree.parent]) & ~imports[caller]
    keep = is_own | is_marker | (line == ROOT) | (is_line & (is_own[caller] | enters))
    folded, node_of = tree.rebuilt(keep)

    # What follows differs between the stacks that share a node, so each gets it anew.
    used, position = np.unique(profile.charges.stack, return_inverse=True)
    last_line, has_python = line[used], line[used] != ROOT
    is_native = marked_nodes(profile, lambda frame: frame.type == FrameType.NATIVE)
    native_entry = tree.innermost(is_native & is_own[tree.parent])[used]
    # Within an import, what matters is the package.
    last_import = deciding_nodes(profile, "import")[used]
    in_import = in_library_import(profile)[used]
    last_marker = tree.innermost(is_marker)[tree.parent[used]]
    imported = stack_labels(profile, "import").codes
    stack = np.where(has_python, node_of[last_line], node_of[used])
    for node, is_added in (
        (last_import, in_import & (imported[last_import] != imported[tree.innermost(keep)[last_import]])),
        (last_line, ~keep[last_line] & ~in_import),
        (native_entry, (tree.parent[native_entry] == last_line) & (native_entry != used)),
        (last_marker, tree.depth[last_marker] > tree.depth[last_line]),
        (used, (used != last_line) & (is_marker[used] | ~in_import)),
    ):
        rows = np.flatnonzero(is_added & has_python & (node != ROOT))
        folded, stack[rows] = folded.extended(stack[rows], tree.frame[node[rows]])
    frames = [_as_statement(frame) for frame in profile.frames]
    charges = replace(profile.charges, stack=stack[position])
    return replace(profile, frames=frames, tree=folded, charges=charges)


def _as_statement(frame: Frame) -> Frame:
    if frame.label is None:
        return frame
    kind, text, pattern = frame.label
    return Frame(FrameType.MARKER, f"import {text}" if kind == LabelKind.IMPORT else f"layer {pattern}", "[label]")
