"""Marks the Python frames that look like the user's by their path, and are a library's."""

import numpy as np

from perflat.analysis.core.columns import Mask
from perflat.analysis.core.profile import FrameType
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.ingest.frames import FrameTable
from perflat.recording.file import Recording

_STARTED_WITH_DASH_C = tuple(f"/multiprocessing/{name}.py" for name in ("spawn", "forkserver", "resource_tracker"))


def with_library_frames_marked(recording: Recording, tree: StackTree, table: FrameTable) -> StackTree:
    installed = set(map(str, recording.meta.get("installed_files", [])))
    is_library = tree.per_node(np.array([frame.file in installed for frame in table.frames], bool))
    is_library |= _strings_of_libraries(recording, tree, table, is_library)
    frame, (old, position) = tree.frame.copy(), np.unique(tree.frame[is_library], return_inverse=True)
    new = [table.number(table.frames[number]._replace(is_library=True)) for number in old.tolist()]
    frame[is_library] = np.array(new, np.int32)[position]
    return StackTree(tree.parent, frame)


def _strings_of_libraries(recording: Recording, tree: StackTree, table: FrameTable, is_installed: Mask) -> Mask:
    """`<string>` is the file of `python -c` and of every exec. Its code belongs to whoever ran it."""

    def nodes(marks: list[bool]) -> Mask:
        return tree.per_node(np.array(marks, bool))

    is_string = nodes([frame.file == "<string>" for frame in table.frames])
    if not is_string.any():
        return is_string
    is_python = nodes([frame.type == FrameType.PYTHON for frame in table.frames])
    is_body = is_string & nodes([frame.symbol == "<module>" for frame in table.frames])
    caller = tree.innermost(is_python & ~is_string)
    in_own_file = nodes([is_own_code(frame) for frame in table.frames]) & ~is_installed & ~is_string
    is_own = is_body & in_own_file[caller]
    # Libraries start their helper processes with -c too.
    starts_workers = any(frame.file.endswith(_STARTED_WITH_DASH_C) for frame in table.frames)
    if "-c" in recording.meta.get("command", []) or not (starts_workers or in_own_file.any()):
        is_own |= is_body & (caller == ROOT)
    # Without a string of the user's, a function in one was generated, as a dataclass's __init__ is.
    return is_string & ~is_own & (is_body | (not is_own.any()))
