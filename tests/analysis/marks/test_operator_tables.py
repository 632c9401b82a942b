"""The arithmetic of the operator views, on synthetic recordings."""

import math

import pytest
from pytest import approx

import perflat as api
from perflat.analysis.query.operators import OUTSIDE, VIEWS, cut_at_operators, operator_table
from perflat.analysis.query.rows import tabulate
from perflat.errors import PerflatError
from perflat.recording.events import OperatorKind
from tests.marked import Marked, by
from tests.synthetic import MAIN

FORWARD = ["main:3", "forward:7"]


def eager_model(with_regions=True):
    """10 ms of set-up, then passes of 30 ms: conv 10, relu 2, conv 14, and 4 of Python."""
    run = Marked(100)
    worker = run.thread(101)
    run.run(MAIN, 0, 10, ["main:2", "libtorch.so!fill"])
    run.operator("randn", 2, 6, self_bytes=64)
    for start in (10, 40, 70):
        if with_regions:
            run.region("pass", start, start + 30)
        for begin, end, shapes in [(start, start + 10, "[[1, 3]]"), (start + 12, start + 26, "[[1, 8]]")]:
            run.operator("conv", begin, end, shapes=shapes, flops=1200)
            run.operator("conv_impl", begin + 1, end, self_bytes=-24)
            run.operator("empty", begin + 1, begin + 2, self_bytes=1024)
            run.run(MAIN, begin, end, [*FORWARD, "libtorch.so!gemm"])
            run.run(worker, begin, end, ["libtorch.so!gemm"], cpu=1, caller=FORWARD)
            if begin == start:
                run.run(MAIN, end, end + 2, [*FORWARD, "libtorch.so!clamp"])
        run.operator("relu", start + 10, start + 12)
        run.operator("relu", start + 10.5, start + 11.5)  # It passes the call on to itself.
        run.run(MAIN, start + 26, start + 30, ["main:4"])
        run.run(worker, start + 26, start + 30, ["libgomp.so!wait*"], cpu=1)
        run.operator("", start + 27, start + 27, OperatorKind.MEMORY, self_bytes=-2000)
    return run


def milliseconds(rows, column):
    return [seconds * 1e3 for seconds in rows[column]]


def test_by_name():
    rows = by(operator_table(eager_model().profile(), "name", "pass"), "op")
    fields = ("calls", "total_seconds", "self_seconds", "total_bytes", "self_bytes")
    assert {name: tuple(row[field] for field in fields) for name, row in rows.items()} == {
        "conv_impl": approx((6, 0.066, 0.060, 6000, -144)),
        OUTSIDE: approx((0, 0.012, 0.012, -6000, -6000)),
        "conv": approx((6, 0.072, 0.006, 6000, 0)),
        "empty": approx((6, 0.006, 0.006, 6144, 6144)),
        "relu": approx((3, 0.006, 0.006, 0, 0)),
    }
    assert rows["conv"]["flops_per_second"] == approx(100_000)
    assert [rows[name]["cores"] for name in ("conv", "relu", OUTSIDE)] == approx([2, 1, 1])
    assert [rows[name]["spin_seconds"] for name in ("conv", OUTSIDE)] == approx([0, 0.012])
    assert [rows[name]["kernel"] for name in ("conv", "relu", OUTSIDE)] == ["gemm", "clamp", ""]


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_adds_up_to_its_scope(view):
    profile = eager_model().profile()
    assert operator_table(profile, view, "pass")["self_seconds"].sum() == approx(0.09)
    assert operator_table(profile, view, "pass", 1)["self_seconds"].sum() == approx(0.06)
    assert operator_table(profile, view)["self_seconds"].sum() == approx(0.094)  # With the set-up's operator.
    assert operator_table(eager_model(False).profile(), view)["self_seconds"].sum() == approx(0.1)


def test_by_shape():
    rows = operator_table(eager_model().profile(), "shape")
    convolutions = by(rows[rows["op"] == "conv"], "shapes")
    assert {shapes: row["avg_seconds"] for shapes, row in convolutions.items()} == approx(
        {"[[1, 3]]": 0.01, "[[1, 8]]": 0.014}
    )


def test_an_eager_models_run_order_is_found_from_its_repetition():
    profile = eager_model(with_regions=False).profile()
    rows = operator_table(profile, "order")
    assert list(zip(rows["op"], rows["node"], rows["calls"], strict=True)) == [
        ("conv", "#1", 3), ("relu", "#2", 3), ("conv", "#3", 3), ("randn", "", 1), (OUTSIDE, "", 0),
    ]  # fmt: skip
    assert milliseconds(rows, "start_seconds") == approx([0, 10, 12, math.nan, math.nan], nan_ok=True)
    assert list(rows["cumulative_share"]) == approx([0.30, 0.36, 0.78, 0.82, 1])
    assert operator_table(profile, "top")["node"][0] == "#3"
    conv = by(operator_table(profile, "type"), "op")["conv"]
    assert (conv["nodes"], conv["calls"], conv["seconds_per_run"]) == approx((2, 6, 0.024))


