"""Compares the ranks of one job, to find the straggler and what it does that the others do not.

Ranks that meet in collectives all take the same wall time: what one loses in a slow function, the others
lose waiting for it. So that waiting is set apart, and only the rest, a rank's own time, is compared.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Mask, sum_by
from perflat.analysis.core.profile import Frame, FrameType, Kind, Profile
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT
from perflat.analysis.query.rows import Measure
from perflat.analysis.query.stack_keys import python_nodes
from perflat.recording.tables import Reason

_COLLECTIVE_LIBRARY = re.compile(r"lib(gloo|nccl|rccl|mpi|pmix?|open-pal|uc[cpt]|fabric|ccl)\w*\.so|MPI\.cpython")
_COLLECTIVE_SYMBOL = re.compile(r"\b(c10d|gloo|horovod)::|^P?MPI_|^nccl[A-Z]")
# These hold only while they are the innermost Python frame, since parts of these packages call the model.
_COLLECTIVE_FILE = re.compile(
    r"torch/distributed/(distributed_c10d|rendezvous|_functional_collectives)\.py|/(mpi4py|horovod)/"
    r"|deepspeed/comm/|jax/experimental/multihost_utils\.py"
)
# DistributedDataParallel waits for its gradients inside backward().
_BACKWARD_FILE = re.compile(r"torch/autograd/(graph|__init__)\.py")
# A function of the user's is blamed for all beneath it where its time differs between ranks by this factor.
_LOPSIDED = 1.5
# A smaller lead in own time, as a share of the wall time, names no straggler.
_STRAGGLER_SHARE = 0.03
_DIFFERENCE_SHARE = 0.005
_MOST_DIFFERENCES = 10


@dataclass
class Difference:
    function: str
    rank: int  # The profile on which it takes longest.
    seconds: float
    others_seconds: float  # The median of the other ranks.
    detail: str  # The frame beneath it that holds most of the excess. It may be the function itself.

    @property
    def excess_seconds(self) -> float:
        return self.seconds - self.others_seconds


@dataclass
class RankComparison:
    own_seconds: Floats
    peer_seconds: Floats  # In collectives, or waiting for other ranks.
    straggler: int | None
    lead_seconds: float  # The most own time, less the median of the other ranks'.
    differences: list[Difference]  # The largest excess first.
    peers_are_guessed: bool


def rank_titles(profiles: Sequence[Profile]) -> list[str]:
    return [f"rank {profile.recording.meta.get('rank', number)}" for number, profile in enumerate(profiles)]


def _label(frame: Frame) -> str:
    """Leaves out the folder, which may differ from host to host."""
    if frame.type == FrameType.MARKER:
        return frame.symbol
    return f"{frame.symbol} ({os.path.basename(frame.file) if frame.type == FrameType.PYTHON else frame.dso})"


class _Rank:
    def __init__(self, profile: Profile, measure: Measure) -> None:
        self.profile, self.seconds = profile, measure.of(profile.charges)
        self.labels = np.array([*map(_label, profile.frames), "[no stack]"], object)
        self._python = python_nodes(profile)

    def nodes(self, marked_frames: Sequence[object]) -> Mask:
        return self.profile.tree.per_node(np.array([bool(mark) for mark in marked_frames], bool), False)

    def _in_python_file(self, pattern: re.Pattern[str]) -> Mask:
        nodes = self.nodes([pattern.search(frame.file) for frame in self.profile.frames])
        in_file: Mask = nodes[self._python[self.profile.charges.stack]]
        return in_file

    def in_collective(self) -> Mask:
        profile = self.profile
        is_native = self.nodes(
            [
                _COLLECTIVE_LIBRARY.match(frame.dso) or _COLLECTIVE_SYMBOL.search(frame.symbol)
                for frame in profile.frames
            ]
        )
        in_native = (profile.tree.innermost(is_native) != ROOT)[profile.charges.stack]
        waits_in_backward = self._in_python_file(_BACKWARD_FILE) & (profile.charges.kind == Kind.WAIT)
        found: Mask = in_native | self._in_python_file(_COLLECTIVE_FILE) | waits_in_backward
        return found

    def waits_for(self, *reasons: Reason) -> Mask:
        charges = self.profile.charges
        waits: Mask = (charges.kind == Kind.WAIT) & np.isin(charges.reason, reasons)
        return waits

    def users_functions(self) -> pd.Series:
        """The inclusive time of each function that is not a library's."""
        tree, charges = self.profile.tree, self.profile.charges
        is_users = self.nodes([is_own_code(frame) and frame.symbol != "<module>" for frame in self.profile.frames])
        counted = is_users & tree.first_occurrences(pd.factorize(self.labels)[0][tree.frame])
        inclusive = tree.subtree_sums(sum_by(charges.stack, self.seconds, len(tree)))
        return pd.Series(inclusive[counted]).groupby(self.labels[tree.frame[counted]]).sum()

    def own_time(self, is_own: Mask, lopsided: set[str]) -> pd.Series:
        """Time by (blamed function, leaf)."""
        tree, charges = self.profile.tree, self.profile.charges
        seconds = sum_by(charges.stack, self.seconds * is_own, len(tree))
        stacks = np.flatnonzero(seconds)
        blamed: Ints = stacks
        native = tree.innermost(self.nodes([frame.type == FrameType.NATIVE for frame in self.profile.frames]))
        users = tree.innermost(self.nodes([label in lopsided for label in self.labels[:-1]]))
        for better in (native, self._python, users):
            blamed = np.where(better[stacks] != ROOT, better[stacks], blamed)
        keys = [self.labels[tree.frame[blamed]], self.labels[tree.frame[stacks]]]
        return pd.Series(seconds[stacks]).groupby(keys).sum()


