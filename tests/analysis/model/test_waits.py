"""Rule 4: who gets the instants in which nothing useful runs."""

import pytest

from perflat.analysis.advice.findings import findings
from perflat.analysis.query.thread_times import STATE_COLUMNS, thread_rows
from perflat.recording import tables
from perflat.recording.tables import Reason, Source, Switch
from tests.analysis.model.rows import exactly, milliseconds, stacks
from tests.synthetic import MAIN, Synthetic, ns

BARRIER = ["forward", "libgomp.so!barrier*"]


def sleeper():
    run = Synthetic(100)
    run.run(MAIN, 0, 20, ["compute"])
    run.blocked(MAIN, 22, ["back_off"])
    return run


def test_a_sleep_is_under_the_line_that_slept():
    assert stacks(sleeper().profile()) == exactly({"compute": 20, "back_off;[wait: sleep]": 80})
    assert milliseconds(sleeper().profile(), "kind,reason") == exactly({"python,": 20, "wait,sleep": 80})


def test_a_parked_thread_changes_nothing():
    run = sleeper()
    run.blocked(run.thread(101), 1, ["parked"], Reason.LOCK)
    assert stacks(run.profile()) == exactly(stacks(sleeper().profile()))


@pytest.mark.parametrize("reason", [Reason.SLEEP, Reason.LOCK])
def test_a_heartbeat_gets_only_the_time_that_it_runs(reason):
    run = Synthetic(101)
    run.blocked(MAIN, 1, ["wait_with_timeout"], reason)
    run.run(MAIN, 100, 101, ["carry_on"])
    run.thread(101)
    for beat in range(5, 101, 5):
        run.blocked(101, beat - 2, ["heartbeat"])
        run.run(101, beat - 0.1, beat - 0.05, cpu=1)
    run.blocked(101, 100.5, ["heartbeat"])
    assert milliseconds(run.profile(), "function", children=True)["heartbeat"] == exactly(1)


@pytest.mark.parametrize("subject", [200, 0])
def test_a_child_goes_beneath_the_parent_that_waits_for_it(subject):
    run = Synthetic(100)
    run.blocked(MAIN, 1, ["call_tool"], Reason.CHILD, subject)
    run.run(run.thread(200, 10, 90, pid=200, name="sleep"), 10, 11, ["sleep!main"])
    run.blocked(200, 12, ["sleep!main"])
    profile = run.profile()
    assert stacks(profile) == exactly(
        {
            "call_tool;[wait: child]": 20,
            "call_tool;[wait: child];main": 1,
            "call_tool;[wait: child];main;[wait: child]": 79,
        }
    )
    assert milliseconds(profile, "function,reason")["call_tool,child"] == exactly(99)


def test_python_behind_a_shell_keeps_its_own_reason():
    run = Synthetic(100)
    run.blocked(MAIN, 1, ["sh!waitproc"], Reason.CHILD)
    run.blocked(run.thread(200, 0, 100, pid=200), 2, ["query"], Reason.SOCKET)
    assert milliseconds(run.profile(), "function,reason,pid") == exactly({"query,socket,200": 100})


def test_a_joined_thread_is_found_by_its_ending():
    run = Synthetic(52)
    run.blocked(MAIN, 1, ["join"], Reason.LOCK)
    run.blocked(run.thread(101, 0, 51), 1, ["download"], Reason.SOCKET)
    run.run(101, 50, 51, ["download"], cpu=1)
    run.run(MAIN, 51, 52, ["join"])
    assert stacks(run.profile())["join;[wait: lock];download;[wait: socket]"] == exactly(50)


def test_an_await_chain_replaces_the_event_loop():
    run = Synthetic(50)
    run.blocked(MAIN, 1, ["run", "select"], Reason.SOCKET)
    run.sample(MAIN, 1, ["run", "fetch", "sleep"], Source.AWAITING, reason=Reason.SLEEP)
    assert stacks(run.profile()) == exactly({"run;fetch;sleep;[wait: sleep]": 50})


def test_short_blocks_borrow_from_short_ones_that_were_read():
    run = Synthetic(200)
    run.blocked(MAIN, 5, ["long_sleep"])
    for start in range(100, 200, 2):
        run.run(MAIN, start, start + 1, ["compute"])
    run.blocked(MAIN, 191.5, ["receive"], Reason.SOCKET)
    assert milliseconds(run.profile(), "function") == exactly({"long_sleep": 100, "compute": 50, "receive": 50})


def test_a_phase_whose_blocks_were_all_missed_keeps_them():
    run = Synthetic(200)
    for start in range(0, 60, 2):
        run.run(MAIN, start, start + 1, ["load"])
    for start in range(70, 200, 2):
        run.run(MAIN, start, start + 1, ["serve", "compute"])
    run.run(MAIN, 60, 70, ["load"])
    run.blocked(MAIN, 191.5, ["serve", "receive"], Reason.SOCKET)
    found = milliseconds(run.profile(), "function")
    assert found == pytest.approx({"load": 70, "compute": 65, "receive": 65}, abs=4)


