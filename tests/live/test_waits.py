"""Time that a CPU profile misses, held against each run's own stopwatch."""

import json
import os
import shutil
import sys

import pytest

from tests.accuracy import StealMeter, assert_matches_stopwatch, errors_in_points, inclusive_seconds
from tests.harness import WORKLOADS

SCENES = WORKLOADS / "scenes.py"


def inclusive(perflat, *flags):
    return inclusive_seconds(perflat.json("report", "--children", "--sort", "function", *flags)["rows"])


@pytest.mark.exclusive
def test_every_second_of_waits_has_its_stack(perflat_as_each_user):
    perflat = perflat_as_each_user
    truth = perflat.record_timed(sys.executable, WORKLOADS / "waits.py")
    assert_matches_stopwatch(perflat, truth)
    assert inclusive(perflat).get("heartbeat", 0) < 0.02 * sum(truth.values())
    assert inclusive(perflat, "--kind", "kernel,runnable")["map_pages"] > 0.8 * truth["map_pages"]
    assert any(row["comm"].endswith("(heartbeat)") for row in perflat.json("report", "--threads")["rows"])


@pytest.mark.parametrize("backend", ["perf", "timer", "poll"])
def test_each_wait_has_its_reason(perflat_as_each_user, backend):
    perflat = perflat_as_each_user
    perflat.record_timed(sys.executable, SCENES, "wait_for_each", perflat.folder, flags=["--backend", backend])
    rows = perflat.json("report", "--latency", "--children", "--sort", "function,reason", "--kind", "wait")["rows"]
    longest = {row["function"].rpartition(".")[2]: row["reason"] for row in reversed(rows)}
    expected = {
        "on_socket": "socket",
        "on_lock": "lock",
        "on_child": "child",
        "on_file": "file",
        "back_off": "sleep",
    }
    assert {name: longest[name] for name in expected} == expected


@pytest.mark.heavy
@pytest.mark.exclusive
@pytest.mark.parametrize("threads", [0, 1])
def test_a_parked_thread_changes_nothing(perflat, threads):
    truth = perflat.record_timed(sys.executable, SCENES, "parked", threads)
    assert_matches_stopwatch(perflat, truth)
    _, *others = perflat.json("report", "--latency", "--threads")["rows"]
    assert len(others) == threads
    assert sum(row["latency_seconds"] for row in others) < 0.01 * sum(truth.values())


@pytest.mark.heavy
@pytest.mark.exclusive
def test_brief_kernel_time_is_under_the_line_that_caused_it(perflat_as_each_user):
    perflat = perflat_as_each_user
    steal = StealMeter()
    truth = perflat.record_timed(sys.executable, SCENES, "brief_system_calls", 10)
    kept = steal.kept_share()
    errors = errors_in_points(perflat.json("report", "--children", "--sort", "function")["rows"], truth)
    # 6,000 samples give a standard error of 0.7 point.
    assert max(map(abs, errors.values())) < 5, errors
    on_cpu_seconds = truth["read_zeros"] - inclusive(perflat, "--kind", "runnable").get("read_zeros", 0)
    assert inclusive(perflat, "--kind", "kernel")["read_zeros"] > 0.6 * on_cpu_seconds * kept


def test_thousands_of_threads_too_short_for_a_sample(perflat_as_each_user):
    perflat = perflat_as_each_user
    library = perflat.compile("c_threads.c", "-shared", "-fPIC")
    perflat.run("record", "--", sys.executable, SCENES, "short_threads", library)
    threads = [row for row in perflat.json("report", "--threads")["rows"] if row["tid"] != row["pid"]]
    assert len(threads) == 2000
    assert sum(row["cpu_seconds"] for row in threads) > 0.9 * 2000 * 200e-6


@pytest.mark.heavy
@pytest.mark.exclusive
def test_a_parallel_build_shows_its_serial_link_step(perflat_as_each_user):
    perflat = perflat_as_each_user
    shutil.copy(perflat.compile("c_threads.c", output="compiler"), perflat.folder / "linker")
    # Beside another busy program, the scheduler might keep both jobs on one CPU.
    rules = "all: a b c d e f\n\t./linker 600\n"
    for targets, cpu in zip(("a c e", "b d f"), os.sched_getaffinity(0), strict=False):
        rules += f"{targets}:\n\ttaskset -c {cpu} ./compiler 150\n"
    (perflat.folder / "Makefile").write_text(rules)
    perflat.run("record", "--", "make", "-j2", env={"MAKEFLAGS": ""})
    rows = {row["comm"]: row for row in perflat.json("report", "--sort", "comm", "--kind", "native,kernel")["rows"]}
    assert rows["compiler"]["cpu_seconds"] > rows["linker"]["cpu_seconds"]
    assert rows["linker"]["cores"] <= 1.01 < rows["compiler"]["cores"]


def test_run_records_reports_and_ends_as_the_command_did(perflat):
    result = perflat.run("run", "--", sys.executable, "-c", "import time; time.sleep(0.3); exit(3)", check=False)
    assert result.returncode == 3
    assert "[wait: sleep]" in result.stdout
    assert json.loads(perflat.run("run", "--format", "json", "--", "echo", "hello").stdout)["backend"] == "perf"
    assert "no sort key" in perflat.refusal("run", "--sort", "nonsense", "--", "touch", "started")
    assert not (perflat.folder / "started").exists()
