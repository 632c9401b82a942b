"""A warning is given only where the result is likely off by more than its margin."""

import numpy as np
import pytest

from perflat.analysis.query.filters import during
from perflat.recording import tables
from perflat.recording.tables import InterpreterStatus, SampleFlag, Switch, TaskEvent
from tests.synthetic import MAIN, Synthetic

GEMM = "libblas.so!gemm"


def warned(run):
    return " ".join(run.profile().warnings)


def sampled(stack_at, is_late, length_ms=2000):
    run = Synthetic(length_ms)
    run.run(MAIN, 0, length_ms)
    for time in range(length_ms):
        late = bool(is_late(time))
        run.sample(MAIN, time + 0.5, stack_at(time, late), flags=SampleFlag.LATE * late, delay_us=900 * late)
    return run


@pytest.mark.parametrize("seed", range(3))
def test_late_reads_that_move_time_both_ways_are_harmless(seed):
    lines, lateness = np.random.default_rng(seed).random((2, 2000))
    assert warned(sampled(lambda time, _: [f"loop:{1 + (lines[time] < 0.5)}"], lambda time: lateness[time] < 0.3)) == ""


def test_a_phase_that_is_all_read_late_but_never_leaves_its_line_is_right():
    assert warned(sampled(lambda _, late: ["second" if late else "first"], lambda time: time >= 1000)) == ""


def test_late_reads_without_python_are_harmless():
    assert warned(sampled(lambda time, _: [f"app!step{time % 2}"], lambda time: time % 2)) == ""


def test_late_reads_that_put_a_kernel_under_the_next_line_are_named():
    run = sampled(lambda _, late: ["after:9" if late else "multiply:5", GEMM], lambda time: time % 5 == 0)
    assert "read late, so app.py:9 may have about 19 points too many. " in warned(run)


def test_reads_that_always_find_the_thread_asleep_are_named():
    run = Synthetic(600)
    for start in range(0, 600, 2):
        run.run(MAIN, start, start + 1)
        run.sample(MAIN, start + 0.5, ["nap:3"], flags=SampleFlag.LATE, delay_us=700)
    assert "read late, so app.py:3" in warned(run)


def preempted(thread_count, lost_ms):
    run = Synthetic(1000, period_ms=50)
    for number in range(thread_count):
        tid, time = run.thread(MAIN + number) if number else MAIN, 25 + number * 5
        run.run(tid, 0, time, ["app!work"], number, then=Switch.OUT_PREEMPTED)
        run.run(tid, time + lost_ms, 1000, ["app!work"], number)
    return run


def test_many_threads_that_each_lose_little_lose_little():
    run = preempted(128, 2)  # One of them lacks a CPU for a quarter of the time.
    assert "lacked" not in warned(run)
    assert "cost 30% of the wall clock" in warned(preempted(128, 300))


@pytest.mark.parametrize("stack", [["libgomp.so!wait*"], ["heartbeat"]])
def test_a_thread_that_holds_nothing_up_is_no_shortage(stack):
    run = Synthetic(1000)
    run.run(MAIN, 0, 1000, ["work"])
    run.run(run.thread(101), 0, 5, stack, 1, then=Switch.OUT_PREEMPTED)
    assert warned(run) == ""


def with_a_gap(gap_ms, **meta):
    run = Synthetic(2000, **meta)
    run.run(MAIN, 0, 1000, ["work"])
    run.run(MAIN, 1000, 1000 + gap_ms)
    run.run(MAIN, 1000 + gap_ms, 2000, ["work"])
    return run


def test_lost_samples_matter_by_their_share():
    assert warned(with_a_gap(5, lost_samples=5)) == ""
    profile = with_a_gap(400, lost_samples=400).profile()
    assert "dropped records, so 20% of the wall clock is estimated. Raise `ulimit -l`" in profile.warnings[0]
    assert during(profile, "0,0.9").warnings == []


def test_a_missing_end_is_no_fault_of_an_earlier_range():
    profile = with_a_gap(1, complete=False).profile()
    assert during(profile, "1,").warnings == profile.warnings != []
    assert during(profile, "0,1").warnings == []


def test_an_unreadable_interpreter_matters_by_its_share():
    run = Synthetic(1000)
    run.run(MAIN, 0, 990, ["work"])
    run.run(run.thread(200, 990, pid=200), 990, 1000, ["python2.7!eval"])
    run.add(tables.INTERPRETERS, pid=200, version=0x02070000, status=InterpreterStatus.UNKNOWN_VERSION)
    assert warned(run) == ""
    assert "Python 2.7 is unknown" in during(run.profile(), "0.9,").warnings[0]


@pytest.mark.parametrize("denied_pid", [MAIN, 200])
@pytest.mark.parametrize(("exec_ms", "is_notable"), [(6, False), (500, True)])
def test_an_unreadable_interpreter_is_no_fault_of_the_program_that_it_starts(denied_pid, exec_ms, is_notable):
    run = Synthetic(1000)
    run.run(MAIN, 0, 5, ["python3!eval"])
    run.run(run.thread(200, 5, pid=200), 5, exec_ms, ["python3!eval"])
    run.task(200, exec_ms, TaskEvent.EXEC, "make")
    run.run(200, exec_ms, 1000, ["make!main"])
    run.add(tables.INTERPRETERS, pid=denied_pid, status=InterpreterStatus.MEMORY_DENIED)
    run.add(tables.INTERPRETERS, pid=200, status=InterpreterStatus.REPLACED)
    assert ("memory could not be read" in warned(run)) == is_notable
