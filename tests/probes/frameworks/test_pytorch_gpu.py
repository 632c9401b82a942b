"""The adapter for GPUs, with a stand-in for torch's CUDA build, and with the real profiler as far as a CPU takes it."""

import ast
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from perflat.probes.frameworks import kineto
from tests.harness import WORKLOADS
from tests.traces import PID, item_in_a_loop

REPLAYED = WORKLOADS / "replayed_gpu"
AS_WITH_A_GPU = {kineto.GPU_VARIABLE: "1"}


def in_process(source, folder=None):
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, [folder, *sys.path])))}
    run = subprocess.run([sys.executable, "-c", source], env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("version", [[], pytest.param(["older"], marks=pytest.mark.heavy)])
def test_a_live_recording_has_the_figures_of_the_trace(perflat, version):
    trace = item_in_a_loop()
    trace.op("autograd::engine::evaluate_function: MmBackward0", 400, 500, tid=PID + 1)
    trace.launch("backward_kernel", 450, 460, 470, tid=PID + 1, stream=20)
    trace.add("gpu_user_annotation", "step", 50, 1000, 7, 0)
    trace.sync_record("Stream Sync", 3, 7)
    path = trace.save(perflat.folder / "trace.json.gz")
    perflat.run("record", "--ops", "--", sys.executable, REPLAYED / "replay.py", path, 100, *version, env=AS_WITH_A_GPU)
    live, traced = perflat.json("gpu"), perflat.json("gpu", path)
    for field in ("busy_seconds", "span_seconds", "host_idle_seconds"):
        assert live[field] == pytest.approx(100 * traced[field])
    assert [(row["op"], row["calls"]) for row in live["rows"]] == [(row["op"], row["calls"]) for row in traced["rows"]]
    assert live["syncs"][0]["blocked_seconds"] == pytest.approx(0.0198)
    report = perflat.json("report", "--sort", "function,op,symbol")
    (gemm,) = [row for row in report["rows"] if row["symbol"] == "gemm"]
    assert (gemm["function"], gemm["op"], gemm["cpu_seconds"]) == ("infer", "aten::addmm", 0)
    assert gemm["critical_seconds"] == pytest.approx(0.0243)


@pytest.mark.heavy
def test_one_session_begins_with_the_first_use_and_never_mutes_the_gpu():
    source = """
import json, os, time, perflat
from perflat.probes.frameworks import pytorch_gpu
import torch
pytorch_gpu.MAX_BYTES = -1
with perflat.profile(activities=[torch.ProfilerActivity.CUDA]) as prof:
    torch.cuda.init()
    while len(torch.log) < 4:
        time.sleep(0.01)
print(json.dumps([torch.log, prof.warnings]))
"""
    log, warnings = in_process(source, REPLAYED)
    assert log == ["first use", "prepare CPU CUDA", "enable CPU CUDA", "mute CPU", "disable"]
    assert any("up to the cap" in warning for warning in warnings)


@pytest.mark.skipif(kineto.has_gpu(), reason="This machine has a GPU.")
def test_without_a_gpu_the_flag_gives_one_message(perflat):
    result = perflat.run("record", "--gpu", "--", "true")
    assert " ".join(result.stderr.split()).count("GPU events") == 1


@pytest.mark.heavy
def test_the_stand_in_has_only_what_torch_declares():
    folder = Path(importlib.util.find_spec("torch").submodule_search_locations[0])

    def methods(path, *names):
        classes = [node for node in ast.parse(path.read_text()).body if getattr(node, "name", "") in names]
        return {node.name for each in classes for node in each.body if not node.name.startswith("_")}

    assert (
        set()
        < methods(REPLAYED / "torch.py", "OlderEvent", "Event")
        <= methods(folder / "_C/_autograd.pyi", "_KinetoEvent")
    )


@pytest.mark.heavy
def test_the_real_profiler_takes_the_session_and_follows_other_threads():
    source = """
import json, threading, perflat, torch
from perflat.probes.frameworks import kineto
CUDA = torch.profiler.ProfilerActivity.CUDA
kineto.GPU_DEVICES["cuda"], torch.version.cuda, torch.cuda._lazy_call = ["/dev/null"], "12.8", lambda call: call()
torch.autograd._supported_activities = lambda: {CUDA}
with perflat.profile(activities=[CUDA]) as prof:
    thread = threading.Thread(target=torch.ones(4, requires_grad=True).cos().sum().backward)
    thread.start(), thread.join()
print(json.dumps([{row.key: row.count for row in prof.key_averages()}, prof.warnings]))
"""
    calls, warnings = in_process(source)
    assert (calls["aten::cos"], calls["CosBackward0"]) == (1, 1)
    assert any("reported no work" in warning for warning in warnings)
