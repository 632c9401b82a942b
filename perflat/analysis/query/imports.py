"""The time that goes into imports, and the profile without it."""

import numpy as np

from perflat.analysis.core.columns import Mask
from perflat.analysis.core.intervals import without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.causes import SHUTDOWN, START_UP, is_import
from perflat.analysis.query.narrowing import narrow_to_times
from perflat.analysis.query.stack_keys import deciding_nodes, marked_nodes, own_nodes


def in_library_import(profile: Profile) -> Mask:
    """Per stack: whether it has entered an import since the last frame of the user's."""
    depth = profile.tree.depth
    found: Mask = depth[deciding_nodes(profile, "import")] > depth[own_nodes(profile)]
    return found


def without_imports(profile: Profile) -> Profile | None:
    """Leaves out the moments at which the run was held up by an import, or by an interpreter's start or end.

    None if that leaves nothing.
    """
    charges = profile.charges
    marked = marked_nodes(profile, lambda frame: is_import(frame) or frame in (START_UP, SHUTDOWN))
    is_alone = (charges.latency_seconds > 0) & (charges.parallelism <= 1)
    rows: Mask = (profile.tree.innermost(marked) != ROOT)[charges.stack] & ((charges.critical_seconds > 0) | is_alone)
    rows &= charges.end_ns > charges.start_ns
    if not rows.any():
        return profile
    _, left_out_from_ns, left_out_to_ns = without_overlap(charges.start_ns[rows], charges.end_ns[rows])
    start_ns, end_ns = np.append(profile.start_ns, left_out_to_ns), np.append(left_out_from_ns, profile.end_ns)
    if not (end_ns > start_ns).any():
        return None
    return narrow_to_times(profile, start_ns[end_ns > start_ns], end_ns[end_ns > start_ns])
