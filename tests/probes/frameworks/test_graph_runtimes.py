"""The adapters for ONNX Runtime and LiteRT, on real models."""

import collections
import json

import pytest
from pytest import approx

from perflat import load
from perflat.analysis.query.operators import OUTSIDE, VIEWS
from tests.marked import by
from tests.workloads import models

pytestmark = pytest.mark.heavy

MINILM = """
        import json, models, onnxruntime, perflat
        path, inputs = models.minilm_onnx_path(), models.minilm_inputs(32)
"""
MOBILENET = """
        import numpy as np, perflat
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
        image = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)

        def prepared(make=Interpreter, **options):
            interpreter = make("mobilenet.tflite", **options)
            interpreter.allocate_tensors()
            interpreter.set_tensor(0, image)
            return interpreter
"""


def check_views(profile, region):
    total_seconds = by(profile.regions, "region")[region]["total_seconds"]
    for view in VIEWS:
        rows = profile.operator_table(view, region=region)
        assert rows["self_seconds"].sum() == approx(total_seconds, rel=0.001)
        assert len(rows) > 3 and OUTSIDE in set(rows["op"])


def test_minilm_against_onnx_runtimes_own_profile(perflat, record):
    result = record(
        MINILM
        + """
        options = onnxruntime.SessionOptions()
        session = onnxruntime.InferenceSession(path, options)
        assert not options.enable_profiling and not session.get_session_options().enable_profiling
        for _ in range(3):
            with perflat.region("run"):
                output = session.run(None, inputs)[0]
        assert session.end_profiling() == ""

        options.enable_profiling = True
        own = onnxruntime.InferenceSession(path, options)
        assert (own.run(None, inputs)[0] == output).all()
        print(own.end_profiling())
        """,
        "--ops",
    )
    assert "the script profiles it itself" in " ".join(result.stderr.split())
    nodes = [
        event for event in json.loads((perflat.folder / result.stdout.strip()).read_text()) if event["cat"] == "Node"
    ]
    profile = load(perflat.folder / "perflat.data")
    check_views(profile, "run")
    order = profile.operator_table("order", region="run").iloc[:-1]
    assert list(order["node"] + "_kernel_time") == [node["name"] for node in nodes]
    assert list(order["total_bytes"]) == [3 * int(node["args"]["output_size"]) for node in nodes]
    assert set(order["calls"]) == {3} and order["start_seconds"].is_monotonic_increasing
    types = profile.operator_table("type").set_index("op")["nodes"].drop(OUTSIDE)
    assert types.to_dict() == collections.Counter(node["args"]["op_name"] for node in nodes)
    dense = by(order, "node")["/encoder/layer.0/intermediate/dense/MatMul"]
    assert dense["shapes"].startswith("[[1, 32, 384]")
    assert dense["flops_per_second"] * dense["avg_seconds"] == approx(2 * 32 * 384 * 1536)


def test_onnx_runtime_stops_at_its_cap_and_a_killed_process_is_reported(perflat, record):
    result = record(
        MINILM
        + """
        import os, sys
        sys.modules["_perflat_probes.frameworks.onnx_runtime"].MAX_NODE_RUNS = 2000
        capped, lost = (onnxruntime.InferenceSession(path) for _ in range(2))
        for _ in range(6):
            capped.run(None, inputs)
        lost.run(None, inputs)
        os.kill(os.getpid(), 9)
        """,
        "--ops",
        check=False,
    )
    warnings = " ".join(result.stderr.split())
    assert "for 4 runs only, up to the cap of 2,000" in warnings and "was killed" in warnings
    rows = by(perflat.json("ops")["rows"], "op")
    assert rows["Softmax"]["calls"] == 4 * 6 and "[operators not collected]" in rows


def test_a_block_sees_its_own_sessions_and_names_older_ones(record):
    result = record(
        MINILM
        + """
        older = onnxruntime.InferenceSession(path)
        with perflat.profile() as prof:
            older.run(None, inputs)
            session = onnxruntime.InferenceSession(path)
            session.run(None, inputs)
        session.run(None, inputs)
        print(json.dumps([int(prof.operators.set_index("op").calls["Softmax"]), prof.warnings]))
        """
    )
    calls, warnings = json.loads(result.stdout)
    assert calls == 6 and any("made before profiling began" in warning for warning in warnings)


@pytest.fixture(scope="module")
def mobilenet_file(tmp_path_factory):
    return models.write_mobilenet_tflite(tmp_path_factory.mktemp("model") / "mobilenet.tflite")


@pytest.fixture
def mobilenet(perflat, mobilenet_file):
    (perflat.folder / "mobilenet.tflite").symlink_to(mobilenet_file)


def test_mobilenet_with_and_without_xnnpack(perflat, record, mobilenet):
    program = (
        MOBILENET
        + """
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreters = {"xnnpack": prepared(num_threads=2), "plain": prepared(experimental_op_resolver_type=plain)}
        for name, interpreter in interpreters.items():
            for _ in range(3):
                with perflat.region(name):
                    interpreter.invoke()
            print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist())

        unprepared = Interpreter("mobilenet.tflite")
        try:
            unprepared.invoke()
        except RuntimeError:
            unprepared.allocate_tensors()  # Refused if the traceback holds the native interpreter.
        """
    )
    assert record(program).stdout == record(program, "--ops").stdout
    profile = load(perflat.folder / "perflat.data")
    layers = [
        "stem",
        *(f"block{n}/{part}wise" for n in range(1, 14) for part in ("depth", "point")),
        "pool",
        "logits",
        "scores",
    ]
    for region in ("xnnpack", "plain"):
        check_views(profile, region)
        order = profile.operator_table("order", region=region).iloc[:-1]
        assert [node for node in order["node"] if not node.startswith("partition")] == layers
        assert set(order["calls"]) == {3}
        stem = order.iloc[0]
        assert (stem["shapes"], stem["total_bytes"]) == (
            "[[1, 224, 224, 3], [32, 3, 3, 3], [32]]",
            3 * 112 * 112 * 32 * 4,
        )
        row = by(profile.regions, "region")[region]
        assert row["flops_per_second"] * row["avg_seconds"] == approx(2 * 569e6, rel=0.01)
    assert by(profile.operator_table("type", region="plain"), "op")["DEPTHWISE_CONV_2D"]["nodes"] == 13


def test_tensorflows_own_interpreter(perflat, record, mobilenet):
    record(MOBILENET + "\n        import tensorflow as tf\n        prepared(tf.lite.Interpreter).invoke()", "--ops")
    assert by(perflat.json("ops", "--view", "order")["rows"], "node")["block13/pointwise"]["calls"] == 1


def test_a_changed_private_interface_is_not_called(perflat, record, mobilenet):
    change = """
        import sys
        interface = sys.modules["_perflat_probes.frameworks.litert_abi"]
        interface._VIRTUAL_FUNCTIONS = interface._VIRTUAL_FUNCTIONS[::-1]
        prepared().invoke()
    """
    assert "private profiler interface differs" in " ".join(record(MOBILENET + change, "--ops").stderr.split())
    assert perflat.json("ops")["rows"] == []
