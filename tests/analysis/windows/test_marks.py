"""Regions and operators are the whole run's, whatever the windows."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from perflat.analysis.build import Analysis
from perflat.analysis.marks.census import region_totals
from perflat.analysis.query.operators import VIEWS, OperatorSums, cut_at_operators, operator_table
from perflat.analysis.query.regions import RegionSums, cut_at_regions, narrow_to_region, region_table
from perflat.errors import PerflatError
from perflat.recording.events import OperatorKind
from perflat.recording.tables import Reason
from perflat.recording.windows import TimeWindow
from tests.analysis.dependencies.scenes import Scene, starved
from tests.analysis.marks.test_region_table import busy, steps
from tests.analysis.windows.comparing import random_windows, read_at_once, summed, table
from tests.analysis.windows.random_marks import add_random_marks
from tests.analysis.windows.test_equal_results import random_waits
from tests.harness import heavy
from tests.marked import by
from tests.synthetic import MAIN, ns

SEEDS = [0, *heavy(range(1, 16))]


@pytest.fixture
def cut_up(monkeypatch):
    """Gives a run's whole profile, and those of windows. Their marks are read a few rows at a time."""

    def profiles(run, plan):
        whole = run.profile()
        assert not len(whole.probes.marks.rows.cuts_ns)
        analysis = Analysis(run.recording())
        windows = list(analysis.profiles(plan(analysis)))
        with monkeypatch.context() as patch:
            patch.setenv("PERFLAT_WINDOW_ROWS", "400")
            analysis.marks.rows.cuts_ns  # noqa: B018
        return whole, windows

    return profiles


def random_run(cut_up, seed):
    rng = np.random.default_rng(seed)
    run = add_random_marks(random_waits(rng, 3), rng, range(MAIN, MAIN + 3), 300)
    return cut_up(run, lambda analysis: random_windows(rng, analysis, 300, most=8))


def table_of(sums, windows):
    for profile in windows:
        sums.add(profile)
    return sums.table()


def assert_same(found, expected, ordered=False):
    """Rows of equal time may come in any order."""
    if not ordered:
        keys = [key for key in ("region", "op", "node", "shapes", "first_seconds") if key in expected]
        found, expected = (
            rows.drop(columns="cumulative_share", errors="ignore").sort_values(keys, ignore_index=True)
            for rows in (found, expected)
        )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_marks(seed, cut_up):
    whole, windows = random_run(cut_up, seed)
    for choice in [(None, 0), (None, 3), ("a", 1)]:
        assert_same(table_of(RegionSums(*choice), windows), region_table(whole, *choice))
    for view, *choice in [("name",), ("shape", "a", 1), ("order",), ("type", "a")]:
        found = table_of(OperatorSums(view, *choice), windows)
        assert_same(found, operator_table(whole, view, *choice), ordered=view == "order")
    for cut, keys in [
        (lambda profile: cut_at_regions(cut_at_operators(profile)), ["tid", "region", "op"]),
        (lambda profile: narrow_to_region(profile, "a", 1), ["tid", "region", "kind"]),
    ]:
        assert table(summed(map(cut, windows), keys), keys) == pytest.approx(table(cut(whole), keys), abs=1e-5)


def every(length_ms):
    def plan(analysis):
        whole, edges_ns = analysis.whole, range(ns(0), analysis.whole.end_ns, round(length_ms * 1e6))
        return [
            TimeWindow(whole.start_ns, start, min(start + edges_ns.step, whole.end_ns), whole.end_ns)
            for start in edges_ns
        ]

    return plan


def test_a_window_without_the_region_is_empty_and_only_the_whole_run_can_lack_it(cut_up):
    _, windows = cut_up(steps(), every(25))
    assert [narrow_to_region(profile, "step", 1).wall_seconds for profile in windows] == pytest.approx(
        [0.005, 0.015, 0, 0]
    )
    assert region_totals(windows[0].probes.marks) == {
        "step": (3, pytest.approx(0.08)),
        "layer": (3, pytest.approx(0.012)),
    }
    for name, warmup, message in [("stp", 0, "Choose from: step, layer"), ("step", 3, "has 3 calls")]:
        with pytest.raises(PerflatError, match=message):
            narrow_to_region(windows[0], name, warmup)


