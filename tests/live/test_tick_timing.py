"""When and where the helper looks must not depend on what the program is doing."""

import json
import os
import sys

import numpy as np
import pytest

from perflat.recording.tables import STRETCH_STEPS, SWITCHES, Source, Switch
from tests.accuracy import errors_in_points
from tests.harness import WORKLOADS
from tests.record.target import recording_of, samples_from

WRAPPER = ["sh", "-c", '"$@"; exit $?', "sh"]


def record_scene(perflat, scene, *flags):
    library = perflat.compile("c_threads.c", "-shared", "-fPIC")
    command = [*WRAPPER, sys.executable, WORKLOADS / "side_by_side.py", scene, library]
    return perflat.run("record", *flags, "--", *command).stdout


def on_cpu_ns(recording, tid, times_ns):
    """The clock that a period runs on: it stands still while the thread is off the CPUs."""
    switches = np.sort(recording.table(SWITCHES), order="time_ns")
    switches = switches[switches["tid"] == tid]
    off_ns = np.diff(switches["time_ns"].astype(np.int64)) * (switches["event"][:-1] != Switch.IN)
    return times_ns - np.interp(times_ns, switches["time_ns"], np.cumsum([0, *off_ns]))


def test_one_thread_keeps_the_period(perflat):
    record_scene(perflat, "alone")
    stretch = samples_from(recording_of(perflat), Source.TIMER)["stretch"]
    assert len(stretch) > 300
    assert not stretch.any()


@pytest.mark.heavy
@pytest.mark.exclusive
def test_the_period_varies_beside_a_pool_and_each_sample_says_how(perflat_as_each_user, two_cpus):
    perflat = perflat_as_each_user
    tids = json.loads(record_scene(perflat, "late_threads"))
    recording = recording_of(perflat)
    samples = np.sort(samples_from(recording, Source.TIMER), order="time_ns")
    main = samples[samples["tid"] == tids["main"]]
    varied = np.flatnonzero(main["stretch"][1:])
    periods = 1 + main["stretch"][varied + 1] / STRETCH_STEPS
    assert len(periods) > 200
    assert np.percentile(periods, [10, 50, 90]) == pytest.approx([0.6, 1, 1.4], abs=0.07)
    gaps = np.diff(on_cpu_ns(recording, tids["main"], main["time_ns"]))[varied] / recording.meta["period_ns"]
    assert np.percentile(np.abs(gaps - periods), 25) < 0.08

    # Whatever period a later thread inherits, it is sampled, and its ticks explain its time.
    rows = perflat.json("report", "--sort", "kind", "--tid", tids["late"])["rows"]
    cpu_seconds = {row["kind"]: row["cpu_seconds"] for row in rows}
    assert cpu_seconds["python"] > 0.85 * sum(cpu_seconds.values())


def record_pool_loop(perflat, seconds):
    library = perflat.compile("uneven_pool.c", "-shared", "-fPIC")
    command = [sys.executable, "-S", WORKLOADS / "pool_loop.py", 1.6, library, seconds]
    return perflat.record_timed(*command, flags=["--backend", "perf"])


@pytest.mark.heavy
@pytest.mark.exclusive
def test_samples_do_not_lock_on_to_a_loop_of_one_period(perflat_as_each_user, two_cpus):
    truth = record_pool_loop(perflat_as_each_user, 8)
    report = perflat_as_each_user.json("report", "--children", "--sort", "function")
    assert abs(errors_in_points(report["rows"], truth)["first"]) < max(3, 2 * report["margin_points"])


@pytest.mark.heavy
def test_a_period_that_cannot_vary_is_reported(perflat):
    library = perflat.compile("uneven_pool.c", "-shared", "-fPIC")
    # Enough descriptors to record, but not to give each of these threads timers of its own.
    limit = 64 + 16 * os.cpu_count()
    parked = f"for _ in range({limit}): _thread.start_new_thread(time.sleep, (60,))"
    code = f"import _thread, time\n{parked}\nimport pool_loop"
    perflat.prefix = [*perflat.prefix, "prlimit", f"--nofile={limit}"]
    command = [sys.executable, "-c", code, 1.6, library, 0.7]
    perflat.run("record", "--backend", "perf", "--", *command, env={"PYTHONPATH": str(WORKLOADS)})
    assert any("could not vary" in warning for warning in recording_of(perflat).warnings)


@pytest.mark.heavy
def test_the_period_varies_where_ticks_in_the_kernel_are_dropped(perflat_as_each_user):
    perflat = perflat_as_each_user
    perflat.run("record", "--", sys.executable, WORKLOADS / "scenes.py", "brief_system_calls", 2)
    recording = recording_of(perflat)
    is_varied = np.count_nonzero(samples_from(recording, Source.TIMER)["stretch"]) > 100
    assert is_varied != recording.meta["kernel_samples"]


@pytest.mark.heavy
@pytest.mark.exclusive
def test_the_poller_displaces_the_caller_and_not_its_worker(perflat_as_each_user, two_cpus):
    assert min(json.loads(record_scene(perflat_as_each_user, "opposite_cpus", "--backend", "poll"))) > 0.6
