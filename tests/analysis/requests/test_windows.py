"""Whatever the windows, the requests are the whole run's."""

import csv
import io
import json
import sys
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from perflat.analysis.build import Analysis
from perflat.errors import PerflatError
from perflat.recording import stored
from perflat.recording.request_events import REQUEST_EVENTS, Leaving, Outcome, Queue, RequestEvent
from perflat.recording.tables import Reason, SampleFlag
from perflat.report.digest import Question
from perflat.report.gathering import gather
from perflat.report.narrowing import NarrowedWindows, Narrowing
from tests.analysis.requests.scenario import Scenario, document_of
from tests.analysis.windows.comparing import random_windows, summed, table
from tests.scene import add_region
from tests.synthetic import MAIN, ns

WORKERS = (101, 102)
REAL_SERVER = """
import asyncio, perflat

async def client():
    for _ in range(150):
        with perflat.request("get"):
            await asyncio.sleep(0.001)
            await asyncio.to_thread(sum, range(20_000))

async def main():
    await asyncio.gather(*(client() for _ in range(4)))

asyncio.run(main())
"""


def random_server(rng, count=40):
    """A loop and its pool. A few requests take a slow path, wait for ever, or end where nobody followed them."""
    arrivals = np.cumsum(rng.integers(1, 12, count)).tolist()
    run = Scenario(0)
    free = dict.fromkeys((MAIN, *map(run.thread, WORKERS)), 0)
    run.begin(-5).end(3)

    def on_loop(ready, length, *stack):
        if (start := max(ready, free[MAIN])) > free[MAIN]:
            run.blocked(MAIN, free[MAIN], ["/lib/python3.12/selectors.py|select"], Reason.OTHER)
        run.run(MAIN, start, start + length, stack)
        free[MAIN] = start + length
        return start, start + length

    pending = []
    for arrival in [*arrivals, None]:
        while pending and (arrival is None or min(pending)[0] <= arrival):
            pending.remove(done := min(pending))
            start, end = on_loop(done[0], 1, "handle", "respond")
            done[2].enter(start, done[3])
            done[2].end(end, rng.choice([Outcome.OK, Outcome.RAISED]))
        if arrival is None:
            break
        start, end = on_loop(arrival, 2, "handle", "parse")
        request, fate = run.begin(start, str(rng.choice(["get", "get", "put"]))), rng.random()
        run.event(RequestEvent.ARRIVED, start, MAIN, request.id, ns(arrival), 1, Queue.LOOP)
        ticket = request.post(end, Queue.POOL) if fate > 0.1 else 0
        request.leave(end, Leaving.SUSPENDED, ["handle", "slow_path"] if fate > 0.9 else ["handle"])
        if ticket:
            worker = min(WORKERS, key=free.get)
            start = max(end, free[worker])
            free[worker] = end = start + int(rng.integers(2, 8)) + 60 * (fate > 0.9)
            run.run(worker, start, end, ["job", "load"] if fate > 0.9 else ["job"], cpu=worker - MAIN)
            run.busy(worker, start, end)
            request.enter(start, ticket, "job", worker)
            pending.append((end, request.id, request, request.post(end, Queue.LOOP, worker)))
            request.leave(end, tid=worker)
        elif fate > 0.05:
            request.end(end + 7)
    run.meta["end_ns"] = ns(max(free.values()) + 10)
    run.rows[REQUEST_EVENTS].sort(key=lambda row: row["time_ns"])
    return run


def flattened(value, place=()):
    """Each figure of a document by its place. Rows of stacks go by their labels, as their order may be a tie."""
    if isinstance(value, dict):
        return {key: found for name, item in value.items() for key, found in flattened(item, (*place, name)).items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        labels = [
            [row.get(key) for key in ("id", "name", "function", "part", "waited_for", "ran_for")] for row in value
        ]
        stacks = [row.get("stack") if "function" not in row else None for row in value]
        return flattened(
            {str((*label, stack)): row for label, stack, row in zip(labels, stacks, value, strict=True)}, place
        )
    return {place: value if isinstance(value, float) else str(value)}


def in_windows(run, plan_of):
    analysis = Analysis(run.recording())
    analysis.plan = lambda *_, **__: plan_of(analysis)
    return analysis


def cut_at(*times_ms):
    def plan_of(analysis):
        whole = analysis.whole
        edges_ns = [whole.start_ns, *map(ns, times_ms), whole.end_ns]
        return [whole._replace(start_ns=start, end_ns=end) for start, end in pairwise(edges_ns)]

    return plan_of


def assert_same_documents(found, whole):
    for document in (found, whole):
        document["warnings"] = [warning for warning in document["warnings"] if "of the requests" in warning]
    assert flattened(found) == pytest.approx(flattened(whole), abs=1e-9)


@pytest.fixture
def small_reads(monkeypatch):
    """So that some requests count as long, and a pool's jobs are read from a cut."""

    def shrink():
        monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "400")
        monkeypatch.setattr(stored, "_BLOCK_ROWS", 16)
        monkeypatch.setattr("perflat.analysis.requests.following._REQUESTS_READ_AT_ONCE", 7)

    return shrink


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(2, 16))])
def test_a_random_server(seed, small_reads):
    rng = np.random.default_rng(seed)
    run = random_server(rng)
    whole = document_of(Analysis(run.recording()), tail=90)
    small_reads()
    found = document_of(in_windows(run, lambda analysis: random_windows(rng, analysis, 70, most=8)), tail=90)

    assert len(whole["rows"]) == 40 and whole["names"][0]["tail"]["rows"] and whole["names"][0]["instead"]
    assert_same_documents(found, whole)


