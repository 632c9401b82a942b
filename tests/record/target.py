"""Drives tests/workloads/obedient.py, by itself or under `perflat record`."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

import psutil

from perflat.recording import tables
from perflat.recording.file import read_recording
from tests.harness import WORKLOADS

OBEDIENT = [sys.executable, "-S", str(WORKLOADS / "obedient.py")]
OBEDIENT_STATUS = 7


class Target:
    """A process group of its own, which is killed at the end of a `with` block."""

    def __init__(self, argv, folder, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(argv, cwd=folder, text=True, process_group=0, **pipes, **options)
        first_line = self.process.stdout.readline()
        assert first_line, self.process.stderr.read()
        self.pid = int(first_line)

    @classmethod
    def recorded(cls, perflat, *flags, wrapper=(), **options):
        return cls([*wrapper, *perflat.argv("record", *flags, "--", *OBEDIENT)], perflat.folder, **options)

    @classmethod
    def alone(cls, perflat, wrapper=()):
        return cls([*perflat.prefix, *wrapper, *OBEDIENT], perflat.folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError), self.process:
            pass

    @property
    def helper(self):
        return psutil.Process(self.pid).parent()

    def ask(self, order):
        print(order, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return answer.strip()

    def finish(self):
        """Let it end, and return the status of what we started and the rest of its stderr."""
        self.process.stdin.close()
        errors = self.process.stderr.read()
        assert "Traceback" not in errors, errors
        return self.process.wait(), errors


@contextlib.contextmanager
def attached(perflat, pid, *flags):
    """Records for as long as the block runs, and ends the recording as Ctrl-C does."""
    argv = perflat.argv("record", "-p", pid, *flags)
    with subprocess.Popen(argv, cwd=perflat.folder, stderr=subprocess.PIPE, text=True) as recorder:
        try:
            assert "Ctrl-C" in recorder.stderr.readline()
            yield recorder
        finally:
            recorder.send_signal(signal.SIGINT)
            errors = recorder.stderr.read()
    assert recorder.returncode == 0, errors


@contextlib.contextmanager
def awaiting_exit(pid):
    """The end of the block waits for a process that need not be our child."""
    pid_fd = os.pidfd_open(pid)
    try:
        yield
        select.select([pid_fd], [], [])
    finally:
        os.close(pid_fd)


def recording_of(perflat):
    return read_recording(perflat.folder / "perflat.data")


def flushed_meta(perflat):
    """The totals of the next flush, which therefore cover all that has happened so far."""
    asked_ns = time.monotonic_ns()
    while (meta := recording_of(perflat).meta).get("end_ns", 0) < asked_ns:
        time.sleep(0.02)
    return meta


def samples_from(recording, *sources):
    samples = recording.table(tables.SAMPLES)
    return samples[sum(samples["source"] == source for source in sources) > 0]


def cpu_seconds_by_function(perflat):
    rows = perflat.json("report", "--sort", "symbol", "--children")["rows"]
    return {row["symbol"]: row["cpu_seconds"] for row in rows}
