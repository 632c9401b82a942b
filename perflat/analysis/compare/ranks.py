"""Compares the ranks of one job, to find the straggler and what it does that the others do not.

Ranks that meet in collectives all take the same wall time: what one loses in a slow function, the others
lose waiting for it. So that waiting is set apart, and only the rest, a rank's own time, is compared.
"""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Mask, group_rows, sum_by
from perflat.analysis.core.profile import Frame, FrameType, Kind, Profile
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.query.rows import Measure
from perflat.analysis.query.stack_keys import marked_nodes, python_nodes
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


class _Place(IntEnum):
    OTHER = 0
    COLLECTIVE = 1
    LIKELY_COLLECTIVE = 2  # A wait that counts as one where no known library is seen.
    GPU_WAIT = 3  # A collective on a GPU runs there, and this is all that the CPU shows of it.


class RankTimes:
    """All that the comparison needs of one rank. It is small, so that hundreds fit in memory."""

    def __init__(self, profile: Profile) -> None:
        tree, charges, frames = profile.tree, profile.charges, profile.frames
        label_of_frame, labels = pd.factorize(np.array([*map(_label, frames), "[no stack]"], object))
        self.labels: list[str] = list(labels)
        label = label_of_frame[tree.frame].astype(np.int32)
        is_users = marked_nodes(profile, lambda frame: is_own_code(frame) and frame.symbol != "<module>")
        users, users_node = StackTree(tree.parent, label).rebuilt(is_users)
        self._users_tree = users.parent, users.frame
        nearest = np.arange(len(tree))
        native = tree.innermost(marked_nodes(profile, lambda frame: frame.type == FrameType.NATIVE))
        for better in (native, python_nodes(profile)):
            nearest = np.where(better != ROOT, better, nearest)
        columns = users_node[charges.stack], label[nearest[charges.stack]], label[charges.stack], _places(profile)
        groups, example = group_rows(*columns)
        self._users_node, self._nearest, self._leaf, self.place = (column[example] for column in columns)
        self._seconds = {
            measure: sum_by(groups, measure.of(charges), len(example))
            for measure in (Measure.LATENCY, Measure.CRITICAL)
        }
        self.runnable_seconds = {
            measure: float(measure.of(charges)[charges.kind == Kind.RUNNABLE].sum()) for measure in self._seconds
        }
        self.cpu_seconds = float(charges.cpu_seconds.sum())

    def seconds_in(self, places: Collection[_Place], measure: Measure) -> float:
        return float(self._seconds[measure][np.isin(self.place, list(places))].sum())

    def users_functions(self, measure: Measure) -> pd.Series:
        """The inclusive time of each function that is not a library's."""
        tree = StackTree(*self._users_tree)
        counted = tree.first_occurrences(tree.frame + 1) & (tree.frame >= 0)
        inclusive = tree.subtree_sums(sum_by(self._users_node, self._seconds[measure], len(tree)))
        return pd.Series(inclusive[counted]).groupby(np.array(self.labels, object)[tree.frame[counted]]).sum()

    def own_time(self, peers: Collection[_Place], lopsided: set[str], measure: Measure) -> tuple[Ints, Ints, Floats]:
        """Rows of the blamed function, the leaf and the time. The first two index `labels`."""
        tree, is_own = StackTree(*self._users_tree), ~np.isin(self.place, list(peers))
        is_lopsided = tree.per_node(np.array([label in lopsided for label in self.labels], bool))
        users = tree.innermost(is_lopsided)[self._users_node]
        blamed = np.where(users != ROOT, tree.frame[users], self._nearest)
        return blamed[is_own], self._leaf[is_own], self._seconds[measure][is_own]


def _places(profile: Profile) -> Ints:
    charges, line = profile.charges, python_nodes(profile)

    def in_python_file(pattern: re.Pattern[str]) -> Mask:
        in_file: Mask = marked_nodes(profile, lambda frame: pattern.search(frame.file))[line[charges.stack]]
        return in_file

    is_native = marked_nodes(profile, lambda f: _COLLECTIVE_LIBRARY.match(f.dso) or _COLLECTIVE_SYMBOL.search(f.symbol))
    is_wait = charges.kind == Kind.WAIT
    in_collective = (profile.tree.innermost(is_native) != ROOT)[charges.stack] | in_python_file(_COLLECTIVE_FILE)
    return np.select(
        [
            in_collective | in_python_file(_BACKWARD_FILE) & is_wait,
            is_wait & (charges.reason == Reason.GPU),
            is_wait & np.isin(charges.reason, [Reason.SOCKET, Reason.LOCK, Reason.NONE]),
        ],
        [_Place.COLLECTIVE, _Place.GPU_WAIT, _Place.LIKELY_COLLECTIVE],
        _Place.OTHER,
    ).astype(np.int8)


def _side_by_side(columns: list[pd.Series]) -> pd.DataFrame:
    """A column for each rank, with 0 where it lacks a row."""
    return pd.concat(columns, axis=1, ignore_index=True).fillna(0.0)


def _highest_and_others(values: Floats) -> tuple[Floats, Floats]:
    """Of each row: its largest value, and the median of the rest."""
    ordered = np.sort(values, axis=1)
    return ordered[:, -1], np.median(ordered[:, :-1], axis=1)


def compare_ranks(ranks: Sequence[RankTimes], measure: Measure = Measure.CRITICAL) -> RankComparison:
    """By latency, a loader that works ahead while its rank waits for peers would pass for that rank's own time."""
    is_guessed = not any((rank.place == _Place.COLLECTIVE).any() for rank in ranks)
    with_peers = [_Place.COLLECTIVE, _Place.GPU_WAIT, *[_Place.LIKELY_COLLECTIVE] * is_guessed]
    inclusive = _side_by_side([rank.users_functions(measure) for rank in ranks])
    highest, others = _highest_and_others(inclusive.to_numpy())
    lopsided = set(inclusive.index[highest > _LOPSIDED * others])

    def own_times(function: str | None = None) -> pd.DataFrame:
        """By blamed function, or by the leaves of one."""
        columns = []
        for rank in ranks:
            labels, (blamed, leaf, seconds) = (
                np.array(rank.labels, object),
                rank.own_time(with_peers, lopsided, measure),
            )
            if function is not None:
                is_its = (labels == function)[blamed]
                blamed, seconds = leaf[is_its], seconds[is_its]
            sums = sum_by(blamed, seconds, len(labels))
            columns.append(pd.Series(sums[sums > 0], labels[sums > 0]))
        return _side_by_side(columns).sort_index()

    by_function = own_times()
    own, peers = by_function.sum().to_numpy(), np.array([rank.seconds_in(with_peers, measure) for rank in ranks])
    lead = float(np.subtract(*_highest_and_others(own[None, :]))[0])
    wall_seconds = float((own + peers).max())
    highest, others = _highest_and_others(by_function.to_numpy())
    differences = []
    for row in np.argsort(others - highest, kind="stable")[:_MOST_DIFFERENCES]:
        if highest[row] - others[row] > _DIFFERENCE_SHARE * wall_seconds:
            function, rank = by_function.index[row], int(by_function.iloc[row].argmax())
            leaves = own_times(function)
            detail = (leaves[rank] - leaves.drop(columns=rank).median(axis=1)).idxmax()
            differences.append(Difference(function, rank, float(highest[row]), float(others[row]), str(detail)))
    straggler = int(own.argmax()) if lead > _STRAGGLER_SHARE * wall_seconds else None
    return RankComparison(own, peers, straggler, lead, differences, is_guessed)
