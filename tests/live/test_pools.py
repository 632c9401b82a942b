"""Real thread pools, held against each run's own stopwatch."""

import contextlib
import subprocess
import sys

import pytest

from tests.accuracy import StealMeter, assert_matches_stopwatch
from tests.harness import WORKLOADS, heavy

SCENES = WORKLOADS / "scenes.py"
NUMPY_INFER = WORKLOADS / "numpy_infer.py"

pytestmark = pytest.mark.exclusive


def rows_by(perflat, keys, *flags):
    rows = perflat.json("report", "--sort", keys, *flags)["rows"]
    return {",".join(str(row[key]) for key in keys.split(",")): row for row in rows}


def pool_runnable_seconds(perflat):
    return sum(
        row["runnable_seconds"] for row in perflat.json("report", "--threads")["rows"] if row["tid"] != row["pid"]
    )


def test_python_alternating_with_a_matmul(perflat_as_each_user):
    perflat = perflat_as_each_user
    steal = StealMeter()
    truth = perflat.record_timed(sys.executable, NUMPY_INFER, "coarse")
    kept = steal.kept_share()
    assert_matches_stopwatch(perflat, truth)

    rows, functions = rows_by(perflat, "function,kind"), rows_by(perflat, "function")
    assert rows["preprocess,python"]["cpu_seconds"] > 0.9 * functions["preprocess"]["cpu_seconds"]
    assert functions["preprocess"]["cores"] <= 1.1
    spin = rows["[no Python frame],spin"]
    assert spin["latency_seconds"] == 0
    assert spin["cpu_seconds"] / kept + pool_runnable_seconds(perflat) > 0.3 * truth["preprocess"]

    rows = perflat.json("report", "--sort", "function,symbol,tid")["rows"]
    kernel = [row for row in rows if row["function"] == "forward" and "gemm" in row["symbol"]]
    assert len({row["tid"] for row in kernel}) > 1
    forward = functions["forward"]
    assert sum(row["cpu_seconds"] for row in kernel) > 0.7 * (forward["cpu_seconds"] - forward["spin_seconds"])
    # Two cores, but for the time that the scheduler or a hypervisor did not give them.
    lacking_seconds = sum(row["runnable_seconds"] for row in perflat.json("report", "--threads")["rows"])
    assert forward["cpu_seconds"] / kept + lacking_seconds > 1.5 * truth["forward"]
    text = " ".join(perflat.run("report", "--latency").stdout.split())
    assert "preprocess numpy_infer.py:20" in text
    # On a crowded machine, the few findings are about that instead.
    assert "preprocess (numpy_infer.py:20)" in text or lacking_seconds > 0.1 * sum(truth.values())


@pytest.mark.heavy
def test_the_same_with_a_pool_that_does_not_spin(perflat):
    truth = perflat.record_timed(sys.executable, NUMPY_INFER, "coarse", env={"OPENBLAS_THREAD_TIMEOUT": "4"})
    assert_matches_stopwatch(perflat, truth)


@pytest.mark.heavy
def test_an_idle_pool_gets_no_latency(perflat_as_each_user):
    perflat = perflat_as_each_user
    truth = perflat.record_timed(sys.executable, SCENES, "idle_blas")
    assert_matches_stopwatch(perflat, truth)
    server = perflat.json("report", "--sort", "symbol", "--symbols", "blas_thread_server")["rows"][0]
    # It spins by the wall clock, for about as long as the ten counts of 0.08 s take on a free CPU.
    assert server["cpu_seconds"] + pool_runnable_seconds(perflat) > 0.3 * 10 * 0.08
    assert server["latency_seconds"] < 0.02 * truth["count"]


@pytest.mark.heavy
def test_a_c_thread_that_python_joins_has_the_latency(perflat_as_each_user):
    perflat = perflat_as_each_user
    library = perflat.compile("c_threads.c", "-shared", "-fPIC")
    truth = perflat.record_timed(sys.executable, SCENES, "join_c_thread", library)
    rows = rows_by(perflat, "symbol", "--children")
    # While the thread lacks a CPU, the latency is its caller's.
    ready = rows_by(perflat, "symbol", "--children", "--kind", "runnable").get("join_c_thread", {"latency_seconds": 0})
    assert rows["hash_for"]["latency_seconds"] > 0.9 * (truth["join_c_thread"] - ready["latency_seconds"])
    assert rows["hash_for"]["latency_seconds"] > 0.9 * 0.8  # The CPU time that it was told to use.
    assert rows["join_c_thread"]["latency_seconds"] > 0.95 * truth["join_c_thread"]


