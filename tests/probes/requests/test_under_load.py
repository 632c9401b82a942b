"""Servers under load, held against their own measurements of the same run."""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.harness import ROOT, WORKLOADS, heavy

SERVER = WORKLOADS / "pool_server.py"
TOLERANCE_POINTS = 5

pytestmark = pytest.mark.exclusive


@contextlib.contextmanager
def busy_process(cpu):
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        os.sched_setaffinity(process.pid, [cpu])
        yield
    finally:
        process.kill()
        process.wait()


def errors_in_points(truths, rows):
    def share(part):
        measured = sum(row["parts"][part] for row in rows) / sum(row["latency_seconds"] for row in rows)
        return measured - sum(truth[part] for truth in truths) / sum(truth["latency"] for truth in truths)

    return {part: 100 * share(part) for part in rows[0]["parts"]}


@pytest.mark.parametrize("load", ["busy thread", *heavy(["alone", "busy process"])])
def test_each_part_matches_the_servers_own_measurement(perflat, load):
    # Clients pause between requests, or the queue would dwarf the parts that are harder to measure.
    command = [sys.executable, SERVER, "--requests", 80, "--sleep", 12, "--think", 50]
    command += ["--busy-thread"] if load == "busy thread" else []
    with contextlib.ExitStack() as stack:
        if load == "busy process":
            cpu = min(os.sched_getaffinity(0))
            stack.enter_context(busy_process(cpu))
            command = ["taskset", "-c", cpu, *command]
        truths = perflat.record_timed(*command)
    rows = perflat.json("requests")["rows"]

    assert len(rows) == len(truths) == 80
    errors = errors_in_points(truths, rows)
    assert max(map(abs, errors.values())) < TOLERANCE_POINTS, errors


def test_the_tail_names_a_slow_path_that_2_percent_take(perflat):
    perflat.record_timed(sys.executable, SERVER, "--requests", 200, "--work", 0.5, "--sleep", 1, "--plant")
    (summary,) = perflat.json("requests")["names"]

    assert summary["tail"]["rows"][0]["function"] == "slow_path"


@pytest.mark.heavy
def test_the_fastapi_example_shows_its_cache_misses(perflat):
    perflat.run("record", "--", sys.executable, ROOT / "examples" / "fastapi_server.py", "--requests", 200)
    names = {summary["name"]: summary for summary in perflat.json("requests")["names"]}

    counts = {name: summary["statuses"]["ok"] for name, summary in names.items()}
    assert counts == {"POST /run/{model}": 200, "GET /info/{model}": 40}
    assert names["POST /run/{model}"]["tail"]["rows"][0]["function"] == "load_model"
    assert any("describe" in row["stack"] for row in names["GET /info/{model}"]["stacks"])
