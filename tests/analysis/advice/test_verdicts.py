"""Findings on programs whose work overlaps. Times are in milliseconds."""

import pytest

from perflat.analysis.advice.findings import findings
from perflat.analysis.advice.path_trust import PathTrust
from perflat.analysis.query.event_loops import blocked_loops
from perflat.analysis.query.regions import narrow_to_region
from perflat.analysis.query.rows import Measure
from perflat.recording.tables import Reason, Source
from tests.analysis.dependencies.scenes import WORKER, Scene
from tests.analysis.overlapping import GET, LIB, bystander, prefetched, starved
from tests.synthetic import MAIN, Synthetic

ACCEPT = f"{LIB}/socket.py|socket.accept"
ASYNCIO = [f"{LIB}/asyncio/base_events.py|BaseEventLoop.run_forever"]
UVLOOP = [f"{LIB}/asyncio/runners.py|Runner.run", "uvloop/loop.so!uv_run"]
TRIO = [f"{LIB}/site-packages/trio/_core/_run.py|run"]
# What stands above a task's step, and the stack of the idle loop.
LOOPS = {
    "asyncio": ([*ASYNCIO, f"{LIB}/asyncio/events.py|Handle._run"], [*ASYNCIO, f"{LIB}/selectors.py|select"]),
    "uvloop": (UVLOOP, [*UVLOOP, "libc.so.6!epoll_pwait"]),
    "trio": (TRIO, [*TRIO, f"{LIB}/site-packages/trio/_core/_io_epoll.py|get_events"]),
    "gevent": ([], [f"{LIB}/site-packages/gevent/hub.py|Hub.run"]),
}


def test_a_starved_loop_is_input_bound():
    first, harmless = findings(starved().profile())
    assert first == (
        "Input-bound: the loop in loop (app.py:5) waits for load (app.py:2), in a worker process, for 42% of its time. "
        "Speeding that up saves at most 41% of the wall clock."
    )
    assert harmless == "train (app.py:3), in the main thread, uses 37% of the CPU and delays nothing."


def test_a_region_has_the_verdict_of_its_own_calls():
    run = starved()
    run.region("epoch", 32, 192)
    assert (
        "waits for load (app.py:2), in a worker process, for 43%"
        in findings(narrow_to_region(run.profile(), "epoch"))[0]
    )


def test_a_loader_that_is_ahead_gets_no_advice():
    advice, harmless = findings(prefetched().profile())
    assert advice.startswith("Serial Python is 100% of the critical path") and "is in train (app.py:3)" in advice
    assert harmless.startswith("Compute-bound:") and "load (app.py:2), in a worker process, uses 38%" in harmless


def test_a_region_whose_loader_is_ahead_is_compute_bound():
    run = Scene(212)
    loader = run.process(101)
    run.wait(MAIN, 0, 12, "loop:5", GET, waker=loader, reason=Reason.PIPE)
    run.work(MAIN, 12, 212, "loop:6", "train:3")
    for start in range(0, 200, 20):
        run.work(loader, start, start + 12, "produce", "load:2")
        run.wait(loader, start + 12, start + 20, "produce", "receive", waker=MAIN)
    run.region("epoch", 0, 212)
    assert findings(narrow_to_region(run.profile(), "epoch"))[-1].startswith(
        "Compute-bound: the loop waits for its input for only 6% of its time. load (app.py:2), in a worker process,"
    )


@pytest.mark.parametrize("reason", [Reason.SLEEP, Reason.GPU])
def test_a_loop_that_waits_for_a_device_is_not_parked(reason):
    profile = prefetched(train_waits_for=reason).profile()
    assert PathTrust(profile).measure == Measure.CRITICAL
    advice, harmless = findings(profile)
    assert "is in train" in advice and harmless.startswith("load (app.py:2)") and "delays nothing" in harmless


def test_a_helper_that_a_bystander_shares_is_not_named():
    assert findings(bystander().profile()) == [
        "Serial Python is 67% of the critical path but 40% of the CPU. It is in train (app.py:3).",
        "Sleeping is 33% of the critical path. It is in main (app.py:1).",
        "load (app.py:2), in a worker process, uses 60% of the CPU and delays nothing.",
    ]


