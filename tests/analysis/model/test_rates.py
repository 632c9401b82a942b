"""The model where the period is twelve times longer at the end of a run than at its start."""

import numpy as np
import pytest

from perflat.analysis.advice.margin import margin_points, notable_share
from perflat.analysis.query.narrowing import narrow_to_times
from perflat.errors import PerflatError
from perflat.recording import tables
from perflat.recording.tables import Reason, Source, Switch
from tests.analysis.compare.runs import variances
from tests.analysis.model.rows import exactly, milliseconds, stacks
from tests.synthetic import MAIN, Synthetic, ns


def early_and_late(**meta):
    run = Synthetic(2400, **meta)
    run.run(MAIN, 0, 1200, ["early"])
    run.change_rate(1200, 12)
    run.run(MAIN, 1200, 2400, ["late"])
    return run


@pytest.mark.parametrize("sees_kernel", [True, False])
def test_sparse_samples_are_no_missed_ones(sees_kernel):
    # The two samples around the change share the time between them.
    assert stacks(early_and_late(kernel_samples=sees_kernel).profile()) == exactly({"early": 1202.75, "late": 1197.25})


def test_perfs_rule_weighs_each_sample_by_its_own_period():
    assert milliseconds(early_and_late().profile(model="perf"), "function") == exactly({"early": 1200, "late": 1200})


def test_the_margin_of_each_part_goes_by_its_own_rate():
    profile = early_and_late().profile()
    early, late = (narrow_to_times(profile, np.array([ns(at)]), np.array([ns(at + 1080)])) for at in (0, 1320))
    assert margin_points(early) == pytest.approx(98 / 1080**0.5)
    assert margin_points(late) == pytest.approx(98 / 90**0.5)
    assert margin_points(profile) == pytest.approx(98 * (1200 * 1**2 + 100 * 12**2) ** 0.5 / 2400, rel=0.01)
    assert [part.period_range_ns for part in (early, late)] == [(10**6, 10**6), (12 * 10**6, 12 * 10**6)]


def test_the_header_gives_both_rates(perflat):
    early_and_late().write(perflat.folder / "perflat.data")
    assert "1,300 samples at 1000 to 83 Hz" in perflat.run("report").stdout


def test_a_late_row_is_noisier_in_a_diff():
    rows = variances(early_and_late().profile(), ["function"])
    assert rows["cpu_seconds"].to_dict() == pytest.approx({"early": 0.001**2, "late": 0.012**2})


def test_false_alarms_at_one_rate_do_not_thin_out_missed_samples_at_another():
    run = Synthetic(2400, kernel_samples=False)
    for start in range(0, 1200, 4):
        run.run(MAIN, start, start + 3, ["early"], then=Switch.OUT_PREEMPTED)
        run.sample(MAIN, start + 0.2, ["early"], Source.MISSED)
    run.change_rate(1200, 12)
    for turn, start in enumerate(range(1200, 2400, 8)):
        run.run(MAIN, start, start + 6, then=Switch.OUT_PREEMPTED)
        if turn % 4 == 1:
            run.sample(MAIN, start + 3, ["compute"])
        if turn % 4 == 3:
            run.sample(MAIN, start + 3, ["read"], Source.MISSED)
    cpu_ms = milliseconds(run.profile(), "function,kind", "cpu_seconds")
    assert cpu_ms["read,kernel"] == pytest.approx(450, abs=24)
    assert "early,kernel" not in cpu_ms


def test_waits_that_slow_scans_miss_borrow_from_those_that_they_read():
    run = Synthetic(3000)
    run.change_rate(0, 12, scan_interval_ms=12)
    for turn, start in enumerate(range(0, 3000, 50)):
        run.run(MAIN, start, start + 12, ["work"])
        run.run(MAIN, start + 27, start + 39, ["work"])
        if turn % 2:
            run.blocked(MAIN, start + 20, ["fetch"], Reason.SOCKET)
        if turn % 3 == 0:
            run.blocked(MAIN, start + 45, ["pause"], Reason.SLEEP)
    profile = run.profile()
    expected = {"work,": 60 * 24, "fetch,socket": 60 * 15, "pause,sleep": 60 * 11}
    assert milliseconds(profile, "function,reason") == exactly(expected)
    assert milliseconds(profile, "function,reason", "critical_seconds") == exactly(expected)
    assert margin_points(profile) > 98 * (120 * 12**2 + 29 * 15**2 + 19 * 22**2) ** 0.5 / 3000


def test_a_long_wait_for_a_cpu_widens_the_margin_as_one_sample_decides_it():
    run = Synthetic(2000)
    run.run(MAIN, 0, 900, ["work"], then=Switch.OUT_PREEMPTED)
    run.run(MAIN, 1100, 2000, ["work"])
    assert margin_points(run.profile()) == pytest.approx(98 * (1799 + 201**2) ** 0.5 / 2000)
    assert notable_share(run.profile()) == pytest.approx(0.98 * 1800**0.5 / 2000)


def test_time_without_samples_goes_to_the_line_that_missed_one():
    run = Synthetic(60, kernel_samples=False)
    run.run(MAIN, 0, 10, ["before"], then=Switch.OUT_PREEMPTED)
    run.run(MAIN, 11, 49, then=Switch.OUT_PREEMPTED)
    run.sample(MAIN, 30, ["map_pages"], Source.MISSED)
    run.run(MAIN, 50, 60, ["after"])
    kernel_ms = {row: ms for row, ms in milliseconds(run.profile(), "kind,function").items() if "kernel" in row}
    assert kernel_ms == pytest.approx({"kernel,map_pages": 38}, abs=1)


def test_an_impossible_rate_is_damage():
    run = Synthetic(10)
    run.add(tables.RATES, time_ns=ns(5), period_ns=0, scan_interval_ns=1)
    with pytest.raises(PerflatError, match="impossible sampling rate"):
        run.profile()