@pytest.mark.parametrize(
    "narrowing",
    [
        Narrowing(request_name="put"),
        Narrowing(request_id=20),
        Narrowing(tail=90),
        Narrowing(request_name="get", time_ranges="50ms,90ms 200ms,210ms"),
    ],
)
def test_a_report_on_some_requests(narrowing, small_reads):
    def report():
        analysis = Analysis(random_server(np.random.default_rng(3)).recording())
        windows = NarrowedWindows(analysis, narrowing, [], lambda *_: None)
        return table(summed(windows, ["tid"]), ["tid", "function"], children=True), windows, analysis.whole

    whole, in_one, run_window = report()
    small_reads()
    found, windows, _ = report()

    assert in_one.plan == [run_window] != windows.plan
    assert found == pytest.approx(whole) and windows.warnings == in_one.warnings


def test_one_request_takes_only_its_own_time(small_reads):
    small_reads()
    run = Scenario(1000)
    run.run(MAIN, 0, 1000, ["handle"])
    for start in range(0, 1000, 10):
        run.begin(start).end(start + 10)
    plan = NarrowedWindows(Analysis(run.recording()), Narrowing(request_id=51), [], lambda *_: None).plan

    assert ns(450) < plan[0].first_ns < ns(500) and ns(510) < plan[-1].last_ns < ns(560)
    with pytest.raises(PerflatError, match="None of these requests lies in that time"):
        NarrowedWindows(Analysis(run.recording()), Narrowing(request_id=51, time_ranges="0,9ms"), [], lambda *_: None)


def test_a_request_outside_a_region_gives_an_empty_report():
    run = Scenario(100)
    run.run(MAIN, 0, 100, ["handle"])
    add_region(run, "start_up", 0, 10)
    run.begin(60).end(70)
    narrowing = Narrowing(request_id=1, region="start_up")
    (part,) = NarrowedWindows(in_windows(run, cut_at(50, 65)), narrowing, [], lambda *_: None)

    assert part.wall_seconds == 0


def test_warnings_count_over_all_windows():
    run = Scenario(100)
    run.run(MAIN, 0, 100, ["scheduler"])
    for start in range(0, 100, 20):
        request = run.begin(start)
        request.leave(start + 1, Leaving.SUSPENDED)
        request.end(start + 15)
    analysis = in_windows(run, cut_at(10, 35, 70))
    (digest,) = gather([""], lambda *_, **__: analysis, Narrowing("get"), Question(), lambda *_: None).digests

    for warnings in (digest.warnings, document_of(analysis)["warnings"]):
        (warning,) = (warning for warning in warnings if "lost track" in warning)
        assert "of 5 of" in warning


def test_blocks_that_an_edge_cuts_keep_their_part():
    run = Scenario(100)
    run.run(run.thread(101), 0, 100, cpu=1)
    for time in range(100):
        run.sample(101, time + 0.5, ["hog"], flags=SampleFlag.HOLDS_GIL, cpu=1)
    for start, end in ((0, 1), (20, 21), (23, 24), (50, 51), (71.5, 72), (80, 81)):
        run.run(MAIN, start, end)
    for time, reason in ((1.1, Reason.SLEEP), (22, Reason.GIL), (25, Reason.LOCK), (52, Reason.OTHER)):
        run.blocked(MAIN, time, ["handle"], reason)
    request = run.begin(0)
    request.leave(24, Leaving.BLOCKED, ["handle"])
    request.enter(50, request.post(45, Queue.WAKE, 0))
    request.leave(51, Leaving.SUSPENDED, ["handle"])
    request.enter(71.5, request.post(70, Queue.TIMER, 0))
    request.end(72)
    whole = document_of(Analysis(run.recording()))["rows"]

    assert whole[0]["parts"]["queued"] == 0 and whole[0]["parts"]["runnable"] >= 0.005
    found = document_of(in_windows(run, cut_at(18, 47, 70.5, 71)))["rows"]
    assert flattened(found) == pytest.approx(flattened(whole), abs=1e-9)