def test_a_window_reads_the_calls_around_it_and_those_that_are_open(cut_up):
    run = busy(100)
    run.region("long", 0, None)
    run.region("handed over", 1, None)
    run.region("handed over", None, 99, run.thread(101))
    for start in np.arange(2, 98, 0.1):
        run.region("brief", start, start + 0.05)
    whole, windows = cut_up(run, every(10))
    assert_same(table_of(RegionSums(), windows), region_table(whole))
    for marks in (profile.probes.marks for profile in windows):
        assert len(marks.rows.events(marks.sight.reach)) < 2 * 200


@pytest.mark.parametrize(("has_other_child", "calls"), [(False, 1), (True, 2)])
def test_a_long_operator_passes_its_call_on_only_to_its_only_child(has_other_child, calls, cut_up):
    run = busy(100)
    run.operator("mm", 1, 99)
    run.operator("mm", 50, 51)
    if has_other_child:
        run.operator("empty", 2, 3)
    for start in range(100):
        run.region("filler", start, start + 0.5, tid=999)
    _, windows = cut_up(run, every(10))
    assert by(table_of(OperatorSums("name"), windows), "op")["mm"]["calls"] == calls


def test_a_region_holds_the_work_that_it_awaits_for_many_windows(cut_up):
    run = Scene(200)
    child = run.process(101, 10, 190)
    run.work(MAIN, 0, 10, "main")
    run.work(child, 10, 190, "child")
    read_at_once(run, MAIN, 10, 190, "join", waker=child, reason=Reason.PIPE)
    run.work(MAIN, 190, 200, "main")
    run.region("job", 5, 195)
    _, windows = cut_up(run, lambda analysis: random_windows(np.random.default_rng(0), analysis, 3))
    found = table(summed((narrow_to_region(profile, "job") for profile in windows), []), ["function"])
    assert (found["child", "critical_seconds"], found["child", "cpu_seconds"]) == pytest.approx((180, 180))
    job = by(table_of(RegionSums(), windows), "region")["job"]
    assert (job["critical_seconds"], job["cpu_seconds"]) == pytest.approx((0.19, 0.19))


def test_a_sample_that_is_cut_in_two_stays_with_the_region_of_its_instant(cut_up):
    run = starved(3)
    run.region("epoch", 0, 72)
    for start in range(60):
        run.region("brief", start + 0.45, start + 0.55, tid=101)
    _, windows = cut_up(run, every(13.3))
    found = table(summed((narrow_to_region(profile, "epoch") for profile in windows), ["region"]), ["region"])
    assert found["brief", "critical_seconds"] == pytest.approx(60)


def test_a_graphs_runs_across_windows(cut_up):
    run = busy(100)
    for start in range(0, 100, 4):
        run.operator("", start, start + 3.5, OperatorKind.RUN, node="model")
        for step, name in enumerate(["Conv", "Relu", "Conv"]):
            run.operator(name, start + step, start + step + 0.9, node=f"node{step}")
    whole, windows = cut_up(run, every(17))
    for view in VIEWS:
        assert_same(table_of(OperatorSums(view), windows), operator_table(whole, view))


_PROGRAM = """
import asyncio, time, perflat
async def serve():
    for _ in range(300):
        with perflat.region("reply"):
            await asyncio.sleep(0.0002)
async def main():
    with perflat.region("loop"):
        await asyncio.gather(serve(), serve())
with perflat.region("all"):
    for _ in range(1500):
        with perflat.region("step", flops=10):
            sum(range(5000))
    asyncio.run(main())
"""


@pytest.mark.heavy
def test_the_commands_on_a_real_recording(perflat):
    perflat.run("record", "--", sys.executable, "-c", _PROGRAM)

    def answer(*words, env):
        return json.loads(perflat.run(*words, "--format", "json", env=env).stdout)

    exact = ["calls", *(f"{name}_seconds" for name in ("total", "self", "min", "max", "p50", "p99"))]
    in_windows = {"PERFLAT_WINDOW_ROWS": "2000"}
    for warmup in ("0", "700"):
        whole, cut = (
            pd.DataFrame(answer("regions", "--warmup", warmup, env=env)["rows"]).set_index("region")[exact]
            for env in ({}, in_windows)
        )
        pd.testing.assert_frame_equal(cut, whole, rtol=1e-9)
    assert cut["calls"].to_dict() == {"step": 800}
    report = answer("report", "--region", "step", "--warmup", "700", "--sort", "region", env=in_windows)
    assert report["wall_seconds"] == pytest.approx(whole["total_seconds"]["step"], rel=1e-3)
    assert [row["region"] for row in report["rows"] if row["latency_seconds"]] == ["step"]
