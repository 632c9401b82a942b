"""Whether a running process can be recorded, and if not, why."""

import os

import psutil

from perflat.errors import PerflatError
from perflat.record.hosts.host import status_field
from perflat.record.hosts.permissions import may_trace_anyone, memory_obstacle
from perflat.record.hosts.runtimes import add_capabilities


def check_attachable(pid: int, command_name: str = "record") -> list[str]:
    """Refuse a process that cannot be recorded. Returns warnings about one that can be only in part."""
    owner_pid = status_field("Tgid", pid)
    if not owner_pid and not _exists(pid):
        raise PerflatError(f"Cannot attach: there is no such process as {pid}. List yours with `ps x`.")
    if owner_pid and int(owner_pid) != pid:
        raise PerflatError(f"Cannot attach: {pid} is a thread of process {owner_pid}. Use -p {owner_pid}.")
    if has_exited(pid):
        raise PerflatError(f"Cannot attach: process {pid} has already exited. List yours with `ps x`.")
    try:
        os.readlink(f"/proc/{pid}/ns/pid")  # The check that perf_event_open makes, too.
    except OSError:
        advice = _denial_advice(pid, command_name)
        raise PerflatError(f"Cannot attach to process {pid}: permission denied. {advice}") from None
    try:
        with open(f"/proc/{pid}/syscall", "rb") as file:  # The stricter check that reading memory gets.
            file.read()
    except PermissionError:
        return [f"Python frames and the causes of waits are missing: {memory_obstacle().sentence('To get them')}"]
    except OSError:
        pass  # It has just ended, or this kernel has no such file.
    return []


def command_line(pid: int) -> list[str]:
    try:
        return psutil.Process(pid).cmdline()
    except psutil.Error:
        return []


def has_exited(pid: int) -> bool:
    """A main thread that has exited may have left others running."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.Error:
        return not _exists(pid)


def _exists(pid: int) -> bool:
    """/proc may be mounted so that it hides other users' processes."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (OSError, OverflowError):
        return False
    return True


def _denial_advice(pid: int, command_name: str) -> str:
    if os.geteuid() == 0 and not may_trace_anyone():
        return f"Root here lacks CAP_SYS_PTRACE. Start the container with it: {add_capabilities('SYS_PTRACE')}"
    try:
        is_ours = psutil.Process(pid).uids().real == os.geteuid()
    except psutil.Error:
        is_ours = False
    cause = "It has privileges that you lack, or is not dumpable" if is_ours else "It belongs to another user"
    return f"{cause}. Run: sudo perflat {command_name} -p {pid}"
