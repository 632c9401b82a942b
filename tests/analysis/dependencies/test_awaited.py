"""Awaited work stands beneath the line that waits for it, and other work does not."""

import pytest

from perflat.analysis.query.regions import narrow_to_region
from perflat.recording.tables import Reason, Switch
from tests.analysis.dependencies.scenes import WORKER, Scene, critical, starved
from tests.analysis.model.rows import exactly, milliseconds, stacks
from tests.synthetic import MAIN

IN_WORKER = "Thread._bootstrap;_worker"


def inclusive(profile, field="latency_seconds"):
    return milliseconds(profile, "function", field, children=True)


def test_work_is_beneath_a_line_only_while_that_waits():
    assert stacks(starved().profile()) == exactly(
        {"loop;get;[wait: pipe];produce;load": 92, "produce;load": 54, "loop;train": 66}
    )


def test_all_workers_of_a_map_are_beneath_it_and_a_bystander_is_not():
    run = Scene(101)
    for number in range(3):
        tid = run.thread(101 + number)
        run.work(tid, 0, 80 + 10 * number, *WORKER, "job")
        run.blocked(tid, 100.5, WORKER, Reason.LOCK)
    run.work(run.thread(110), 0, 101, "monitor")
    run.wait(MAIN, 0, 100, "map", waker=103)
    run.work(MAIN, 100, 101, "report")
    cpu = inclusive(run.profile(), "cpu_seconds")
    assert [cpu["map"], cpu["monitor"]] == exactly([270, 101])


def test_threads_that_are_joined_in_turn_are_all_awaited():
    run = Scene(101)
    run.work(run.thread(101, 0, 60), 0, 60, "first")
    run.work(run.thread(102, 0, 100), 0, 100, "second")
    run.wait(MAIN, 0, 60, "both:1", waker=101)
    run.work(MAIN, 60, 60.5, "both:2")
    run.wait(MAIN, 60.5, 100, "both:2", waker=102)
    run.work(MAIN, 100, 101, "report")
    assert inclusive(run.profile())["both"] == pytest.approx(100, abs=0.5)


def test_an_idle_worker_does_not_own_its_callers_work():
    run = Scene(100)
    run.blocked(MAIN, 1, ["serve"], Reason.SLEEP)
    worker, caller = run.thread(101), run.thread(102)
    run.work(caller, 0, 50, "handle", "prepare")
    run.wait(worker, 0, 50, *WORKER, waker=caller)
    run.work(worker, 50, 90, *WORKER, "job")
    run.wait(caller, 50, 90, "handle", "result", waker=worker)
    run.work(caller, 90, 100, "handle", "reply")
    assert stacks(run.profile()) == exactly(
        {"handle;prepare": 50, f"handle;result;[wait: lock];{IN_WORKER};job": 40, "handle;reply": 10}
    )


def test_a_brief_wait_for_a_worker_leaves_its_earlier_work_with_a_long_one():
    run = Scene(100)
    run.blocked(MAIN, 1, ["serve"], Reason.SLEEP)
    worker, patient, hasty = run.thread(101), run.thread(102), run.thread(103, 79, 83)
    run.work(worker, 0, 99, *WORKER, "job")
    run.wait(patient, 0, 99, "long", waker=worker)
    run.work(patient, 99, 100, "reply")
    run.work(hasty, 79, 80, "ask")
    run.wait(hasty, 80, 82, "brief", waker=worker)
    run.work(hasty, 82, 83, "reply")
    cpu = inclusive(run.profile(), "cpu_seconds")
    assert [cpu["long"], cpu["brief"]] == exactly([97, 2])


def test_each_of_two_callers_gets_its_own_job_from_one_worker():
    run = Scene(100)
    run.blocked(MAIN, 1, ["serve"], Reason.SLEEP)
    worker = run.thread(101)
    run.work(worker, 0, 40, *WORKER, "small")
    run.work(worker, 40, 99, *WORKER, "large")
    for tid, name, end in ((102, "first", 40), (103, "second", 99)):
        run.wait(run.thread(tid), 0, end, name, waker=worker)
        run.work(tid, end, end + 1, "reply")
    cpu = inclusive(run.profile(), "cpu_seconds")
    assert [cpu["first"], cpu["second"]] == exactly([40, 59])


