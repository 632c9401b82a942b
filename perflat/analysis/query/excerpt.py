"""Keeps an evenly spread part of a long recording in full detail, for what must know who did what beside whom.

Time is cut into equal stretches, and each has a number that says from which share on it is kept. So the share can
fall as windows come, and what stays is still evenly spread.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, evenly_spread, lookup
from perflat.analysis.core.common_tree import common_tree
from perflat.analysis.core.cutting import clipped
from perflat.analysis.core.intervals import Coverage, Window, overlaps, sorted_edges, without_seams
from perflat.analysis.core.profile import Charges, Frame, Profile, Samples, Scope, Spans
from perflat.analysis.core.tree import StackTree
from perflat.analysis.core.waits import Dependencies, Waits
from perflat.recording.tables import Source
from perflat.recording.windows import most_rows

_FEWEST_STRETCHES, _MOST_STRETCHES = 24, 256  # That are kept.
_PERIODS_PER_STRETCH = 8  # A loop's step is called long from half of that.
_ROLES = ("peer_group", "is_pool_thread", "takes_jobs", "runs_python")
_Table = TypeVar("_Table", Charges, Spans, Waits)


@dataclass
class _Piece:
    tree: StackTree
    frames: list[Frame]
    charges: Charges
    timeline: Spans
    waits: Waits
    samples: Samples

    def __len__(self) -> int:
        return len(self.charges) + len(self.timeline) + len(self.waits) + len(self.tree)

    def during(self, start_ns: Ints, end_ns: Ints) -> "_Piece":
        charges, timeline = clipped(self.charges, start_ns, end_ns), clipped(self.timeline, start_ns, end_ns)
        kept = Coverage(start_ns, end_ns)
        waits = self.waits.take(kept.within(self.waits.start_ns, self.waits.end_ns) > 0)
        tree, node_of, frames = self.tree.restricted(np.concatenate([charges.stack, timeline.stack, waits.stack]))
        is_used = np.append(kept.within(self.samples.time_ns, self.samples.time_ns + 1) > 0, False)
        for table in (charges, timeline, waits):
            is_used[table.sample] = True
        sample_of = np.cumsum(is_used[:-1], dtype=np.int32) - 1
        for table in (charges, timeline, waits):
            table.stack, table.sample = node_of[table.stack], lookup(sample_of, table.sample, -1)
        used_frames = [self.frames[frame] for frame in frames.tolist()]
        return _Piece(tree, used_frames, charges, timeline, waits, self.samples.take(is_used[:-1]))


def _piece_of(profile: Profile) -> _Piece:
    waits = profile.dependencies.waits
    return _Piece(profile.tree, profile.frames, profile.charges, profile.timeline, waits, profile.samples)


@dataclass
class _Kept:
    """Of one window."""

    window: Window
    stretches: Ints
    part: _Piece
    whole: _Piece | None  # What `part` was narrowed from.

    def __len__(self) -> int:
        return len(self.part) + (len(self.whole) if self.whole else 0)


class Excerpt:
    def __init__(self, window_count: int, size: float = 1.0) -> None:
        """At a `size` of 1 it holds as many rows as a window."""
        self.share = 1.0  # Of the time.
        self._window_count, self._size = window_count, size
        self._kept: list[_Kept] = []
        self._notes: dict[str, str] = {}
        self._frame_of_file: dict[str, Frame] = {}
        self._scope: Scope | None = None
        self._first: Profile | None = None
        self._span = Window(1 << 62, 0)
        self._host_stolen_seconds = self._analysed_ns = 0.0

    def add(self, profile: Profile) -> None:
        """`profile` is of a window, and may be narrowed."""
        if self._window_count == 1:
            self._first = profile
            return
        whole = profile.whole
        if is_first := self._first is None:
            self._begin(whole)
        assert self._first is not None
        self._take_roles(self._first.dependencies, whole)
        self._notes = {note.partition(":")[0]: note for note in profile.notes} | self._notes
        self._frame_of_file |= {frame.file: frame for frame in profile.frames}
        self._scope = profile.scope._replace(whole=self._first) if profile.scope else self._scope
        self._span = Window(min(self._span.start_ns, profile.start_ns), max(self._span.end_ns, profile.end_ns))
        self._host_stolen_seconds += whole.host_stolen_seconds
        self._analysed_ns += whole.end_ns - whole.start_ns

        touched = np.flatnonzero((self._edges_ns[1:] > profile.start_ns) & (self._edges_ns[:-1] < profile.end_ns))
        if profile.scope:
            charged = Coverage(profile.charges.start_ns, profile.charges.end_ns)
            touched = touched[charged.within(self._edges_ns[touched], self._edges_ns[touched + 1]) > 0]
        pieces = _piece_of(profile), _piece_of(whole) if profile.scope else None
        self._kept.append(_Kept(Window(whole.start_ns, whole.end_ns), touched, *pieces))
        room = self._size * most_rows()
        if is_first and not profile.scope:  # The others have about as many rows, and thinning them twice is slow.
            self.share = min(0.8 * room / (len(self._kept[0]) * self._window_count), 1)
        if (count := sum(map(len, self._kept[:-1])) + len(self._kept[-1]) * self.share) > room:
            self.share *= 0.8 * room / count
            self._kept[:-1] = self._thinned(self._kept[:-1])
        self._kept[-1:] = self._thinned(self._kept[-1:])

    def profile(self) -> Profile:
        """It is narrowed to the kept time, and has no path."""
        assert self._first is not None
        if self._window_count == 1:
            return self._first
        ranges_ns = [self._ranges_ns(kept) for kept in reversed(self._kept)]
        start_ns, end_ns = (np.concatenate([np.zeros(0, np.int64), *(r[side] for r in ranges_ns)]) for side in (0, 1))
        kept_ns = int((end_ns - start_ns).sum())
        whole = self._joined([kept.whole or kept.part for kept in self._kept], start_ns, end_ns)
        whole.host_stolen_seconds = self._host_stolen_seconds * kept_ns / self._analysed_ns
        whole = replace(whole, scope=Scope(whole, kept_ns / 1e9))
        part = self._joined([kept.part for kept in self._kept], start_ns, end_ns) if self._scope else whole
        scope = (self._scope or Scope(whole, 0))._replace(whole=whole, wall_seconds=part.charges.latency_seconds.sum())
        return replace(part, scope=scope, start_ns=self._span.start_ns, end_ns=self._span.end_ns)

    def _begin(self, whole: Profile) -> None:
        self._first, run = whole.without_rows(), whole.dependencies.window
        for role in _ROLES:
            setattr(self._first.dependencies, role, getattr(whole.dependencies, role).copy())
        kept_ns = self._size * run.stride / self._window_count  # About that much is kept.
        wanted_ns = _PERIODS_PER_STRETCH * whole.rates.periods_ns.max()
        length_ns = int(np.clip(wanted_ns, kept_ns / _MOST_STRETCHES, kept_ns / _FEWEST_STRETCHES)) + 1
        self._edges_ns = np.arange(run.start_ns, run.end_ns + length_ns, length_ns)
        self._kept_from = evenly_spread(len(self._edges_ns))

    def _take_roles(self, dependencies: Dependencies, profile: Profile) -> None:
        is_alive: Mask = np.bincount(profile.timeline.thread, minlength=len(profile.threads)) > 0
        for role in _ROLES:
            getattr(dependencies, role)[is_alive] = getattr(profile.dependencies, role)[is_alive]

    def _ranges_ns(self, kept: _Kept) -> tuple[Ints, Ints]:
        bounds = np.array([[kept.window.start_ns], [kept.window.end_ns]])
        found = overlaps(*without_seams(self._edges_ns[kept.stretches], self._edges_ns[kept.stretches + 1]), *bounds)
        return found.start, found.end

    def _thinned(self, every: Iterable[_Kept]) -> Iterator[_Kept]:
        for kept in every:
            kept = replace(kept, stretches=kept.stretches[self._kept_from[kept.stretches] < self.share])
            if len(kept.stretches):
                ranges_ns = self._ranges_ns(kept)
                yield replace(
                    kept, part=kept.part.during(*ranges_ns), whole=kept.whole and kept.whole.during(*ranges_ns)
                )

    def _joined(self, pieces: Sequence[_Piece], start_ns: Ints, end_ns: Ints) -> Profile:
        """The pieces are the latest first."""
        assert self._first is not None
        blank, run = self._first, self._first.dependencies.window
        tree, frames, nodes = common_tree(pieces)
        # A file's short name depends on the others. With them all, it is the one that the tables give it.
        frames = list(dict.fromkeys([*frames, *self._frame_of_file.values()]))
        firsts = np.cumsum([0, *(len(piece.samples) for piece in pieces)]).tolist()

        def joined(tables: Sequence[_Table], empty: _Table) -> _Table:
            renumbered = [
                replace(rows, stack=node[rows.stack], sample=np.where(rows.sample < 0, -1, rows.sample + first))
                for rows, node, first in zip(tables, nodes, firsts, strict=False)
            ]
            return empty.concatenate(renumbered or [empty])

        timeline = joined([piece.timeline for piece in pieces], blank.timeline)
        waits = joined([piece.waits for piece in pieces], blank.dependencies.waits)
        timeline.reorder(np.argsort(run.key(timeline.thread, timeline.start_ns), kind="stable"))
        # A wait that reaches into several windows is in each.
        waits.reorder(np.unique(run.key(waits.thread, waits.end_ns), return_index=True)[1])
        waits.reorder(np.argsort(run.key(waits.thread, waits.start_ns), kind="stable"))
        samples = Samples.concatenate([piece.samples for piece in pieces] or [blank.samples])
        on_cpu = samples.take(np.isin(samples.source, [Source.TIMER, Source.MISSED, Source.POLLED]))
        seen_ns = run.clip(sorted_edges(run.key(on_cpu.thread, on_cpu.time_ns)) % run.stride + run.start_ns)
        return replace(
            blank,
            start_ns=run.start_ns,
            end_ns=run.end_ns,
            tree=tree,
            frames=frames,
            charges=joined([piece.charges for piece in pieces], blank.charges),
            timeline=timeline,
            dependencies=replace(blank.dependencies, waits=waits),
            samples=samples,
            sample_count=int(Coverage(start_ns, end_ns).within(seen_ns, seen_ns + 1).sum()),
            notes=list(self._notes.values()),
        )
