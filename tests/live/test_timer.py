"""The timer backend, as an ordinary user to whom perf events are denied."""

import json
import sys

import pytest

from perflat.recording.tables import Source
from tests.accuracy import assert_matches_stopwatch
from tests.harness import WORKLOADS, Perflat
from tests.record.target import Target, recording_of, samples_from


@pytest.fixture
def perflat(tmp_path):
    perflat = Perflat(tmp_path, "ordinary")
    perflat.prefix = [*perflat.prefix, str(perflat.compile("deny_perf.c"))]
    return perflat


@pytest.mark.exclusive
def test_a_pool_stands_beneath_its_caller_with_its_kernel_and_its_spin(perflat):
    truth = perflat.record_timed(sys.executable, WORKLOADS / "numpy_infer.py", "coarse")
    report = perflat.json("report", "--sort", "function,kind,symbol,tid")
    assert report["backend"] == "timer"
    assert_matches_stopwatch(perflat, truth)
    kernels = [row for row in report["rows"] if row["function"] == "forward" and "gemm" in row["symbol"]]
    assert len({row["tid"] for row in kernels}) > 1
    assert any(row["kind"] == "spin" and row["symbol"] == "blas_thread_server" for row in report["rows"])


@pytest.mark.heavy
@pytest.mark.exclusive
@pytest.mark.parametrize("flags", [[], ["-F", "83"]])
def test_every_second_of_waits_has_its_stack(perflat, flags):
    assert_matches_stopwatch(perflat, perflat.record_timed(sys.executable, WORKLOADS / "waits.py", flags=flags))


@pytest.mark.heavy
def test_threads_shorter_than_a_tick_keep_their_cpu_time_and_their_function(perflat):
    library = perflat.compile("c_threads.c", "-shared", "-fPIC", output="threads.so")
    perflat.run("record", "--", sys.executable, WORKLOADS / "scenes.py", "short_threads", library)
    threads = [row for row in perflat.json("report", "--threads")["rows"] if row["tid"] != row["pid"]]
    assert len(threads) >= 2000
    rows = perflat.json("report", "--children", "--sort", "symbol")["rows"]
    assert next(row["cpu_seconds"] for row in rows if row["symbol"] == "hash_for") > 0.8 * 2000 * 200e-6


@pytest.mark.heavy
@pytest.mark.exclusive
def test_a_loop_in_step_with_the_tick_is_right_or_says_so(perflat):
    truth = perflat.record_timed(sys.executable, WORKLOADS / "paced_loop.py", 2, "clock", 4)
    if not any("keeps step" in warning or "lacked a CPU" in warning for warning in perflat.json("report")["warnings"]):
        assert_matches_stopwatch(perflat, truth, points=20)  # Load breaks the step. A whole lock-on is 40 or 60 off.


def test_profile_samples_the_threads_that_were_there_before_it(perflat):
    script = """if True:
        import json, signal, threading, time, perflat
        def early(go):
            go.wait()
            while time.thread_time() < 0.15: pass
        for round in range(2):
            thread = threading.Thread(target=early, args=[go := threading.Event()])
            thread.start()
            with perflat.profile(operators=False) as profile:
                go.set()
                thread.join()
        profile.save()
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        print(json.dumps([thread.native_id, int(status["SigCgt"], 16) >> signal.SIGURG - 1 & 1]))
    """
    with Target([*perflat.prefix, sys.executable, "-c", f"print(0); exec({script!r})"], perflat.folder) as target:
        tid, is_still_caught = json.loads(target.process.stdout.readline())
    assert (samples_from(recording_of(perflat), Source.TIMER)["tid"] == tid).sum() > 10
    assert not is_still_caught


def test_where_the_signal_could_interrupt_calls_it_polls_and_says_why(perflat):
    old_kernel = {"PERFLAT_OLD_KERNEL": "1"}
    errors = perflat.run("record", "--", "true", env=old_kernel).stderr
    assert "poll backend" in errors and "could interrupt" in " ".join(errors.split())
    assert "could interrupt" in perflat.refusal("record", "--backend", "timer", "--", "true", env=old_kernel)


def test_attaching_refuses_it(perflat):
    with Target.alone(perflat) as target:
        assert "already running" in perflat.refusal("record", "--backend", "timer", "-p", target.pid)
