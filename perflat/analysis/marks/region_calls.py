"""Replays the probes' events, and a framework's named ranges, into calls of regions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Labels, Mask, group_rows, lookup
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.nesting import NO_CALL, Axis, Nest, Stretches, nesting_order, signed
from perflat.recording.events import Event, OperatorKind
from perflat.recording.file import Records

LOST_NAME = "[name lost]"


@dataclass(frozen=True)
class RegionCalls:
    """The calls that overlap the profile's time, cut to it."""

    axis: Axis
    nest: Nest
    stretches: Stretches
    name: Labels
    flops: Floats  # As given to region(), or 0.
    is_finished: Mask


@dataclass(frozen=True)
class _Layer:
    nest: Nest
    stretches: Stretches
    name_id: Ints
    flops: Floats
    is_finished: Mask


def probe_axis(profile: Profile) -> Axis:
    return Axis(profile, np.append(profile.probes.regions["tid"], profile.probes.operators["tid"]))


def text_labels(ids: Ints, texts: dict[int, str]) -> Labels:
    """An id of 0 is the empty text."""
    id_codes, distinct = pd.factorize(ids)
    names = [texts.get(text_id, LOST_NAME) if text_id else "" for text_id in distinct.tolist()]
    codes, values = pd.factorize(np.array(names, object))
    return Labels(codes[id_codes], values.tolist())


def read_operator_rows(axis: Axis, records: Records) -> tuple[Records, Ints, Ints]:
    """The rows of OPERATORS within the profile's time, in nesting order, with their places on the axis."""
    window = axis.window
    start_ns, end_ns = signed(records["start_ns"]), signed(records["end_ns"])
    rows = np.flatnonzero((end_ns >= np.maximum(start_ns, window.start_ns)) & (start_ns < window.end_ns))
    thread = axis.threads(records["tid"][rows], start_ns[rows])
    start, end = window.key(thread, start_ns[rows]), window.key(thread, end_ns[rows])
    order = nesting_order(start, end)
    return records[rows[order]], start[order], end[order]


def read_regions(profile: Profile) -> RegionCalls:
    axis, probes, events = probe_axis(profile), profile.probes, profile.probes.regions
    in_tasks, strays = _task_regions(axis, events[events["kind"] < Event.BEGIN])
    # A region may have begun before its thread had a hub for greenlets, and then ends as if in a task.
    marks = np.concatenate([events[np.isin(events["kind"], [Event.BEGIN, Event.END])], strays])
    layer = _thread_regions(axis, marks, probes.operators)
    if len(in_tasks.nest):
        layer = _merged(in_tasks, layer)
    name = text_labels(layer.name_id, probes.texts)
    return RegionCalls(axis, layer.nest, layer.stretches, name, layer.flops, layer.is_finished)


def _thread_regions(axis: Axis, marks: Records, operators: Records) -> _Layer:
    """The marked regions and the ranges, which nest by time alone."""
    window, time_ns = axis.window, signed(marks["time_ns"])
    thread = axis.threads(marks["tid"], time_ns)
    is_begin = marks["kind"] == Event.BEGIN
    closing = _pair_marks(group_rows(thread, marks["name"])[0], time_ns, is_begin)
    is_stray = ~is_begin
    is_stray[closing[closing >= 0]] = False
    # A forked child also leaves the regions that it was born in, and must not end its parent's calls.
    left = np.flatnonzero(is_stray | (is_begin & (closing < 0)))
    in_process = group_rows(axis.pids(thread[left]), marks["name"][left])[0]
    closing[left] = lookup(left, _pair_marks(in_process, time_ns[left], is_begin[left]), -1)

    end_ns = np.where(closing >= 0, time_ns[closing], np.maximum(axis.lifetimes_ns(thread)[1], time_ns))
    calls = np.flatnonzero(is_begin & (end_ns >= window.start_ns) & (time_ns < window.end_ns))
    ranges, range_start, range_end = read_operator_rows(axis, operators[operators["kind"] == OperatorKind.RANGE])
    start = np.append(window.key(thread[calls], time_ns[calls]), range_start)
    end = np.append(window.key(thread[calls], end_ns[calls]), range_end)
    order = nesting_order(start, end)
    nest = Nest.by_containment(start[order], end[order])
    return _Layer(
        nest,
        nest.stretches(),
        np.append(marks["name"][calls], ranges["name"])[order],
        np.append(lookup(marks["link"], closing[calls], 0), np.zeros(len(ranges)))[order],
        np.append(closing[calls] >= 0, np.ones(len(ranges), bool))[order],
    )


