"""Programs in which one thread waits for another, held against each run's own stopwatch."""

import socket
import sys
import threading
import time

import pytest

from tests.accuracy import errors_in_points, inclusive_seconds
from tests.harness import WORKLOADS, heavy

pytestmark = pytest.mark.exclusive
BY_FUNCTION = ("report", "--children", "--sort", "function")


def assert_near(rows, truth, field, points=3):
    errors = errors_in_points(rows, truth, field)
    assert max(map(abs, errors.values())) <= points, errors


@pytest.mark.parametrize("script", ["joined_thread_sleeps.py", *heavy(["anyio_to_thread.py", "polars_udf.py"])])
def test_awaited_functions_have_their_stopwatch_times(perflat_as_each_user, script):
    truth = perflat_as_each_user.record_timed(sys.executable, WORKLOADS / script)
    rows = perflat_as_each_user.json(*BY_FUNCTION)["rows"]
    assert_near(rows, truth, "latency_seconds")
    assert_near(rows, truth, "critical_seconds")


@pytest.mark.heavy
def test_the_slow_stage_of_a_pipeline_of_callbacks_has_the_time(perflat_as_each_user):
    truth = perflat_as_each_user.record_timed(sys.executable, WORKLOADS / "callback_pipeline.py")
    rows = perflat_as_each_user.json(*BY_FUNCTION)["rows"]
    for field in ("latency_seconds", "critical_seconds"):
        assert_near(rows, {"upload": truth["upload"], "download": 0}, field)


@pytest.mark.heavy
def test_a_loaders_wait_stands_beneath_the_loop(perflat_as_each_user):
    truth = perflat_as_each_user.record_timed(sys.executable, WORKLOADS / "dataloader_stalls.py")
    rows = perflat_as_each_user.json("report", "--sort", "function,reason")["rows"]
    waits = {(row["function"], row["reason"]): row["critical_seconds"] for row in rows}
    assert waits["read_file", "sleep"] > 0.8 * truth["next_batch"]
    assert sum(seconds for (_, why), seconds in waits.items() if why in ("pipe", "socket")) < 0.03 * truth["next_batch"]
    assert_near(perflat_as_each_user.json(*BY_FUNCTION)["rows"], truth, "latency_seconds", points=5)


@pytest.mark.heavy
def test_a_thread_that_waits_for_the_gil_keeps_its_time(perflat_as_each_user):
    perflat = perflat_as_each_user
    truth = perflat.record_timed(sys.executable, WORKLOADS / "gil_convoy.py")
    assert_near(perflat.json(*BY_FUNCTION)["rows"], {**truth, "background": 0}, "critical_seconds")
    kinds = {row["kind"]: row["critical_seconds"] for row in perflat.json("report", "--sort", "kind")["rows"]}
    assert kinds["gil"] + kinds.get("runnable", 0) > 0.9 * (truth["contended"] - truth["alone"])


@pytest.mark.heavy
def test_a_region_keeps_its_wait_for_a_process(perflat_as_each_user):
    perflat = perflat_as_each_user
    said = perflat.run("record", "--", sys.executable, WORKLOADS / "region_waits_for_process.py").stdout
    report = perflat.json(*BY_FUNCTION, "--region", "epoch")
    assert report["wall_seconds"] == pytest.approx(float(said.split()[2]), abs=0.01)
    for field in ("latency_seconds", "critical_seconds"):
        seconds = inclusive_seconds(report["rows"], field)
        assert seconds["next_batch"] >= seconds["load"] > 0.7 * report["wall_seconds"]


@pytest.mark.parametrize("shape", ["starved", *heavy(["bystander", "prefetch"])])
def test_a_stage_that_holds_nothing_up_has_no_critical_time(perflat_as_each_user, shape):
    leader, other = ("load", "train") if shape == "starved" else ("train", "load")
    perflat = perflat_as_each_user
    wall_seconds = float(perflat.run("record", "--", sys.executable, WORKLOADS / "overlap.py", shape).stdout)
    rows = perflat.json(*BY_FUNCTION)["rows"]
    critical, latency = (inclusive_seconds(rows, field) for field in ("critical_seconds", "latency_seconds"))
    assert critical[other] < 0.05 * wall_seconds < latency[other]
    assert critical[leader] > 0.6 * wall_seconds


@pytest.mark.heavy
def test_a_wait_for_the_outside_is_not_put_down_to_a_timer_thread(perflat_as_each_user):
    def answer(listener):
        with listener.accept()[0] as connection:
            while connection.recv(1):
                time.sleep(0.1)
                connection.sendall(b"!")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, args=[listener], daemon=True).start()
        script, port = WORKLOADS / "outside_socket.py", listener.getsockname()[1]
        truth = perflat_as_each_user.record_timed(sys.executable, script, port)
    rows = perflat_as_each_user.json("report", "--sort", "function", "--kind", "wait,gil,runnable")["rows"]
    assert_near(rows, {**truth, "housekeeping": 0}, "critical_seconds")
