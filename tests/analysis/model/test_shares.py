"""Rules 1 to 3: time from switches, equal shares, and spin."""

import pytest

from perflat.analysis.query.rows import tabulate
from perflat.recording import tables
from perflat.recording.tables import STRETCH_STEPS, SampleFlag, Source, Switch
from tests.analysis.model.rows import exactly, milliseconds, stacks
from tests.synthetic import MAIN, Synthetic, ns

SPIN = ["libgomp.so!idle*"]


def serial_then_parallel(cpus):
    run = Synthetic(10_000, period_ms=50)
    run.run(MAIN, 0, 9000, ["app!serial"])
    run.run(MAIN, 9000, 10_000, ["app!parallel"])
    for cpu in range(1, cpus):
        run.run(run.thread(MAIN + cpu, 9000), 9000, 10_000, ["app!parallel"], cpu)
    return run


@pytest.mark.parametrize("model", ["wall", "perf"])
@pytest.mark.parametrize("cpus", [2, 7, 128, 256])
def test_nine_serial_seconds_and_one_parallel(cpus, model):
    profile = serial_then_parallel(cpus).profile(model=model)
    assert milliseconds(profile, "symbol") == exactly({"serial": 9000, "parallel": 1000})
    assert milliseconds(profile, "symbol", "cpu_seconds") == exactly({"serial": 9000, "parallel": 1000 * cpus})
    assert milliseconds(profile, "parallelism") == exactly({"1": 9000, str(cpus): 1000})


def test_a_staircase_of_256_cpus_gives_harmonic_weights():
    run = Synthetic(256)
    for cpu in range(256):
        run.run(run.thread(1000 + cpu, cpu), cpu, 256, None, cpu)
        run.sample(1000 + cpu, cpu + 0.5, ["app!work"], cpu=cpu)
    profile = run.profile()
    assert milliseconds(profile, "tid") == exactly(
        {str(1000 + cpu): sum(1 / level for level in range(cpu + 1, 257)) for cpu in range(256)}
    )
    assert milliseconds(profile, "parallelism") == exactly({str(level): 1 for level in range(1, 257)})


def test_time_comes_from_switches_and_not_from_the_sample_count():
    run = Synthetic(10)
    run.run(MAIN, 0, 10)
    for tenth in range(1, 100, 2):
        run.sample(MAIN, tenth / 10, ["work"])
    assert milliseconds(run.profile(), "function", "cpu_seconds") == exactly({"work": 10})


def test_spin_costs_cpu_and_no_latency():
    run = Synthetic(100)
    run.run(MAIN, 0, 100, ["serial"])
    run.run(run.thread(101), 0, 100, SPIN, cpu=1)
    rows = tabulate(run.profile(), ["kind"]).set_index("kind")
    assert rows.loc["python", ["latency_seconds", "cores"]].tolist() == exactly([0.1, 1])
    assert rows.loc["spin", ["latency_seconds", "cpu_seconds"]].tolist() == exactly([0, 0.1])
    assert milliseconds(run.profile(model="perf"), "kind") == exactly({"python": 50, "spin": 50})


def test_a_users_rule_makes_code_spin():
    run = Synthetic(10)
    run.run(MAIN, 0, 10, ["serial"])
    run.run(run.thread(101), 0, 10, ["libpool.so!poll_queue"], cpu=1)
    assert milliseconds(run.profile(), "kind") == exactly({"python": 5, "native": 5})
    assert milliseconds(run.profile(spin_rules=["poll_*"]), "kind") == exactly({"python": 10})


def test_unsampled_time_between_spin_samples_is_spin():
    run = Synthetic(100, kernel_samples=False)
    run.run(MAIN, 0, 100, ["serial"])
    run.run(run.thread(101), 0, 100, None, cpu=1)
    for time in (20, 50, 80):
        run.sample(101, time, SPIN, cpu=1)
    run.sample(101, 35, [], Source.MISSED, cpu=1)
    assert milliseconds(run.profile(), "kind", "cpu_seconds") == exactly({"python": 100, "spin": 100})


