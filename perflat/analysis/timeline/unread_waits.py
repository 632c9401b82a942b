"""Chooses whose stack and reason a wait takes, if it was too short for a scan to find it.

A scan finds a short wait with a chance in proportion to its length, so the waits that were read are a fair
sample of the unread ones of the same length.
"""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Mask, group_rows, lookup, sum_by
from perflat.analysis.core.intervals import nearest_in_group
from perflat.analysis.core.tree import ROOT, StackTree

_CLASSES_PER_DOUBLING = 2
_PERIODS_THAT_DATE_A_CALL = 16
_GAPS_UNSEEN = 8  # Code may have run for this many of the gaps between its samples before the first, or after the last.


def lenders(is_read: Mask, group: Ints, length_ns: Ints, start_ns: Ints | None = None) -> Ints:
    """For each wait: itself if it was read, else its group's nearest read one of about its length, else of any.

    -1 where none of its group was read. A group is one thread's waits in their order, in which nearness is
    counted in waits. With `start_ns` it may be several threads' waits, and nearness is in nanoseconds.
    """
    length_class = (_CLASSES_PER_DOUBLING * np.log2(np.maximum(length_ns, 1))).astype(np.int64)
    alike, _ = group_rows(group, length_class)
    place: Ints
    size: Ints
    if start_ns is None:
        place, size = np.empty(len(alike), np.int64), length_class
        place[np.argsort(alike, kind="stable")] = np.arange(len(alike))
    else:
        place, size = start_ns, length_ns
    lender = np.where(is_read, np.arange(len(is_read)), -1)
    for groups, positions in ((alike, place), (group, size)):
        lender[lender < 0] = _nearest_read(is_read, groups, positions, lender < 0)
    return lender


def is_in_its_phase(
    tree: StackTree, seen_stack: Ints, seen_ns: Ints, seen_periods: Floats, stack: Ints, time_ns: Ints
) -> Mask:
    """Whether the program could be in each stack at that time, by the innermost of its calls that is seen often.

    Scans can miss all the waits of a phase, such as an import from a cold disk. Those must not go to a later one.
    """
    count = tree.subtree_sums(sum_by(seen_stack, seen_periods, len(tree)))
    first_ns, last_ns = np.full(len(tree), seen_ns.max()), np.full(len(tree), seen_ns.min())
    for extreme, edge_ns in ((np.minimum, first_ns), (np.maximum, last_ns)):
        extreme.at(edge_ns, seen_stack, seen_ns)
        for nodes in reversed(tree.levels):
            extreme.at(edge_ns, tree.parent[nodes], edge_ns[nodes])
    call = tree.innermost(count >= _PERIODS_THAT_DATE_A_CALL)[stack]
    outside_ns = np.maximum(first_ns[call] - time_ns, time_ns - last_ns[call])
    is_possible: Mask = (call == ROOT) | (outside_ns * count[call] <= _GAPS_UNSEEN * (last_ns - first_ns)[call])
    return is_possible


def _nearest_read(is_read: Mask, group: Ints, position: Ints, is_wanted: Mask) -> Ints:
    if not is_wanted.any():
        return np.zeros(0, np.int64)
    key = group.astype(np.int64) * (int(np.ptp(position)) + 1) + (position - position.min())
    read = np.flatnonzero(is_read)[np.argsort(key[is_read], kind="stable")]
    return lookup(read, nearest_in_group(group[read], key[read], group[is_wanted], key[is_wanted]), -1)
