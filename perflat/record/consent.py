"""Lets the helper read this process, where Yama would deny it that."""

import os
import subprocess

from perflat.record import command as commands
from perflat.record.hosts.host import sysctl

_PR_SET_PTRACER = 0x59616D61
_YAMA_ASKS_CONSENT = 1  # At 0 none is needed, and from 2 on none is heeded.


def consent_to(helper_pid: int) -> None:
    """Yama keeps one tracer for a process, and does not say which. Open MPI needs its own choice to stand."""
    if sysctl("kernel.yama.ptrace_scope") == _YAMA_ASKS_CONSENT and not child_can_read(os.getpid()):
        commands.prctl(_PR_SET_PTRACER, helper_pid)


def child_can_read(pid: int) -> bool:
    """Any child has the helper's rights, and opening this file takes the same check as reading the memory."""
    try:
        return subprocess.call(["/bin/sh", "-c", f": < /proc/{pid}/mem"], stderr=subprocess.DEVNULL) == 0
    except OSError:
        return False
