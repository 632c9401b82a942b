"""Whatever the windows, their sums are the whole run's."""

from itertools import pairwise

import numpy as np
import pytest

from perflat.analysis.build import Analysis
from perflat.analysis.query.filters import during
from perflat.recording import tables
from perflat.recording.tables import Reason
from tests.analysis.dependencies.scenes import WORKER, Scene
from tests.analysis.dependencies.test_random_streams import random_scene
from tests.analysis.windows.comparing import assert_same_in_random_windows, random_windows, read_at_once, summed, table
from tests.synthetic import MAIN, ns


def random_waits(rng, thread_count, wall_ms=300):
    """Each process works, sleeps, and waits for one that was made after it. Some waits outlast many windows."""
    run, tids = Scene(wall_ms), range(MAIN, MAIN + thread_count)
    for tid in tids[1:]:
        run.process(tid)
    for tid in tids:
        edges = np.unique([0, *rng.integers(wall_ms, size=rng.choice([0, 3, 10, 60])), wall_ms]).tolist()
        share = rng.choice([0.1, 0.5, 1])
        for number, (start, end) in enumerate(pairwise(edges), len(edges)):
            if number % 2 or rng.random() > share or end == wall_ms:
                run.work(tid, start, end, f"job_{tid % 3}", f"work_{rng.integers(3)}")
            elif waker := int(rng.choice([0, *tids[tid - MAIN + 1 :]])):
                read_at_once(run, tid, start, end, f"job_{tid % 3}", "get", waker=waker, reason=Reason.PIPE)
            else:
                read_at_once(run, tid, start, end, f"job_{tid % 3}", "rest", reason=Reason.SLEEP)
    return run


@pytest.mark.parametrize("seed", range(40))
def test_random_waits(seed):
    rng = np.random.default_rng(seed)
    run = random_waits(rng, 64 if seed == 0 else rng.integers(2, 7))
    assert_same_in_random_windows(run, rng, ["tid", "function", "kind", "parallelism"])


def random_pipeline(rng, items=25):
    """Stages with bounded queues between them, so that each waits for both of its neighbours."""
    stage_count, room = int(rng.integers(2, 5)), int(rng.integers(1, 4))
    tids = [*range(MAIN + 1, MAIN + stage_count), MAIN]
    usual_ms, steps = rng.integers(1, 9, stage_count), []
    taken, given = np.zeros((2, stage_count, items), int)
    for item in range(items):
        for stage, tid in enumerate(tids):
            free = given[stage, item - 1] if item else 0
            taken[stage, item] = start = max(free, given[stage - 1, item] if stage else 0)
            done = start + usual_ms[stage] * (1 + 5 * (rng.random() < 0.05))
            is_bounded = tid != MAIN and item >= room
            given[stage, item] = max(done, taken[stage + 1, item - room] if is_bounded else 0)
            steps.append((stage, *map(int, (free, start, done, given[stage, item]))))
    run = Scene(int(given.max()))
    for stage, tid in enumerate(tids[:-1]):
        run.process(tid, 0, int(given[stage, -1]))
    for stage, free, start, done, handed in steps:
        if start > free:
            read_at_once(
                run, tids[stage], free, start, f"loop_{stage}", "get", waker=tids[stage - 1], reason=Reason.PIPE
            )
        run.work(tids[stage], start, done, f"loop_{stage}", "work")
        if handed > done:
            read_at_once(
                run, tids[stage], done, handed, f"loop_{stage}", "put", waker=tids[stage + 1], reason=Reason.PIPE
            )
    return run


@pytest.mark.parametrize("seed", range(20))
def test_random_pipelines_with_all_that_stands_beneath_a_wait(seed):
    rng = np.random.default_rng(seed)
    assert_same_in_random_windows(random_pipeline(rng), rng, ["tid", "function"], children=True)


@pytest.mark.parametrize("seed", range(3))
def test_by_perfs_rule(seed):
    rng = np.random.default_rng(seed)
    run = random_waits(rng, 4)
    analysis = Analysis(run.recording(), "perf")
    found = summed(analysis.profiles(random_windows(rng, analysis, 3)), ["tid"])
    assert table(found, ["tid", "function"]) == pytest.approx(table(run.profile(model="perf"), ["tid", "function"]))


