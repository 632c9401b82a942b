import os
import signal
import subprocess
import sys

import pytest

from perflat.recording import tables
from tests.harness import Perflat
from tests.record.target import (
    OBEDIENT_STATUS,
    Target,
    attached,
    cpu_seconds_by_function,
    recording_of,
    samples_from,
)

BACKENDS = ["perf", "poll"]
# Where Yama is on, a process must consent to being read by one that is not its ancestor.
CONSENTING = [
    sys.executable, "-S", "-c",
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(-1))\n"
    "os.execvp(sys.argv[1], sys.argv[1:])",
]  # fmt: skip


@pytest.mark.parametrize("backend", BACKENDS)
def test_old_and_new_threads_are_seen_and_the_process_is_left_as_it_was(perflat_as_each_user, backend):
    perflat = perflat_as_each_user
    with Target.alone(perflat, CONSENTING) as target:
        target.ask("park 3")
        with attached(perflat, target.pid, "--backend", backend):
            target.ask("work_in_thread 200")
        target.ask("work 1")
        assert target.finish() == (OBEDIENT_STATUS, "")

    recording = recording_of(perflat)
    tasks = recording.table(tables.TASKS)
    present = set(tasks["tid"][tasks["event"] == tables.TaskEvent.PRESENT])
    assert len(present) == 4
    assert present <= set(samples_from(recording, tables.Source.BLOCKED)["tid"])
    assert recording.meta["command"][-1].endswith("obedient.py")
    assert cpu_seconds_by_function(perflat)["work"] > 0.1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_running_descendant_is_recorded_for_the_duration(perflat, backend):
    with Target.alone(perflat, ["sh", "-c", '"$@"; true', "sh", *CONSENTING]) as target:
        target.ask("work_until_told")
        perflat.run("record", "-p", target.process.pid, "--duration", "0.3", "--backend", backend)
    report = perflat.json("report", "--sort", "symbol", "--children")
    working = next(row for row in report["rows"] if row["symbol"] == "work_until_told")
    assert report["wall_seconds"] >= 0.3
    assert working["latency_seconds"] > 0.6 * report["wall_seconds"]


def test_threads_born_during_the_attach_are_recorded_once(perflat):
    with Target.alone(perflat, CONSENTING) as target:
        target.ask("park 30")
        target.ask("churn_threads")
        with attached(perflat, target.pid):
            target.ask("work 20")
            woken = set(map(int, target.ask("end_churn").split()))

    switches = recording_of(perflat).table(tables.SWITCHES)
    assert woken and woken <= set(switches["tid"])
    for cpu in set(switches["cpu"]):
        rows = switches[(switches["cpu"] == cpu) & (switches["time_ns"] > recording_of(perflat).meta["start_ns"])]
        rows = rows[rows["time_ns"].argsort(kind="stable")]
        assert not ((rows["tid"][1:] == rows["tid"][:-1]) & (rows["event"][1:] == rows["event"][:-1])).any()


@pytest.mark.parametrize("old_kernel", [False, True])
def test_the_recording_ends_with_the_process(perflat, monkeypatch, old_kernel):
    if old_kernel:
        monkeypatch.setenv("PERFLAT_OLD_KERNEL", "1")
    with Target.alone(perflat, CONSENTING) as target, attached(perflat, target.pid) as recorder:
        target.process.stdin.close()
        assert recorder.wait() == 0
    assert recording_of(perflat).meta["complete"]


def test_a_command_sets_for_how_long_as_in_perf(perflat):
    with Target.alone(perflat, CONSENTING) as target:
        perflat.run("record", "-p", target.pid, "--", "sleep", "0.1")
    recording = recording_of(perflat)
    assert set(recording.table(tables.TASKS)["pid"]) == {target.pid}
    assert recording.meta["end_ns"] - recording.meta["start_ns"] >= 0.1e9


def test_a_process_that_is_not_there_is_named(perflat):
    assert "no such process as 99999999999" in perflat.refusal("record", "-p", "99999999999")
    with subprocess.Popen(["true"]) as zombie:
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
        assert "already exited" in perflat.refusal("record", "-p", zombie.pid)
    with Target.alone(perflat) as target:
        target.ask("park 1")
        (tid,) = set(map(int, os.listdir(f"/proc/{target.pid}/task"))) - {target.pid}
        assert f"Use -p {target.pid}" in perflat.refusal("record", "-p", tid)
    assert not list(perflat.folder.iterdir())


def test_a_process_that_the_user_may_not_read_is_named(tmp_path):
    """Under root it is another user's. Otherwise it is the user's own, and has made itself not dumpable."""
    script = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); print(os.getpid(), flush=True); input()"
    with Target([sys.executable, "-S", "-c", script], tmp_path) as target:
        message = Perflat(tmp_path, "ordinary").refusal("record", "-p", target.pid)
    assert "permission denied" in message and f"sudo perflat record -p {target.pid}" in message
    assert ("another user" if os.geteuid() == 0 else "not dumpable") in message
    assert not list(tmp_path.iterdir())


def test_a_scripts_background_job_stops_at_sigint(perflat):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as target:
        argv = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *perflat.argv("record", "-p", target.pid)]
        recorder = subprocess.Popen(argv, cwd=perflat.folder, stderr=subprocess.PIPE, text=True)
        assert "recording process" in recorder.stderr.readline()
        recorder.send_signal(signal.SIGINT)
        recorder.communicate(timeout=60)
        assert (recorder.returncode, target.poll()) == (0, None)
