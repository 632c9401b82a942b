"""Makes a recorded command behave as it would on its own: its environment, its signals, its way of ending."""

import contextlib
import ctypes
import errno
import os
import resource
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NoReturn

from perflat.errors import PerflatError
from perflat.text import decode_argument

FORWARDED_SIGNALS = (
    signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM,
    signal.SIGCONT,
)  # fmt: skip
ONEDNN_VARIABLE = "ONEDNN_JIT_PROFILE"
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")
_PR_SET_CHILD_SUBREAPER = 36


def prctl(option: int, value: int) -> None:
    """A failure is ignored: it means that the kernel lacks the feature, and so the need for the call."""
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def exec_refusal(program: str, error: int) -> PerflatError:
    """With the exit status that a shell gives."""
    name = decode_argument(program)
    if program == "-m" or (program.endswith(".py") and os.path.isfile(program) and not shutil.which(program)):
        message = f"Cannot run {name} by itself. Name the interpreter first: `-- python {shlex.quote(name)} ...`."
        return PerflatError(message, 127 if error == errno.ENOENT else 126)
    if error != errno.ENOENT:
        return PerflatError(f"Cannot run {name}: {os.strerror(error)}. Name a file that you may execute.", 126)
    if shutil.which(program):
        return PerflatError(f"Cannot run {name}: its interpreter was not found. Check its #! line.", 127)
    advice = (
        f"Write ./{name}, or name its interpreter first." if os.path.isfile(program) else "Check its name and PATH."
    )
    return PerflatError(f"Cannot run {name or repr('')}: command not found. {advice}", 127)


def command_environment() -> dict[str, str]:
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") in _COERCED_LOCALES:  # Our own interpreter sets it in the C locale.
        import psutil  # Only here, as it delays the command's start.

        del environment["LC_CTYPE"]
        if (given := psutil.Process().environ().get("LC_CTYPE")) is not None:
            environment["LC_CTYPE"] = given
    environment.setdefault(ONEDNN_VARIABLE, "2")  # oneDNN then writes the names of its JIT code.
    return environment


@contextlib.contextmanager
def catching_signals(
    numbers: Iterable[int], handle: Callable[[int], None], even_if_ignored: Container[int] = ()
) -> Iterator[None]:
    """A signal that we were started to ignore, as under nohup, stays ignored for the command to inherit."""
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in numbers:
            handler = signal.getsignal(number)
            if handler is not None and (handler is not signal.SIG_IGN or number in even_if_ignored):
                previous[number] = signal.signal(number, lambda caught, _: handle(caught))
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def adopting_orphans() -> Iterator[None]:
    """The command is the helper's child. It becomes ours when the helper ends, however that happens."""
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, 0)


def came_from_terminal(number: int) -> bool:
    """A guess, for when the helper is not there to tell: if so, the command has had the signal too."""
    for fd in range(3):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(fd) == os.getpgrp() and number in (signal.SIGINT, signal.SIGQUIT)
    return False


def exit_like(exit_code: int) -> NoReturn:
    """End as the command did: with its status or, where that is negative, by its signal."""
    if exit_code >= 0:
        sys.exit(exit_code)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError):
            stream.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core file must not replace the command's.
    with contextlib.suppress(OSError, ValueError):  # SIGKILL has no handler to reset.
        signal.signal(-exit_code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-exit_code])
    os.kill(os.getpid(), -exit_code)
    sys.exit(128 - exit_code)  # A container's first process cannot signal itself.
