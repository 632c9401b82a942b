"""The timeline of the timer backend: samples on a grid of 4 ms, CPU clocks, and scans for the waits."""

import numpy as np
import pytest

from perflat.analysis.advice.findings import findings
from perflat.analysis.core.profile import State
from perflat.recording import tables
from perflat.recording.tables import PollCause, Reason, SampleFlag, Source
from tests.analysis.model.rows import exactly, milliseconds
from tests.synthetic import EPOCH_NS, MAIN, Synthetic, ns


class Ticked(Synthetic):
    def __init__(self, wall_ms):
        super().__init__(wall_ms, 4, backend="other", capabilities=["thread_states", "instruction_addresses"])

    def clock(self, tid, time, run_ms):
        self.add(tables.CPU_CLOCKS, time_ns=ns(time), tid=tid, run_ns=round(run_ms * 1e6))

    def tick(self, tid, time, run_ms, stack, flags=0):
        self.sample(tid, time, stack, flags=flags)
        self.clock(tid, time, run_ms)

    def wait(self, tid, time, run_ms, stack, reason=Reason.SLEEP):
        self.blocked(tid, time, stack, reason)
        self.clock(tid, time, run_ms)


def waits_of(profile):
    waits = profile.timeline.take(profile.timeline.state == State.BLOCKED)
    return np.round((np.column_stack([waits.start_ns, waits.end_ns]) - EPOCH_NS) / 1e6, 3).tolist()


def test_a_pool_stands_beneath_its_caller_and_its_spin_is_measured():
    run = Ticked(80)
    pool = run.thread(101)
    for time in range(2, 80, 4):
        forward = time > 40
        run.tick(MAIN, time, time, ["forward", "libblas.so!gemm"] if forward else ["preprocess"])
        run.tick(pool, time, time, ["libblas.so!gemm"] if forward else ["libblas.so!idle*"])
        if forward:
            run.sample(MAIN, time, ["forward"], Source.CALLER, subject=pool)
    profile = run.profile()
    assert milliseconds(profile, "function,symbol") == exactly({"preprocess,preprocess": 40, "forward,gemm": 40})
    assert milliseconds(profile, "kind", "cpu_seconds") == exactly({"python": 40, "native": 80, "spin": 40})


def test_the_cpu_clock_places_both_edges_of_a_wait_that_a_scan_found_late():
    run = Ticked(50)
    for time in (2, 6, 10):
        run.tick(MAIN, time, time, ["before"])
    run.wait(MAIN, 29, 13.25, ["nap"])
    for time in (42, 46):
        run.tick(MAIN, time, 13.25 + time - 41.5, ["after"], SampleFlag.AFTER_WAIT * (time == 42))
    assert waits_of(run.profile()) == [[13.25, 41.5]]


def test_a_burst_between_two_ticks_parts_two_waits_and_keeps_its_cpu_time():
    run = Ticked(40)
    run.wait(MAIN, 0, 5, ["first"])
    run.wait(MAIN, 21, 5.5, ["second"])
    profile = run.profile()
    assert waits_of(profile) == [[0, 20.5], [21, 40]]
    assert milliseconds(profile, "kind", "cpu_seconds") == exactly({"unknown": 0.5})


def test_threads_that_take_short_turns_never_seem_to_overlap():
    run = Ticked(400)
    other, turns = run.thread(101), np.random.default_rng(0).random(100) < 0.25
    for time, is_others in zip(range(2, 400, 4), turns, strict=True):
        tid = other if is_others else MAIN
        run.tick(tid, time, time * (0.25 if is_others else 0.75), [f"work_{tid}"], SampleFlag.AFTER_WAIT)
    latency = milliseconds(run.profile(), "symbol")
    assert latency == exactly({"work_101": 4 * turns.sum(), "work_100": 400 - 4 * turns.sum()})


@pytest.mark.parametrize(
    ("flags", "kind"), [(0, "python"), (SampleFlag.AFTER_PREEMPTION, "runnable"), (SampleFlag.AFTER_WAIT, "wait")]
)
def test_a_tick_without_a_sample_goes_by_the_switches_since_the_last(flags, kind):
    run = Ticked(20)
    for time, run_ms in ((2, 2), (6, 6), (14, 10), (18, 14)):
        run.tick(MAIN, time, run_ms, ["work"], flags * (time == 14))
    assert milliseconds(run.profile(), "kind")[kind] == pytest.approx(20 if kind == "python" else 4)
    assert milliseconds(run.profile(), "kind", "cpu_seconds")["python"] == pytest.approx(15 if not flags else 16)


def test_a_sample_at_the_end_of_a_system_call_is_kernel_time():
    run = Ticked(8)
    run.tick(MAIN, 2, 2, ["load", "libc.so.6!read"], SampleFlag.IN_SYSTEM_CALL)
    run.tick(MAIN, 6, 6, ["load"])
    assert milliseconds(run.profile(), "function,kind") == exactly({"load,kernel": 4, "load,python": 4})


