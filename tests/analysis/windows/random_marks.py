"""Random regions and operators, with every way in which a call can depend on what lies far from it."""

from itertools import pairwise

import numpy as np

from perflat.recording.events import EVENTS, OPERATORS, TEXT_PIECES, Event, OperatorKind
from tests.marked import Marked
from tests.synthetic import MAIN

NAMES = ["a", "b", "c"]
UNSEEN_THREAD = 999


def add_random_marks(run, rng, tids, wall_ms):
    marks = Marked(wall_ms)
    marks.region("a", 3, 4)
    marks.region("a", wall_ms - 4, wall_ms - 3)
    for tid in [*tids, UNSEEN_THREAD]:
        if tid != MAIN and rng.random() < 0.5:
            _event_loop(marks, rng, tid, wall_ms)
        else:
            _regions(marks, rng, tid, 5, wall_ms - 5)
    marks.region("unfinished", _times(rng, 0, 3, 1)[0], None, rng.choice(tids))
    marks.region("left by a child", None, _times(rng, 0, wall_ms, 1)[0], tids[-1])
    marks.region("since before", -5, wall_ms - 1, tids[-1])
    for table in (EVENTS, OPERATORS, TEXT_PIECES):
        run.rows[table] = marks.rows.get(table, [])
    run.rows[EVENTS].sort(key=lambda row: row["time_ns"])
    return run


def _times(rng, start, end, count):
    """Many are multiples of half a millisecond, as are some of the cuts."""
    times = rng.uniform(start, end, count)
    rounded = np.round(times * 2) / 2
    return np.unique(np.where((rng.random(count) < 0.3) & (rounded > start) & (rounded < end), rounded, times)).tolist()


def _spans(rng, start, end, most):
    times = _times(rng, start, end, 2 * rng.integers(1, most + 1))
    return zip(times[::2], times[1::2], strict=False)


def _regions(marks, rng, tid, start, end, depth=0):
    for begin, finish in _spans(rng, start, end, 4 - depth):
        begin, name = start if rng.random() < 0.1 else begin, rng.choice(NAMES)
        if rng.random() < 0.2:
            marks.operator(name, begin, finish, OperatorKind.RANGE, tid=tid)
        else:
            marks.region(name, begin, finish, tid, flops=int(rng.choice([0, 0, 5000])))
        inside = _regions if depth < 2 and rng.random() < 0.7 else _operators
        inside(marks, rng, tid, begin + 1e-5 * (begin == start), finish, depth + 1)
        start = finish + 1e-5


def _operators(marks, rng, tid, start, end, depth):
    for begin, finish in _spans(rng, start, end, 3):
        kind = rng.choice([OperatorKind.OPERATOR, OperatorKind.GAP, OperatorKind.MEMORY], p=[0.8, 0.1, 0.1])
        figures = {"flops": int(rng.choice([0, 700])), "self_bytes": int(rng.integers(-9, 99))}
        name = "[paused]" if kind == OperatorKind.GAP else rng.choice(["mm", "add"])
        finish = begin if kind == OperatorKind.MEMORY else finish
        marks.operator(name, begin, finish, kind, shapes=rng.choice(["[1]", "[2]"]), tid=tid, **figures)
        if kind == OperatorKind.OPERATOR and depth < 4 and rng.random() < 0.5:
            _operators(marks, rng, tid, begin, finish, depth + 1)
        if kind == OperatorKind.OPERATOR and rng.random() < 0.2:
            marks.operator("c", (3 * begin + finish) / 4, finish, OperatorKind.RANGE, tid=tid)


def _event_loop(marks, rng, tid, wall_ms):
    """Tasks open and close regions, and make tasks that outlive those."""
    tasks, task = [[0]], None
    marks.region("loop", 3.5, wall_ms - 2, tid)
    for time, following in pairwise(_times(rng, 5, wall_ms - 5, 120)):
        move = rng.choice(["step", "begin", "end", "spawn", "range", "other"], p=[0.3, 0.25, 0.2, 0.1, 0.1, 0.05])
        if task is None:
            task = tasks[rng.integers(len(tasks))]
            marks.event(Event.TASK_RESUME, time, task[-1], tid=tid)
        elif move == "step":
            marks.event(Event.TASK_SUSPEND, time, tid=tid)
            task = None
        elif move == "begin":
            task.append(marks.task_region(rng.choice(NAMES), time, None, task[-1], tid))
        elif move == "end" and len(task) > 1:
            marks.event(Event.END_IN_LOOP, time, task.pop(), int(rng.choice([0, 300])), tid=tid)
        elif move == "spawn":
            tasks.append([task[-1]])
        elif move == "range":
            until = following + rng.choice([0, 40]) * rng.random()  # A range knows nothing of awaits.
            marks.operator("range", time, until, OperatorKind.RANGE, tid=tid)
            marks.operator("mm", time, (2 * time + following) / 3, tid=tid, flops=40)
        elif move == "other":
            marks.event(Event.END_IN_LOOP, time, name=rng.choice(["c", "loop"]), tid=tid)