@pytest.mark.parametrize(("middle", "kernel_ms"), [(["libc.so.6!sched_yield"], {}), (SPIN, {"kernel": 10})])
def test_dropped_ticks_beside_a_loop_are_spin_if_it_yields(middle, kernel_ms):
    run = Synthetic(20, kernel_samples=False)
    run.run(MAIN, 0, 5, ["app!job"])
    run.run(MAIN, 5, 15)
    for time in range(5, 15):
        run.sample(MAIN, time + 0.5, [], Source.MISSED)
    for start, end, stack in ((15, 17, SPIN), (17, 18, middle), (18, 20, SPIN)):
        run.run(MAIN, start, end, stack)
    expected = {"native": 5, "spin": 15 - sum(kernel_ms.values()), **kernel_ms}
    assert milliseconds(run.profile(), "kind", "cpu_seconds") == exactly(expected)


@pytest.mark.parametrize(
    ("waiting", "caller_flags", "kernel_ms"),
    [
        (["libc.so.6!sched_yield"], SampleFlag.HOLDS_GIL, {}),
        (["libc.so.6!sched_yield"], 0, {"kernel": 10}),
        (SPIN, SampleFlag.HOLDS_GIL, {"kernel": 10}),
    ],
)
def test_a_yielding_worker_in_the_kernel_is_idle_while_its_caller_runs_python(waiting, caller_flags, kernel_ms):
    run = Synthetic(25, kernel_samples=False)
    run.run(MAIN, 0, 25, ["serial"])
    worker = run.thread(101)
    for start, end, stack in ((0, 5, waiting), (5, 10, ["pool.so!job"]), (10, 20, None), (20, 25, ["pool.so!job"])):
        run.run(worker, start, end, stack, cpu=1)
    for time in range(10, 20):
        run.sample(worker, time + 0.5, [], Source.MISSED, cpu=1)
        run.sample(MAIN, time + 0.5, ["serial"], Source.CALLER, subject=worker, flags=caller_flags)
    expected = {"python": 25, "native": 10, "spin": 15 - sum(kernel_ms.values()), **kernel_ms}
    assert milliseconds(run.profile(), "kind", "cpu_seconds") == exactly(expected)


def test_dropped_ticks_are_kernel_time_under_the_line_that_was_read_then():
    run = Synthetic(30, kernel_samples=False)
    run.run(MAIN, 0, 10, ["compute"])
    run.run(MAIN, 10, 20)
    run.run(MAIN, 20, 30, ["compute"])
    for time in range(10, 20):
        run.sample(MAIN, time + 0.5, ["read_file"], Source.MISSED)
    assert milliseconds(run.profile(), "function,kind") == exactly({"compute,python": 20, "read_file,kernel": 10})


@pytest.mark.parametrize(("sees_kernel", "kind"), [(False, "kernel"), (True, "unknown")])
def test_a_long_stretch_without_samples_stays_under_the_nearest_stacks(sees_kernel, kind):
    run = Synthetic(40, kernel_samples=sees_kernel, origin="perf.data")
    run.run(MAIN, 0, 10, ["before"])
    run.run(MAIN, 10, 30)
    run.run(MAIN, 30, 40, ["after"])
    assert milliseconds(run.profile(), "function,kind") == exactly(
        {"before,python": 10, f"before,{kind}": 10, f"after,{kind}": 10, "after,python": 10}
    )


def test_a_pause_of_the_whole_machine_is_not_kernel_time():
    run = Synthetic(40, kernel_samples=False)
    for start, end, stack in ((0, 10, ["work"]), (10, 30, None), (30, 40, ["work"])):
        run.run(MAIN, start, end, stack)
    assert milliseconds(run.profile(), "kind") == exactly({"python": 40})


def test_a_thread_that_changes_cpu_is_not_taken_to_be_in_the_kernel():
    run = Synthetic(300, kernel_samples=False)
    for burst in range(100):
        start, cpu = burst * 3, burst % 2
        run.run(MAIN, start, start + 3, None, cpu, then=Switch.OUT_PREEMPTED)
        for tick in range(3):
            run.sample(MAIN, start + tick + (0.1, 0.9)[cpu], ["work"], cpu=cpu)
        if cpu:
            run.sample(MAIN, start + 0.2, ["work"], Source.MISSED, cpu=cpu)
    assert milliseconds(run.profile(), "kind") == exactly({"python": 300})