def test_repeated_layers_are_not_taken_for_runs():
    run, time = Marked(100), 0
    for name in ["embed", *["attend", "feed"] * 6, "pool"] * 3:
        run.operator(name, time, time + 1)
        time += 2
    rows = operator_table(run.profile(), "order")
    assert list(rows["calls"]) == [3] * 14 + [0]


def test_two_graphs_keep_their_nodes_apart():
    run = Marked(100)
    for graph, start, slow in [("one", 0, 8), ("two", 20, 1), ("one", 40, 2)]:
        run.operator("", start, start + 15, OperatorKind.RUN, node=graph)
        run.operator("MatMul", start + 1, start + 1 + slow, node="dense")
        run.operator("Add", start + 10, start + 11, node="bias")
    rows = operator_table(run.profile(), "order").iloc[:-1]
    assert list(rows["node"]) == ["dense", "bias", "dense", "bias"]
    assert milliseconds(rows, "first_seconds") == approx([8, 1, 1, 1])
    assert milliseconds(rows, "avg_seconds") == approx([5, 1, 1, 1])
    assert milliseconds(rows, "start_seconds") == approx([1, 10, 1, 10])


def test_time_after_collection_stopped_is_not_called_outside():
    run = Marked(100)
    run.run(MAIN, 0, 100, FORWARD)
    run.operator("conv", 10, 30)
    run.operator("[operators not collected]", 60, 10**12, OperatorKind.GAP)
    run.operator("of another framework", 70, 80)
    expected = {"conv": 0.02, OUTSIDE: 0.04, "[operators not collected]": 0.03, "of another framework": 0.01}
    profile = run.profile()
    assert {op: row["self_seconds"] for op, row in by(operator_table(profile), "op").items()} == approx(expected)
    report = by(tabulate(cut_at_operators(profile), ["op"]), "op")
    assert {op: row["latency_seconds"] for op, row in report.items()} == approx(expected)


def test_from_line_to_operator_to_kernel(perflat):
    eager_model().write(perflat.folder / "perflat.data")
    top = perflat.json("report", "--sort", "line,op,symbol", "--latency")["rows"][0]
    assert (top["line"], top["op"], top["symbol"]) == ("app.py:7", "conv_impl", "gemm")
    assert top["latency_seconds"] == approx(0.06)
    assert "conv_impl" in perflat.run("report", "--sort", "line,op,symbol", "--hierarchy").stdout


@pytest.mark.parametrize("view", VIEWS)
def test_text_fits_a_pipe_and_keeps_the_outside_row(perflat, view):
    eager_model().write(perflat.folder / "perflat.data")
    text = perflat.run("ops", "--view", view, "--limit", "1").stdout
    assert "[outside any" in text and "more rows" in text and "relu" not in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_recording_without_operators_says_how_to_get_them(perflat):
    path = Marked(5).write(perflat.folder / "perflat.data")
    assert "record --ops" in " ".join(perflat.run("ops").stdout.split())
    assert all(len(api.load(path).operator_table(view)) == 0 for view in VIEWS)
    assert "--region" in perflat.refusal("ops", "--warmup", "1")


def test_key_averages_hold_operators_and_regions(tmp_path):
    profile = api.load(eager_model().write(tmp_path / "perflat.data"))
    rows = {row.key: row for row in profile.key_averages()}
    assert sorted(rows) == ["conv", "conv_impl", "empty", "pass", "randn", "relu"]
    region = rows["pass"]
    assert (region.count, region.cpu_time_total, region.self_cpu_time_total) == approx((3, 90_000, 12_000))
    assert (region.cpu_memory_usage, region.self_cpu_memory_usage, region.flops) == (0, -6000, 7200)
    averages = profile.key_averages(group_by_input_shape=True)
    assert sorted(row.input_shapes for row in averages if row.key == "conv") == [[[1, 3]], [[1, 8]]]
    lines = averages.table(sort_by="self_cpu_memory_usage", row_limit=2).splitlines()
    assert [line.split()[0] for line in lines] == ["Name", "empty", "randn", "Self"]
    with pytest.raises(PerflatError, match="Choose from"):
        averages.table(sort_by="speed")


def test_a_loaded_profile_gives_data_frames(tmp_path):
    run = eager_model()
    run.region("<script>", 0, 5)
    profile = api.load(run.write(tmp_path / "perflat.data"))
    assert profile.samples["latency_seconds"].sum() == approx(profile.wall_seconds)
    assert profile.samples.groupby("op")["latency_seconds"].sum()["relu"] == approx(0.006)
    assert ("main", "forward", "gemm") in set(profile.samples["stack"])
    assert list(profile.regions["calls"]) == [3, 1]
    assert milliseconds(profile.region_calls, "start_seconds") == approx([0, 10, 40, 70])
    assert profile.report("symbol", region="pass", warmup=1)["latency_seconds"][0] == approx(0.048)
    assert "<script>" not in profile._repr_html_() and "&lt;script&gt;" in profile._repr_html_()
    profile.save(tmp_path / "perflat.data")
    assert api.load(tmp_path / "perflat.data").operators.equals(profile.operators)
