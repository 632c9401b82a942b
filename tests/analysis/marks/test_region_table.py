"""The arithmetic of regions, on synthetic recordings."""

import csv
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from perflat.analysis.query.filters import during
from perflat.analysis.query.regions import OUTSIDE, cut_at_regions, narrow_to_region, region_table
from perflat.analysis.query.rows import tabulate
from perflat.errors import PerflatError
from perflat.recording.events import Event, OperatorKind
from tests.marked import Marked, by
from tests.synthetic import MAIN

SERIAL = ["main", "prepare"]
MATMUL = ["main", "forward", "libblas.so!dgemm"]


def table(run, *arguments):
    return by(region_table(run.profile(), *arguments), "region")


def latency_ms(profile, key):
    rows = tabulate(cut_at_regions(profile), [key])
    return dict(zip(rows[key], rows["latency_seconds"] * 1e3, strict=True))


def busy(wall_ms):
    run = Marked(wall_ms)
    run.run(MAIN, 0, wall_ms, SERIAL)
    return run


def test_times_of_nested_calls():
    run = busy(100)
    run.region("outer", 10, 90)
    for start, end in [(10, 20), (30, 50), (50, 80)]:
        run.region("inner", start, end, flops=4e6)
    rows = table(run)
    figures = ("total", "self", "avg", "min", "max", "p50", "p99", "cpu")
    assert [rows["inner"][f"{name}_seconds"] * 1e3 for name in figures] == approx([60, 60, 20, 10, 30, 20, 29.8, 60])
    assert [rows["outer"][f"{name}_seconds"] * 1e3 for name in ("total", "self", "cpu")] == approx([80, 20, 80])
    assert [row["calls"] for row in rows.values()] == [1, 3]
    assert rows["inner"]["flops_per_second"] == approx(12e6 / 0.06)
    assert rows["outer"]["flops_per_second"] == approx(12e6 / 0.08)
    assert latency_ms(run.profile(), "region") == approx({"inner": 60, "outer": 20, OUTSIDE: 20})


def test_given_flops_replace_those_reported_inside():
    run = busy(30)
    run.region("given", 0, 10, flops=7000)
    run.region("reported", 10, 20)
    run.region("unknown", 20, 30)
    for start in (2, 12):
        run.operator("matmul", start, start + 5)
        run.operator("mm", start + 1, start + 4, flops=500)
    rows = table(run)
    assert [rows[name]["flops_per_second"] for name in ("given", "reported")] == approx([700_000, 50_000])
    assert math.isnan(rows["unknown"]["flops_per_second"])


def test_recursion_counts_its_time_once():
    run = busy(50)
    run.region("walk", 0, 40)
    run.region("visit", 5, 35)
    run.region("walk", 10, 30)
    walk = table(run)["walk"]
    assert (walk["calls"], walk["total_seconds"], walk["self_seconds"]) == approx((2, 0.040, 0.030))
    assert walk["cpu_seconds"] == approx(0.040)


def test_a_pools_work_counts_and_its_spin_does_not():
    run = Marked(200)
    worker = run.thread(101)
    run.run(MAIN, 0, 100, MATMUL)
    run.run(MAIN, 100, 200, SERIAL)
    run.run(worker, 0, 100, ["libblas.so!dgemm"], cpu=1, caller=MATMUL[:2])
    run.run(worker, 100, 200, ["libblas.so!server*"], cpu=1)
    run.region("forward", 0, 100)
    run.region("prepare", 100, 200)
    rows = table(run)
    assert (rows["forward"]["cpu_seconds"], rows["forward"]["cores"]) == approx((0.2, 2))
    assert (rows["prepare"]["cpu_seconds"], rows["prepare"]["cores"]) == approx((0.1, 1))


def test_regions_shorter_than_the_period_have_exact_cpu_time():
    run = busy(10)
    for start in range(10):
        run.region("brief", start + 0.1, start + 0.3)
    assert table(run)["brief"]["cpu_seconds"] == approx(0.002)


