"""The PyTorch adapter, with torch's own profiler as the oracle."""

import json
import subprocess
import sys

import pytest
from pytest import approx

from perflat import load
from perflat.analysis.query.operators import OUTSIDE, VIEWS
from tests.harness import WORKLOADS
from tests.marked import by

pytestmark = pytest.mark.heavy

RESNET = """
import json, models, torch
model, images = models.resnet18(), torch.randn(5, 3, 224, 224)
torch.set_grad_enabled(False)

def infer(record_function):
    with record_function("inference"):
        return model(images).sum().item()

def summary(averages):
    return sorted(
        [row.key, str(row.input_shapes), row.count, row.cpu_memory_usage, row.self_cpu_memory_usage]
        for row in averages if row.key.startswith("aten::")
    )
"""
BOTH_PROFILERS = """
import perflat
result = infer(perflat.record_function)
with torch.profiler.profile(record_shapes=True, profile_memory=True) as theirs:
    infer(torch.profiler.record_function)
with perflat.profile(record_shapes=True, profile_memory=True) as ours:
    assert infer(perflat.record_function) == result
found = {"result": result, "warnings": ours.warnings}
for name, prof in (("theirs", theirs), ("ours", ours)):
    averages = prof.key_averages(group_by_input_shape=True)
    found[name] = summary(averages)
    found[name + " table"] = averages.table(sort_by="cpu_time_total", row_limit=10)
    (row,) = (row for row in averages if row.key == "inference")
    found[name + " region"] = [row.count, row.cpu_memory_usage, row.self_cpu_memory_usage]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def both():
    result = subprocess.run(
        [sys.executable, "-c", RESNET + BOTH_PROFILERS], cwd=WORKLOADS, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_block_has_torchs_counts_shapes_and_bytes(both):
    assert both["ours"] == both["theirs"]
    assert both["ours region"] == both["theirs region"]
    assert sum(count for name, _, count, _, _ in both["ours"] if name == "aten::conv2d") == 20
    assert both["ours table"].splitlines()[1].startswith("inference")
    assert not any("PyTorch" in warning for warning in both["warnings"])


def test_an_unchanged_script_has_them_too(perflat, record, both):
    result = record(RESNET + "print([infer(torch.profiler.record_function) for _ in range(3)][-1])", "--ops", "--quiet")
    assert float(result.stdout) == both["result"]
    assert all(line.startswith(("perflat", " ")) for line in result.stderr.splitlines()), result.stderr
    profile = load(perflat.folder / "perflat.data")
    rows = profile.operator_table("shape", region="inference", warmup=2)
    rows = rows[rows["op"].str.startswith("aten::")]
    assert sorted(rows[["op", "shapes", "calls", "total_bytes", "self_bytes"]].to_numpy().tolist()) == both["theirs"]

    (region,) = profile.regions.to_dict("records")
    assert (region["region"], region["calls"]) == ("inference", 3)
    assert region["flops_per_second"] * region["total_seconds"] == approx(3 * 5 * 3.63e9, rel=0.01)
    for view in VIEWS:
        rows = profile.operator_table(view, region="inference")
        assert rows["self_seconds"].sum() == approx(region["total_seconds"], rel=0.001)
        assert OUTSIDE in set(rows["op"])
    assert by(profile.operator_table("type"), "op")["aten::conv2d"]["nodes"] == 20
    # The samples and the events share one clock, or the Python stacks would not match the operators.
    report = profile.report("op,function")
    in_convolution = report[report["op"] == "aten::mkldnn_convolution"]
    by_function = in_convolution.groupby("function")["latency_seconds"].sum()
    assert by_function["Conv2d._conv_forward"] > 0.7 * by_function.sum()


def calls(perflat):
    return {row["op"]: row["calls"] for row in perflat.json("ops")["rows"]}


def test_threads_children_backward_passes_and_torchscript(perflat, record):
    record(
        """
        import multiprocessing, sys, threading, torch
        from concurrent.futures import ThreadPoolExecutor

        ones = torch.ones(4)
        adapter = sys.modules["_perflat_probes.frameworks"]._running[0]._adapters[0]

        def hand_over():
            adapter._catch_up_soon.request()
            while adapter._catch_up_soon._is_pending:
                pass

        def in_child(_):
            ones.cos()

        class Doubled(torch.autograd.Function):
            @staticmethod
            def forward(context, values):
                hand_over()
                return values.tanh()

            @staticmethod
            def backward(context, gradient):
                hand_over()
                return gradient.exp()

        @torch.jit.script
        def scripted(values):
            with torch.autograd.profiler.record_function("scripted"):
                return values.ceil()

        ones.sin()
        with torch.profiler.record_function("across a hand-over"):
            Doubled.apply(torch.ones(4, requires_grad=True)).sum().backward()
        scripted(ones)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(torch.sqrt, [ones] * 5))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(in_child, range(6))
        hand_over()
        ones.sin()
        """,
        "--ops",
    )
    found = calls(perflat)
    expected = {
        "aten::sin": 2,
        "aten::sqrt": 5,
        "aten::cos": 6,
        "Doubled": 1,
        "aten::tanh": 1,
        "aten::exp": 1,
        "aten::ceil": 1,
    }
    assert {name: found.get(name) for name in expected} == expected
    assert by(perflat.json("regions")["rows"], "region")["across a hand-over"]["calls"] == 1


def test_torch_compile_never_compiles_a_hand_over(perflat, record):
    record(
        """
        import os, sys, time, torch, perflat
        adapter = sys.modules["_perflat_probes.frameworks"]._running[0]._adapters[0]

        @torch.compiler.disable
        def ask_for_hand_over():
            adapter._batch_ns = 0

        @perflat.region("compiled")
        @torch.compile(backend="eager")
        def model(values):
            values = values.cos()
            ask_for_hand_over()
            time.sleep(0.3)
            return values

        results = [model(torch.ones(4)) for _ in range(3)]
        assert all(result.equal(torch.ones(4).cos()) for result in results)
        compiled = torch._dynamo.utils.get_compilation_metrics()
        assert {os.path.basename(frame.co_filename) for frame in compiled if frame.co_filename} == {"script.py"}
        """,
        "--ops",
    )
    assert by(perflat.json("regions")["rows"], "region")["compiled"]["calls"] == 3


def test_a_region_inside_compiled_code_is_harmless_without_a_recorder():
    program = """if True:
        import perflat, torch

        @torch.compile(backend="eager")
        def model(values):
            with perflat.region("inside"):
                return values + 1

        assert model(torch.ones(1)).item() == 2
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_it_makes_way_for_the_scripts_own_profiler(perflat, record):
    result = record(
        """
        import threading, torch
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        torch.ones(4).sin()
        with torch.profiler.profile() as own:
            torch.ones(4).cos()
        print(*sorted(row.key for row in own.key_averages()))
        """,
        "--ops",
    )
    assert result.stdout == "aten::cos aten::empty aten::fill_ aten::ones\n"
    assert "a torch profiler of its own" in " ".join(result.stderr.split())
    found = calls(perflat)
    assert found["aten::sin"] == 1 and "aten::cos" not in found and "[operators not collected]" in found


