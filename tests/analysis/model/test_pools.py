"""Rule 5, and phases that are shorter than the period."""

import numpy as np
import pytest

from perflat.analysis.query.rows import tabulate
from perflat.recording import tables
from perflat.recording.tables import Reason, SampleFlag, Source
from tests.analysis.model.rows import exactly, milliseconds, stacks
from tests.synthetic import MAIN, Synthetic, ns

GEMM, IDLE = "libblas.so!gemm", "libblas.so!idle*"


@pytest.mark.parametrize("cpus", [2, 64])
def test_a_pools_work_is_under_its_caller_and_its_spin_is_not(cpus):
    run = Synthetic(100)
    run.run(MAIN, 0, 60, ["preprocess"])
    run.run(MAIN, 60, 100, ["forward", GEMM])
    for cpu in range(1, cpus):
        run.run(run.thread(MAIN + cpu), 0, 60, [IDLE], cpu, caller=["preprocess"])
        run.run(MAIN + cpu, 60, 100, [GEMM], cpu, caller=["forward"])
    rows = tabulate(run.profile(), ["function"]).set_index("function")[["latency_seconds", "cpu_seconds", "cores"]]
    assert rows.loc["preprocess"].tolist() == exactly([0.06, 0.06, 1])
    assert rows.loc["forward"].tolist() == exactly([0.04, 0.04 * cpus, cpus])
    assert rows.loc["[no Python frame]"].tolist() == exactly([0, 0.06 * (cpus - 1), 0])


def test_serial_and_parallel_work_within_one_line_keep_their_weights():
    run = Synthetic(100)
    run.run(MAIN, 0, 50, ["infer", "libblas.so!transpose"])
    run.run(MAIN, 50, 100, ["infer", GEMM])
    run.run(run.thread(101), 0, 50, [IDLE], 1)
    run.run(101, 50, 100, [GEMM], 1, caller=["infer"])
    assert milliseconds(run.profile(), "symbol") == exactly({"transpose": 50, "gemm": 50})


def test_spin_in_the_middle_of_a_job_is_the_callers_cost():
    server, job = "libblas.so!server", "libblas.so!job"
    run = Synthetic(100)
    run.run(MAIN, 0, 50, ["forward", job, GEMM])
    run.run(MAIN, 50, 100, ["forward", "libnp.so!maximum"])
    run.run(run.thread(101), 0, 40, [server, job, GEMM], 1, caller=["forward"])
    run.run(101, 40, 50, [server, job + "*"], 1)
    run.run(101, 50, 100, [server + "*"], 1)
    cpu = milliseconds(run.profile(), "function,kind", "cpu_seconds")
    assert cpu == exactly({"forward,native": 140, "forward,spin": 10, "[no Python frame],spin": 50})


def test_a_blocked_caller_owns_the_work():
    run = Synthetic(50)
    run.blocked(MAIN, 1, ["infer", "libtf.so!wait_for_ops"], Reason.LOCK)
    run.run(run.thread(101), 0, 50, ["libtf.so!conv"], 1)
    assert stacks(run.profile()) == exactly({"infer;[pool thread];conv": 50})


def test_a_thread_that_works_for_nobody_keeps_its_own_root():
    run = Synthetic(50)
    run.run(MAIN, 0, 50, ["forward", GEMM])
    run.run(run.thread(101), 0, 50, ["libzip.so!compress"], 1, caller=["forward"])
    assert stacks(run.profile()) == exactly({"forward;gemm": 25, "compress": 25})


@pytest.mark.parametrize(
    ("second_library", "creator", "expected"),
    [
        ("libdb.so", 102, "first;[pool thread];conv"),
        ("libtf.so", 102, "second;[pool thread];conv"),
        ("libtf.so", MAIN, "[ambiguous caller];conv"),
    ],
)
def test_among_several_callers_evidence_decides(second_library, creator, expected):
    run = Synthetic(50)
    run.blocked(run.thread(101), 1, ["first", "libtf.so!wait"], Reason.LOCK)
    run.blocked(run.thread(102), 1, ["second", f"{second_library}!wait"], Reason.LOCK)
    run.run(run.thread(103, parent=creator), 0, 50, ["libtf.so!conv"], 1)
    assert stacks(run.profile()) == exactly({expected: 50})