@pytest.mark.heavy
def test_threads_pinned_to_one_cpu(perflat_as_each_user):
    perflat = perflat_as_each_user
    perflat.run("record", "--", sys.executable, SCENES, "pinned", perflat.compile("c_threads.c", "-shared", "-fPIC"))
    assert set(rows_by(perflat, "parallelism", "--symbols", "hash_for", "--kind", "native")) == {"1"}
    report = perflat.json("report", "--threads")
    assert "lacked a CPU" in " ".join(report["warnings"])
    assert sum(row["runnable_seconds"] for row in report["rows"]) > 2 * report["cpu_seconds"]


@contextlib.contextmanager
def other_load():
    loop = "import os; parent = os.getppid(); print(flush=True)\nwhile os.getppid() == parent: sum(range(9999))"
    with subprocess.Popen([sys.executable, "-c", loop], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield
        finally:
            process.kill()


@pytest.mark.heavy
def test_a_matmul_beside_another_busy_program(perflat_as_each_user, two_cpus):
    perflat = perflat_as_each_user
    with other_load():
        truth = perflat.record_timed(sys.executable, SCENES, "matmuls")
    assert_matches_stopwatch(perflat, truth)
    assert rows_by(perflat, "function,kind")["multiply,runnable"]["latency_seconds"] > 0.05 * truth["multiply"]
    assert any("other load" in finding for finding in perflat.json("report")["findings"])


@pytest.mark.parametrize("mode", ["fork", *heavy(["threads", "spawn", "forkserver"])])
def test_python_pools(perflat_as_each_user, mode):
    perflat = perflat_as_each_user
    steal = StealMeter()
    truth = perflat.record_timed(sys.executable, WORKLOADS / "pools.py", mode)
    kept = steal.kept_share()
    assert_matches_stopwatch(perflat, truth)
    levels = rows_by(perflat, "function,parallelism", "--kind", "python")
    at_one, at_two = (levels.get(f"crunch,{level}", {"latency_seconds": 0})["latency_seconds"] for level in (1, 2))
    # What CPU time exceeds the stopwatch by ran beside something else, however the scheduler placed the workers.
    cpu_seconds = rows_by(perflat, "function")["crunch"]["cpu_seconds"]
    least, most = (max(on_cpu - truth["crunch"], 0) for on_cpu in (cpu_seconds, cpu_seconds / kept))
    assert least - 0.2 * truth["crunch"] <= at_two <= most + 0.2 * truth["crunch"]
    assert at_one > 4 * at_two if mode == "threads" else at_two > 0
    if mode == "threads":
        threads = perflat.json("report", "--threads")["rows"]
        assert sum(row["gil_seconds"] for row in threads) > 0.5 * truth["crunch"]
    else:
        # A worker's own frames, beneath the line that waits for it, hold none of those that it inherited.
        stacks = perflat.run("export", "--format", "folded", "-o", "-").stdout.splitlines()
        in_workers = [
            stack.rpartition("[wait")[2] for stack in stacks if "_process_worker" in stack and "[wait" in stack
        ]
        assert any("crunch" in stack for stack in in_workers)
        assert not any("timed" in stack for stack in in_workers)


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["coarse", "fine"])
def test_polling_where_perf_events_are_denied(perflat_as_each_user, mode):
    perflat = perflat_as_each_user
    perflat.prefix = [*perflat.prefix, str(perflat.compile("deny_perf.c"))]
    truth = perflat.record_timed(sys.executable, NUMPY_INFER, mode, flags=["--backend", "poll"])
    assert perflat.json("report")["backend"] == "poll"
    assert_matches_stopwatch(perflat, truth, points=4)
    rows = rows_by(perflat, "function,kind")
    for function, kind, other in (("preprocess", "python", "native"), ("forward", "native", "python")):
        wrong_seconds = rows.get(f"{function},{other}", {"latency_seconds": 0})["latency_seconds"]
        assert rows[f"{function},{kind}"]["latency_seconds"] > 5 * wrong_seconds