def test_a_long_run_stops_at_the_caps(perflat, record):
    result = record(
        """
        import sys, threading, torch
        package = sys.modules["_perflat_probes.frameworks"]
        package.adapter.MAX_CALLS, package.pytorch_threads.MAX_BYTES = 1000, 1 << 20
        adapter = package._running[0]._adapters[0]
        ones = torch.ones(4)

        def busy():
            while not adapter._others._is_muted:
                ones.cos()

        thread = threading.Thread(target=busy)
        thread.start(), thread.join()
        while adapter.is_active:
            adapter._batch_ns = 0
            ones.sin()
        ones.tan()
        """,
        "--ops",
    )
    assert all(line.startswith("perflat") for line in result.stderr.splitlines()), result.stderr
    warnings = " ".join(result.stderr.split())
    assert "cap of 1,000 calls" in warnings and "cap of about 1 MiB" in warnings
    found = calls(perflat)
    assert found["aten::sin"] >= 1000 and found["aten::cos"] and "aten::tan" not in found


def test_kineto_is_left_alone_where_torch_can_use_a_gpu(perflat, record):
    result = record(
        """
        import os, sys, threading, torch
        sys.modules["_perflat_probes.frameworks.kineto"].GPU_DEVICES["hip"] = ["/dev/null"]
        torch.version.hip = "7.0"
        torch.autograd._prepare_profiler = torch.autograd._toggle_collection_dynamic = lambda *_: os.abort()
        thread = threading.Thread(target=torch.ones(4).cos)
        thread.start(), thread.join()
        torch.ones(4).sin()
        """,
        "--ops",
    )
    assert "on the main thread only" in " ".join(result.stderr.split())
    assert calls(perflat)["aten::sin"] == 1


def test_under_gevent_a_signal_still_ends_the_program(record):
    source = """
        from gevent import monkey
        monkey.patch_all()
        import os, signal, time, torch
        time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGTERM)
        print("survived")
    """
    assert record(source, "--ops", check=False).stdout == ""


def test_reading_other_threads_events_is_overhead(perflat, record):
    record(
        """
        import threading, torch
        ones = torch.ones(4)
        thread = threading.Thread(target=lambda: [ones.cos() for _ in range(20_000)])
        thread.start(), thread.join()
        """,
        "--ops",
    )
    report = perflat.json("report", "--sort", "function", "--children")
    assert not [row for row in report["rows"] if row["function"].startswith(("OtherThreads.", "PyTorch."))]
    assert report["wall_seconds"] - load(perflat.folder / "perflat.data").samples.latency_seconds.sum() > 0
