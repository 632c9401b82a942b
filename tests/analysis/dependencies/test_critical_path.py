"""Which work holds the run up, exactly."""

import numpy as np
import pytest

from perflat.analysis.query.filters import during
from perflat.recording.tables import Reason, TaskEvent
from tests.analysis.dependencies.scenes import WORKER, Scene, critical, starved
from tests.analysis.model.rows import exactly, milliseconds
from tests.synthetic import MAIN


def test_a_slow_producer_has_all_of_the_time_and_not_only_the_waits():
    profile = starved().profile()
    assert critical(profile) == exactly({"load": 200, "train": 12})
    assert milliseconds(profile, "function") == exactly({"load": 146, "train": 66})


def test_a_producer_that_is_ahead_has_only_its_first_item():
    run = Scene(212)
    loader = run.process(101)
    run.work(loader, 0, 12, "load")
    run.wait(MAIN, 0, 12, "get", waker=loader, reason=Reason.PIPE)
    run.work(MAIN, 12, 212, "train")
    for taken in range(32, 200, 20):
        run.wait(loader, taken - 8 if taken > 32 else 12, taken, "put", waker=MAIN)
        run.work(loader, taken, taken + 12, "load")
    assert critical(run.profile()) == exactly({"load": 12, "train": 200})


def test_a_relay_passes_the_path_on():
    run = Scene(113)
    loader = run.process(101)
    feeder = run.thread(102, pid=101, parent=101)
    run.work(loader, 0, 113, "load")
    for ready in range(20, 101, 20):
        run.wait(feeder, ready - 19 if ready > 20 else 0, ready, *WORKER, waker=loader)
        run.work(feeder, ready, ready + 1, *WORKER)
        run.wait(MAIN, ready - 7 if ready > 20 else 0, ready + 1, "get", waker=feeder, reason=Reason.PIPE)
        run.work(MAIN, ready + 1, ready + 13, "train")
    assert critical(run.profile()) == exactly({"load": 100, "_worker": 1, "train": 12})


@pytest.mark.parametrize("reason", [Reason.LOCK, Reason.CHILD])
def test_a_moment_of_waiting_does_not_put_a_bystander_on_the_path(reason):
    run = Scene(1000)
    other = run.process(101, 0, 992)
    run.work(other, 0, 992, "load")
    run.work(MAIN, 0, 600, "train")
    run.sleep(MAIN, 600, 900, "back_off")
    run.work(MAIN, 900, 990, "train")
    run.wait(MAIN, 990, 992, "join", waker=other, reason=reason)
    run.work(MAIN, 992, 1000, "train")
    assert critical(run.profile()) == exactly({"train": 698, "back_off": 300, "load": 2})


def test_waits_for_one_thread_do_not_vouch_for_another():
    run = Scene(503)
    worker, monitor = run.thread(101, 0, 500), run.thread(102, 0, 502)
    run.work(worker, 0, 500, "crunch")
    run.work(monitor, 0, 502, "monitor")
    run.wait(MAIN, 0, 500, "main:1", waker=worker)
    run.work(MAIN, 500, 501, "stop")
    run.wait(MAIN, 501, 502, "main:2", waker=monitor)
    run.work(MAIN, 502, 503, "stop")
    assert critical(run.profile()) == exactly({"crunch": 500, "monitor": 1, "stop": 2})


def test_a_thread_is_followed_back_to_its_creator():
    run = Scene(100)
    run.work(MAIN, 0, 30, "prepare")
    run.work(MAIN, 30, 60, "own_share")
    worker = run.thread(101, 30, 90)
    run.work(worker, 30, 50, "crunch")
    run.sleep(worker, 50, 80, "device")
    run.work(worker, 80, 90, "crunch")
    run.wait(MAIN, 60, 90, "join", waker=worker)
    run.work(MAIN, 90, 100, "report")
    assert critical(run.profile()) == exactly({"prepare": 30, "crunch": 30, "device": 30, "report": 10})


def test_a_convoy_is_held_up_by_what_runs_under_the_lock():
    run = Scene(201)
    tids = [run.thread(101 + number) for number in range(4)]
    for turn in range(20):
        tid, start = tids[turn % 4], 10 * turn
        if turn:
            run.wait(tid, max(start - 27, 0), start, "job", "acquire", waker=tids[(turn - 1) % 4])
        run.work(tid, start, start + 10, "job", "inside")
        if turn < 19:
            run.work(tid, start + 10, start + 13, "job", "outside")
    run.wait(MAIN, 0, 200, "join", waker=tids[3])
    run.work(MAIN, 200, 201, "report")
    assert critical(run.profile()) == exactly({"inside": 200, "report": 1})


