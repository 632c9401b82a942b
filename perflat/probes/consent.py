"""Lets the helper of a `perflat.profile()` read this process, where Yama allows that only to its ancestors.

Yama keeps one tracer for each process, does not say which, and gives a child none. So each child names the helper
anew. This file is also run by its path, and imports nothing of its package.
"""

from __future__ import annotations

import ctypes
import os
import posix  # Unlike os, no library patches it.

HELPER_VARIABLE = "PERFLAT_HELPER"
_PR_SET_PTRACER = 0x59616D61
_prctl = ctypes.CDLL(None).prctl  # Looked up now, as that takes a lock which a fork may leave held.


def identity(pid: int) -> str:
    """With its start time, so that no later process is taken for the helper. Empty if it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return f"{pid}:{int(file.read().rpartition(b')')[2].split()[19])}"
    except (OSError, IndexError):
        return ""


def child_can_read(pid: int) -> bool:
    """Any child has the helper's rights, and opening this file takes the same check as reading the memory."""
    try:
        child = posix.posix_spawn("/bin/sh", ["sh", "-c", f"exec 2>&- < /proc/{pid}/mem"], {})
        return posix.waitpid(child, 0)[1] == 0
    except OSError:
        return False


def consent() -> None:
    """For a new process, which has no tracer to lose."""
    helper = os.environ.get(HELPER_VARIABLE, "")
    pid = helper.partition(":")[0]
    if pid.isdecimal() and identity(int(pid)) == helper:
        _prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (int(pid), 0, 0, 0)))


def consent_unless_open() -> None:
    """Open MPI lets any process in, and needs that to stand. The choice outlasts an exec."""
    if not child_can_read(os.getpid()):
        consent()


os.register_at_fork(after_in_child=consent)
