"""Gives each outermost operator call its node and its run, for the views that follow a model's order.

A graph runtime names both. An eager framework has neither, so they are read off the repetition in its calls.
"""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, group_rows, lookup, sum_by
from perflat.analysis.core.intervals import differs_from_previous
from perflat.analysis.marks.nesting import Axis, Stretches

NO_RUN = -1
_MOST_PERIODS_TRIED = 400
_LONGEST_SEARCH = 200_000  # Calls. A period is looked for in this many, and then followed through the rest.
_LONGEST_SINGLE_RUN = 10_000


@dataclass
class OutermostCalls(Columns):
    """In their order on the axis."""

    start: Ints
    seconds: Floats
    name: Ints  # The code of a text, as are the next two.
    node: Ints
    shapes: Ints
    is_eager: Mask  # It has no node.


@dataclass
class Places(Columns):
    """One row for each of the calls that were asked about."""

    node: Ints  # Numbered from 0.
    step: Ints  # The place in an eager run, or -1.
    run: Ints
    offset_ns: Ints  # From the run's start.


def place_calls(axis: Axis, calls: OutermostCalls, runs: Stretches) -> Places:
    start, name, node = calls.start, calls.name, calls.node
    run = np.searchsorted(runs.start, start, "right") - 1
    run[lookup(runs.end, run, -1) < start] = NO_RUN
    graph, offset_ns = lookup(runs.call, run, -1), start - lookup(runs.start, run, 0)

    step = np.full(len(calls), -1)
    eager = np.flatnonzero(calls.is_eager)
    thread_starts = np.flatnonzero(differs_from_previous(axis.thread_at(start[eager])))
    for rows in np.split(eager, thread_starts)[1:]:
        first, period, end = _repetition(name[rows], calls.seconds[rows])
        number = np.arange(end - first)
        run_starts, rows = rows[first + number - number % period], rows[first:end]
        step[rows], run[rows], offset_ns[rows] = (
            number % period,
            len(runs) + run_starts,
            start[rows] - start[run_starts],
        )
    return Places(group_rows(graph, node, step, name)[0], step, run, np.where(run == NO_RUN, 0, offset_ns))


def _repetition(names: Ints, seconds: np.ndarray) -> tuple[int, int, int]:
    """The start, period and end of the repeating stretch that takes the most time."""
    heaviest = np.flatnonzero(names == sum_by(names, seconds, 1).argmax())
    elapsed = np.append(0, np.cumsum(seconds))
    middle = int(heaviest[np.searchsorted(np.cumsum(seconds[heaviest]), seconds[heaviest].sum() / 2) % len(heaviest)])
    low = max(0, middle - _LONGEST_SEARCH // 2)
    nearby = names[low : low + _LONGEST_SEARCH]
    # The model's period is the distance to another call of the operator that takes the most time.
    periods = np.unique(np.abs(heaviest - middle))[1 : _MOST_PERIODS_TRIED + 1]
    best_period, best_seconds = 0, elapsed[low + len(nearby)] / 2 - elapsed[low] / 2
    for period in periods[periods <= len(nearby) // 2].tolist():
        first, end = _stretch(nearby, middle - low, period)
        if (covered_seconds := elapsed[low + end] - elapsed[low + first]) > best_seconds:
            best_period, best_seconds = period, covered_seconds
    if best_period:
        first, end = _stretch(names, middle, best_period)
        return first, best_period, end
    return 0, len(names), len(names) if len(names) <= _LONGEST_SINGLE_RUN else 0


def _stretch(names: Ints, around: int, period: int) -> tuple[int, int]:
    """The longest stretch with this period that holds a place and repeats at least once, or an empty one."""
    breaks = np.concatenate([[-1], np.flatnonzero(names[:-period] != names[period:]), [len(names) - period]])
    first, end = breaks[:-1] + 1, breaks[1:] + period
    length = (end - first) * ((first <= around) & (around < end) & (end - first >= 2 * period))
    best = length.argmax()
    return int(first[best]), int(first[best] + length[best])
