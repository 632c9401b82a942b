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
from perflat.recording.windows import TimeWindow
from tests.analysis.marks.test_region_table import busy, steps
from tests.analysis.windows.comparing import random_windows, summed, table
from tests.analysis.windows.random_marks import add_random_marks
from tests.analysis.windows.test_equal_results import random_waits
from tests.harness import heavy
from tests.marked import by
from tests.synthetic import MAIN, ns

SEEDS = [*range(2), *heavy(range(2, 30))]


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
    exact = ["calls", *(f"{name}_seconds" for name in ("total", "self", "min", "max", "p50", "p99"))]
    for words, columns in [
        (["regions", "--warmup", "0"], exact),
        (["regions", "--warmup", "700"], exact),
        (["report", "--region", "all", "--sort", "region"], ["latency_seconds", "cpu_seconds"]),
    ]:
        whole, cut = (
            pd.DataFrame(json.loads(perflat.run(*words, "--format", "json", env=env).stdout)["rows"])
            .set_index("region")
            .sort_index()[columns]
            for env in ({}, {"PERFLAT_WINDOW_ROWS": "2000"})
        )
        pd.testing.assert_frame_equal(cut, whole, rtol=1e-9, atol=1e-9 if columns is exact else 0.005)
