"""Replays the probes' events, and a framework's named ranges, into calls of regions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.columns import Floats, Ints, Labels, Mask, lookup
from perflat.analysis.nesting import NO_CALL, Axis, Nest, Stretches, nesting_order, signed
from perflat.analysis.profile import Profile
from perflat.recording.events import EVENTS, OPERATORS, Event, Span, read_texts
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
    recording = profile.recording
    return Axis(profile, np.append(recording.table(EVENTS)["tid"], recording.table(OPERATORS)["tid"]))


def text_labels(ids: Ints, texts: dict[int, str]) -> Labels:
    """An id of 0 is the empty text."""
    id_codes, distinct = pd.factorize(ids)
    names = [texts.get(text_id, LOST_NAME) if text_id else "" for text_id in distinct.tolist()]
    codes, values = pd.factorize(np.array(names, object))
    return Labels(codes[id_codes], values.tolist())


def read_spans(axis: Axis, records: Records) -> tuple[Records, Ints, Ints]:
    """The rows of OPERATORS within the profile's time, in nesting order, with their places on the axis."""
    window = axis.window
    start_ns, end_ns = signed(records["start_ns"]), signed(records["end_ns"])
    rows = np.flatnonzero((end_ns >= np.maximum(start_ns, window.start_ns)) & (start_ns < window.end_ns))
    thread = axis.threads(records["tid"][rows], start_ns[rows])
    start, end = window.key(thread, start_ns[rows]), window.key(thread, end_ns[rows])
    order = nesting_order(start, end)
    return records[rows[order]], start[order], end[order]


def read_regions(profile: Profile) -> RegionCalls:
    axis, recording = probe_axis(profile), profile.recording
    layer = _marked_regions(axis, recording.table(EVENTS))
    spans = recording.table(OPERATORS)
    ranges, start, end = read_spans(axis, spans[spans["kind"] == Span.RANGE])
    if count := len(ranges):
        nest = Nest.by_containment(start, end)
        layer = _merged(layer, _Layer(nest, nest.stretches(), ranges["name"], np.zeros(count), np.ones(count, bool)))
    name = text_labels(layer.name_id, read_texts(recording))
    return RegionCalls(axis, layer.nest, layer.stretches, name, layer.flops, layer.is_finished)


def _marked_regions(axis: Axis, events: Records) -> _Layer:
    window = axis.window
    events = events[(events["kind"] >= Event.REGION_BEGIN) & (events["kind"] <= Event.TASK_SUSPEND)]
    time_ns = signed(events["time_ns"])
    thread = axis.threads(events["tid"], time_ns)
    order = np.lexsort((time_ns, thread))
    events, time_ns, thread = events[order], time_ns[order], thread[order]

    begins = np.flatnonzero(events["kind"] == Event.REGION_BEGIN)
    begins = begins[~pd.Index(events["subject"][begins]).duplicated()]
    closing = _closing_events(events, time_ns, thread, begins)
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
    is_end = events["kind"] == Event.REGION_END
    is_edge = ~is_end | (current != NO_CALL)
    current[is_end] = lookup(outer, current[is_end], NO_CALL)
    stretches = _between_events(Nest(start, end, outer), position[is_edge], current[is_edge], events["kind"][is_edge])
    flops = np.where(closing >= 0, events["link"][closing], 0).astype(np.float64)
    return _Layer(nest, stretches, events["name"][begins], flops, closing >= 0)


def _closing_events(events: Records, time_ns: Ints, thread: Ints, begins: Ints) -> Ints:
    """For each begin, its end among the events, or -1."""
    ends = np.flatnonzero(events["kind"] == Event.REGION_END)
    call = pd.Index(events["subject"][begins]).get_indexer(pd.Index(events["subject"][ends]))
    # A forked child also leaves the regions that it was born in, and must not end its parent's calls.
    is_own = lookup(thread[begins], call, -1) == thread[ends]
    closing = np.full(len(begins), -1)
    closing[call[is_own]] = ends[is_own]

    strays = ends[events["subject"][ends] == 0]
    if len(strays):  # Closed in another context than they were opened in, so known only by name.
        call_of = {int(begins[call]): int(call) for call in np.flatnonzero(closing < 0)}
        waiting: dict[int, list[int]] = {}
        for event in sorted([*call_of, *strays.tolist()], key=time_ns.__getitem__):
            same_name = waiting.setdefault(int(events["name"][event]), [])
            if event in call_of:
                same_name.append(call_of[event])
            elif same_name:
                closing[same_name.pop()] = event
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


def _merged(marked: _Layer, ranges: _Layer) -> _Layer:
    """One tree of both. Where a region and a range are both open, the one that began later is inside."""
    start, end = (np.append(getattr(marked.nest, edge), getattr(ranges.nest, edge)) for edge in ("start", "end"))
    order = nesting_order(start, end)
    new_row = np.empty(len(order), np.int64)
    new_row[order] = np.arange(len(order))
    of_marked, of_range = new_row[: len(marked.nest)], new_row[len(marked.nest) :]

    def later(region: Ints, span: Ints) -> Ints:
        inner: Ints = np.maximum(lookup(of_marked, region, NO_CALL), lookup(of_range, span, NO_CALL))
        return inner

    def holder(layer: _Layer, calls: Nest) -> Ints:
        return layer.nest.still_open(layer.stretches.at(calls.start), calls.end - 1)

    parent = np.append(
        later(marked.nest.parent, holder(ranges, marked.nest)),
        later(holder(marked, ranges.nest), ranges.nest.parent),
    )[order]
    parent[parent >= np.arange(len(order))] = NO_CALL
    edges = np.unique(np.concatenate([edge for s in (marked.stretches, ranges.stretches) for edge in (s.start, s.end)]))
    call, waiting_call = (
        later(marked.stretches.at(edges[:-1], is_waiting), ranges.stretches.at(edges[:-1]))
        for is_waiting in (False, True)
    )
    return _Layer(
        Nest(start[order], end[order], parent),
        Stretches(edges[:-1], edges[1:], call, waiting_call).take(waiting_call != NO_CALL),
        np.append(marked.name_id, ranges.name_id)[order],
        np.append(marked.flops, ranges.flops)[order],
        np.append(marked.is_finished, ranges.is_finished)[order],
    )