def test_a_wait_is_cut_at_the_edge_of_a_region():
    run = Marked(100)
    run.run(MAIN, 0, 10, SERIAL)
    run.blocked(MAIN, 20, ["main", "nap"])
    run.run(MAIN, 90, 100, SERIAL)
    run.region("early", 0, 30)
    assert latency_ms(run.profile(), "region") == approx({"early": 30, OUTSIDE: 70})


def test_concurrent_tasks_own_only_their_steps_and_the_waits_before_them():
    run = Marked(100)
    run.run(MAIN, 0, 30, SERIAL)
    run.blocked(MAIN, 40, ["main", "select"])
    run.run(MAIN, 50, 100, SERIAL)
    batch = run.task_region("batch", 0, 100)
    first, second = run.task_region("first", 10, 90, batch), run.task_region("second", 20, 70, batch)
    for time, kind, call in [
        (20, Event.TASK_SUSPEND, 0), (20, Event.TASK_RESUME, batch), (30, Event.TASK_SUSPEND, 0),
        (50, Event.TASK_RESUME, second), (70, Event.TASK_SUSPEND, 0), (70, Event.TASK_RESUME, first),
    ]:  # fmt: skip
        run.event(kind, time - 1e-6 * (time == 20), call)
    run.region("loop", -1, 101)
    rows = table(run)
    assert (rows["loop"]["cpu_seconds"], rows["loop"]["self_seconds"]) == approx((0.08, 0), abs=1e-6)
    assert [rows[name]["total_seconds"] for name in ("first", "second")] == approx([0.08, 0.05])
    assert [rows[name]["cpu_seconds"] for name in ("first", "second")] == approx([0.03, 0.03], abs=1e-6)
    assert rows["batch"]["self_seconds"] == approx(0.02)
    assert latency_ms(run.profile(), "region") == approx({"first": 30, "second": 50, "batch": 20}, abs=1e-3)


def test_a_task_that_outlives_its_region_is_no_part_of_it():
    run = busy(100)
    launch = run.task_region("launch", 0, 20)
    background = run.task_region("background", 10, 80, launch)
    run.event(Event.TASK_RESUME, 15, launch)
    run.event(Event.TASK_RESUME, 30, background)
    rows = table(run)
    assert (rows["launch"]["self_seconds"], rows["launch"]["cpu_seconds"]) == approx((0.02, 0.015))
    assert rows["background"]["cpu_seconds"] == approx(0.055)


def test_open_calls_end_with_their_thread_and_a_child_does_not_end_its_parents():
    run = busy(100)
    child = run.thread(200, 10, 60, pid=200)
    run.region("parent", 0, None)
    run.region("parent", None, 20, child)
    run.region("killed", 30, None, child)
    run.region("on an unseen thread", 5, 15, tid=999)
    rows = table(run)
    assert {name: (row["total_seconds"], row["unfinished_calls"]) for name, row in rows.items()} == {
        "parent": (0.1, 1), "killed": (0.03, 1), "on an unseen thread": (0.01, 0),
    }  # fmt: skip
    assert rows["parent"]["self_seconds"] == 0.1


def test_a_region_closed_on_another_thread_is_matched_by_name():
    run = busy(100)
    run.region("handed over", 10, None)
    run.region("handed over", None, 40, run.thread(101))
    run.task_region("between tasks", 50, None)
    run.event(Event.END_IN_LOOP, 70, name="between tasks")
    assert table(run)["between tasks"]["total_seconds"] == approx(0.02)
    assert table(run)["handed over"]["total_seconds"] == approx(0.03)
    assert latency_ms(run.profile(), "region")["handed over"] == approx(30)


