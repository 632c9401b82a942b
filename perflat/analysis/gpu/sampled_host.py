"""Finds the line that made a call of the GPU, where stacks are only sampled.

A launch takes microseconds, so the nearest sample is seldom of its own line. One that was taken within a call of the
same operator, with the same shapes, most likely is.
"""

import numpy as np

from perflat.analysis.core.columns import Ints, group_rows, lookup
from perflat.analysis.core.intervals import nearest_in_group
from perflat.analysis.core.profile import Spans
from perflat.analysis.core.tree import ROOT
from perflat.analysis.gpu.events import GpuEvents, Operators
from perflat.analysis.gpu.traced_stacks import operator_frame
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.marks.nesting import NO_CALL


class SampledHost:
    def __init__(self, observed: Observed, timeline: Spans, events: GpuEvents) -> None:
        self._observed, self._timeline, self._events = observed, timeline, events

    def stacks_of_calls(self, calls: Ints, operators: Operators) -> Ints:
        window, stacks, timeline = self._observed.window, self._observed.stacks, self._timeline
        thread, time_ns = self._events.calls.thread[calls], self._events.calls.start_ns[calls]
        stack = lookup(timeline.stack, window.latest(timeline.thread, timeline.start_ns, thread, time_ns), ROOT)
        operator = operators.around(window.key(thread, time_ns))
        rows = np.flatnonzero(operator != NO_CALL)
        witness = self._alike_samples(operators, operator[rows], time_ns[rows])
        stack[rows[witness >= 0]] = self._observed.samples.stack[witness[witness >= 0]]
        stack = stacks.python_part(stack)
        names, name = np.unique(operators.name[operator[rows]], return_inverse=True)
        frames = [operator_frame(self._events.names.texts[code]) for code in names.tolist()]
        stack[rows] = stacks.with_frames(stack[rows], frames, name)
        return stack

    def _alike_samples(self, operators: Operators, operator: Ints, time_ns: Ints) -> Ints:
        """For each call of an operator, the nearest sample of its thread within one like it, or -1."""
        window, samples, nest = self._observed.window, self._observed.samples, operators.nest
        top = nest.outermost()
        sort = group_rows(nest.start // window.stride, operators.name[top], operators.shapes[top])[0]
        within = operators.around(window.key(samples.thread, samples.time_ns))
        rows = np.flatnonzero(within != NO_CALL)
        # Only the sorts that have samples get a place on the axis, which keeps it short.
        sampled, group = np.unique(sort[within[rows]], return_inverse=True)
        order = np.argsort(window.key(group, samples.time_ns[rows]))
        rows, group = rows[order], group[order]
        wanted = np.where(np.isin(sort[operator], sampled), np.searchsorted(sampled, sort[operator]), len(sampled))
        nearest = nearest_in_group(group, window.key(group, samples.time_ns[rows]), wanted, window.key(wanted, time_ns))
        return lookup(rows, nearest, -1)
