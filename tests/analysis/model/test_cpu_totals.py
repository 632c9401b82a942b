"""CPU time against the kernel's own totals: stolen time stays out, and the cost of switching is in."""

import pytest

from perflat.analysis.query.filters import during
from perflat.recording import tables
from perflat.recording.tables import SampleFlag, Source, Switch
from perflat.report.selection import select
from tests.analysis.model.rows import milliseconds
from tests.synthetic import MAIN, Synthetic, ns


def near(expected):
    return pytest.approx(expected, rel=1e-5, abs=1e-6)


def read_clock(run, readings, tid=MAIN):
    for time, run_ms in readings.items():
        run.add(tables.SCHEDSTATS, time_ns=ns(time), tid=tid, run_ns=round(run_ms * 1e6))


def steal(run, start, end, stolen_ms, cpu=0):
    run.add(tables.STEALS, start_ns=ns(start), end_ns=ns(end), stolen_ns=round(stolen_ms * 1e6), cpu=cpu)


def two_phases(**meta):
    run = Synthetic(1000, **meta)
    run.run(MAIN, 0, 500, ["parse"])
    run.run(MAIN, 500, 1000, ["solve"])
    return run


def test_stolen_time_is_latency_but_neither_cpu_time_nor_overhead():
    run = two_phases(rusage_cpu_seconds=0.8)
    read_clock(run, {0: 7, 500: 507, 1000: 807})
    steal(run, 0, 1000, 200)
    profile = run.profile()
    assert milliseconds(profile, "function", "cpu_seconds") == near({"parse": 500, "solve": 300})
    assert milliseconds(profile, "function") == near({"parse": 500, "solve": 500})
    summary = select(profile).summary()
    assert [summary["stolen_seconds"], summary["overhead_seconds"]] == near([0.2, 0])
    (warning,) = profile.warnings
    assert "hypervisor" in warning and "20%" in warning
    assert during(profile, "0.4,0.6005").stolen_seconds == near(0.0402)
    assert during(profile, "0,0.5").warnings == []


def test_a_clock_that_lags_and_catches_up_lost_nothing():
    run = two_phases()
    read_clock(run, {0: 0, 500: 496, 1000: 1000})
    steal(run, 0, 1000, 200)
    assert run.profile().stolen_seconds == near(0)


def test_no_more_is_called_stolen_than_the_programs_cpus_lost():
    run = two_phases()
    read_clock(run, {0: 0, 1000: 800})
    steal(run, 0, 1000, 900, cpu=1)
    assert run.profile().stolen_seconds == 0
    steal(run, 0, 1000, 50)
    assert run.profile().stolen_seconds == near(0.06)


def test_a_thread_whose_clock_was_not_read_loses_what_its_cpu_did():
    run = two_phases()
    steal(run, -500, 500, 200)
    assert milliseconds(run.profile(), "function", "cpu_seconds") == near({"parse": 400, "solve": 500})


def test_polling_names_stolen_time_too():
    run = Synthetic(100, capabilities=["thread_states"])
    run.sample(MAIN, 0, ["work"], Source.POLLED, flags=SampleFlag.HOLDS_GIL)
    read_clock(run, {0: 0, 100: 70})
    steal(run, 0, 100, 30)
    profile = run.profile()
    assert [profile.charges.cpu_seconds.sum(), profile.stolen_seconds] == near([0.07, 0.03])


@pytest.mark.parametrize(("stolen_ms", "cause"), [(10, "other load"), (400, "hypervisor")])
def test_a_lack_of_cpus_is_blamed_on_whoever_took_them(stolen_ms, cause):
    run = Synthetic(1000, usable_cpus=2)
    run.run(MAIN, 0, 250, ["work"], then=Switch.OUT_PREEMPTED)
    run.run(MAIN, 750, 1000, ["work"])
    read_clock(run, {0: 0, 1000: 500})
    steal(run, 0, 1000, stolen_ms)
    (warning,) = run.profile().warnings
    assert cause in warning


def waking(**meta):
    """Each of 99 switches costs 0.5 ms. The clock is read across the first 49."""
    run = Synthetic(1000, **meta)
    for start in range(0, 1000, 10):
        run.run(MAIN, start, start + 2, ["serve", "handle"])
        run.blocked(MAIN, start + 5, ["serve", "receive"])
    read_clock(run, {0: 0, 495: 100 + 49 * 0.5})
    return run.profile()


def test_the_cost_of_switching_stands_beneath_the_line_that_waited():
    profile = waking(rusage_cpu_seconds=0.25)
    assert milliseconds(profile, "function,symbol,kind", "cpu_seconds") == near(
        {"handle,handle,python": 200, "receive,[context switch],kernel": 49.5}
    )
    assert milliseconds(profile, "kind") == near({"python": 200, "wait": 800})


@pytest.mark.parametrize(("lost_switches", "unsampled_ms"), [(0, 50.5), (9, 100)])
def test_what_only_getrusage_saw_has_a_row(lost_switches, unsampled_ms):
    profile = waking(rusage_cpu_seconds=0.3, lost_switches=lost_switches)
    assert milliseconds(profile, "symbol", "cpu_seconds")["[unsampled]"] == near(unsampled_ms)


def test_more_cpu_time_than_getrusage_counted_gets_a_warning():
    (warning,) = two_phases(rusage_cpu_seconds=0.6).profile().warnings
    assert "1.00 s" in warning and "0.60 s" in warning
    with_child = two_phases(rusage_cpu_seconds=1)
    with_child.run(with_child.thread(200, pid=200), 0, 1000, ["never_waited_for"], cpu=1)
    assert with_child.profile().warnings == []
