"""Where chosen threads were blocked. A wait has no latency while others work, so the rows of a report may lack it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import group_rows, sum_by
from perflat.analysis.core.profile import Frame, Profile, State


class ThreadWait(NamedTuple):
    tid: int
    comm: str
    waiting_seconds: float
    stack: list[Frame]  # Outermost first.


def thread_waits(profile: Profile, tids: Collection[int]) -> list[ThreadWait]:
    """One for each thread and stack, the longest first."""
    timeline = profile.timeline
    is_chosen = np.isin(profile.threads.tid, list(tids))
    spans = timeline.take((timeline.state == State.BLOCKED) & is_chosen[timeline.thread])
    groups, example = group_rows(spans.thread, spans.stack)
    seconds = sum_by(groups, spans.end_ns - spans.start_ns, len(example)) / 1e9
    waits = [
        ThreadWait(int(profile.threads.tid[thread]), profile.thread_titles[thread], total, profile.stack_frames(stack))
        for thread, stack, total in zip(spans.thread[example], spans.stack[example], seconds.tolist(), strict=True)
    ]
    return sorted(waits, key=lambda wait: -wait.waiting_seconds)


def summed_waits(waits: Iterable[ThreadWait]) -> list[ThreadWait]:
    """Of several windows."""
    sums: dict[tuple[int, tuple[Frame, ...]], ThreadWait] = {}
    for wait in waits:
        known = sums.get(key := (wait.tid, tuple(wait.stack)), wait._replace(waiting_seconds=0))
        sums[key] = known._replace(waiting_seconds=known.waiting_seconds + wait.waiting_seconds)
    return sorted(sums.values(), key=lambda wait: -wait.waiting_seconds)