def test_a_caller_that_spins_alone_waits():
    run = Synthetic(50)
    run.run(MAIN, 0, 50, ["to_host", "libcuda.so!poll*"])
    profile = run.profile()
    assert milliseconds(profile, "function,kind,reason") == exactly({"to_host,wait,gpu": 50})
    assert milliseconds(profile, "function,kind", "cpu_seconds") == exactly({"to_host,spin": 50})


def test_a_caller_that_spins_for_a_worker_without_a_cpu_is_runnable():
    run = Synthetic(100, usable_cpus=2)
    run.run(MAIN, 0, 40, ["forward", "libgomp.so!gemm"])
    run.run(MAIN, 40, 100, BARRIER)
    run.run(run.thread(101), 0, 40, ["libgomp.so!gemm"], 1, caller=["forward"], then=Switch.OUT_PREEMPTED)
    profile = run.profile()
    assert milliseconds(profile, "function,kind") == exactly({"forward,native": 40, "forward,runnable": 60})
    assert "other load" in findings(profile)[0]
    assert any("other load" in warning for warning in profile.warnings)


def taking_turns(**meta):
    run = Synthetic(40, **meta)
    for turn in range(20):
        tid = MAIN + turn % 4
        if 0 < turn < 4:
            run.thread(tid)
        run.run(tid, turn * 2, turn * 2 + 2, ["app!work"], then=Switch.OUT_PREEMPTED)
    return run.profile()


def test_the_warning_tells_too_many_threads_from_a_quota():
    assert "more busy threads than the 1 CPU " in taking_turns().warnings[0]
    assert "other load" in taking_turns(usable_cpus=2, host_busy_seconds=0.08).warnings[0]
    assert "quota of 0.5 CPUs" in taking_turns(cpu_quota=0.5, throttled_seconds=0.02).warnings[0]


@pytest.mark.parametrize(("host_busy_seconds", "cause"), [(0.105, "on a quiet machine."), (0.16, "other load")])
def test_other_load_is_blamed_only_if_the_host_had_some(host_busy_seconds, cause):
    run = Synthetic(100, usable_cpus=2, host_busy_seconds=host_busy_seconds, helper_cpu_ns=25_000_000)
    run.run(MAIN, 0, 40, ["work"], then=Switch.OUT_PREEMPTED)
    run.run(MAIN, 60, 100, ["work"], cpu=1)
    (warning,) = run.profile().warnings
    assert cause in warning and ("other load" in warning) == (cause == "other load")


def test_queueing_after_a_wake_up_is_runnable():
    run = Synthetic(30)
    run.run(MAIN, 0, 10, ["compute"])
    run.blocked(MAIN, 12, ["back_off"])
    run.run(MAIN, 20, 30, ["compute"])
    for time, queued_ms in ((5, 7), (25, 10)):
        run.add(tables.SCHEDSTATS, time_ns=ns(time), tid=MAIN, queued_ns=queued_ms * 1_000_000)
    assert milliseconds(run.profile(), "function,kind") == exactly(
        {"compute,python": 20, "back_off,wait": 7, "back_off,runnable": 3}
    )


@pytest.mark.parametrize(("escaped", "name"), [(0, "[process exit]"), (1, "[not recorded]")])
def test_the_time_after_the_last_exit(escaped, name):
    run = Synthetic(30, escaped_processes=escaped)
    run.run(MAIN, 0, 20, ["compute"])
    run.task(MAIN, 20, tables.TaskEvent.EXIT)
    assert stacks(run.profile()) == exactly({"compute": 20, name: 10})


def test_each_threads_states_add_up_and_show_imbalance():
    run = Synthetic(100)
    run.run(MAIN, 0, 30, ["forward", "libgomp.so!gemm"])
    run.run(MAIN, 30, 50, BARRIER)
    run.blocked(MAIN, 52, ["forward"], Reason.GIL)
    run.run(run.thread(101), 0, 50, ["libgomp.so!gemm"], 1, caller=["forward"], then=Switch.OUT_PREEMPTED)
    main, worker = thread_rows(run.profile())[[*STATE_COLUMNS, "imbalance_seconds"]].to_numpy() * 1e3
    assert main.tolist() == exactly([30, 20, 50, 0, 0, 20])
    assert worker.tolist() == exactly([50, 0, 0, 0, 50, 0])


def test_missed_blocks_borrow_from_blocks_of_their_own_length():
    run = Synthetic(160)
    for start in range(0, 160, 8):
        run.run(MAIN, start, start + 1, ["compute"])
        run.blocked(MAIN, start + 2, ["long"], Reason.GIL)
        run.run(MAIN, start + 6, start + 7, ["compute"])
    run.blocked(MAIN, 7.5, ["brief"])
    assert milliseconds(run.profile(), "function") == exactly({"compute": 40, "long": 100, "brief": 20})


def test_waiting_for_a_result_while_the_worker_is_preempted():
    run = Synthetic(100)
    run.blocked(MAIN, 1, ["result"], Reason.LOCK)
    run.run(run.thread(101), 0, 20, ["crunch"], then=Switch.OUT_PREEMPTED)
    run.run(101, 70, 80, ["crunch"])
    run.run(MAIN, 80, 100, ["carry_on"])
    assert stacks(run.profile()) == exactly(
        {"result;[wait: lock];crunch": 30, "result;[wait: lock];crunch;[runnable]": 50, "carry_on": 20}
    )