def test_a_loop_that_sleeps_until_a_child_ends_waits_for_that_child():
    run = Scene(104)
    run.work(run.process(101, 0, 95), 0, 95, "crunch")
    for start in range(0, 100, 20):
        run.sleep(MAIN, start, start + 19, "monitor")
        run.work(MAIN, start + 19, start + 20, "monitor")
    run.work(MAIN, 100, 104, "report")
    assert critical(run.profile()) == exactly({"crunch": 95, "monitor": 5, "report": 4})


def test_a_loop_that_only_passes_time_waits_for_nobody():
    run = Scene(104)
    run.work(run.process(101), 0, 104, "crunch")
    for start in range(0, 100, 20):
        run.sleep(MAIN, start, start + 19, "pause")
        run.work(MAIN, start + 19, start + 20, "pause")
    run.work(MAIN, 100, 104, "report")
    assert critical(run.profile()) == exactly({"pause": 100, "report": 4})


def beside_a_holder(holds_until):
    run = Scene(200)
    other = run.thread(101, 0, holds_until if holds_until < 200 else None)
    for start in range(0, 100, 10):
        run.work(other, start, start + 5, "background", holds_gil=True)
        run.wait(MAIN, start, start + 5, "contended", waker=other, reason=Reason.GIL)
        run.work(MAIN, start + 5, start + 10, "contended", holds_gil=True)
        if start + 5 < holds_until:
            run.wait(other, start + 5, start + 10, "background", waker=MAIN, reason=Reason.GIL)
    run.work(MAIN, 100, 200, "afterwards")
    if holds_until > 100:
        run.work(other, 100, holds_until, "background")
    return run.profile()


def test_a_holder_of_the_gil_that_outlasts_the_waiter_could_not_help_by_being_faster():
    profile = beside_a_holder(200)
    assert critical(profile, "function,kind") == exactly(
        {"contended,python": 50, "contended,gil": 50, "afterwards,python": 100}
    )
    assert milliseconds(profile, "function", children=True)["contended"] == exactly(100)


def test_a_holder_of_the_gil_that_ends_first_delays_the_waiter_by_its_own_work():
    assert critical(beside_a_holder(95)) == exactly({"contended": 50, "background": 50, "afterwards": 100})


def test_a_workers_wait_of_unknown_cause_is_not_blamed_on_the_worker():
    run = Scene(101)
    worker = run.thread(101)
    run.work(MAIN, 0, 50, "prepare")
    run.blocked(worker, 10, WORKER, Reason.LOCK)
    run.work(worker, 55, 100, *WORKER, "job")
    run.wait(MAIN, 50, 100, "result", waker=worker)
    run.work(MAIN, 100, 101, "report")
    assert critical(run.profile()) == exactly({"prepare": 50, "result": 5, "job": 45, "report": 1})


def test_a_pool_shares_its_callers_time_and_a_bystander_takes_none_of_it():
    run = Scene(100)
    run.work(run.process(103), 0, 100, "load")
    run.work(MAIN, 0, 60, "preprocess")
    run.work(MAIN, 60, 100, "forward", "libblas.so!pack")
    run.run(run.thread(101), 60, 100, ["libblas.so!gemm"], 1, caller=["forward"])
    assert critical(run.profile(), "symbol") == exactly({"preprocess": 60, "pack": 20, "gemm": 20})


def test_threads_that_outlive_the_main_one_hold_the_run_up():
    run = Scene(100)
    run.work(MAIN, 0, 20, "start")
    run.task(MAIN, 20, TaskEvent.EXIT)
    run.work(run.thread(101, 10, 100), 10, 100, "serve")
    assert critical(run.profile()) == exactly({"start": 10, "serve": 90})


@pytest.mark.parametrize("start_ms", np.arange(0.3, 210, 17.1))
def test_a_range_has_as_much_critical_time_as_it_is_long(start_ms):
    part = during(starved().profile(), f"{start_ms}ms,{start_ms + 1}ms")
    assert sum(critical(part).values()) == exactly(1)


