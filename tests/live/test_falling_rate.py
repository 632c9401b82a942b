"""The rate falls as a recording grows, on every backend, and the recording says which period held when."""

import sys

import numpy as np
import pytest

from perflat.analysis.core.profile import Kind, State
from perflat.loading import load_profile
from perflat.record.recorder import DEFAULT_PERIOD_NS
from perflat.recording.tables import Source
from tests.harness import WORKLOADS, heavy

SOON = {"PERFLAT_FULL_RATE_SECONDS": "0.02"}


def record(perflat, scene, *flags):
    perflat.run("record", *flags, "--", sys.executable, "-S", WORKLOADS / "long_runs.py", scene, env=SOON)
    return load_profile(perflat.folder / "perflat.data")


def taken_over_due(profile, since_ns):
    """For each thread that was due 20 samples or more since then: by its CPU time, and by its time awake."""
    spans, samples, count = profile.timeline, profile.samples, len(profile.threads)
    late = spans.take(spans.instant_ns > since_ns)
    due = np.bincount(late.thread, profile.rates.periods_in(late.cpu_seconds, late.instant_ns), count)
    is_taken = np.isin(samples.source, [Source.TIMER, Source.MISSED, Source.POLLED]) & (samples.time_ns > since_ns)
    awake_seconds = (late.end_ns - late.start_ns) / 1e9 * (late.state != State.BLOCKED)
    due_awake = np.bincount(late.thread, profile.rates.periods_in(awake_seconds, late.instant_ns), count)
    taken = np.bincount(samples.thread[is_taken], minlength=count)[due >= 20]
    return taken / due[due >= 20], taken / due_awake[due >= 20]


@pytest.mark.parametrize("backend", ["perf", *heavy(["timer", "poll"])])
def test_the_rate_falls_for_a_process_and_its_child(perflat_as_each_user, backend):
    profile = record(perflat_as_each_user, "parent_and_child", "--backend", backend)
    assert (Source.TIMER in profile.samples.source) == (backend != "poll")
    floor = np.flatnonzero(profile.rates.periods_ns == profile.rates.periods_ns.max())[0]
    assert 1e9 / profile.rates.periods_ns[floor] == pytest.approx(50, rel=0.05)
    by_cpu, by_awake = taken_over_due(profile, profile.rates.since_ns[floor])
    # At the first rate these would be 12, or 5 for the timer. On a busy machine a thread can run between the
    # scheduler's ticks, and a scan also finds one that waits for a CPU.
    least, most = {"perf": (0.7, 1.3), "timer": (0.3, 2), "poll": (0.7, 2)}[backend]
    assert len(by_cpu) == 2
    assert by_cpu.min() > least and by_awake.max() < most, (by_cpu, by_awake)
    cpu_seconds = profile.charges.cpu_seconds
    assert cpu_seconds[profile.charges.kind == Kind.PYTHON].sum() > 0.8 * cpu_seconds.sum()


def test_a_rate_that_was_asked_for_holds(perflat):
    assert record(perflat, "brief", "-F", 500).period_range_ns == (2_000_000, 2_000_000)


@pytest.mark.heavy
def test_threads_that_are_born_while_the_rate_falls_are_all_sampled(perflat_as_each_user):
    profile = record(perflat_as_each_user, "steady_births", "--backend", "perf")
    assert profile.period_range_ns[1] == 12 * DEFAULT_PERIOD_NS
    timed = profile.samples.thread[profile.samples.source == Source.TIMER]
    assert set(timed) == set(range(len(profile.threads)))


@pytest.mark.heavy
def test_the_full_rate_holds_for_a_program_of_brief_threads(perflat):
    profile = record(perflat, "brief_threads", "--backend", "perf")
    assert profile.rates.periods_ns[-1] == DEFAULT_PERIOD_NS
