"""Critical time through launches, streams, events and synchronisations, exactly."""

import random

import numpy as np
import pytest

from perflat.analysis.advice.findings import findings
from perflat.analysis.core.profile import Kind
from perflat.analysis.gpu import traced_host
from perflat.analysis.query.gpu import GpuTables
from perflat.analysis.query.operators import cut_at_operators, operator_table
from perflat.analysis.query.regions import narrow_to_region
from perflat.analysis.query.rows import tabulate
from tests.traces import PID, Trace, item_in_a_loop


def microseconds(rows, key, measure):
    return {name: round(seconds * 1e6, 3) for name, seconds in zip(rows[key], rows[measure], strict=True) if seconds}


def critical(profile, key="symbol"):
    for measure in (profile.charges.critical_seconds, profile.charges.latency_seconds):
        assert measure.sum() == pytest.approx(profile.wall_seconds, abs=1e-12)
    return microseconds(tabulate(profile, [key]), key, "critical_seconds")


def on_gpu(profile):
    names = {frame.symbol for frame in profile.frames if frame.dso == "[gpu]"}
    return {name: time for name, time in critical(profile).items() if name in names}


def host(end):
    trace = Trace()
    trace.python("a.py(1): main", 0, end)
    return trace


def test_a_kernel_stands_beneath_its_launch_and_the_wait_keeps_its_latency(tmp_path):
    profile = item_in_a_loop().load(tmp_path)
    assert critical(profile, "function") == {"forward": 270, "read_back": 20, "tokenize": 530, "main": 180}
    assert critical(cut_at_operators(profile), "op")["aten::addmm"] == 255
    assert critical(profile, "layer")["Linear_0"] == 280
    assert microseconds(tabulate(profile, ["function"]), "function", "latency_seconds")["read_back"] == 220
    assert not profile.charges.cpu_seconds[profile.charges.kind == Kind.GPU].any()
    assert microseconds(operator_table(profile), "op", "critical_seconds")["aten::relu"] == 10 + 120


def test_the_tables(tmp_path):
    tables = GpuTables(profile := item_in_a_loop().load(tmp_path))
    device = tables.devices.iloc[0]
    parts = ["span", "busy", "host_idle", "launch_latency", "queued"]
    assert [round(device[f"{part}_seconds"] * 1e6) for part in parts] == [943, 370, 566, 5, 2]
    assert device["verdict"] == "host-bound"
    assert microseconds(tables.view("op"), "op", "gpu_seconds") == {
        "aten::addmm": 243,
        "aten::relu": 125,
        "aten::item": 2,
    }
    assert microseconds(tables.view("layer"), "layer", "gpu_seconds")["Linear_0"] == 243
    idle = tables.view("idle").groupby("function", as_index=False)["idle_seconds"].sum()
    assert microseconds(idle, "function", "idle_seconds") == {"read_back": 16, "tokenize": 530, "main": 20}
    (sync,) = tables.view("sync").to_dict("records")
    assert (sync["line"], sync["op"], sync["calls"]) == ("infer.py:20", "aten::item", 1)
    assert (sync["blocked_seconds"], sync["starved_seconds"]) == pytest.approx((198e-6, 564e-6))
    assert "host-bound" in findings(profile)[0]
    assert "tokenize (infer.py:30)" in findings(profile)[0]


def test_queued_kernels_hold_the_path_though_the_host_hardly_waits(tmp_path):
    trace = host(1000)
    trace.launch("first", 0, 5, 500)
    trace.launch("second", 400, 501, 995)
    trace.call("cudaDeviceSynchronize", 990, 998)
    profile = trace.load(tmp_path)
    assert on_gpu(profile) == {"[launch latency]": 3, "first": 495, "[queued on the GPU]": 1, "second": 494}
    assert GpuTables(profile).devices["verdict"][0] == "device-bound"


def test_work_that_nobody_waits_for_is_off_the_path(tmp_path):
    trace = host(1000)
    trace.launch("early", 0, 5, 500)
    trace.call("cudaDeviceSynchronize", 990, 998)
    assert on_gpu(trace.load(tmp_path)) == {}


@pytest.mark.parametrize("has_records", [True, False])
def test_a_stream_waits_for_the_event_of_another(tmp_path, has_records):
    trace = host(700)
    trace.launch("producer", 0, 2, 400, stream=20)
    event = trace.call("cudaEventRecord", 10, 11)
    trace.launch("unrelated", 12, 400, 600, stream=20)
    wait = trace.call("cudaStreamWaitEvent", 20, 21)
    trace.launch("consumer", 30, 404, 650, stream=24)
    sync = trace.call("cudaStreamSynchronize", 40, 655)
    if has_records:
        trace.sync_record("Stream Wait Event", wait, 24, event, 20)
        trace.sync_record("Stream Sync", sync, 24)
    assert on_gpu(trace.load(tmp_path)) == {"producer": 398, "[queued on the GPU]": 4, "consumer": 246}


def test_a_record_outranks_timing(tmp_path):
    trace = host(400)
    trace.launch("awaited", 0, 2, 300, stream=20)
    event = trace.call("cudaEventRecord", 10, 11)
    trace.launch("by_chance", 12, 14, 302, stream=24)
    trace.sync_record("Event Sync", trace.call("cudaEventSynchronize", 40, 305), -1, event, 20)
    assert on_gpu(trace.load(tmp_path)) == {"awaited": 298}


