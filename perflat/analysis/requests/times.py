"""Adds up, over windows, under which stacks groups of requests spent their time, and what ran instead of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, group_rows, lookup, ratio, sum_by
from perflat.analysis.core.common_tree import common_tree
from perflat.analysis.core.profile import Frame
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.requests.code import OwnCode
from perflat.analysis.requests.contention import Contention
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part

_ROWS_WORTH_MERGING = 200_000


class Role(IntEnum):
    SPENT = 0  # With the next, these add up to the requests' latency.
    UNSAMPLED = 1
    OFFERED = 2  # No time, but the weight of a stack that unsampled time may take.
    HELD_UP = 3  # These add up to the parts `queued` and `gil`, as do the next.
    INSTEAD = 4


@dataclass
class Times(Columns):
    group: Ints
    role: Ints
    part: Ints
    stack: Ints  # The requests' own. For INSTEAD, one with the same Python functions, or ROOT.
    holder: Ints  # The stack that ran instead, or ROOT.
    contested: Ints  # An index into CONTESTED.
    ran_for: Ints  # The name of the holder's request, or -1.
    seconds: Floats

    def summed(self) -> "Times":
        number, example = group_rows(*(getattr(self, field.name) for field in fields(self)[:-1]))
        return replace(self.take(example), seconds=sum_by(number, self.seconds, len(example)))


def pooled(times: Times, request_count: int, of_name: Times) -> Times:
    """Spends the unsampled time as `RequestProfile.shares` does, but over the samples of all windows."""
    donors = times.take((times.role == Role.OFFERED) & (request_count > 1))
    others = of_name.take((of_name.role == Role.OFFERED) & ~np.isin(of_name.part, donors.part))
    donors, unsampled = Times.concatenate([donors, others]), times.take(times.role == Role.UNSAMPLED)
    wanted, offered = (sum_by(rows.part, rows.seconds, len(Part)) for rows in (unsampled, donors))
    donors.seconds *= ratio(wanted, offered)[donors.part]
    spent = Times.concatenate([donors, unsampled.take(offered[unsampled.part] == 0)])
    spent.role[:] = Role.SPENT
    return Times.concatenate([times.take(~np.isin(times.role, [Role.UNSAMPLED, Role.OFFERED])), spent])


class WindowTimes:
    """Finds them for some of a window's requests."""

    def __init__(self, followed: RequestProfile) -> None:
        self._followed, self._contention = followed, Contention(followed)

    @cached_property
    def code(self) -> OwnCode:
        return OwnCode(self._followed.profile)

    def spent(self, rows: Ints) -> Times:
        pieces = self._followed.pieces_of(rows)
        is_unsampled = self._followed.stacks.needs_pool[pieces]
        sampled, unsampled = (
            self._own(Role.SPENT, pieces[~is_unsampled]),
            self._own(Role.UNSAMPLED, pieces[is_unsampled]),
        )
        return Times.concatenate([sampled, unsampled])

    def offered(self, rows: Ints) -> Times:
        pieces, weight = self._followed.pieces_of(rows), self._followed.stacks.pool_weight
        donors = pieces[weight[pieces] > 0]
        return self._own(Role.OFFERED, donors, weight[donors])

    def instead(self, rows: Ints) -> Times:
        pieces = self._followed.pieces_of(rows)
        return self._instead(pieces, np.full(len(pieces), ROOT))

    def held_up(self, rows: Ints) -> Times:
        """Both where they waited and what ran instead. Only all windows together say which is to blame."""
        followed, pieces = self._followed, self._followed.pieces_of(rows)
        pieces = pieces[np.isin(followed.pieces.part[pieces], [Part.QUEUED, Part.GIL])]
        waiter = self.code.stand_in[followed.stacks.stack[pieces]]
        return Times.concatenate([self._own(Role.HELD_UP, pieces), self._instead(pieces, waiter)])

    def _own(self, role: Role, piece_rows: Ints, weight: Floats | None = None) -> Times:
        pieces, stack = self._followed.pieces.take(piece_rows), self._followed.stacks.stack[piece_rows]
        number, example = group_rows(stack.astype(np.int64) * len(Part) + pieces.part)
        totals = sum_by(number, pieces.length_ns / 1e9 if weight is None else weight, len(example))
        none = np.zeros(len(example), np.int32)
        return Times(none, none + role, pieces.part[example], stack[example], none, none, none - 1, totals)

    def _instead(self, pieces: Ints, waiter: Ints) -> Times:
        followed, held = self._followed, self._contention.of(pieces, waiter)
        holder = lookup(followed.profile.timeline.stack, held.span, ROOT)
        none, ran_for = np.zeros(len(held), np.int32), lookup(followed.requests.name, held.request, -1)
        columns = none, none + Role.INSTEAD, held.part, held.waiter, holder, held.contested, ran_for
        return Times(*columns, held.seconds).summed()


@dataclass
class StackedTimes:
    tree: StackTree
    frames: list[Frame]
    times: Times


def _renumbered(times: Times, node: Ints) -> Times:
    return replace(times, stack=node[times.stack], holder=node[times.holder])


class TimeSums:
    """The memory grows with the different stacks, and not with time."""

    def __init__(self) -> None:
        self._parts: list[StackedTimes] = []

    def add(self, followed: RequestProfile, found: Sequence[tuple[int, Times]]) -> None:
        """Each of `found` has the number of its group."""
        if not found:
            return
        times = Times.concatenate([replace(times, group=times.group + group) for group, times in found])
        tree, node, frames = followed.profile.tree.restricted(np.append(times.stack, times.holder))
        used = [followed.profile.frames[frame] for frame in frames.tolist()]
        self._parts.append(StackedTimes(tree, used, _renumbered(times, node)))
        merged, *fresh = (len(part.times) + len(part.tree) for part in self._parts)
        if sum(fresh) > max(merged, _ROWS_WORTH_MERGING):
            self._parts = [self.total()]

    def total(self) -> StackedTimes:
        tree, frames, nodes = common_tree(self._parts)
        times = [_renumbered(part.times, node) for part, node in zip(self._parts, nodes, strict=True)]
        return StackedTimes(tree, frames, Times.concatenate(times or [Times.empty()]).summed())
