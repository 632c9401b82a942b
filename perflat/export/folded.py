"""Folded stacks, as flamegraph.pl and inferno read them: `outer;inner MICROSECONDS` on each line."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from perflat.analysis.compare.ranks import rank_titles
from perflat.analysis.core.columns import sum_by
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.rows import Measure
from perflat.export.stacks import frames_from_leaf, in_whole_units, relabelled
from perflat.text import printable


def _escaped(name: str) -> str:
    """The format has no quoting, so its two separators are spelled out."""
    return printable(name).replace(";", "\\x3b")


def write(profiles: Sequence[Profile], file: BinaryIO, weight: str) -> None:
    for profile, title in zip(profiles, rank_titles(profiles), strict=True):
        numbers: dict[str, int] = {}
        tree, node_of = relabelled(profile, lambda frame: frame.symbol, numbers)
        names = [_escaped(name) for name in numbers]
        root = [_escaped(title)] if len(profiles) > 1 else []
        seconds = sum_by(node_of[profile.charges.stack], Measure[weight.upper()].of(profile.charges), len(tree))
        stacks = np.flatnonzero(seconds)
        counts = in_whole_units(seconds[stacks], 1e6)
        for frames, count in zip(frames_from_leaf(tree, stacks), counts, strict=True):
            if count:
                stack = ";".join([*root, *(names[frame] for frame in reversed(frames))])
                file.write(f"{stack} {count}\n".encode())
