"""When and where the helper looks must not depend on what the program is doing."""

import json
import sys

import numpy as np
import pytest

from perflat.recording.tables import STRETCH_STEPS, SWITCHES, Source, Switch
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
    assert np.percentile(periods, [10, 50, 90]) == pytest.approx([0.8, 1, 1.2], abs=0.07)
    gaps = np.diff(on_cpu_ns(recording, tids["main"], main["time_ns"]))[varied] / recording.meta["period_ns"]
    assert np.percentile(np.abs(gaps - periods), 25) < 0.08

    # Whatever period a later thread inherits, it is sampled, and its ticks explain its time.
    rows = perflat.json("report", "--sort", "kind", "--tid", tids["late"])["rows"]
    cpu_seconds = {row["kind"]: row["cpu_seconds"] for row in rows}
    assert cpu_seconds["python"] > 0.85 * sum(cpu_seconds.values())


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