def _pair_marks(group: Ints, time_ns: Ints, is_begin: Mask) -> Ints:
    """Matches each group's marks like brackets. Returns the row of each begin's end, and otherwise -1."""
    order = np.lexsort((time_ns, group))
    steps = pd.Series(np.where(is_begin[order], 1, -1))
    depth = steps.groupby(group[order]).cumsum().to_numpy() + ~is_begin[order]
    # At one depth, begins and ends take turns.
    by_depth = np.lexsort((depth, group[order]))
    order, depth = order[by_depth], depth[by_depth]
    first, second = order[:-1], order[1:]
    is_pair = is_begin[first] & ~is_begin[second] & (group[first] == group[second]) & (depth[:-1] == depth[1:])
    closing = np.full(len(group), -1)
    closing[first[is_pair]] = second[is_pair]
    return closing


def _task_regions(axis: Axis, events: Records) -> tuple[_Layer, Records]:
    """Also returns the ends that closed none of them."""
    window = axis.window
    time_ns = signed(events["time_ns"])
    thread = axis.threads(events["tid"], time_ns)
    order = np.lexsort((time_ns, thread))
    events, time_ns, thread = events[order], time_ns[order], thread[order]

    begins = np.flatnonzero(events["kind"] == Event.BEGIN_IN_LOOP)
    begins = begins[~pd.Index(events["subject"][begins]).duplicated()]
    closing = _closing_events(events, time_ns, thread, begins)
    is_stray = (events["kind"] == Event.END_IN_LOOP) & (events["subject"] == 0)
    is_stray[closing[closing >= 0]] = False
    end_ns = np.where(closing >= 0, time_ns[closing], axis.lifetimes_ns(thread[begins])[1])
    end_ns = np.maximum(end_ns, time_ns[begins])
    seen = (end_ns >= window.start_ns) & (time_ns[begins] < window.end_ns)
    begins, closing, end_ns = begins[seen], closing[seen], end_ns[seen]

    ids = pd.Index(events["subject"][begins])

    def call_on_same_thread(call_id: Ints, on_thread: Ints) -> Ints:
        call = ids.get_indexer(pd.Index(call_id))
        return np.where(lookup(thread[begins], call, -1) == on_thread, call, NO_CALL)

    position = window.key(thread, time_ns)
    start, end = position[begins], window.key(thread[begins], end_ns)
    outer = call_on_same_thread(events["link"][begins], thread[begins])
    outer[outer >= np.arange(len(begins))] = NO_CALL
    # A task can outlive the region that it was made in. Then it is no part of it.
    nest = Nest(start, end, Nest(start, end, outer).still_open(outer, end - 1))

    current = call_on_same_thread(events["subject"], thread)
    is_end = events["kind"] == Event.END_IN_LOOP
    is_edge = ~is_end | (current != NO_CALL)
    current[is_end] = lookup(outer, current[is_end], NO_CALL)
    stretches = _between_events(Nest(start, end, outer), position[is_edge], current[is_edge], events["kind"][is_edge])
    flops = np.where(closing >= 0, events["link"][closing], 0).astype(np.float64)
    return _Layer(nest, stretches, events["name"][begins], flops, closing >= 0), events[is_stray]


def _closing_events(events: Records, time_ns: Ints, thread: Ints, begins: Ints) -> Ints:
    """For each begin, its end among the events, or -1."""
    ends = np.flatnonzero(events["kind"] == Event.END_IN_LOOP)
    call = pd.Index(events["subject"][begins]).get_indexer(pd.Index(events["subject"][ends]))
    # A forked child also leaves the regions that it was born in, and must not end its parent's calls.
    is_own = lookup(thread[begins], call, -1) == thread[ends]
    closing = np.full(len(begins), -1)
    closing[call[is_own]] = ends[is_own]

    # Those closed in another task than they were opened in are known only by name.
    open_calls, strays = np.flatnonzero(closing < 0), ends[events["subject"][ends] == 0]
    left = np.append(begins[open_calls], strays)
    found = _pair_marks(group_rows(events["name"][left])[0], time_ns[left], np.arange(len(left)) < len(open_calls))
    closing[open_calls] = lookup(left, found[: len(open_calls)], -1)
    return closing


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
    edges = np.unique(np.concatenate([edge for stretches in both for edge in (stretches.start, stretches.end)]))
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
