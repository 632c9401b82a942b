"""The front end's part in the timer backend: it loads the library into this process, and explains a refusal."""

import contextlib
import ctypes
import errno
import os
import signal

from perflat.record.helper import HELPER_PATH
from perflat.record.hosts.host import status_field

LIBRARY_PATH = HELPER_PATH.with_name("perflat-timer.so")


def timer_obstacle(step: str, error: int) -> str:
    """Why the helper gave the timer backend up at that step."""
    if step == "attach":
        return "its library cannot be loaded into a process that is already running"
    if step == "interrupts":
        return "on this kernel its signal could interrupt system calls (Linux needs to be 5.9, or 5.16 on AArch64)"
    if step == "library":
        return f"{LIBRARY_PATH} is missing"
    if step == "memory" and error == errno.EFBIG:
        return "its shared memory is larger than `ulimit -f` allows"
    return f"a system call that it needs is denied ({os.strerror(error)})"


class OwnTimers:
    """Samples this process, and what it starts, until `stop`. The library stays loaded, and then does nothing."""

    def __init__(self, shared_file: str, library: str) -> None:
        """`library` is the name under which the helper lets children load it."""
        self._library: ctypes.PyDLL | None = None
        # Where it cannot be loaded or started, the helper polls, and the report says so.
        with contextlib.suppress(OSError):
            loaded = ctypes.PyDLL(str(LIBRARY_PATH))  # This keeps the GIL, so no import runs meanwhile.
            if loaded.perflat_timer_start(os.fsencode(library), os.fsencode(shared_file)) == 0:
                self._library = loaded
                for tid in map(int, os.listdir("/proc/self/task")):
                    if not int(status_field("SigBlk", tid) or "-1", 16) >> (signal.SIGURG - 1) & 1:
                        loaded.perflat_timer_adopt(tid)

    def stop(self) -> None:
        if self._library:
            self._library.perflat_timer_stop()
