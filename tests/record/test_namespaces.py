"""Containers that change what the time is, what a thread's id is, or which CPUs there seem to be."""

import base64
import json
import os
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest

from perflat.recording import tables
from perflat.recording.events import EVENTS
from perflat.recording.file import Recording
from perflat.recording.origins import probe_table
from tests.harness import WORKLOADS, heavy
from tests.record.target import OBEDIENT, cpu_seconds_by_function, recording_of, samples_from

MARKED = [sys.executable, str(WORKLOADS / "marked_threads.py")]
LATER = ["unshare", "--time", "--monotonic", "100000", "--fork"]
EARLIER = ["unshare", "--time", "--monotonic", "-10", "--fork"]
NESTED = ["unshare", "--pid", "--mount-proc", "--fork"]
WITHOUT_PROC = [*NESTED, "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "-"]


@pytest.fixture
def perflat(perflat):
    if os.geteuid():
        perflat.prefix = ["unshare", "--map-root-user"]
    return perflat


def assert_marks_have_their_samples(perflat, *prefixes):
    report = perflat.json("regions")
    rows = {row["region"]: row for row in report["rows"]}
    for name in (f"{prefix} {thread}" for prefix in prefixes for thread in ("main", "thread")):
        assert rows[name]["calls"] == 5, name
        assert rows[name]["cpu_seconds"] > 0.05, name  # It used 0.1. Without its thread it would have none.


@pytest.mark.parametrize(
    ("outside", "inside", "backend"),
    [
        (LATER, [*NESTED, *EARLIER], "perf"),
        pytest.param(EARLIER, [], "perf", marks=pytest.mark.heavy),
        pytest.param([], WITHOUT_PROC, "perf", marks=pytest.mark.heavy),
        pytest.param([], [*NESTED, *LATER], "poll", marks=pytest.mark.heavy),
        pytest.param([*NESTED, *LATER], [], "poll", marks=pytest.mark.heavy),
        pytest.param([*NESTED, *LATER], [], "timer", marks=pytest.mark.heavy),
        pytest.param([], [*NESTED, *LATER], "timer", marks=pytest.mark.heavy),
    ],
)
def test_times_and_ids_are_the_recorders(perflat, outside, inside, backend):
    perflat.prefix, plain_prefix = [*perflat.prefix, *outside], perflat.prefix
    start_seconds = time.monotonic()
    perflat.run("record", "--backend", backend, "--", *inside, *MARKED, "a")
    elapsed_seconds, perflat.prefix = time.monotonic() - start_seconds, plain_prefix
    recording = recording_of(perflat)
    start_ns, end_ns = recording.meta["start_ns"], recording.meta["end_ns"]
    assert 0.3 < (end_ns - start_ns) / 1e9 < elapsed_seconds
    assert_marks_have_their_samples(perflat, "a")
    waits = recording.table(tables.WAIT_OBJECTS)
    deadlines_ns = waits["timeout_ns"][waits["flags"] & tables.WaitFlag.UNTIL_DEADLINE > 0]
    assert any(start_ns < deadline_ns < end_ns for deadline_ns in deadlines_ns)  # That of the last sleep.


@pytest.mark.parametrize("backend", heavy(["perf", "poll"]))
def test_sandboxes_that_share_their_ids_keep_their_own_marks(perflat, backend):
    a, b, c = (shlex.join([*NESTED, *MARKED, prefix]) for prefix in "abc")
    perflat.run("record", "--backend", backend, "--", "sh", "-c", f"{a} & {b}; wait; {c}")
    assert_marks_have_their_samples(perflat, *"abc")
    assert len(set(probe_table(recording_of(perflat), EVENTS)["tid"])) == 6


def test_a_thread_that_was_never_seen_joins_no_other():
    recording = Recording("made up")
    marks = np.zeros(4, EVENTS.dtype)
    marks["time_ns"], marks["tid"] = [10, 1010, 1030, 1030], [2, 2, 2, 3]
    exits = [(20, 70, 70, 0, tables.TaskEvent.EXIT, b""), (40, 80, 80, 0, tables.TaskEvent.EXIT, b"")]
    recording.add_records(EVENTS, marks)
    for table, rows in {
        tables.ORIGINS: [(1, 3, 99, 1000, EVENTS.tag)],
        tables.INNER_IDS: [(5, 99, 70, 2), (35, 99, 80, 2), (5, 98, 3, 3)],
        tables.TASKS: exits,
    }.items():
        recording.add_records(table, np.array(rows, table.dtype))
    translated = probe_table(recording, EVENTS)
    assert translated["time_ns"].tolist() == [10, 10, 30, 30]
    assert translated["tid"][:3].tolist() == [2, 70, 80] and translated["tid"][3] >= 1 << 22
    assert "another pid namespace" in recording.warnings[0]


@pytest.mark.heavy
def test_another_namespaces_proc_is_refused(perflat):
    perflat.prefix = [*perflat.prefix, "unshare", "--pid", "--fork"]
    assert "--mount-proc" in perflat.refusal("record", "--", "touch", "started")
    assert not list(perflat.folder.iterdir())


@pytest.mark.heavy
def test_a_cpu_that_is_not_listed_as_online_is_recorded(perflat):
    """LXCFS shows as many as the quota allows."""
    first, hidden = sorted(os.sched_getaffinity(0))[:2]
    (perflat.folder / "online").write_text(f"{first}\n")
    script = f'mount --bind online /sys/devices/system/cpu/online && exec taskset -c {first} "$@"'
    perflat.prefix = [*perflat.prefix, "unshare", "--mount", "sh", "-c", script, "-"]
    perflat.run("record", "--", "taskset", "-c", hidden, *OBEDIENT, input="work 200\n", check=False)
    assert hidden in samples_from(recording_of(perflat), tables.Source.TIMER)["cpu"]
    assert cpu_seconds_by_function(perflat)["work"] > 0.1


@pytest.mark.heavy
def test_python_frames_and_marks_under_gvisor(perflat):
    """Its /proc gives no address of a process's code, by which an exec is noticed."""
    sandbox = ["runsc", f"--root={perflat.folder}/state", "--network=none", "--ignore-cgroups", "--platform=ptrace"]
    program = shlex.join([sys.executable, str(WORKLOADS / "three_phases.py")])
    record = shlex.join(perflat.argv("record", "-q", "--", "sh", "-c", f"sleep 0.1; exec {program}"))
    script = (
        f"cd /tmp && {record} && {shlex.join(perflat.argv('doctor', '--format', 'json'))} && base64 -w0 perflat.data"
    )
    output = subprocess.run([*sandbox, "do", "sh", "-c", script], stdout=subprocess.PIPE, check=True).stdout
    diagnosis, _, content = output.rpartition(b"\n")  # What the sandbox writes to its files stays inside.
    (perflat.folder / "perflat.data").write_bytes(base64.b64decode(content))
    checks = {row["name"]: row for row in json.loads(diagnosis)["rows"]}
    assert checks["Python stacks"]["status"] == "ok" and "gVisor" in checks["perf events"]["finding"]
    (region,) = (row for row in perflat.json("regions")["rows"] if row["region"] == "marked")
    assert cpu_seconds_by_function(perflat)["interpret"] > 0 and region["cpu_seconds"] > 0