def test_a_worker_that_can_hand_over_only_between_jobs_holds_the_loop_up():
    """As in a DataLoader: the main process asks a thread of the worker for the batch, and that needs the GIL."""
    run = Scene(530)
    worker = run.process(101)
    server = run.thread(102, pid=101, parent=101)
    for start in range(0, 530, 53):
        run.work(worker, start, start + 50, *WORKER, "augment", holds_gil=True)
        run.work(MAIN, start, start + 30, "train")
        run.wait(server, max(start - 1, 0), start + 30, "serve", waker=MAIN, reason=Reason.SOCKET)
        run.work(server, start + 30, start + 31, "serve")
        run.wait(server, start + 31, start + 50, "serve:2", waker=worker, reason=Reason.GIL)
        run.work(server, start + 50, start + 52, "serve", holds_gil=True)
        run.wait(MAIN, start + 30, start + 52, "get", waker=server, reason=Reason.SOCKET)
        run.work(MAIN, start + 52, start + 53, "get")
        run.wait(worker, start + 50, start + 53, *WORKER, waker=MAIN, reason=Reason.PIPE)
    # Nobody is seen to give the worker its first job.
    assert critical(run.profile()) == exactly({"augment": 450, "train": 30, "serve": 40, "get": 10})


def test_a_worker_that_never_rests_holds_up_the_helper_that_hands_its_results_over():
    run = Scene(501)
    worker = run.process(101)
    server, feeder = (run.thread(tid, pid=101, parent=101) for tid in (102, 103))
    run.wait(worker, 0, 2, *WORKER, waker=MAIN, reason=Reason.PIPE)
    for start in range(0, 500, 50):
        run.work(MAIN, start, start + 30, "train")
        run.wait(MAIN, start + 30, start + 50, "get", waker=server, reason=Reason.SOCKET)
        run.wait(server, start, start + 30, *WORKER, waker=MAIN, reason=Reason.SOCKET)
        run.work(server, start + 30, start + 30.2, *WORKER, holds_gil=True)
        run.wait(server, start + 30.2, start + 49.8, *WORKER, waker=worker, reason=Reason.GIL)
        run.work(server, start + 49.8, start + 50, *WORKER)
        run.work(worker, max(start, 2), start + 30, *WORKER, "augment", holds_gil=True)
        run.wait(worker, start + 30, start + 30.1, *WORKER, "augment", waker=server, reason=Reason.GIL)
        run.work(worker, start + 30.1, start + 50, *WORKER, "augment", holds_gil=True)
        run.wait(feeder, start and start + 0.1, start + 50, *WORKER, "feed", waker=worker)
        run.work(feeder, start + 50, start + 50.1, *WORKER)
    run.work(MAIN, 500, 501, "train")
    found = critical(run.profile())
    assert found["augment"] > 480 and found["train"] < 5


def test_a_moment_of_waiting_for_the_waiter_does_not_hand_the_path_back():
    run = Scene(212)
    loader = run.process(101, 0, 200)
    for ready in range(20, 201, 20):
        run.work(loader, ready - 20, ready - 10, "load")
        run.wait(loader, ready - 10, ready - 9.9, "log", waker=MAIN)
        run.work(loader, ready - 9.9, ready, "load")
        run.wait(MAIN, ready - 8 if ready > 20 else 11, ready, "get", waker=loader, reason=Reason.PIPE)
        run.work(MAIN, ready, ready + 12, "train")
    run.work(MAIN, 0, 11, "train")
    assert critical(run.profile()) == exactly({"load": 199, "train": 13})


def test_a_producer_keeps_the_path_when_its_feeder_takes_the_gil_for_a_moment():
    run = Scene(118)
    loader = run.process(101)
    feeder = run.thread(102, pid=101, parent=101)
    run.work(loader, 0, 25, "load", holds_gil=True)
    for ready in range(20, 101, 20):
        run.wait(feeder, ready - 14 if ready > 20 else 0, ready, *WORKER, waker=loader)
        run.work(feeder, ready, ready + 0.1, *WORKER)
        run.wait(feeder, ready + 0.1, ready + 5, *WORKER, "send", waker=loader, reason=Reason.GIL)
        run.work(feeder, ready + 5, ready + 6, *WORKER, holds_gil=True)
        run.wait(loader, ready + 5, ready + 6, "load", waker=feeder, reason=Reason.GIL)
        run.work(loader, ready + 6, min(ready + 25, 118), "load", holds_gil=True)
        run.wait(MAIN, ready - 2 if ready > 20 else 0, ready + 6, "get", waker=feeder, reason=Reason.PIPE)
        run.work(MAIN, ready + 6, ready + 18, "train")
    assert critical(run.profile()) == exactly({"load": 96, "_worker": 5.1, "send": 4.9, "train": 12})
