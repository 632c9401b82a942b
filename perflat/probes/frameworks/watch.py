"""Lets an adapter look after its buffers now and then, in a program that never calls it."""

from __future__ import annotations

import ctypes
import gc
import resource
import signal
import time
from contextlib import contextmanager

from ..primitives import allocate_lock, start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _thread import LockType
    from collections.abc import Callable, Iterator

INTERVAL_SECONDS = 0.25
_THREAD_CPU_CLOCK_BITS = 6  # Linux makes a thread's CPU clock from its id and these.


class PeriodicThread:
    """Calls a function a few times a second, on a thread that `threading` does not list or wait for."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.interval_seconds = INTERVAL_SECONDS
        self._function = function
        self._running: LockType | None = None

    def start(self) -> None:
        self._running = running = allocate_lock()
        running.acquire()
        # Signals are the program's, so the thread inherits a mask that blocks them all.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            start_new_thread(self._perflat_periodic, (running,))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.release()

    def _perflat_periodic(self, running: LockType) -> None:
        while not running.acquire(timeout=self.interval_seconds):
            self._function()


class MainThreadCall:
    """Has the main thread call a function between two bytecodes, as it would a signal handler."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._is_pending = False

    def request(self) -> None:
        if self._is_pending:
            return
        self._is_pending = True
        _pending.add(self)
        # A ctypes callback would swallow a KeyboardInterrupt. PyObject_IsTrue(self) passes it on.
        add_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)
        is_true = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
        if add_call(("Py_AddPendingCall", ctypes.pythonapi))(is_true, self) != 0:
            self._is_pending = False

    def __bool__(self) -> bool:
        try:
            self._function()
        finally:
            self._is_pending = False
            _pending.discard(self)
        return False


_pending: set[MainThreadCall] = set()  # The interpreter's queue holds no reference.


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reading many events would set off collections of the program's whole heap, which cost more than it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def peak_resident_bytes() -> int:
    """Not from /proc: a descriptor opened on a thread of ours could be one that the program is just reusing."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def thread_cpu_seconds(tid: int) -> float:
    return time.clock_gettime(~tid << 3 | _THREAD_CPU_CLOCK_BITS)
