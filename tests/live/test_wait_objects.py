"""What the helper records of each wait, against what the program says that it did."""

import json
import subprocess
import sys

import pytest

from perflat.analysis.build import build_profile
from perflat.analysis.core.profile import State
from perflat.recording import tables
from perflat.recording.file import read_recording
from perflat.recording.tables import Reason, WaitFlag
from tests.harness import WORKLOADS, Perflat, heavy

WAIT_NS = 100_000_000
CONVERSION_NS = 1_000_000  # A semaphore's deadline is on another clock.


def longest_waits(path, tid):
    """For each function of the workload: its longest wait's reason and object, and that object's peers."""
    recording = read_recording(path)
    profile = build_profile(recording)
    samples, objects, peers = map(recording.table, (tables.SAMPLES, tables.WAIT_OBJECTS, tables.PEERS))
    spans = profile.timeline
    spans = spans.take(
        (spans.state == State.BLOCKED) & (profile.threads.tid[spans.thread] == tid) & (spans.sample >= 0)
    )
    found = {}
    for row in (spans.end_ns - spans.start_ns).argsort():
        names = [frame.symbol for frame in profile.stack_frames(spans.stack[row]) if "wait_objects" in frame.file]
        (wait,) = objects[(objects["time_ns"] == samples["time_ns"][spans.sample[row]]) & (objects["tid"] == tid)]
        pids = set(peers["pid"][peers["group"] == wait["peers"]].tolist())
        if "rehearse" not in names:
            found[names[1] if names[1:] else ""] = (spans.reason[row], wait, pids)
    return found


@pytest.mark.exclusive
@pytest.mark.parametrize("backend", ["perf", *heavy(["poll"])])
def test_each_wait_has_its_peers_and_its_timeout(tmp_path, backend):
    ordinary = Perflat(tmp_path, "ordinary")
    outside = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with outside:
        command = ["record", "--backend", backend, "-o", "waits.perflat", "--", sys.executable]
        pids, times_ns = json.loads(ordinary.run(*command, WORKLOADS / "wait_objects.py", stdin=outside.stdout).stdout)
    main = pids["main"]
    waits = longest_waits(ordinary.folder / "waits.perflat", main)
    expected = {
        "pipe": (Reason.PIPE, 0, {pids["pipe"]}),
        "fifo": (Reason.PIPE, 0, {pids["fifo"]}),
        "eventfd": (Reason.LOCK, 0, {main, pids["eventfd"]}),
        "unix": (Reason.SOCKET, WaitFlag.FOR_DURATION, {pids["unix"]}),
        "tcp": (Reason.SOCKET, 0, {pids["tcp"]}),
        "output": (Reason.CHILD, 0, {pids["output"]}),
        "outside": (Reason.PIPE, WaitFlag.FOR_DURATION | WaitFlag.OUTSIDE, set()),
        "private_lock": (Reason.LOCK, WaitFlag.UNTIL_DEADLINE | WaitFlag.PRIVATE_FUTEX, {main}),
        "shared_lock": (Reason.LOCK, WaitFlag.UNTIL_DEADLINE | WaitFlag.UNLISTED, set()),
        "sleep": (Reason.SLEEP, WaitFlag.UNTIL_DEADLINE, set()),
    }
    assert {name: (waits[name][0], waits[name][1]["flags"], waits[name][2]) for name in expected} == expected
    assert waits["unix"][1]["timeout_ns"] == 30 * 10**9
    assert waits["outside"][1]["timeout_ns"] == pytest.approx(WAIT_NS, abs=1000)
    for name in ("private_lock", "shared_lock", "sleep"):
        called_ns, returned_ns = times_ns[name]
        assert called_ns + WAIT_NS - CONVERSION_NS < waits[name][1]["timeout_ns"] < returned_ns + CONVERSION_NS