def test_a_frameworks_ranges_nest_with_regions():
    run = busy(100)
    run.region("outer", 0, 90)
    run.operator("range", 10, 70, OperatorKind.RANGE)
    run.region("inner", 20, 30)
    expected = {"outer": 30, "range": 50, "inner": 10}
    assert {name: row["self_seconds"] * 1e3 for name, row in table(run).items()} == approx(expected)
    assert latency_ms(run.profile(), "region") == approx({**expected, OUTSIDE: 10})


def steps():
    run = Marked(100)
    run.run(MAIN, 0, 60, ["main", "compile"])
    run.run(MAIN, 60, 100, ["main", "infer"])
    for start, end in [(0, 60), (60, 70), (70, 80)]:
        run.region("step", start, end)
        run.region("layer", start + 1, start + 5)
    return run


def test_warmup_leaves_out_the_first_calls_with_all_inside_them():
    profile = steps().profile()
    assert latency_ms(narrow_to_region(profile, "step", 1), "function") == approx({"infer": 20})
    assert {name: row["calls"] for name, row in table(steps(), "step", 2).items()} == {"step": 1, "layer": 1}
    assert table(steps(), None, 1)["step"]["max_seconds"] == approx(0.01)


def test_a_narrowed_profile_has_only_its_part_of_the_calls():
    step = by(region_table(during(steps().profile(), "0.065,0.1")), "region")["step"]
    assert (step["calls"], step["total_seconds"]) == approx((2, 0.015))


@pytest.mark.parametrize(
    ("run", "name", "warmup", "message"),
    [
        (steps(), "stp", 0, "Choose from: step, layer"),
        (steps(), "step", 3, "has 3 calls"),
        (busy(5), "x", 0, "no regions"),
    ],
)
def test_a_filter_that_leaves_nothing_says_why(run, name, warmup, message):
    with pytest.raises(PerflatError, match=message):
        narrow_to_region(run.profile(), name, warmup)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.sampled_from(["a", "b", "range", "task", None, None]), min_size=1, max_size=30))
def test_self_times_agree_with_a_stack(moves):
    run, stack, expected = busy(len(moves) + 40), [], {}
    for time, name in enumerate([*moves, *[None] * len(moves)]):
        if name:
            inside = next((call for _, _, call in reversed(stack) if call), 0)
            stack.append((name, time, run.task_region(name, time, None, inside) if name == "task" else 0))
        elif stack:
            name, start, call = stack.pop()
            if call:
                run.event(Event.END_IN_LOOP, time, call)
            elif name == "range":
                run.operator(name, start, time, OperatorKind.RANGE)
            else:
                run.region(name, start, time)
        if stack:
            expected[stack[-1][0]] = expected.get(stack[-1][0], 0) + 1
    assert {name: row["self_seconds"] * 1e3 for name, row in table(run).items()} == approx(expected)
    labelled = latency_ms(run.profile(), "region")
    assert {name: ms for name, ms in labelled.items() if name != OUTSIDE} == approx(expected)


def test_the_commands_in_every_format(perflat):
    run = steps()
    hostile = "=шаг\x1b[2J,[bold]"
    run.region(hostile, 85, 95)
    run.write(perflat.folder / "perflat.data")
    assert by(perflat.json("regions")["rows"], "region")[hostile]["total_seconds"] == approx(0.01)
    text = perflat.run("regions").stdout
    assert "=шаг\\x1b[2J,[bold]" in text and max(map(len, text.splitlines())) <= 80
    rows = list(csv.DictReader(io.StringIO(perflat.run("regions", "--format", "csv").stdout)))
    assert [row["region"] for row in rows] == ["step", "layer", "'=шаг\\x1b[2J,[bold]"]
    report = perflat.json("report", "--region", "step", "--warmup", "1", "--sort", "region")
    assert report["wall_seconds"] == approx(0.02)
    assert "Choose from" in perflat.refusal("regions", "--region", "stop")


def test_a_recording_without_regions_says_how_to_mark_them(perflat):
    busy(5).write(perflat.folder / "perflat.data")
    assert "perflat.region(" in perflat.run("regions").stdout
    assert perflat.json("regions")["rows"] == []
