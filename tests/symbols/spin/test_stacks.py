"""How evidence, known names and users' rules combine along a stack."""

import numpy as np
import pytest

from perflat.errors import PerflatError
from perflat.recording import tables
from perflat.recording.tables import Marker, Source, SpinEvidence
from tests.symbols.recordings import spinning_samples
from tests.synthetic import MAIN, Synthetic

EVIDENCE = {"idle": SpinEvidence.IDLE_LOOP, "quiet": SpinEvidence.QUIET, "syscall_24": SpinEvidence.AT_YIELD}


def verdict(stack, rules=(), source=Source.TIMER):
    synthetic = Synthetic(wall_ms=1)
    synthetic.sample(MAIN, 0, stack, source)
    recording = synthetic.recording()
    names = recording.documents(tables.NAMES_TAG)[0]
    for location in recording.table(tables.LOCATIONS):
        location["evidence"] |= EVIDENCE.get(names[location["name"]], 0)
    (is_spin,), (is_yield,) = spinning_samples(recording, rules)
    assert is_spin or not is_yield
    return "yield" if is_yield else "spin" if is_spin else "work"


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        ([], "work"),
        (["main", "a.so!relax*"], "spin"),
        (["a.so!idle"], "spin"),
        (["a.so!idle", "a.so!job"], "work"),
        (["a.so!idle", "a.so!quiet", "b.so!quiet"], "spin"),
        (["a.so!idle", "a.so!job", "a.so!quiet"], "work"),
        (["a.so!idle", Marker.NATIVE_GAP, "a.so!quiet"], "work"),
        (["a.so!quiet"], "work"),
        (["a.so!idle", "[kernel]!interrupt", "[kernel]!tick"], "spin"),
        (["a.so!job", "[kernel]!interrupt"], "work"),
        (["a.so!job", "libc.so.6!sched_yield", "[kernel]!schedule"], "yield"),
        (["a.so!syscall_24", "libc.so.6!quiet"], "yield"),
        (["[kernel]!do_sched_yield", "[kernel]!schedule"], "yield"),
        (["libblas.so!blas_thread_server"], "spin"),
        (["libblas.so!blas_thread_server", "libblas.so!dgemm_kernel"], "work"),
        (["libomp.so!__kmp_wait_template", "libomp.so!__kmp_hardware_timestamp"], "spin"),
        (["libomp.so!__kmp_dispatch_next", "libomp.so!__kmp_hardware_timestamp"], "work"),
        (["tf.so!Eigen::ThreadPoolTempl::GlobalSteal", "tf.so!anything"], "spin"),
        (["tf.so!Eigen::ThreadPoolTempl::WorkerLoop", "tf.so!anything"], "work"),
        (["libtbb.so!tbb::detail::r1::task_dispatcher::receive_or_steal_task"], "spin"),
        (["infer", "libcudart.so!cudaDeviceSynchronize", *["libcuda.so!deep"] * 300], "spin"),
        (["libamdhip64.so!hipStreamSynchronize", "libhsa.so!wait"], "spin"),
        (["libcudart.so!cudaMemcpyAsync", *["libcuda.so!deep"] * 12], "spin"),
        (["libcuda.so!cuMemcpyDtoHAsync_v2", "libcuda.so!deep", "libc.so.6!clock_gettime"], "spin"),
        (["libcuda.so!cuMemcpyDtoHAsync_v2", "libc.so.6!clock_gettime", "[vdso]!unnamed"], "spin"),
        (["libcuda.so!cuMemcpyHtoDAsync_v2", "libcuda.so!deep", "libc.so.6!unnamed"], "work"),
        (["libcuda.so!cuMemcpyHtoDAsync_v2", "libc.so.6!__memmove_avx", "[kernel]!page_fault"], "work"),
        (["libcudart.so!cudaMemcpyAsync", "libcuda.so!cuMemcpyDtoDAsync_v2", "libcuda.so!deep"], "work"),
        (["libnccl.so!ncclProxyProgress", "libnccl.so!recvProxyProgress", "libmlx5.so!poll_cq"], "spin"),
        (["libcudart.so!cudaLaunchKernel", "libcuda.so!deep"], "work"),
    ],
)
def test_a_sample_is_judged_by_its_stack(stack, expected):
    assert verdict(stack) == expected


def test_a_thread_that_blocked_in_a_waiting_function_does_not_spin():
    assert verdict(["libgomp.so!gomp_barrier_wait_end"]) == "spin"
    assert verdict(["libgomp.so!gomp_barrier_wait_end"], source=Source.BLOCKED) == "work"


@pytest.mark.parametrize(
    ("rule", "stack", "expected"),
    [
        ("poll", ["libpool.so!poll"], "spin"),
        ("poll", ["libpool.so!poller"], "work"),
        ("poll", ["libpool.so!poll", "libpool.so!job"], "work"),
        ("poll", ["libpool.so!poll", "libc.so.6!quiet"], "spin"),
        ("libpool*:po*", ["libpool.so!poll"], "spin"),
        ("libother*:po*", ["libpool.so!poll"], "work"),
        ("ns::Pool::wait", ["a.so!ns::Pool::wait"], "spin"),
        ("a.so:ns::Pool::wait", ["a.so!ns::Pool::wait"], "spin"),
        ("f [ns::g]", ["a.so!f [ns::g]"], "spin"),
        ("a.so+0x1f0", ["a.so!a.so+0x1f0"], "spin"),
        ("[kernel]:busy", ["a.so!job", "[kernel]!busy"], "spin"),
        ("await_flag", ["main", "await_flag", "libpython3.12.so!eval"], "spin"),
        ("await_flag", ["await_flag", "handle", "libpython3.12.so!eval"], "work"),
        ("a.so:await_flag", ["await_flag"], "work"),
    ],
)
def test_a_users_rule_names_functions_that_only_wait(rule, stack, expected):
    assert verdict(stack, [rule]) == expected


@pytest.mark.parametrize("rule", ["", "libpool.so:"])
def test_a_rule_without_a_function_is_refused(rule):
    with pytest.raises(PerflatError, match="names no function"):
        verdict([], [rule])


def test_the_spin_flag_moves_a_function_out_of_the_latency(perflat):
    synthetic = Synthetic(wall_ms=100)
    synthetic.run(MAIN, 0, 100, ["main"])
    synthetic.run(synthetic.thread(101), 0, 100, ["libpool.so!poll"], cpu=1)
    synthetic.write(perflat.folder / "perflat.data")
    assert perflat.json("report")["spin_seconds"] == 0
    report = perflat.json("report", "--spin", "libpool.so:poll", "--sort", "kind")
    assert report["spin_seconds"] == pytest.approx(0.1)
    assert {row["kind"]: row["latency_seconds"] for row in report["rows"]} == pytest.approx({"python": 0.1, "spin": 0})


def test_ids_that_point_nowhere_are_not_spin():
    synthetic = Synthetic(wall_ms=1)
    for stack in (["a.so!quiet"], ["a.so!relax*"]):
        synthetic.sample(MAIN, 0, stack)
    recording = synthetic.recording()
    recording.table(tables.LOCATIONS)["evidence"][0] = SpinEvidence.QUIET
    recording.table(tables.LOCATIONS)["name"] = 99
    recording.table(tables.NODES)["parent"][0] = 1
    recording.table(tables.SAMPLES)["stack"][1] = 99
    assert not np.any(spinning_samples(recording))
