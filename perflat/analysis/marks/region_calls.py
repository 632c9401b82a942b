"""Replays the probes' events, and a framework's named ranges, into calls of regions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Labels, Mask, lookup
from perflat.analysis.core.intervals import sorted_edges
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.marked_rows import MarkedRows
from perflat.analysis.marks.nesting import NO_CALL, Axis, Nest, Stretches, nesting_order, signed
from perflat.analysis.marks.pairing import MarkEvents
from perflat.analysis.marks.replays import Marks, marks_of
from perflat.analysis.marks.sight import Calls, Sight
from perflat.recording.events import Event, OperatorKind
from perflat.recording.file import Records

LOST_NAME = "[name lost]"


@dataclass(frozen=True)
class RegionCalls(Calls):
    uncut_stretches: Stretches
    name: Labels
    flops: Floats  # As given to region(), or 0.
    is_finished: Mask

    @cached_property
    def stretches(self) -> Stretches:
        return self.sight.cut_stretches(self.uncut_stretches)


@dataclass(frozen=True)
class _Layer:
    nest: Nest
    stretches: Stretches
    name_id: Ints
    flops: Floats
    is_finished: Mask


def text_labels(ids: Ints, texts: dict[int, str]) -> Labels:
    """An id of 0 is the empty text."""
    id_codes, distinct = pd.factorize(ids, size_hint=1024)
    names = [texts.get(text_id, LOST_NAME) if text_id else "" for text_id in distinct.tolist()]
    codes, values = pd.factorize(np.array(names, object))
    return Labels(codes[id_codes], values.tolist())


def read_operator_rows(axis: Axis, records: Records) -> tuple[Records, Ints, Ints]:
    """The rows of OPERATORS within the axis's time, in nesting order, with their places on the axis."""
    window = axis.window
    start_ns, end_ns = signed(records["start_ns"]), signed(records["end_ns"])
    rows = np.flatnonzero((end_ns >= np.maximum(start_ns, window.start_ns)) & (start_ns < window.end_ns))
    thread = axis.threads(records["tid"][rows], start_ns[rows])
    start, end = window.key(thread, start_ns[rows]), window.key(thread, end_ns[rows])
    order = nesting_order(start, end)
    return records.take(rows[order]), start[order], end[order]


def read_regions(profile: Profile) -> RegionCalls:
    return regions_in(marks_of(profile))


def regions_in(marks: Marks) -> RegionCalls:
    return marks.replayed(_replay)


def _replay(rows: MarkedRows, sight: Sight) -> RegionCalls:
    marks = MarkEvents(sight.whole_axis, rows.events(sight.reach))
    closing = marks.closing()
    layer = _thread_regions(marks, closing, rows.operators(sight.reach, OperatorKind.RANGE))
    if len((in_tasks := _task_regions(marks, closing)).nest):
        layer = _merged(in_tasks, layer)
    name = text_labels(layer.name_id, rows.texts)
    return RegionCalls(sight, layer.nest, layer.stretches, name, layer.flops, layer.is_finished)


def _placed(marks: MarkEvents, closing: Ints, begins: Ints) -> tuple[Ints, Ints, Ints]:
    """Those of the calls that are within the axis's time, with their places on it."""
    window, end_ns = marks.axis.window, marks.end_ns(begins, closing)
    seen = (end_ns >= window.start_ns) & (marks.time_ns[begins] < window.end_ns)
    begins, thread = begins[seen], marks.thread[begins[seen]]
    return begins, window.key(thread, marks.time_ns[begins]), window.key(thread, end_ns[seen])


def _given_flops(marks: MarkEvents, ends: Ints) -> Floats:
    return np.where(ends >= 0, marks.events["link"][ends], 0).astype(np.float64)


def _thread_regions(marks: MarkEvents, closing: Ints, ranges: Records) -> _Layer:
    """The marked regions and the ranges, which nest by time alone."""
    begins, start, end = _placed(marks, closing, np.flatnonzero(marks.kind == Event.BEGIN))
    ranges, range_start, range_end = read_operator_rows(marks.axis, ranges)
    start, end = np.append(start, range_start), np.append(end, range_end)
    order = nesting_order(start, end)
    nest = Nest.by_containment(start[order], end[order])
    return _Layer(
        nest,
        nest.stretches(),
        np.append(marks.events["name"][begins], ranges["name"])[order],
        np.append(_given_flops(marks, closing[begins]), np.zeros(len(ranges)))[order],
        np.append(closing[begins] >= 0, np.ones(len(ranges), bool))[order],
    )


