"""When an event loop could not turn, because a task's step made a blocking call or worked for long.

It goes by stacks alone, so it needs no marks in the program.
"""

import re
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup, sum_by
from perflat.analysis.core.intervals import differs_from_previous
from perflat.analysis.core.profile import FrameType, Kind, Profile, Spans, State
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.core.tree import ROOT
from perflat.analysis.query.stack_keys import frame_functions, marked_nodes, python_nodes
from perflat.recording.tables import Source

LONG_STEP_NS = 10_000_000
FEWEST_BLOCKS = 2  # A loop that never turned between its blocks is only a script's wrapper.
_FEWEST_PERIODS = 4  # Fewer samples in a row may well be of separate steps.
_RUNS_A_LOOP = re.compile(r"/(asyncio/(base_events|runners)\.py|trio/_core/_run\.py|uvloop/loop\.[^/]*so)$")
_HUB = re.compile(r"/gevent/hub\.py$")
_LOOP_CODE = re.compile(r"/(asyncio|uvloop|trio|gevent)/|/selectors\.py$")


class BlockedLoop(NamedTuple):
    thread: int
    loop_seconds: float  # For how long the thread ran a loop.
    spans: Spans  # The thread's timeline while that was blocked.
    frame: Ints  # Per span, the frame to blame: the step's innermost one in the user's code, or else in Python.
    block_count: int  # Of the steps that blocked it.

    @property
    def blocked_seconds(self) -> float:
        return float((self.spans.end_ns - self.spans.start_ns).sum() / 1e9)


def blocked_loops(profile: Profile) -> list[BlockedLoop]:
    """The longest blocked first."""
    loops = [loop for loop in event_loops(profile) if loop.block_count >= FEWEST_BLOCKS]
    return sorted(loops, key=lambda loop: -loop.blocked_seconds)


def event_loops(profile: Profile) -> list[BlockedLoop]:
    """Each thread that ran one, though it was never blocked."""
    tree, timeline = profile.tree, profile.timeline
    runners = marked_nodes(profile, lambda frame: _RUNS_A_LOOP.search(frame.file))
    hubs = marked_nodes(profile, lambda frame: _HUB.search(frame.file))
    awaits = lookup(profile.samples.source == Source.AWAITING, timeline.sample, False)
    if not (runners.any() or hubs.any() or awaits.any()):
        return []
    under_runner, under_hub = (tree.innermost(nodes) != ROOT for nodes in (runners, hubs))
    in_loop = _in_loop(profile, under_runner[timeline.stack], under_hub[timeline.stack] | awaits)
    spans, awaits = timeline.take(in_loop), awaits[in_loop]

    python = python_nodes(profile)
    is_task_code = marked_nodes(profile, lambda f: f.type == FrameType.PYTHON and not _LOOP_CODE.search(f.file))
    own = marked_nodes(profile, lambda frame: is_own_code(frame) and frame.symbol != "<module>")
    # uvloop's own work has no Python frame, so its innermost one is the caller's of the loop.
    is_step = is_task_code[python] & (under_runner[python] | ~under_runner)
    task, blamed = (
        np.where(under_runner, find(own & under_runner), find(own)) for find in (tree.outermost, tree.innermost)
    )
    task, blamed = (np.where(nodes != ROOT, nodes, python) for nodes in (task, blamed))
    task = np.where(is_step[spans.stack] & ~awaits, tree.per_node(frame_functions(profile))[task][spans.stack], -1)

    step = np.cumsum(differs_from_previous(task) | (spans.start_ns != np.roll(spans.end_ns, 1))) - 1
    length_ns = spans.end_ns - spans.start_ns
    worked_ns = sum_by(step, length_ns * (spans.state <= State.SPINNING), 0)
    period_ns = profile.rates.period_ns(spans.start_ns[differs_from_previous(step)])
    is_long = worked_ns >= np.maximum(LONG_STEP_NS, _FEWEST_PERIODS * period_ns)
    is_blocked = (task >= 0) & (is_long[step] | (spans.kind == Kind.WAIT))

    loop_seconds, loops = sum_by(spans.thread, length_ns, 0) / 1e9, []
    blocked = np.flatnonzero(is_blocked)
    firsts = np.searchsorted(spans.thread[blocked], np.arange(len(loop_seconds) + 1))
    for thread in np.flatnonzero(loop_seconds).tolist():
        rows = blocked[firsts[thread] : firsts[thread + 1]]
        frame, count = tree.frame[blamed[spans.stack[rows]]], int(differs_from_previous(step[rows]).sum())
        loops.append(BlockedLoop(thread, float(loop_seconds[thread]), spans.take(rows), frame, count))
    return loops


def _in_loop(profile: Profile, under_runner: Mask, in_hub: Mask) -> Mask:
    """A greenlet's stack does not show its loop, so all counts from the first sight of the hub to the last."""
    timeline, count = profile.timeline, len(profile.threads)
    seen = np.flatnonzero(in_hub & ~under_runner)
    first, last = np.full(count, len(timeline)), np.full(count, -1)
    np.minimum.at(first, timeline.thread[seen], seen)
    np.maximum.at(last, timeline.thread[seen], seen)
    row = np.arange(len(timeline))
    found: Mask = under_runner | (first[timeline.thread] <= row) & (row <= last[timeline.thread])
    found &= timeline.owner == timeline.thread
    return found
