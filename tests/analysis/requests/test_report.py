"""`perflat requests`, on recordings made by hand."""

import csv
import io

import pytest

from perflat.recording.request_events import Leaving, Outcome, Queue
from perflat.recording.tables import Reason, SampleFlag
from tests.analysis.requests.scenario import Scenario, explain
from tests.synthetic import MAIN


def serial_server(slow_stack):
    """100 requests of 4 ms, of which two go on for another 40."""
    run, now = Scenario(500), 0
    for index in range(100):
        request = run.begin(now)
        run.run(MAIN, now, now := now + 4, ["handle", "burn"])
        if index % 50 == 7:
            run.run(MAIN, now, now := now + 40, slow_stack)
        request.end(now)
    return run


@pytest.mark.parametrize(
    ("slow_stack", "named"),
    [
        (["handle", "slow_path"], "slow_path"),
        (["handle", "slow_path", "burn"], "slow_path"),
        (["handle", "slow_path", "/v/site-packages/numpy/linalg.py|svd", "liblapack.so!dgesdd"], "slow_path"),
        (["handle", "burn"], "burn"),
    ],
)
def test_the_tail_names_the_function_where_slow_requests_leave_the_usual_path(slow_stack, named):
    (summary,) = explain(serial_server(slow_stack))["names"]

    assert (summary["count"], summary["p50_seconds"], summary["p99_seconds"]) == (100, 0.004, 0.044)
    (row,) = summary["tail"]["rows"]
    assert (row["function"], row["part"]) == (named, "running")
    assert row["extra_seconds"] == pytest.approx(0.04)


def test_a_tail_of_victims_names_what_ran_instead():
    run = Scenario(1000)
    for index in range(20):
        start, delay = index * 50, 40 if index == 9 else 1
        run.run(MAIN, start, start + delay, ["tick", "reload"] if index == 9 else ["tick"])
        run.run(MAIN, start + delay, start + delay + 2, ["handle"])
        request = run.begin(start)
        ticket = request.post(start, Queue.LOOP)
        request.leave(start, Leaving.SUSPENDED, ["handle"])
        request.enter(start + delay, ticket)
        request.end(start + delay + 2)
    row = explain(run)["names"][0]["tail"]["rows"][0]

    assert row["stack"] == ["tick", "reload"]
    assert (row["part"], row["instead_seconds"]) == ("queued", pytest.approx(row["extra_seconds"]))


def test_a_queue_is_shared_among_what_kept_the_workers_busy():
    run = Scenario(100)
    first, second, stranger, client = map(run.thread, range(101, 105))
    run.run(stranger, 0, 100, ["not_in_the_pool"], cpu=3)
    run.run(first, 0, 60, ["train"], cpu=1)
    run.begin(0, "train", client).through_pool(0, first, 0, 60)
    run.blocked(second, 5, ["backup"], Reason.SLEEP)
    run.busy(second, 0, 40)
    run.run(second, 40, 50, ["job"], cpu=2)
    run.begin(0).through_pool(0, second, 40, 50)
    (summary,) = explain(run, "get")["names"]

    assert {(row["waited_for"], row["ran_for"], *row["stack"]): row["seconds"] for row in summary["instead"]} == {
        ("pool", "train", "train"): pytest.approx(0.02),
        ("pool", None, "backup", "[wait: sleep]"): pytest.approx(0.02),
    }


def test_a_queue_with_a_free_worker_shows_who_held_the_gil():
    run = Scenario(100)
    worker, holder = run.thread(101), run.thread(102)
    run.run(holder, 0, 5, ["main", "/lib/python3.12/asyncio/runners.py|run", "parse"], cpu=1)
    run.run(worker, 5, 10, ["job"], cpu=2)
    run.begin(0).through_pool(0, worker, 5, 10)
    (row,) = explain(run)["names"][0]["instead"]

    assert (row["waited_for"], row["stack"], row["seconds"]) == ("pool", ["parse"], pytest.approx(0.005))


def test_a_wait_for_the_gil_shows_who_held_it():
    run = Scenario(100)
    holder, native, other_process = run.thread(101), run.thread(102), run.thread(200, pid=200)
    run.blocked(MAIN, 5, ["handle"], Reason.GIL)
    run.run(holder, 0, 30, cpu=1)
    for time in range(30):
        run.sample(holder, time + 0.5, ["parse", "libjson.so!scan"], flags=SampleFlag.HOLDS_GIL, cpu=1)
    run.run(native, 0, 40, ["predict", "libblas.so!dgemm"], cpu=2)
    run.run(other_process, 0, 40, ["elsewhere"], cpu=3)
    run.begin(0).end(32)
    (summary,) = explain(run)["names"]

    assert [(row["waited_for"], row["stack"], row["seconds"]) for row in summary["instead"]] == [
        ("gil", ["parse", "scan"], pytest.approx(0.03)),
        ("gil", ["[nothing seen running]"], pytest.approx(0.002)),
    ]


def test_text_shows_names_then_the_tail_then_single_requests(perflat):
    serial_server(["handle", "slow_path"]).write(perflat.folder / "perflat.data")
    text = perflat.run("requests").stdout

    places = [text.index(word) for word in ("p99", "Average split", "Tail of get", "slow_path", "Slowest requests")]
    assert places == sorted(places)
    assert max(map(len, text.splitlines())) <= 80
    one = perflat.run("requests", "--request-id", 8).stdout
    assert "1 of 100" in one and "handle > slow_path" in one


def test_report_narrows_to_a_name_a_request_or_the_tail(perflat):
    serial_server(["handle", "slow_path"]).write(perflat.folder / "perflat.data")

    def latency(*flags):
        rows = perflat.json("report", "--sort", "function", *flags)["rows"]
        return {row["function"]: round(row["latency_seconds"], 6) for row in rows}

    assert latency("--request", "get") == {"burn": 0.4, "slow_path": 0.08}
    assert latency("--request-id", 1) == {"burn": 0.004}
    assert latency("--tail", 99) == {"burn": 0.008, "slow_path": 0.08}


def test_every_format_shows_how_a_request_ended_and_keeps_its_name_as_text(perflat):
    run = Scenario(100)
    run.begin(0, "=cmd()\x1b[2J").end(10, Outcome.RAISED, "KeyError")
    run.begin(10, "запрос").end(20, Outcome.CANCELLED)
    run.begin(20)
    run.write(perflat.folder / "perflat.data")
    rows = explain(run)["rows"]
    text = perflat.run("requests").stdout
    cells = list(csv.DictReader(io.StringIO(perflat.run("requests", "--format", "csv").stdout)))

    assert [(row["status"], row["error"]) for row in rows] == [
        ("raised", "KeyError"), ("cancelled", None), ("open", None),
    ]  # fmt: skip
    assert all(word in text for word in ("KeyError", "запрос (cancelled)", "get (open)"))
    assert "\x1b" not in text
    assert (cells[0]["name"], cells[2]["waiting_seconds"]) == ("'=cmd()\\x1b[2J", "0.08")


def test_a_recording_without_requests_says_how_to_mark_them(perflat):
    Scenario(100).write(perflat.folder / "perflat.data")

    assert explain(Scenario(100))["rows"] == []
    assert "perflat.request(" in perflat.run("requests").stdout
    assert "holds no requests" in perflat.refusal("report", "--request", "get")
    assert "--tail" in perflat.refusal("requests", "--tail", "nan")