def test_a_thread_with_a_longer_period_lacks_no_ticks():
    run = Synthetic(400, kernel_samples=False)
    for start in range(0, 400, 2):
        run.run(MAIN, start, start + 1.25)
        run.sample(MAIN, start + 0.5, ["work"], stretch=STRETCH_STEPS // 4)
    for model in ("wall", "perf"):
        cpu = milliseconds(run.profile(model=model), "kind", "cpu_seconds")
        assert cpu == exactly({"python": 250})


def test_threads_too_short_for_a_sample_are_counted():
    run = Synthetic(400)
    for number in range(2000):
        start = number / 5
        run.run(run.thread(1000 + number, start, start + 0.2, name="short"), start, start + 0.2)
    profile = run.profile()
    assert milliseconds(profile, "comm,symbol", "cpu_seconds") == exactly({"short,[unsampled]": 400})
    assert any("no sample of its own" in warning for warning in profile.warnings)


def test_a_displaced_thread_keeps_its_place_and_the_time_is_overhead():
    run = Synthetic(10)
    run.run(MAIN, 0, 10, ["a"])
    run.run(run.thread(101), 0, 10, ["b"], cpu=1)
    for time in range(10):
        run.add(tables.DISPLACEMENTS, time_ns=ns(time + 0.6), tid=MAIN, duration_ns=100_000)
    profile = run.profile()
    assert milliseconds(profile, "function") == exactly({"a": 5, "b": 5})
    assert milliseconds(profile, "function", "cpu_seconds") == exactly({"a": 9, "b": 10})
    assert profile.overhead_seconds == exactly(0.001)


def test_the_first_switch_in_and_the_last_switch_out_may_be_missing():
    run = Synthetic(20)
    run.switch(MAIN, 10, Switch.OUT_BLOCKED)
    run.switch(run.thread(101, 10, 15), 10, Switch.IN)
    run.switch(MAIN, 15, Switch.IN)
    for time in range(20):
        run.sample(101 if 10 <= time < 15 else MAIN, time + 0.5, ["work"])
    assert milliseconds(run.profile(), "tid", "cpu_seconds") == exactly({"100": 15, "101": 5})


def test_the_count_recovers_after_lost_switch_records():
    run = Synthetic(100, lost_switches=9)
    run.run(MAIN, 0, 100, ["main"])
    run.run(run.thread(101), 0, 10, ["other"], cpu=1, then=Switch.LOST)
    run.run(101, 80, 90, ["other"], cpu=1)
    profile = run.profile()
    assert milliseconds(profile, "parallelism") == exactly({"1": 80, "2": 20})
    assert any("dropped records, so 70%" in warning for warning in profile.warnings)


def test_a_reused_thread_id_is_two_threads():
    run = Synthetic(20)
    run.run(run.thread(200, 0, 10, pid=200, name="cc1"), 0, 10, ["cc1!compile"])
    run.run(run.thread(200, 12, 20, pid=200, name="ld"), 12, 20, ["ld!link"])
    assert milliseconds(run.profile(), "comm,symbol", "cpu_seconds") == exactly({"cc1,compile": 10, "ld,link": 8})


def test_a_stack_that_could_not_be_read_keeps_its_weight():
    run = Synthetic(10)
    run.run(MAIN, 0, 4, [])
    run.run(MAIN, 4, 10, [tables.Marker.PYTHON_UNREADABLE])
    assert stacks(run.profile()) == exactly({"[stack unreadable]": 4, "[python stack unreadable]": 6})


def test_only_the_recorded_window_counts():
    run = Synthetic(30, start_ns=ns(10), end_ns=ns(20))
    run.run(MAIN, 0, 12, ["a"])
    run.run(MAIN, 12, 30, ["b"])
    assert milliseconds(run.profile(), "function") == exactly({"a": 2, "b": 8})
