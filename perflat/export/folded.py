"""Folded stacks, as flamegraph.pl and inferno read them: `outer;inner MICROSECONDS` on each line."""

from typing import BinaryIO

import numpy as np

from perflat.analysis.core.columns import sum_by
from perflat.analysis.query.rows import Measure
from perflat.export.job import Job, Rank
from perflat.export.stacks import frames_from_leaf, in_whole_units, relabelled
from perflat.text import printable

KEYS = ()


def _escaped(name: str) -> str:
    """The format has no quoting, so its two separators are spelled out."""
    return printable(name).replace(";", "\\x3b")


def _write_rank(rank: Rank, file: BinaryIO, measure: Measure, is_titled: bool) -> None:
    profile, numbers = rank.sums().profile(), dict[str, int]()
    tree, node_of = relabelled(profile, lambda frame: frame.symbol, numbers)
    names, root = [_escaped(name) for name in numbers], [rank.title] * is_titled
    seconds = sum_by(node_of[profile.charges.stack], measure.of(profile.charges), len(tree))
    stacks = np.flatnonzero(seconds)
    for frames, count in zip(frames_from_leaf(tree, stacks), in_whole_units(seconds[stacks], 1e6), strict=True):
        if count:
            stack = ";".join([*root, *(names[frame] for frame in reversed(frames))])
            file.write(f"{stack} {count}\n".encode())


def write(job: Job, file: BinaryIO, weight: str) -> None:
    for open_rank in job:
        _write_rank(open_rank(), file, Measure[weight.upper()], len(job) > 1)
