"""Adds up, over windows, under which stacks groups of requests spent their time, and what ran instead of them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, group_rows, lookup, sum_by
from perflat.analysis.core.common_tree import common_tree
from perflat.analysis.core.profile import Frame
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.requests.code import OwnCode
from perflat.analysis.requests.contention import Contention
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part

_ROWS_WORTH_MERGING = 200_000


class Role(IntEnum):
    SPENT = 0  # These add up to the requests' latency.
    HELD_UP = 1  # These add up to its parts `queued` and `gil`, as do the next.
    INSTEAD = 2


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


def _times(role: Role, part: Ints, stack: Ints, seconds: Floats) -> Times:
    """Its group is 0, and nothing ran instead."""
    number, example = group_rows(stack.astype(np.int64) * len(Part) + part)
    none, totals = np.zeros(len(example), np.int32), sum_by(number, seconds, len(example))
    return Times(none, none + role, part[example], stack[example], none, none, none - 1, totals)


class WindowTimes:
    """Finds them for some of a window's requests."""

    def __init__(self, followed: RequestProfile) -> None:
        self._followed, self._contention = followed, Contention(followed)

    @cached_property
    def code(self) -> OwnCode:
        return OwnCode(self._followed.profile)

    def spent(self, rows: Ints) -> Times:
        followed, shares = self._followed, self._followed.shares(rows)
        part, stack = followed.pieces.part[shares.piece], followed.stacks.stack[shares.piece]
        return _times(Role.SPENT, part, stack, shares.seconds)

    def instead(self, rows: Ints) -> Times:
        pieces = self._followed.pieces_of(rows)
        return self._instead(pieces, np.full(len(pieces), ROOT))

    def held_up(self, rows: Ints) -> Times:
        """Both where they waited and what ran instead. Only all windows together say which is to blame."""
        followed, pieces = self._followed, self._followed.pieces_of(rows)
        pieces = pieces[np.isin(followed.pieces.part[pieces], [Part.QUEUED, Part.GIL])]
        waits, stack = followed.pieces.take(pieces), followed.stacks.stack[pieces]
        own = _times(Role.HELD_UP, waits.part, stack, waits.length_ns / 1e9)
        return Times.concatenate([own, self._instead(pieces, self.code.stand_in[stack])])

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