@pytest.mark.parametrize("backend", ["perf", "timer", "poll"])
@pytest.mark.parametrize("seed", range(6))
def test_each_window_adds_up_where_the_events_make_no_sense(seed, backend):
    rng = np.random.default_rng(seed)
    run, _ = random_scene(rng, 256 if seed == 0 and backend == "perf" else 6)
    if backend != "perf":
        run.meta["capabilities"] = ["thread_states", *["instruction_addresses"] * (backend == "timer")]
        del run.rows[tables.SWITCHES], run.rows[tables.WAKE_UPS]
        for row in run.rows[tables.SAMPLES]:
            if backend == "poll" and row["source"] == tables.Source.TIMER:
                row["source"] = tables.Source.POLLED
    analysis = Analysis(run.recording())
    for profile in analysis.profiles(random_windows(rng, analysis, 2, most=6)):
        assert profile.charges.latency_seconds.sum() == pytest.approx(profile.wall_seconds, abs=1e-8)
        assert profile.charges.critical_seconds.sum() == pytest.approx(profile.wall_seconds, abs=1e-8)


def joined_at_the_end(born_ms):
    """The main thread works, and then waits for 20 ms. That slack reaches back to 200 ms."""
    run = Scene(400)
    other = run.process(101, born_ms, 400 - 1)
    run.work(other, born_ms, 399, "other")
    run.work(MAIN, 0, 379, "main")
    read_at_once(run, MAIN, 379, 399, "join", waker=other, reason=Reason.PIPE)
    run.work(MAIN, 399, 400, "main")
    return run


@pytest.mark.parametrize(("born_ms", "critical_ms"), [(1, 20), (250, 149)])
def test_a_waiter_takes_its_time_back_from_many_windows_ago(born_ms, critical_ms):
    analysis = Analysis(joined_at_the_end(born_ms).recording())
    found = summed(analysis.profiles(random_windows(np.random.default_rng(1), analysis, 2, most=40)), [])
    assert table(found, ["function"])["other", "critical_seconds"] == pytest.approx(critical_ms)


@pytest.mark.parametrize("is_polling", [False, True])
def test_a_part_in_the_middle_of_a_long_wait_follows_it(is_polling, monkeypatch):
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "200")
    run = Scene(1001)
    child = run.process(101, 0, 1000)
    grandchild = run.process(102, 0, 900, parent=child)
    run.work(grandchild, 0, 900, "deep")
    read_at_once(run, child, 0, 900, "relay", waker=grandchild, reason=Reason.PIPE)
    run.work(child, 900, 1000, "finish")
    for start, end in pairwise(range(0, 1001, 50) if is_polling else [0, 1000]):
        read_at_once(run, MAIN, start, end - 0.01 * (end < 1000), "join", waker=child * (end == 1000))
        if end < 1000:
            run.run(MAIN, end - 0.01, end)
    run.work(MAIN, 1000, 1001, "main")
    analysis = Analysis(run.recording())
    plan = analysis.plan([(ns(310), ns(330))])
    assert plan[-1].last_ns < ns(400)
    found = table(summed(analysis.profiles(plan), []), ["function"])
    assert found == pytest.approx(table(during(run.profile(), "310ms,330ms"), ["function"]))
    assert found["deep", "critical_seconds"] == pytest.approx(20)


@pytest.mark.parametrize("has_relay", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_workers_stay_beneath_a_line_that_awaits_them_only_in_later_windows(seed, has_relay):
    """The main thread joins one after another, or waits for a relay that takes their results."""
    rng = np.random.default_rng(seed)
    ends = np.sort(rng.choice(range(60, 300, 30), 3, replace=False)).tolist()
    run, taker = Scene(ends[-1] + 20), MAIN + 9 if has_relay else MAIN
    if has_relay:
        run.thread(taker)
    for tid, (since, end) in enumerate(pairwise([0, *ends]), MAIN + 1):
        run.process(tid, 0, None if has_relay else end)
        run.work(tid, 0, end, *WORKER, "job")
        taking = [*WORKER[:1], "/lib/python3.12/pool.py|take"] if has_relay else ["main", "join"]
        read_at_once(run, taker, since + bool(since), end, *taking, waker=tid, reason=Reason.PIPE)
        run.work(taker, end, end + 1, *taking)
        if has_relay:
            read_at_once(run, tid, end, ends[-1] + 10, *WORKER, waker=MAIN, reason=Reason.PIPE)
            run.work(tid, ends[-1] + 10, ends[-1] + 11, *WORKER)
    if has_relay:
        read_at_once(run, MAIN, 0, ends[-1] + 1, "main", "map", waker=taker)
    run.work(MAIN, ends[-1] + 1, ends[-1] + 20, "main")
    assert table(run.profile(), ["function"], True)["main", "cpu_seconds"] > sum(ends)
    assert_same_in_random_windows(run, rng, ["function"], children=True)