def _side_by_side(columns: list[pd.Series]) -> pd.DataFrame:
    """A column for each rank, with 0 where it lacks a row."""
    return pd.concat(columns, axis=1, ignore_index=True).fillna(0.0)


def _highest_and_others(values: Floats) -> tuple[Floats, Floats]:
    """Of each row: its largest value, and the median of the rest."""
    ordered = np.sort(values, axis=1)
    return ordered[:, -1], np.median(ordered[:, :-1], axis=1)


def _differences(by_leaf: pd.DataFrame, least_seconds: float) -> list[Difference]:
    by_function = by_leaf.groupby(level=0).sum()
    highest, others = _highest_and_others(by_function.to_numpy())
    differences = []
    for row in np.argsort(others - highest, kind="stable")[:_MOST_DIFFERENCES]:
        if highest[row] - others[row] > least_seconds:
            function, rank = by_function.index[row], int(by_function.iloc[row].argmax())
            leaves = by_leaf.loc[function]
            detail = (leaves[rank] - leaves.drop(columns=rank).median(axis=1)).idxmax()
            differences.append(Difference(function, rank, float(highest[row]), float(others[row]), str(detail)))
    return differences


def compare_ranks(profiles: Sequence[Profile], measure: Measure = Measure.CRITICAL) -> RankComparison:
    """By latency, a loader that works ahead while its rank waits for peers would pass for that rank's own time."""
    ranks = [_Rank(profile, measure) for profile in profiles]
    with_peers = [rank.in_collective() for rank in ranks]
    is_guessed = not any(mask.any() for mask in with_peers)
    # A collective on a GPU runs there, and all that the CPU shows of it is a wait for the GPU.
    reasons = (Reason.GPU, Reason.SOCKET, Reason.LOCK, Reason.NONE) if is_guessed else (Reason.GPU,)
    with_peers = [mask | rank.waits_for(*reasons) for rank, mask in zip(ranks, with_peers, strict=True)]

    inclusive = _side_by_side([rank.users_functions() for rank in ranks])
    highest, others = _highest_and_others(inclusive.to_numpy())
    lopsided = set(inclusive.index[highest > _LOPSIDED * others])
    by_leaf = _side_by_side([rank.own_time(~mask, lopsided) for rank, mask in zip(ranks, with_peers, strict=True)])

    own = by_leaf.sum().to_numpy()
    peers = np.array([rank.seconds[mask].sum() for rank, mask in zip(ranks, with_peers, strict=True)])
    lead = float(np.subtract(*_highest_and_others(own[None, :]))[0])
    wall_seconds = float((own + peers).max())
    stands_out = lead > _STRAGGLER_SHARE * wall_seconds
    differences = _differences(by_leaf, _DIFFERENCE_SHARE * wall_seconds)
    return RankComparison(own, peers, int(own.argmax()) if stands_out else None, lead, differences, is_guessed)
