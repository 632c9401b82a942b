"""Thread pools that wait in every common way, beside serial Python, against the stopwatch."""

import sys

import pytest

from tests.accuracy import assert_matches_stopwatch
from tests.harness import WORKLOADS
from tests.symbols.recordings import build, output

FAST = ["-F", "1500"]


def record_pool(perflat, *flags, env=None):
    library = perflat.compile("native_pool.c", "-shared", "-fPIC", "-s", *flags, output="libpool.so")
    return perflat.record_timed(sys.executable, WORKLOADS / "native_pool.py", library, flags=FAST, env=env)


def worker_spin_share(perflat):
    """Of the worker's CPU time outside the library's job."""
    rows = perflat.json("report", "--sort", "pid,tid,kind,dso")["rows"]
    worker = [row for row in rows if row["tid"] != row["pid"]]
    waiting = [row for row in worker if (row["kind"], row["dso"]) != ("native", "libpool.so")]
    spin = [row for row in waiting if row["kind"] == "spin"]
    assert sum(row["latency_seconds"] for row in spin) == 0
    assert sum(row["cpu_seconds"] for row in worker if row not in waiting) > 0
    return sum(row["cpu_seconds"] for row in spin) / sum(row["cpu_seconds"] for row in waiting)


@pytest.mark.heavy
@pytest.mark.exclusive
def test_a_worker_in_a_sched_yield_loop_is_spin(perflat_as_each_user):
    assert_matches_stopwatch(perflat_as_each_user, record_pool(perflat_as_each_user, "-DYIELD"))
    assert worker_spin_share(perflat_as_each_user) > 0.7


@pytest.mark.exclusive
def test_a_stripped_pool_with_inlined_work_matches_the_stopwatch(perflat):
    assert_matches_stopwatch(perflat, record_pool(perflat))
    assert worker_spin_share(perflat) > 0.7


@pytest.mark.heavy
@pytest.mark.exclusive
@pytest.mark.parametrize("policy", ["active", "passive"])
def test_a_stripped_libgomp_matches_the_stopwatch(perflat, policy):
    runtime = output("cc", "-print-file-name=libgomp.so.1").strip()
    output(
        "objcopy",
        "--strip-all",
        "-R",
        ".gnu_debug*",
        "-R",
        ".note.gnu.build-id",
        runtime,
        perflat.folder / "libgomp.so.1",
    )
    truth = record_pool(perflat, "-fopenmp", env={"OMP_WAIT_POLICY": policy, "LD_LIBRARY_PATH": str(perflat.folder)})
    assert_matches_stopwatch(perflat, truth)
    report = perflat.json("report", "--sort", "kind,symbol")
    if policy == "active":
        spin = max((row for row in report["rows"] if row["kind"] == "spin"), key=lambda row: row["cpu_seconds"])
        assert spin["symbol"].startswith("libgomp.so.1+0x")
    else:
        assert report["spin_seconds"] < 0.02 * report["cpu_seconds"]


@pytest.mark.exclusive
@pytest.mark.heavy
def test_llvms_openmp_matches_the_stopwatch(perflat_as_each_user):
    truth = record_pool(perflat_as_each_user, "-fopenmp", env={"LD_PRELOAD": "libomp.so.5"})
    assert_matches_stopwatch(perflat_as_each_user, truth)
    rows = perflat_as_each_user.json("report", "--sort", "dso,kind")["rows"]
    seconds = {row["kind"]: row["cpu_seconds"] for row in rows if row["dso"].startswith("libomp")}
    assert seconds["spin"] > 0.7 * sum(seconds.values())


MOCK_DRIVER = """
#include <time.h>
static volatile long polls;
__attribute__((noipa)) static void poll_device(void) {
    for (int i = 0; i < 1000; i++) polls++;
}
int cuStreamSynchronize(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 3; clock() < end;)
        for (int i = 0; i < 100; i++) poll_device();
    return 0;
}
"""
GPU_SCRIPT = """
import ctypes
def infer():
    ctypes.CDLL("./libcuda.so.1").cuStreamSynchronize()
infer()
"""


def test_a_driver_that_spins_is_a_wait_under_the_python_caller(perflat):
    build(perflat.folder / "libcuda.so.1", MOCK_DRIVER, "-O2", "-shared", "-fPIC", "-s")
    perflat.run("record", "--", sys.executable, "-c", GPU_SCRIPT)
    rows = [row for row in perflat.json("report", "--sort", "function,kind")["rows"] if row["function"] == "infer"]
    latency, cpu = ({row["kind"]: row[field] for row in rows} for field in ("latency_seconds", "cpu_seconds"))
    assert cpu["spin"] > 0.9 * sum(cpu.values())
    assert latency["wait"] > 0.8 * cpu["spin"]


@pytest.mark.exclusive
@pytest.mark.heavy
@pytest.mark.parametrize("model", ["resnet18", "bert", "minilm", "tensorflow"])
def test_real_models_match_the_stopwatch_with_their_workers_beneath_forward(perflat, model):
    truth = perflat.record_timed(sys.executable, WORKLOADS / "model_infer.py", model, 3)
    assert_matches_stopwatch(perflat, truth)
    rows = perflat.json("report", "--children", "--sort", "function,tid,pid")["rows"]
    by_workers = [row for row in rows if row["tid"] != row["pid"]]
    forward, preprocess = (
        sum(row["cpu_seconds"] for row in by_workers if row["function"] == name) for name in ("forward", "preprocess")
    )
    assert forward > 5 * preprocess
