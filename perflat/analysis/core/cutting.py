"""Cuts charges and spans at given times, and shares their weights out in proportion."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import Window, expand, overlaps, sorted_edges
from perflat.analysis.core.profile import Charges, Kind, Profile, Spans

Rows = TypeVar("Rows", Charges, Spans)


def pieces_of(table: Rows, rows: Ints, start_ns: Ints, end_ns: Ints) -> Rows:
    pieces = table.take(rows)
    portion = (end_ns - start_ns) / (pieces.end_ns - pieces.start_ns)
    pieces.start_ns, pieces.end_ns, pieces.cpu_seconds = start_ns, end_ns, pieces.cpu_seconds * portion
    if isinstance(pieces, Charges):
        pieces.latency_seconds = pieces.latency_seconds * portion
        pieces.critical_seconds = pieces.critical_seconds * portion
    else:
        pieces.stolen_seconds = pieces.stolen_seconds * portion
    return pieces


def clipped(table: Rows, start_ns: Ints, end_ns: Ints) -> Rows:
    """What lies within these ranges, which are sorted and do not overlap."""
    if len(start_ns) == 1:
        piece_start_ns, piece_end_ns = np.maximum(table.start_ns, start_ns), np.minimum(table.end_ns, end_ns)
        rows: Ints = np.flatnonzero(piece_end_ns > piece_start_ns)
        return pieces_of(table, rows, piece_start_ns[rows], piece_end_ns[rows])
    rows, _, piece_start_ns, piece_end_ns = overlaps(table.start_ns, table.end_ns, start_ns, end_ns)
    return pieces_of(table, rows, piece_start_ns, piece_end_ns)


def cut_at(profile: Profile, thread: Ints, time_ns: Ints) -> Profile:
    """Split the waits of each of these owner threads at its given times, such as a region's edges.

    A wait has no sampled instant that could say on which side of an edge all of it belongs.
    """
    charges, window = profile.charges, Window(profile.start_ns, profile.end_ns)
    edges = sorted_edges(window.key(thread, time_ns))
    waits = np.flatnonzero((charges.cpu_seconds == 0) & (charges.kind != Kind.GPU))
    start, end = (window.key(charges.owner[waits], edge[waits]) for edge in (charges.start_ns, charges.end_ns))
    first = np.searchsorted(edges, start, "right")
    cuts = np.searchsorted(edges, end) - first
    if not (cuts > 0).any():
        return profile
    wait, number = expand(np.where(cuts > 0, cuts + 1, 0))
    piece_start = np.where(number == 0, start[wait], edges[first[wait] + number - 1])
    piece_end = np.where(number == cuts[wait], end[wait], np.roll(piece_start, -1))
    offset = charges.start_ns[waits[wait]] - start[wait]
    pieces = pieces_of(charges, waits[wait], piece_start + offset, piece_end + offset)
    pieces.instant_ns = (pieces.start_ns + pieces.end_ns) // 2
    uncut = np.ones(len(charges), bool)
    uncut[waits[wait]] = False
    return replace(profile, charges=Charges.concatenate([charges.take(uncut), pieces]))
