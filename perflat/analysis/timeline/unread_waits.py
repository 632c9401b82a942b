"""Chooses whose stack and reason a wait takes, if it was too short for a scan to find it.

A scan finds a short wait with a chance in proportion to its length, so the waits that were read are a fair
sample of the unread ones of the same length.
"""

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, group_rows, lookup
from perflat.analysis.core.intervals import nearest_in_group

_CLASSES_PER_DOUBLING = 2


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


def _nearest_read(is_read: Mask, group: Ints, position: Ints, is_wanted: Mask) -> Ints:
    if not is_wanted.any():
        return np.zeros(0, np.int64)
    key = group.astype(np.int64) * (int(np.ptp(position)) + 1) + (position - position.min())
    read = np.flatnonzero(is_read)[np.argsort(key[is_read], kind="stable")]
    return lookup(read, nearest_in_group(group[read], key[read], group[is_wanted], key[is_wanted]), -1)
