"""Real runtimes, on models that the tests build."""

import json
import subprocess
import sys

import pytest

from tests.harness import ROOT
from tests.workloads.models import write_mobilenet_tflite

pytestmark = pytest.mark.heavy


def write_onnx(path):
    """Adds (batch, tokens) embeddings to a table of 8 positions, so it runs only at 1 or 8 tokens."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper, save

    tables = {"words": (2, 4), "positions": (8, 4)}
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["words", "ids"], ["x"]),
            helper.make_node("Add", ["x", "positions"], ["y"]),
        ],
        "embed",
        [helper.make_tensor_value_info("ids", TensorProto.INT32, ["batch", "tokens"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in tables.items()],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def test_an_onnx_model_is_fed_the_swept_shape(bench):
    model = write_onnx(bench.folder / "m.onnx")
    result = bench.run(model, "--param=n=8,5", "--shape=2000x{n}", "--format=json", check=False)
    fits, fails = json.loads(result.stdout)["rows"]
    assert (fits["count"], fits["warnings"]) == (3, [])
    assert fits["init_seconds"] > 0
    assert "It was fed ids [batch, tokens] as [2000, 5]" in fails["error"]


def test_a_thread_sweep_with_operators_says_how_each_scales(bench):
    model = write_onnx(bench.folder / "m.onnx")
    flags = ["--shape=20000x8", "--threads=1,2", "--profile", "--enable_op_profiling", "--num_runs=10"]
    result = bench.json(model, *flags)
    calls = {row["op"]: row["calls"] for row in result["rows"][0]["operators"]["type"]}
    assert (calls["Gather"], calls["Add"]) == (10, 10)
    assert {"Gather", "Add"} & {row["function"] for row in result["scaling"]}


def test_benchmark_models_command_line_runs_a_tflite_model(bench):
    model = write_mobilenet_tflite(bench.folder / "mobilenet.lite")
    flags = [
        "--num_threads=2",
        "--warmup_runs=2",
        "--num_runs=4",
        "--run_delay=0.001",
        "--enable_op_profiling=true",
    ]
    text = " ".join(bench.run(f"--graph={model}", *flags).stdout.split())
    for part in ("warm-up 2 ", "measured 4 ", "in run order", "Top operators by time", "by type", "Softmax"):
        assert part in text


def test_a_tflite_input_is_resized(bench):
    model = write_mobilenet_tflite(bench.folder / "m.tflite")
    result = bench.run(model, "--param=channels=3,5", "--shape=2x224x224x{channels}", "--format=json", check=False)
    fits, fails = json.loads(result.stdout)["rows"]
    assert fits["count"] == 3
    assert "[2, 224, 224, 5]" in fails["error"]


@pytest.mark.parametrize(("name", "write"), [("m.onnx", write_onnx), ("m.tflite", write_mobilenet_tflite)])
def test_a_damaged_model_is_named_as_such(bench, name, write):
    path = write(bench.folder / name)
    path.write_bytes(path.read_bytes()[:100])
    message = bench.refusal(name)
    assert name in message
    assert "damaged" in message


def test_the_two_bert_examples_compute_the_same_and_can_be_swept(bench):
    folder = ROOT / "examples" / "bert"
    check = "import bert_torch as a, bert_tensorflow as b\n"
    check += "print(abs(a.encoder(6, 1)() - b.encoder(6, 1)()).max())"
    assert float(subprocess.check_output([sys.executable, "-c", check], cwd=folder)) < 1e-3
    targets = [f"{folder}/bert_{name}.py:encoder" for name in ("torch", "tensorflow")]
    rows = bench.rows(*targets, "--param=tokens=6", "--param=layers=1", "--threads=1")
    assert [(row["count"], row["warnings"]) for row in rows] == [(3, []), (3, [])]