def fine_phases(serial_stack):
    """0.29 ms of serial work and 0.21 ms on two cores, sampled by two timers that know nothing of it."""
    wall_ms, run = 8000, Synthetic(8000, period_ms=1.618034)
    run.run(MAIN, 0, wall_ms)
    run.run(run.thread(101), 0, wall_ms, cpu=1)
    rng = np.random.default_rng(1)
    for tid in (MAIN, 101):
        for time in np.arange(rng.random(), wall_ms - 1, run.period_ms):
            time += rng.random() / 2
            is_serial = time % 0.5 < 0.29
            if tid == MAIN:
                run.sample(MAIN, time, serial_stack if is_serial else ["forward", GEMM])
            else:
                run.sample(101, time, [IDLE if is_serial else GEMM], cpu=1)
                run.sample(MAIN, time, serial_stack if is_serial else ["forward"], Source.CALLER, subject=101)
    return run.profile()


def test_phases_shorter_than_the_period():
    profile = fine_phases(["preprocess"])
    rows = tabulate(profile, ["function"]).set_index("function")
    assert rows.loc["preprocess", "latency_seconds"] == pytest.approx(8 * 0.58, abs=8 * 0.015)
    assert rows.loc["preprocess", "cores"] == pytest.approx(1, abs=0.001)
    assert rows.loc["forward", "cores"] == pytest.approx(2, abs=0.1)
    levels = milliseconds(profile, "function,parallelism")
    assert "preprocess,2" not in levels
    assert levels["forward,2"] > 0.9 * rows.loc["forward", "latency_seconds"] * 1e3


@pytest.mark.parametrize("period_ms", [1.618034, 0.01])
def test_openmp_without_python(period_ms):
    wall_ms = 4000 * period_ms
    run = Synthetic(wall_ms, period_ms)
    run.run(MAIN, 0, wall_ms)
    run.run(run.thread(101), 0, wall_ms, cpu=1)
    rng = np.random.default_rng(2)
    for tid, serial, parallel in (
        (MAIN, ["app!main", "app!parse"], ["app!main", "app!solve", "libgomp.so!parallel", "app!body"]),
        (101, ["libgomp.so!start", "libgomp.so!idle*"], ["libgomp.so!start", "app!body"]),
    ):
        for time in (np.arange(3999) + rng.random(3999) / 3) * period_ms:
            run.sample(tid, time, serial if time % 0.5 < 0.3 else parallel, cpu=tid - MAIN)
    latency = milliseconds(run.profile(), "symbol", children=True)
    assert [latency["parse"] / wall_ms, latency["solve"] / wall_ms] == pytest.approx([0.6, 0.4], abs=0.015)


def test_a_pipeline_stage_that_shares_a_helper_with_main_is_no_pool():
    run = Synthetic(100)
    run.run(MAIN, 0, 10, ["app!main", "libz.so!inflate"])
    run.run(MAIN, 10, 100, ["app!main", "app!parse"])
    run.thread(101)
    for start in range(0, 100, 10):
        run.run(101, start, start + 8, ["app!reader", "libz.so!inflate"], 1)
    assert stacks(run.profile())["reader;inflate"] == exactly(40)


def polled(*threads):
    """Each thread is (tid, [(until_ms, stack, holds_gil), ...], its share of a CPU)."""
    run = Synthetic(100, backend="poll")
    for tid, phases, share in threads:
        if tid != MAIN:
            run.thread(tid)
        for time in range(100):
            _, stack, holds_gil = next(phase for phase in phases if time < phase[0])
            run.sample(tid, time, stack, Source.POLLED, flags=SampleFlag.HOLDS_GIL * holds_gil)
        for time in (0, 50, 99):
            spent = {"run_ns": round(time * 1e6 * share), "queued_ns": round(time * 1e6 * (1 - share))}
            run.add(tables.SCHEDSTATS, time_ns=ns(time), tid=tid, **spent)
    return run.profile()


def test_polling_tells_a_pools_work_from_spin_by_the_gil():
    profile = polled((MAIN, [(60, ["preprocess"], True), (100, ["forward"], False)], 1), (101, [(100, [], False)], 1))
    assert milliseconds(profile, "function,kind") == exactly({"preprocess,python": 60, "forward,native": 40})
    assert milliseconds(profile, "kind", "cpu_seconds") == exactly({"python": 59.4, "native": 79.2, "spin": 59.4})
    assert "poll backend" in profile.warnings[0]


def test_cpu_time_that_polling_missed_is_still_counted():
    run = Synthetic(100, backend="poll", rusage_cpu_seconds=0.08)
    run.blocked(MAIN, 0, ["make!wait"], Reason.CHILD)
    assert milliseconds(run.profile(), "symbol", "cpu_seconds") == exactly({"[unsampled]": 80})


def test_polling_does_not_count_threads_that_lack_a_cpu():
    profile = polled(*[(MAIN + number, [(100, ["work"], False)], 0.25) for number in range(4)])
    assert milliseconds(profile, "parallelism") == pytest.approx({"1": 100}, abs=0.01)