def test_a_chain_keeps_the_programs_lines_and_drops_the_relay():
    run = Scene(103)
    thread, relay, child = run.thread(101), run.thread(102), run.process(103)
    run.work(child, 0, 100, "crunch")
    run.wait(relay, 0, 100, *WORKER, waker=child, reason=Reason.PIPE)
    run.work(relay, 100, 101, *WORKER)
    run.wait(thread, 0, 101, "apply", waker=relay)
    run.work(thread, 101, 102, "apply")
    run.wait(MAIN, 0, 102, "join", waker=thread)
    run.work(MAIN, 102, 103, "report")
    assert stacks(run.profile())["join;[wait: lock];apply;[wait: lock];crunch"] == exactly(100)


def test_a_pools_callbacks_into_python_are_beneath_its_caller():
    run = Scene(101)
    pool = run.thread(101)
    run.wait(pool, 0, 5, "libdf.so!idle", waker=0)
    run.work(pool, 5, 25, "libdf.so!idle", "libdf.so!sort")
    run.work(pool, 25, 100, "udf")
    run.wait(MAIN, 0, 100, "select", "libdf.so!latch", waker=pool)
    run.work(MAIN, 100, 101, "report")
    profile = run.profile()
    assert stacks(profile)["select;[pool thread];udf"] == exactly(75)
    assert critical(profile) == exactly({"select": 25, "udf": 75, "report": 1})


@pytest.mark.parametrize("parked", [1, 200])
def test_a_thread_that_is_parked_in_another_library_gets_none_of_a_native_threads_work(parked):
    run = Scene(50)
    run.blocked(MAIN, 1, ["pause"], Reason.SLEEP)
    for number in range(parked):
        run.blocked(run.thread(102 + number), 1, ["listen", "libzmq.so!recv"], Reason.LOCK)
    run.work(run.thread(101), 0, 50, "libcodec.so!encode")
    assert stacks(run.profile()) == exactly({"encode": 50})


def test_work_that_was_dispatched_earlier_stands_beneath_the_line_that_waits_for_it():
    run = Scene(101)
    pool = run.thread(101, 5)
    run.work(MAIN, 0, 5, "forward")
    run.work(MAIN, 5, 60, "make_batch", holds_gil=True)
    run.work(pool, 5, 100, "libxla.so!dot")
    run.wait(MAIN, 60, 100, "log_metrics", "libxla.so!await", waker=pool)
    run.work(MAIN, 100, 101, "report")
    profile = run.profile()
    found = stacks(profile)
    assert found["log_metrics;[dispatched earlier];[pool thread];dot"] == exactly(27.5)
    assert found["log_metrics;[pool thread];dot"] == exactly(40)
    assert critical(profile) == exactly({"forward": 5, "log_metrics": 95, "report": 1})


def test_a_region_keeps_its_time_and_has_a_path_of_its_own():
    run = starved()
    run.region("epoch", 0, 212)
    for ready in range(20, 201, 20):
        run.region("step", ready, ready + 12)
    profile = run.profile()
    epoch, step = (narrow_to_region(profile, name) for name in ("epoch", "step"))
    assert epoch.wall_seconds * 1e3 == exactly(212)
    assert critical(epoch) == exactly({"load": 200, "train": 12})
    assert milliseconds(epoch, "function") == exactly({"load": 92, "train": 66})
    assert critical(step) == exactly({"train": 120})


def test_a_pool_that_mostly_lacks_a_cpu_still_serves_its_caller():
    run = Scene(101)
    pool = run.thread(101)
    run.run(pool, 0, 10, ["libdf.so!sort"], 1, then=Switch.OUT_PREEMPTED)
    run.work(pool, 90, 100, "libdf.so!sort")
    run.wait(MAIN, 0, 100, "select", "libdf.so!latch", waker=pool)
    run.work(MAIN, 100, 101, "report")
    assert critical(run.profile(), "function,kind") == exactly(
        {"select,native": 20, "select,runnable": 80, "report,python": 1}
    )