def _task_regions(marks: MarkEvents, closing: Ints) -> _Layer:
    begins, turns = marks.task_begins, marks.turns
    begins, start, end = _placed(marks, closing, begins[np.lexsort((marks.time_ns[begins], marks.thread[begins]))])
    call_of_row = np.full(len(closing) + 1, NO_CALL)
    call_of_row[begins] = np.arange(len(begins))
    outer = call_of_row[marks.mentioned[begins]]
    outer[outer >= np.arange(len(begins))] = NO_CALL
    # A task can outlive the region that it was made in. Then it is no part of it.
    nest = Nest(start, end, Nest(start, end, outer).still_open(outer, end - 1))

    kind = marks.kind[turns]
    current = call_of_row[np.where(kind == Event.BEGIN_IN_LOOP, turns, marks.mentioned[turns])]
    is_end = kind == Event.END_IN_LOOP
    is_edge = ~is_end | (current != NO_CALL)
    current[is_end] = lookup(outer, current[is_end], NO_CALL)
    position = marks.axis.window.key(marks.thread[turns], marks.time_ns[turns])
    stretches = _between_events(Nest(start, end, outer), position[is_edge], current[is_edge], kind[is_edge])
    ends = closing[begins]
    return _Layer(nest, stretches, marks.events["name"][begins], _given_flops(marks, ends), ends >= 0)


def _between_events(opened_in: Nest, position: Ints, current: Ints, kind: Ints) -> Stretches:
    """Each event says which call its thread is in from then on."""
    call = opened_in.still_open(current, position)
    end = np.append(position[1:], np.iinfo(np.int64).max)[: len(position)]
    is_between_steps = np.zeros(len(position), bool)
    is_between_steps[:-1] = (kind[:-1] == Event.TASK_SUSPEND) & (kind[1:] == Event.TASK_RESUME)
    resumed = np.roll(call, -1)
    is_between_steps &= lookup(opened_in.start, resumed, np.iinfo(np.int64).max) <= position
    waiting_call = np.where(is_between_steps, resumed, call)
    end = np.minimum(end, lookup(opened_in.end, waiting_call, 0))
    return Stretches(position, end, call, waiting_call).take(end > position)


def _merged(in_tasks: _Layer, on_threads: _Layer) -> _Layer:
    """One tree of both. Where a call of each is open, the one that began later is inside."""
    tasks, threads = in_tasks.nest, on_threads.nest
    start, end = np.append(threads.start, tasks.start), np.append(threads.end, tasks.end)
    order = nesting_order(start, end)
    new_row = np.empty(len(order), np.int64)
    new_row[order] = np.arange(len(order))

    def later(on_thread: Ints, in_task: Ints) -> Ints:
        of_thread, of_task = new_row[: len(threads)], new_row[len(threads) :]
        inner: Ints = np.maximum(lookup(of_thread, on_thread, NO_CALL), lookup(of_task, in_task, NO_CALL))
        return inner

    def holder(layer: _Layer, calls: Nest) -> Ints:
        return layer.nest.still_open(layer.stretches.at(calls.start), calls.end - 1)

    parent = np.append(
        later(threads.parent, holder(in_tasks, threads)), later(holder(on_threads, tasks), tasks.parent)
    )[order]
    parent[parent >= np.arange(len(order))] = NO_CALL
    both = (on_threads.stretches, in_tasks.stretches)
    edges = sorted_edges(*(edge for stretches in both for edge in (stretches.start, stretches.end)))
    call, waiting_call = (
        later(on_threads.stretches.at(edges[:-1]), in_tasks.stretches.at(edges[:-1], is_waiting))
        for is_waiting in (False, True)
    )
    return _Layer(
        Nest(start[order], end[order], parent),
        Stretches(edges[:-1], edges[1:], call, waiting_call).take(waiting_call != NO_CALL),
        np.append(on_threads.name_id, in_tasks.name_id)[order],
        np.append(on_threads.flops, in_tasks.flops)[order],
        np.append(on_threads.is_finished, in_tasks.is_finished)[order],
    )
