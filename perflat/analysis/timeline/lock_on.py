"""Notices a loop that keeps step with the scheduler's tick, so that its samples always find it in the same phase.

The timer cannot leave the tick's grid. But scans come at random times, and a few of them read Python stacks as a
control. A function whose share of those differs from its share of the timeline has had the wrong samples.
"""

import numpy as np

from perflat.analysis.core.columns import Ints, group_rows, sum_by
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import Source

_LEAST_DEVIATIONS = 4  # Every function is tried, so chance alone would often reach 3.
_MOST_RUNNABLE_SHARE = 0.25  # Beyond that the controls themselves come late, and the report warns of the shortage.
_LEAST_SHARE = 0.08  # A scan displaces threads, which moves short calls by a few points.


def lock_on_warnings(observed: Observed, timeline: Spans) -> list[str]:
    samples, stacks = observed.samples, observed.stacks
    controls = observed.rows_from(Source.CONTROL)
    controls = controls[stacks.python_part(samples.stack[controls]) != ROOT]
    if not len(controls):
        return []
    # A control finds a thread that is ready, with a CPU or without. Only some threads have them at any one time.
    is_ready = (timeline.state != State.BLOCKED) & np.isin(timeline.thread, samples.thread[controls])
    ready = np.flatnonzero(is_ready & (stacks.python_part(timeline.stack) != ROOT))
    if not len(ready):
        return []
    names = [frame.symbol for frame in stacks.frames]
    function_of_frame, example = group_rows(np.array(names, object))

    def functions(stack: Ints) -> Ints:
        return function_of_frame[stacks.tree.frame[stacks.python_part(stack)]]

    ready_ns = (timeline.end_ns - timeline.start_ns)[ready]
    if ready_ns[timeline.state[ready] == State.RUNNABLE].sum() > _MOST_RUNNABLE_SHARE * ready_ns.sum():
        return []
    thread_ns = sum_by(timeline.thread[ready], ready_ns, len(observed.threads))
    weight = (
        ready_ns
        * (np.bincount(samples.thread[controls], minlength=len(thread_ns)) / np.maximum(thread_ns, 1))[
            timeline.thread[ready]
        ]
    )
    sampled = sum_by(functions(timeline.stack[ready]), weight, len(example)) / weight.sum()
    controlled = np.bincount(functions(samples.stack[controls]), minlength=len(example)) / len(controls)
    # The arcsine gives every share the same standard deviation.
    distance = 2 * np.abs(np.arcsin(np.sqrt(np.minimum(sampled, 1))) - np.arcsin(np.sqrt(controlled)))
    deviation = np.sqrt(1 / len(controls) + 1 / max(observed.count_of(Source.TIMER), 1))
    gap = np.abs(sampled - controlled)
    is_off = (distance > _LEAST_DEVIATIONS * deviation) & (gap > _LEAST_SHARE)
    if not is_off.any() or len(controls) < _LEAST_DEVIATIONS**2:
        return []
    worst = int(np.argmax(gap * is_off))
    return [
        f"A loop keeps step with the scheduler's tick, so shares are off: {names[example[worst]]} has "
        f"{sampled[worst]:.0%} of the sampled time, but {controlled[worst]:.0%} of {len(controls):,} reads at random "
        "times. Record with --backend poll, which cannot lock on."
    ]
