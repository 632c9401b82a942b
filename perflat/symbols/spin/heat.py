"""Where a recording's samples fell. Decoding is slow, so loops are sought only where it matters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perflat.recording.file import Recording, Records
from perflat.recording.tables import NODES, NodeType
from perflat.symbols.spin.quiet_code import MAX_CALL_DEPTH

# A waiting loop is small, so one that took any time worth telling has an address among the hottest.
MAX_HOT_LOCATIONS = 100
MIN_HOT_SAMPLES = 3
_MAX_KERNEL_FRAMES = 128


class Heat(NamedTuple):
    """Per row of LOCATIONS."""

    sample_counts: Records  # The samples that have it among their innermost few frames in user space.
    is_hot: Records  # One of the most sampled instructions, or a call straight to one of them.


def measure_heat(recording: Recording, locations: Records, node_location: Records) -> Heat:
    frames = list(_innermost_frames(recording, node_location))

    def per_location(rows: Records, weights: Records) -> Records:
        return np.bincount(rows + 1, weights, len(locations) + 1)[1:].astype(np.int64)

    (leaves, weights), (callers, _) = frames[:2]
    leaf_counts = per_location(leaves, weights) * (locations["type"] == NodeType.NATIVE)
    is_hot = np.zeros(len(locations), bool)
    is_hot[np.argsort(-leaf_counts, kind="stable")[:MAX_HOT_LOCATIONS]] = True
    is_hot &= leaf_counts >= MIN_HOT_SAMPLES
    is_hot |= per_location(callers, weights * np.append(is_hot, False)[leaves]) >= MIN_HOT_SAMPLES
    return Heat(np.sum([per_location(*frame) for frame in frames], axis=0), is_hot)


def _innermost_frames(recording: Recording, node_location: Records) -> Iterator[tuple[Records, Records]]:
    """From the leaf outwards: each sampled stack's row of LOCATIONS, or -1, and its count of samples."""
    nodes, counts = recording.table(NODES), recording.samples_by_stack()
    stacks = np.flatnonzero(counts)
    weights = counts[stacks]
    # By node id, where 0 is the empty stack.
    parent = np.append(0, np.where(nodes["parent"] <= len(nodes), nodes["parent"], 0))
    in_kernel, location = np.append(False, nodes["type"] == NodeType.KERNEL), np.append(-1, node_location)
    climbing = np.arange(len(stacks))
    for _ in range(_MAX_KERNEL_FRAMES):
        climbing = climbing[in_kernel[stacks[climbing]]]
        stacks[climbing] = parent[stacks[climbing]]
    for _ in range(MAX_CALL_DEPTH + 1):
        yield location[stacks], weights
        stacks = parent[stacks]
