"""The keyboard of `perflat top`."""

import contextlib
import os
import re
import select
import termios
import tty
from collections.abc import Callable, Iterator

VIEW_KEYS = {"l": "lines", "f": "functions", "s": "symbols", "t": "threads"}
QUIT_KEYS = "q\x03\x04\x1b\x1c"  # Also Ctrl-C, Ctrl-D, Escape and Ctrl-\.
_ESCAPE_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|O.|.)", re.DOTALL)  # An arrow's or a function key's.


@contextlib.contextmanager
def reading_keys() -> Iterator[Callable[[float], str]]:
    """Gives a function that waits so many seconds for keys. Standard input may be the command's, so it is left alone.

    Ctrl-C and Ctrl-Z become plain keys, so that no signal can leave the terminal in this mode.
    """
    fd = os.open(os.ttyname(1), os.O_RDWR | os.O_NOCTTY) if not os.isatty(0) else os.dup(0)
    original = termios.tcgetattr(fd)

    def wait_for_keys(seconds: float) -> str:
        if not select.select([fd], [], [], seconds)[0]:
            return ""
        with contextlib.suppress(OSError):
            if typed := os.read(fd, 1024):
                return _ESCAPE_SEQUENCE.sub("", typed.decode("latin-1")).lower()
        return "q"  # The terminal has gone.

    try:
        mode = termios.tcgetattr(fd)
        mode[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.ISIG)
        mode[tty.CC][termios.VMIN], mode[tty.CC][termios.VTIME] = 1, 0
        termios.tcsetattr(fd, termios.TCSANOW, mode)
        yield wait_for_keys
    finally:
        with contextlib.suppress(termios.error):
            termios.tcsetattr(fd, termios.TCSAFLUSH, original)
        os.close(fd)
