"""The loop, on a clock that moves only when told to."""

import sys
from types import SimpleNamespace

import pytest

from perflat.bench import plan
from perflat.bench.process import Round
from perflat.bench.results import summarise
from perflat.bench.worker.timing import Limits, Prepared, time_phase


class Clock:
    def __init__(self):
        self.ns = 1

    def monotonic_ns(self):
        return self.ns

    def sleep(self, seconds):
        self.ns += round(seconds * 1e9)


def measure(run, limits, clock, delay_seconds=0, phase="measured", **prepared):
    result = Round()
    target = Prepared(run, 0, 0, **prepared)
    time_phase(phase, target, limits, delay_seconds, lambda event, **f: result.take({"event": event, **f}), clock)
    return summarise([getattr(result, phase)])


def default_limits():
    return plan.measured_limits(plan.Settings(), rounds_left=1, runs_done=0, seconds_done=0)


@pytest.mark.parametrize(("run_seconds", "count"), [(0.001, 1000), (0.1, 50), (10, 15), (200, 1)])
def test_the_defaults_ask_for_50_runs_and_a_second_within_150_seconds(run_seconds, count):
    clock = Clock()
    assert measure(lambda: clock.sleep(run_seconds), default_limits(), clock)["count"] == count


@pytest.mark.parametrize(("run_seconds", "count"), [(0.01, 50), (3, 1)])
def test_the_default_warm_up_is_a_run_and_half_a_second(run_seconds, count):
    clock, limits = Clock(), plan.warmup_limits(plan.Settings(), rounds=1)
    assert measure(lambda: clock.sleep(run_seconds), limits, clock, phase="warmup")["count"] == count


def test_the_statistics_are_exact():
    clock, seconds = Clock(), iter([7, *range(101, 7, -1), *range(1, 7)])
    row = measure(lambda: clock.sleep(next(seconds)), Limits(101, 0, 1000, 1e6), clock)
    expected = {"first": 7, "last": 6, "min": 1, "max": 101, "avg": 51, "p50": 51, "p90": 91, "p99": 100}
    assert {name: row[f"{name}_seconds"] for name in expected} == expected
    assert row["std_seconds"] == pytest.approx((101 * 102 / 12) ** 0.5)


def test_the_delay_is_not_timed_but_counts_towards_the_minimum_time():
    clock = Clock()
    row = measure(lambda: clock.sleep(0.01), Limits(1, 1, 1000, 150), clock, delay_seconds=0.09)
    assert (row["count"], row["max_seconds"]) == (10, 0.01)


def test_a_plain_functions_first_call_is_its_first_warm_up_run():
    clock = Clock()
    row = measure(lambda: clock.sleep(1), Limits(2, 0, 9, 150), clock, phase="warmup", first_run_ns=5 * 10**9)
    assert (row["count"], row["first_seconds"], row["last_seconds"]) == (2, 5, 1)


def test_rounds_share_the_runs_exactly():
    settings, done = plan.Settings(num_runs=10), 0
    for left in (4, 3, 2, 1):
        done += plan.measured_limits(settings, left, done, 0).min_runs
    assert done == 10


class Gpu:
    """Queues 20 ms of work at a call, and spends it only when waited for."""

    def __init__(self):
        self.clock, self.queued_seconds, self.waited_on = Clock(), 0, set()

    def launch(self):
        self.queued_seconds += 0.02
        return "result"

    def wait(self, what=None):
        self.waited_on.add(what)
        self.clock.sleep(self.queued_seconds)
        self.queued_seconds = 0


def mock_frameworks(gpu, in_use):
    cuda = SimpleNamespace(
        is_initialized=lambda: in_use,
        device_count=lambda: 3,
        memory_reserved=lambda device: device != 1,
        synchronize=gpu.wait,
    )
    return {
        "torch": SimpleNamespace(cuda=cuda),
        "tensorflow": SimpleNamespace(
            config=SimpleNamespace(list_physical_devices=lambda kind: [kind] * in_use),
            test=SimpleNamespace(experimental=SimpleNamespace(sync_devices=gpu.wait)),
        ),
        "cupy": SimpleNamespace(
            cuda=SimpleNamespace(is_available=lambda: in_use, runtime=SimpleNamespace(deviceSynchronize=gpu.wait))
        ),
        "jax": SimpleNamespace(block_until_ready=gpu.wait),
    }


@pytest.mark.parametrize(
    ("framework", "in_use", "waited_on"),
    [
        ("torch", True, {0, 2}),
        ("tensorflow", True, {None}),
        ("cupy", True, {None}),
        ("jax", True, {"result"}),
        ("torch", False, set()),
        ("tensorflow", False, set()),
        ("cupy", False, set()),
    ],
)
def test_queued_work_ends_before_the_clock_stops(monkeypatch, framework, in_use, waited_on):
    gpu = Gpu()
    for name, module in mock_frameworks(gpu, in_use).items():
        monkeypatch.setitem(sys.modules, name, module if name == framework else None)
    row = measure(gpu.launch, Limits(3, 0, 3, 150), gpu.clock)
    assert gpu.waited_on == waited_on
    assert row["min_seconds"] == row["max_seconds"] == (0.02 if in_use else 0)
