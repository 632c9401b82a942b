"""`perflat top` in a pseudo-terminal, read through a terminal emulator."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios

import psutil
import pyte
import pytest

from tests.harness import heavy
from tests.live.targets import eventually, running

BUSY = """
import os, sys, threading
def crunch():
    while not os.path.exists("stop"): sum(range(10000))
crunch.__code__ = crunch.__code__.replace(co_filename="[red]\\x1b[2Jjob.py")
threading.Thread(target=threading.Event().wait, daemon=True).start()
print("ready", flush=True)
crunch()
print("done", flush=True)
sys.exit(7)
"""


class Terminal:
    def __init__(self, perflat, *arguments):
        self._outer, self._inner = os.openpty()
        self._screen = pyte.Screen(120, 24)
        self._stream, self.raw = pyte.ByteStream(self._screen), b""
        self.resize(120, 24)
        self.first_mode = termios.tcgetattr(self._inner)
        environment = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *perflat.argv("top", "-d", "0.2", *arguments)],
            cwd=perflat.folder, env=environment | {"TERM": "xterm", "TMPDIR": str(perflat.folder)},
            stdin=self._inner, stdout=self._inner, stderr=self._inner,
        )  # fmt: skip

    def resize(self, columns, lines):
        self._screen.resize(lines, columns)
        fcntl.ioctl(self._outer, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def text(self):
        while select.select([self._outer], [], [], 0)[0]:
            self.raw += (data := os.read(self._outer, 1 << 16))
            self._stream.feed(data)
        return "\n".join(self._screen.display)

    def expect(self, pattern, after_keys=""):
        os.write(self._outer, after_keys.encode())
        return re.search(pattern, eventually(self.text, lambda text: re.search(pattern, text)))

    def finish(self, keys=""):
        """Its exit status. The terminal must be as it was."""
        os.write(self._outer, keys.encode())
        eventually(lambda: (self.text(), self.process.poll()), lambda state: state[1] is not None)
        self.text()
        assert termios.tcgetattr(self._inner) == self.first_mode and not self._screen.cursor.hidden
        assert self.raw.count(b"\x1b[?1049h") == self.raw.count(b"\x1b[?1049l") == 1
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._outer)
        os.close(self._inner)


@pytest.mark.parametrize("backend", ["perf", *heavy(["poll"])])
def test_keys_switch_views_and_quitting_leaves_the_process(perflat, backend):
    with running(perflat, sys.executable, "-c", BUSY) as target:
        with contextlib.closing(Terminal(perflat, "-p", target.pid, "--backend", backend)) as terminal:
            terminal.expect(r"Latency +s +CPU +s +Cores +Lines *\n.*% .*  \[red\]\\x1b\[2Jjob.py:4  crunch")
            terminal.expect(r"Functions *\n.*crunch  \[red\]", after_keys="\x1b[Af")  # An arrow is no Escape.
            terminal.expect(rf"Threads *\n.* {target.pid} python.*\n +0.0% .* \d+ python", after_keys="t")
            terminal.expect(r"Paused[\s\S]*c by latency", after_keys="cp")
            terminal.resize(60, 10)
            terminal.expect(r"\A(.*\n){9}l lines")
            helpers = psutil.Process(terminal.process.pid).children()
            assert terminal.finish("q") == 0
        assert helpers and not any(helper.is_running() for helper in helpers)
        assert psutil.Process(target.pid).status() != psutil.STATUS_STOPPED
        (perflat.folder / "stop").touch()
        assert target.wait() == 7 and os.listdir(perflat.folder) == ["stop"]


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["perf", "timer", "poll"])
def test_a_command_outlives_top_and_its_terminal(perflat_as_each_user, backend):
    perflat = perflat_as_each_user
    try:
        with contextlib.closing(Terminal(perflat, "--backend", backend, "--", sys.executable, "-c", BUSY)) as terminal:
            terminal.expect(rf"{backend} backend[\s\S]*job.py:4")
            assert terminal.finish("\x03") == 0
            command = psutil.Process(int(terminal.expect(r"runs on as process (\d+)")[1]))
        (log,) = perflat.folder.glob("perflat-top-*.log")
        assert command.is_running() and log.read_text() == "ready\n" and log.stat().st_mode & 0o077 == 0
    finally:
        (perflat.folder / "stop").touch()
    eventually(lambda: log.read_text() == "ready\ndone\n")


@pytest.mark.heavy
def test_a_command_that_ends_gives_its_output_and_status(perflat):
    with contextlib.closing(Terminal(perflat, sys.executable, "-c", BUSY)) as terminal:
        try:
            command = psutil.Process(int(terminal.expect(r"\A(\d+) [\s\S]*job.py:4")[1]))
            command.send_signal(signal.SIGSTOP)
            terminal.expect(r"CPU 0.00 cores")  # top does not stop with it, and the window moves on.
            command.send_signal(signal.SIGCONT)
        finally:
            (perflat.folder / "stop").touch()
        assert terminal.finish() == 7
        terminal.expect(r"ready *\ndone")
    assert os.listdir(perflat.folder) == ["stop"]


@pytest.mark.heavy
def test_a_pipe_gets_plain_tables(perflat):
    with running(perflat, sys.executable, "-c", BUSY) as target:
        text = perflat.run("top", "-p", target.pid, "-n", "2", "-d", "0.2", "--view", "functions").stdout
    assert text.count("crunch  [red]") == 2 and "\x1b" not in text
    assert "command not found" in perflat.refusal("top", "--", "no-such-program")
    assert "Name either" in perflat.refusal("top")