def test_threads_shorter_than_a_tick_keep_their_time_and_share_their_samples():
    run = Ticked(100)
    run.wait(MAIN, 0, 0, ["join"], Reason.LOCK)
    for number in range(100):
        tid = run.thread(101 + number, start=number + 0.25, end=number + 0.75)
        run.clock(tid, number + 0.25, 0)
        run.clock(tid, number + 0.75, 0.5)
        if number % 8 == 0:
            run.tick(tid, number + 0.5, 0.25, ["job"])
    assert milliseconds(run.profile(), "symbol", "cpu_seconds") == exactly({"job": 50})


def test_a_thread_that_cannot_be_sampled_is_polled_and_the_report_says_why():
    run = Ticked(400)
    pool = run.thread(101)
    for time in range(2, 400, 4):
        run.tick(MAIN, time, time, ["forward", "libblas.so!gemm"])
        run.sample(pool, time, [], Source.POLLED, subject=PollCause.BLOCKS_SIGNAL)
    profile = run.profile()
    assert milliseconds(profile, "function,symbol") == exactly({"forward,gemm": 200, "forward,[native code]": 200})
    assert "50% of the CPU time was polled, because its threads block SIGURG" in profile.warnings[0]
    assert "cannot tell whether those work or spin" in profile.warnings[1]


def test_polling_does_not_say_that_a_pool_works():
    run = Synthetic(400, backend="poll")
    run.thread(101)
    for time in range(400):
        run.sample(MAIN, time, ["forward"], Source.POLLED)
        run.sample(101, time, [], Source.POLLED)
    said = " ".join(map(str, findings(run.profile())))
    assert "may only spin" in said and "already runs" not in said


@pytest.mark.parametrize(("sampled_share", "is_warned"), [(0.5, False), (0.55, False), (1, True)])
def test_reads_at_random_times_expose_a_loop_that_is_locked_to_the_tick(sampled_share, is_warned):
    run = Ticked(4000)
    for number, time in enumerate(range(2, 4000, 4)):
        run.tick(MAIN, time, time, ["parse"] if number % 20 < 20 * sampled_share else ["solve"])
    for number in range(100):
        run.sample(MAIN, 40 * number + 1, ["parse"] if number % 2 else ["solve"], Source.CONTROL)
    assert any("keeps step with the scheduler's tick" in text for text in run.profile().warnings) == is_warned


def test_a_long_system_call_gives_one_sample_and_keeps_all_of_its_time():
    run = Ticked(112)
    run.tick(MAIN, 2, 2, ["parse"])
    for time in range(50, 100):
        run.sample(MAIN, time, ["load"], Source.POLLED, subject=PollCause.SILENT)
    run.tick(MAIN, 105, 105, ["load", "libc.so.6!read"], SampleFlag.IN_SYSTEM_CALL | SampleFlag.AFTER_PREEMPTION)
    for time in (106, 110):
        run.tick(MAIN, time, time, ["parse"])
    assert milliseconds(run.profile(), "function,kind") == exactly({"load,kernel": 100, "parse,python": 12})


def test_a_sample_at_any_tick_of_a_longer_period_stands_for_that_period():
    run = Ticked(122)
    run.meta |= {"period_ns": 20_000_000, "tick_ns": 4_000_000}
    for time, run_ms in ((0, 0), (36, 36), (96, 56), (100, 60)):
        run.tick(MAIN, time, run_ms, ["work"], SampleFlag.AFTER_WAIT)
    assert waits_of(run.profile()) == [[38, 78]]


def test_a_thread_that_wakes_for_every_tick_goes_by_its_clock():
    run = Ticked(2000)
    for time in range(2, 2000, 4):
        run.tick(MAIN, time, time / 4, ["work"], SampleFlag.AFTER_WAIT)
        if time % 40 == 2:
            run.wait(MAIN, time + 2, time / 4 + 0.5, ["nap"])
    assert milliseconds(run.profile(), "function") == pytest.approx({"work": 500, "nap": 1500}, abs=4)


def test_a_preemption_before_the_first_sample_is_not_the_waits():
    run = Ticked(44)
    run.add(tables.SCHEDSTATS, time_ns=ns(0), tid=MAIN)
    run.wait(MAIN, 0, 0, ["nap"])
    run.tick(MAIN, 42, 2, ["work"], SampleFlag.AFTER_WAIT | SampleFlag.AFTER_PREEMPTION)
    run.add(tables.SCHEDSTATS, time_ns=ns(43), tid=MAIN, run_ns=3 * 10**6, queued_ns=12 * 10**6)
    assert milliseconds(run.profile(), "function,kind") == exactly(
        {"nap,wait": 28, "work,runnable": 12, "work,python": 4}
    )