def test_workers_with_one_job_are_all_on_the_path():
    run = Scene(200)
    for tid in range(101, 117):
        run.work(run.process(tid, 0, 200), 0, 199 + (tid == 116), *WORKER, "job")
    run.wait(MAIN, 0, 200, "main", waker=116)
    (found,) = findings(run.profile())
    assert found.startswith("Work that already runs on several cores is 100% of the wall clock")


def server(waits, reason, stack):
    run = Scene(300)
    worker = run.thread(101)
    for start in range(0, 300, 30):
        run.wait(worker, start, start + 10, *WORKER, "receive", reason=Reason.SOCKET)
        run.work(worker, start + 10, start + 30, *WORKER, "handle")
    for start, end in waits:
        run.wait(MAIN, start, end, *stack, reason=reason)
        if end < 300:
            run.work(MAIN, end, end + 300 / len(waits) - (end - start), "main", "dispatch")
    return run


@pytest.mark.parametrize(
    ("waits", "reason", "stack"),
    [
        pytest.param([(0, 299)], Reason.SLEEP, ["main"], id="parked"),
        pytest.param([(n, n + 49.5) for n in range(0, 300, 50)], Reason.SLEEP, ["main"], id="dozing"),
        pytest.param([(0, 300)], Reason.LOCK, ["main", f"{LIB}/threading.py|Thread.join"], id="cut off in a join"),
        pytest.param(
            [(n, n + 22) for n in range(0, 300, 30)], Reason.SOCKET, ["main", ACCEPT], id="accepts"
        ),
    ],
)  # fmt: skip
def test_a_servers_work_is_never_said_to_delay_nothing(waits, reason, stack):
    profile = server(waits, reason, stack).profile()
    trust, found = PathTrust(profile), findings(profile)
    assert trust.measure == Measure.LATENCY
    assert "waits in main (app.py:1)" in trust.warnings()[0] and "Go by latency" in trust.warnings()[0]
    assert "is in handle" in found[0]
    assert not any("delays nothing" in text or "main (" in text for text in found)


def test_a_path_that_ends_in_doubtful_waits_says_so():
    run = Synthetic(300)
    run.run(run.thread(101), 0, 300, [*WORKER, "load"], cpu=1)
    run.run(run.thread(102), 0, 300, ["monitor"], cpu=2)
    run.run(MAIN, 0, 100, ["main", "train"])
    run.blocked(MAIN, 150, ["main", "get"], Reason.PIPE)
    run.run(MAIN, 160, 300, ["main", "train"])
    profile = run.profile()
    assert PathTrust(profile).warnings()[0].startswith("For 20% of the critical path it is not known who ended a wait")
    assert not any("delays nothing" in text for text in findings(profile))


def test_the_holder_of_the_gil_is_named_and_is_not_harmless():
    run = Scene(300)
    holder = run.thread(101)
    for start in range(0, 300, 10):
        run.wait(MAIN, start, start + 6, "contended", "digest", waker=holder, reason=Reason.GIL)
        run.work(MAIN, start + 6, start + 10, "contended" if start else "alone", "digest", "libcrypto.so!md5")
    run.work(holder, 0, 300, *WORKER, "background", holds_gil=True)
    found = findings(run.profile())
    assert found[0].startswith(
        "digest (app.py:1) as called by contended waits for the GIL, which background (app.py:1) holds. "
        "Processes or a free-threaded build would save at most the waits for it, which are 60% of the wall clock."
    )
    assert not any("delays nothing" in text for text in found)


@pytest.mark.parametrize(("work_ms", "may_gain"), [(15, True), (1, False)])
def test_processes_are_advised_only_where_the_waiting_thread_has_python_to_run(work_ms, may_gain):
    run = Scene(300)
    first, second = run.thread(101), run.thread(102)
    run.wait(MAIN, 0, 300, "serve", ACCEPT, reason=Reason.SOCKET)
    for start in range(0, 300, 30):
        turn, end = start + work_ms, start + 30
        run.work(second, start, turn, *WORKER, "send", holds_gil=True)
        run.wait(first, start, turn, *WORKER, "compute", waker=second, reason=Reason.GIL)
        run.work(first, turn, end, *WORKER, "compute", holds_gil=True)
        run.wait(second, turn, end, *WORKER, "send", waker=first, reason=Reason.GIL)
    assert any("threads wait for the GIL" in text for text in findings(run.profile())) == may_gain


