"""The verdict of `perflat dump`, on hand-made threads."""

import pytest

from perflat.live.dump_reader import StackFrame
from perflat.live.progress import judge_progress
from perflat.live.snapshot import Snapshot, ThreadState, Wait
from perflat.recording.tables import Reason, WaitFlag

STANDARD = "/usr/lib/python3.12/threading.py"


def waiting(reason, file="/app.py", timeout=None, flags=0, seconds=5.0):
    wait = Wait(reason, 0, WaitFlag(flags), seconds, timeout)
    return ThreadState(1, 1, "t", "waiting", wait, False, [StackFrame("f", file, 1)], True)


LOCKED, FOR_WORK = waiting(Reason.LOCK), waiting(Reason.LOCK, STANDARD)
LISTENER = waiting(Reason.SOCKET, flags=WaitFlag.OUTSIDE)


@pytest.mark.parametrize(
    ("threads", "verdict", "names_a_lock"),
    [
        ([LOCKED, LOCKED], "stuck", True),
        ([FOR_WORK, FOR_WORK], "stuck", False),
        ([LOCKED, waiting(Reason.LOCK, STANDARD, timeout=20)], "stuck", True),
        ([waiting(Reason.LOCK, seconds=0.1), waiting(Reason.LOCK, STANDARD, timeout=0.1)], "sleeping", False),
        ([FOR_WORK, waiting(Reason.LOCK, STANDARD, timeout=60)], "sleeping", False),  # A scheduler between its jobs.
        ([LOCKED, waiting(Reason.SLEEP, timeout=60)], "sleeping", True),
        ([LISTENER, FOR_WORK], "idle", False),
        ([LISTENER, LOCKED, LOCKED], "idle", True),
        ([waiting(Reason.LOCK, STANDARD, flags=WaitFlag.UNLISTED)], "idle", False),  # A pool's process, on its own.
        ([LOCKED, waiting(Reason.SLEEP, timeout=0.01, seconds=0)], "running", True),
        ([waiting(Reason.OTHER, flags=WaitFlag.OUTSIDE)], "unknown", False),
    ],
)
def test_the_verdict_follows_the_evidence(threads, verdict, names_a_lock):
    progress = judge_progress(Snapshot({1: ["python"]}, threads, []))
    assert progress.verdict == verdict
    assert ("no progress" in progress.sentences[0]) == (verdict == "stuck")
    assert any("Blocked on a lock" in sentence for sentence in progress.sentences) == names_a_lock