def test_graphs_and_work_without_a_launch(tmp_path):
    trace = host(500)
    trace.work("earlier", 0, 100)
    trace.op("replay", 5, 60)
    graph = trace.call("cudaGraphLaunch", 10, 50)
    trace.work("node", 100, 200, graph)
    trace.work("node", 200, 450, graph)
    trace.call("cudaDeviceSynchronize", 70, 452)
    profile = trace.load(tmp_path)
    assert on_gpu(profile) == {"earlier": 100, "node": 350}
    rows = GpuTables(profile).view("op")[["op", "calls", "kernels"]]
    assert rows.to_numpy().tolist() == [["replay", 1, 2], ["[launch not recorded]", 1, 1]]
    by_operator = critical(cut_at_operators(profile), "op")
    assert by_operator == {"replay": 350, "[launch not recorded]": 100, "[outside any operator]": 50}


@pytest.mark.parametrize(("compute_end", "verdict"), [(200, "communication-bound"), (800, "device-bound")])
def test_only_exposed_communication_counts(tmp_path, compute_end, verdict):
    trace = host(100)
    trace.launch("gemm", 0, 10, compute_end)
    trace.launch("ncclDevKernel_AllReduce", 4, 10, 1000, stream=20)
    device = GpuTables(trace.load(tmp_path)).devices.iloc[0]
    assert (device["verdict"], device["communication_seconds"]) == (verdict, pytest.approx((1000 - compute_end) / 1e6))


def test_a_long_gap_between_queued_kernels_is_nobodys(tmp_path):
    trace = host(100)
    trace.launch("first", 0, 2, 100)
    trace.launch("second", 10, 900, 1000)
    profile = trace.load(tmp_path)
    assert GpuTables(profile).devices["unexplained_seconds"][0] == pytest.approx(800e-6)
    assert "For 80% launched work did not start" in findings(profile)[0]


def test_the_backward_pass_stands_beneath_its_line(tmp_path):
    trace = host(1000)
    trace.launch("forward_kernel", 0, 2, 50)
    trace.python("a.py(9): learn", 100, 900)
    for start in (110, 500):
        trace.op("autograd::engine::evaluate_function: MmBackward0", start, start + 380, tid=PID + 1)
    trace.launch("backward_kernel", 868, 870, 950, tid=PID + 1)
    trace.call("cudaDeviceSynchronize", 910, 960)
    profile = trace.load(tmp_path)
    assert critical(profile, "function") == {"main": 150, "learn": 850}
    idle = GpuTables(profile).view("idle").groupby("function", as_index=False)["idle_seconds"].sum()
    assert microseconds(idle, "function", "idle_seconds") == {"main": 50, "learn": 770}


def test_a_region_has_the_kernels_that_it_waits_for(tmp_path):
    trace = item_in_a_loop()
    trace.add("user_annotation", "step", 10, 320)
    part = narrow_to_region(trace.load(tmp_path), "step")
    assert part.charges.critical_seconds.sum() == pytest.approx(310e-6)
    assert microseconds(tabulate(part, ["symbol"]), "symbol", "critical_seconds")["gemm"] == 243


@pytest.mark.parametrize("seed", range(6))
def test_sums_hold_for_any_events(tmp_path, seed):
    """Even for ones that no GPU could have made."""
    chance, trace = random.Random(seed), Trace()
    for _ in range(150):
        start, tid = chance.randrange(3000), PID + chance.randrange(3)
        end = start + chance.choice([0, 1, 5, 40, 300])
        name = chance.choice(["cudaLaunchKernel"] * 4 + ["cudaMemcpy", "cudaStreamSynchronize", "cudaEventSynchronize"])
        call, begin = trace.call(name, start, end, tid), start + chance.randrange(-5, 200)
        where = {"stream": chance.randrange(3), "device": chance.randrange(2)}
        trace.work(
            "k", begin, begin + chance.randrange(60), call, **where, category=chance.choice(["kernel", "gpu_memcpy"])
        )
        trace.op(chance.choice(["aten::mm", "autograd::engine::evaluate_function: X"]), start - 1, end + 1, tid)
        trace.sync_record("Stream Wait Event", call, chance.randrange(3), chance.randrange(150), chance.randrange(3))
    profile = trace.load(tmp_path)
    critical(profile)
    timeline, tables = profile.timeline, GpuTables(profile)
    lives = np.bincount(timeline.thread, timeline.end_ns - timeline.start_ns)
    assert (lives == profile.end_ns - profile.start_ns).all()
    sums = tables.devices.filter(like="_seconds").sum()
    assert tables.view("idle")["idle_seconds"].sum() == pytest.approx(sums["host_idle_seconds"])
    assert tables.view("sync")["starved_seconds"].sum() <= sums["host_idle_seconds"] + 1e-12
    parts = ["busy", "host_idle", "launch_latency", "queued", "unexplained"]
    assert sum(sums[f"{part}_seconds"] for part in parts) == pytest.approx(sums["span_seconds"])


def test_too_many_calls_are_read_on_a_grid_that_favours_none(tmp_path, monkeypatch):
    monkeypatch.setattr(traced_host, "MOST_SPANS", 1000)
    trace = host(40_000)
    for start in range(0, 40_000, 10):
        trace.op("brief", start, start + 1)
    profile = trace.load(tmp_path)
    assert len(profile.timeline) <= 1002
    assert critical(profile)["brief"] == pytest.approx(4000, rel=0.2)
    assert "stacks are read every" in profile.warnings[0]
    assert microseconds(operator_table(profile), "op", "total_seconds")["brief"] == 4000