def test_a_pools_callbacks_take_turns():
    run, waiting = Scene(200), ["with_udf", "libpolars.so!collect"]
    for number, tid in enumerate((run.thread(101), run.thread(102))):
        run.work(tid, 0, 1, "libpolars.so!job")
        for turn, start in enumerate(range(1, 191, 10)):
            if turn % 2 == number:
                run.work(tid, start, start + 10, "libpolars.so!job", "slow_udf", holds_gil=True)
            else:
                run.wait(tid, start, start + 10, "libpolars.so!job", "slow_udf", waker=203 - tid, reason=Reason.GIL)
        run.wait(tid, 191, 200, "libpolars.so!park")
    run.wait(MAIN, 0, 191, *waiting, waker=101)
    run.work(MAIN, 191, 200, *waiting)
    first = findings(run.profile())[0]
    assert "slow_udf (app.py:1) runs on one thread at a time, under the GIL" in first
    assert "beneath with_udf (app.py:1)" in first


def test_a_line_that_only_waits_for_earlier_work():
    run = Scene(200)
    pool = run.thread(101)
    for start in range(0, 200, 50):
        run.work(MAIN, start, start + 20, "loop", "make_batch", holds_gil=True)
        run.wait(MAIN, start + 20, start + 49, "loop", "log_metrics", "libxla.so!await", waker=pool)
        run.work(MAIN, start + 49, start + 50, "loop", "forward", "libxla.so!dispatch")
        run.work(pool, start, start + 49, "libxla.so!dot")
        run.wait(pool, start + 49, start + 50, "libxla.so!park", waker=MAIN)
    assert findings(run.profile())[0].startswith(
        "log_metrics (app.py:1) only waits for work that was dispatched earlier"
    )


def event_loop(name, step_ms, blocks):
    """Of each 50 ms, a step takes `step_ms`, and the loop is idle for the rest."""
    above, idle = LOOPS[name]
    run = Synthetic(525)
    run.blocked(MAIN, 1, idle, Reason.SOCKET)
    for start in range(25, 525, 50):
        run.run(MAIN, start, start + 1, [*above, "predict"])
        if blocks:
            run.blocked(MAIN, start + 2, [*above, "predict", "audit_log"])
        else:
            run.run(MAIN, start + 1, start + step_ms - 1, [*above, "predict", "audit_log"])
        run.run(MAIN, start + step_ms - 1, start + step_ms, [*above, "predict"])
        run.blocked(MAIN, start + step_ms + 1, idle, Reason.SOCKET)
    return run


@pytest.mark.parametrize("name", LOOPS)
def test_a_blocked_event_loop(name):
    (loop,) = blocked_loops(event_loop(name, 42, blocks=True).profile())
    assert (loop.loop_seconds, loop.blocked_seconds) == pytest.approx((0.525, 0.4))
    first = findings(event_loop(name, 42, blocks=True).profile())[0]
    assert first.startswith("The event loop was blocked for 76% of its time, by a blocking call in audit_log")
    first = findings(event_loop(name, 42, blocks=False).profile())[0]
    assert first.startswith("The event loop was blocked for 80% of its time") and "long work in audit_log" in first
    assert blocked_loops(event_loop(name, 8, blocks=False).profile()) == []


def test_a_task_that_awaits_does_not_block_its_loop():
    run = event_loop("asyncio", 8, blocks=False)
    for start in range(25, 525, 50):
        run.sample(MAIN, start + 9, [*ASYNCIO, "predict"], Source.AWAITING, reason=Reason.SOCKET)
    assert blocked_loops(run.profile()) == []


def test_one_long_step_is_only_a_script_in_a_loop():
    run, cell = Synthetic(100), [*LOOPS["asyncio"][0], "cell"]
    run.run(MAIN, 0, 40, cell)
    run.blocked(MAIN, 50, cell)
    run.run(MAIN, 60, 100, cell)
    assert blocked_loops(run.profile()) == []