def test_short_requests_take_the_samples_of_other_windows():
    run = Scenario(100, period_ms=4)
    run.run(MAIN, 0, 100)
    for start in range(0, 100, 5):
        run.begin(start + 0.1).end(start + 0.9)
    for time, function in ((10.5, "parse"), (15.5, "parse"), (20.5, "parse"), (80.5, "respond")):
        run.sample(MAIN, time, [function])
    (summary,) = document_of(in_windows(run, cut_at(28, 48, 68)))["names"]

    found_ms = {row["stack"][-1]: row["seconds"] * 1e3 for row in summary["stacks"]}
    assert found_ms == pytest.approx({"parse": 0.6, "respond": 0.2})


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 20))])
def test_events_that_make_no_sense(seed, small_reads):
    rng, run = np.random.default_rng(seed), Scenario(100)
    run.run(MAIN, 0, 50, ["a"])
    run.run(run.thread(101), 30, 90, ["b"], cpu=1)
    keys = [run.begin(int(time)).id for time in rng.integers(-5, 100, 12)]
    run.begin(40).end(40)
    for _ in range(400):
        kind, tid = rng.choice([*range(1, 10), *[3, 4, 5] * 8]), rng.choice([0, MAIN, 101, 999])
        run.event(kind, int(rng.integers(-5, 110)), tid, rng.choice(keys), *rng.integers(4, size=2), rng.integers(8))
    whole = document_of(Analysis(run.recording()))["rows"]
    small_reads()
    found = document_of(in_windows(run, lambda analysis: random_windows(rng, analysis, 100, most=6)))["rows"]

    assert flattened(found) == pytest.approx(flattened(whole), abs=1e-9)


def test_the_tail_leaves_the_usual_path_where_the_whole_run_says():
    """The window of the slow request has no median one, and to that window alone `handle` is unusual too."""
    run = Scenario(300)
    for start in range(0, 200, 10):
        run.run(MAIN, start, start + 4, ["handle", "burn"])
        run.begin(start).end(start + 4)
    run.run(MAIN, 250, 290, ["handle", "slow_path", "burn"])
    run.begin(250).end(290)
    (row,) = document_of(in_windows(run, cut_at(240, 270)))["names"][0]["tail"]["rows"]

    assert (row["function"], row["extra_seconds"]) == ("slow_path", pytest.approx(0.04))


@pytest.mark.parametrize(("blocks", "blocked_ms"), [([(20, 50), (150, 180)], [60]), ([(20, 180)], [])])
def test_a_loop_is_blocked_over_all_windows(blocks, blocked_ms):
    run, loop, now = Scenario(200), "/lib/python3.12/asyncio/base_events.py|run_forever", 0
    for start, end in [*blocks, (200, 200)]:
        run.run(MAIN, now, start, [loop])
        if end > start:
            run.blocked(MAIN, start, [loop, "handle"])
        now = end
    run.begin(1).end(2)
    whole, found = document_of(Analysis(run.recording())), document_of(in_windows(run, cut_at(30, 60, 100)))

    assert [round(loop["blocked_seconds"] * 1e3) for loop in found["blocked_loops"]] == blocked_ms
    assert_same_documents(found, whole)


@pytest.mark.heavy
def test_a_real_server_through_the_command(perflat):
    perflat.run("record", "--", sys.executable, "-c", REAL_SERVER)
    small = {"PERFLAT_WINDOW_ROWS": "2000"}
    whole, found = (json.loads(perflat.run("requests", "--format=json", env=env).stdout) for env in ({}, small))
    cells = list(csv.DictReader(io.StringIO(perflat.run("requests", "--format=csv", env=small).stdout)))

    assert len(whole["rows"]) == 600
    assert [row | {"parts": 0} for row in found["rows"]] == [row | {"parts": 0} for row in whole["rows"]]
    assert [float(row["latency_seconds"]) for row in cells] == [row["latency_seconds"] for row in whole["rows"]]
    for row, other in zip(found["rows"], whole["rows"], strict=True):
        assert sum(row["parts"].values()) == pytest.approx(row["latency_seconds"])
        assert row["parts"]["running"] == pytest.approx(other["parts"]["running"], abs=1e-6)
    for summary in found["names"]:
        by_part = Counter()
        for row in summary["stacks"]:
            by_part[row["part"]] += row["seconds"]
        assert {part: by_part[part] for part in summary["parts"]} == pytest.approx(summary["parts"], abs=1e-9)
    tail = [
        row["latency_seconds"] for row in whole["rows"] if row["latency_seconds"] >= whole["names"][0]["p99_seconds"]
    ]
    report = json.loads(perflat.run("report", "--tail=99", "--format=json", env=small).stdout)
    assert report["wall_seconds"] == pytest.approx(sum(tail))
