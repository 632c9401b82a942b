"""Runs a scene in some interpreter, and the helper's reader of Python stacks against it."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from tests.native.unwind.drivers import C_FLAGS, NATIVE, UNWINDER_SOURCES

HERE = Path(__file__).parent
READER_SOURCES = [*sorted(NATIVE.glob("cpython/*.c")), *UNWINDER_SOURCES, NATIVE / "base/target_memory.c"]
NO_FRAMES, FRAMES, UNREADABLE = range(3)
UNKNOWN_VERSION = 1


def build(program, folder, flags=()):
    """The program sees every read of the target's memory, as __wrap_target_read_spans."""
    output = folder / Path(program).stem
    sources = [HERE / program, *READER_SOURCES]
    subprocess.run(["cc", *C_FLAGS, *flags, "-Wl,--wrap=target_read_spans", "-o", output, *sources], check=True)
    return output


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return result


def wait_until_blocked(pid):
    until(lambda: Path(f"/proc/{pid}/syscall").read_text().split()[0].isdigit())


class Frame(NamedTuple):
    name: str
    file: str
    line: int
    first_line: int
    flags: int
    c_stack_address: int


def as_frames(rows):
    return [Frame(*(os.fsdecode(text.encode("latin-1")) for text in row[:2]), *row[2:]) for row in rows]


class Conversation:
    """A process that reads lines, and answers in lines of JSON."""

    def __init__(self, *command):
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self.pid = self.process.pid

    def hear(self):
        line = self.process.stdout.readline()
        assert line, f"{self.process.args} ended with {self.process.wait()}"
        return json.loads(line)

    def say(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, *words):
        self.say(*words)
        return self.hear()

    def close(self):
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.wait()


class Reader(Conversation):
    def __init__(self, program, pid):
        super().__init__(program, pid)
        self.interpreter = self.hear()

    def frames(self, tid):
        answer = self.ask("stack", tid)
        assert answer["result"] == FRAMES
        return as_frames(answer["frames"])
