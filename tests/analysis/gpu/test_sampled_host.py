"""A GPU's events beside samples, as `record --gpu` has them."""

import pytest

from perflat.analysis.query.rows import tabulate
from perflat.recording.gpu_events import GPU_CALLS, GPU_WORK, WorkKind
from perflat.recording.tables import Reason
from tests.marked import Marked, by
from tests.synthetic import MAIN, ns


def call(scene, name, start, end, correlation=0):
    times = {"start_ns": ns(start), "end_ns": ns(end)}
    scene.add(GPU_CALLS, **times, correlation=correlation, name=scene.text(name), pid=MAIN, tid=MAIN)


def launch(scene, called, start, end):
    correlation = len(scene.rows.get(GPU_WORK, [])) + 1
    call(scene, "cudaLaunchKernel", called, called + 0.01, correlation)
    fields = {"correlation": correlation, "name": scene.text("gemm"), "stream": 7, "kind": WorkKind.KERNEL}
    scene.add(GPU_WORK, start_ns=ns(start), end_ns=ns(end), pid=MAIN, **fields)


@pytest.mark.parametrize("blocks", [False, True])
def test_a_launch_takes_its_line_from_a_sample_in_the_same_operator(blocks):
    scene = Marked(wall_ms=100)
    scene.run(MAIN, 0, 2, ["main", "forward"])
    scene.operator("aten::mm", 0.2, 0.8, shapes="[[8, 8]]")
    scene.run(MAIN, 2, 20, ["main", "tokenize"])
    scene.operator("aten::mm", 9.9, 10.1, shapes="[[8, 8]]")
    launch(scene, 9.99, 10, 90)
    if blocks:
        scene.blocked(MAIN, 30, ["main", "read_back"], Reason.GPU)
    else:
        scene.run(MAIN, 20, 90, ["main", "read_back", "libcudart.so!cudaStreamSynchronize"])
    call(scene, "cudaStreamSynchronize", 20, 90)
    scene.run(MAIN, 90, 100, ["main", "decode"])
    profile = scene.profile()
    rows = by(tabulate(profile, ["function"]), "function")
    critical = {name: round(row["critical_seconds"] * 1000, 6) for name, row in rows.items() if row["critical_seconds"]}
    assert critical == {"forward": 82, "tokenize": 8, "decode": 10}
    assert profile.charges.latency_seconds.sum() == pytest.approx(0.1)
    assert profile.charges.cpu_seconds.sum() == pytest.approx(0.03 if blocks else 0.1)


def test_nccls_proxy_takes_no_latency():
    scene = Marked(wall_ms=10)
    scene.run(MAIN, 0, 10, ["main"])
    scene.run(scene.thread(MAIN + 1), 0, 10, ["libnccl.so!ncclProxyProgress", "libnccl.so!poll_network"], cpu=1)
    assert by(tabulate(scene.profile(), ["symbol"]), "symbol")["main"]["latency_seconds"] == pytest.approx(0.01)
