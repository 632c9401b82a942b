"""Says why the host denies something, and what lifts that. `record` and `doctor` share these words."""

import errno
import os
from typing import NamedTuple

from perflat.errors import PerflatError
from perflat.record.hosts.host import in_container, read_text, status_field, sysctl

_SECCOMP_FILTER_MODE = "2"
_CAP_SYS_PTRACE = 19


class Obstacle(NamedTuple):
    cause: str
    command: str  # What mends it. Empty if no command does.


SECCOMP = Obstacle(
    "a seccomp filter denies perf_event_open, as Docker's default profile does",
    "docker run --cap-add PERFMON ...",
)


def may_trace_anyone() -> bool:
    return bool(int(status_field("CapEff") or "0", 16) >> _CAP_SYS_PTRACE & 1)


def has_seccomp_filter() -> bool:
    return status_field("Seccomp") == _SECCOMP_FILTER_MODE


def raise_limit_command(resource: str, ulimit_flag: str, wanted: int, docker_value: int) -> str:
    """Raising the hard limit takes root, so the command acts on the user's shell from outside."""
    if in_container():
        return f"docker run --ulimit {resource}={docker_value} ..."
    return f"ulimit -{ulimit_flag} {wanted} || sudo prlimit --pid $$ --{resource}={docker_value}"


def more_locked_memory() -> str:
    return raise_limit_command("memlock", "l", 65536, 65536 << 10)


def more_descriptors() -> str:
    return raise_limit_command("nofile", "n", 1048576, 1048576)


def perf_obstacle(step: str, error: int) -> Obstacle:
    """Why perf events failed at one of the helper's steps: open, rings or follow."""
    paranoid = sysctl("kernel.perf_event_paranoid")
    if error in (errno.EMFILE, errno.ENFILE):
        return Obstacle("there are too few file descriptors for every thread on every CPU", more_descriptors())
    if step == "rings":
        return Obstacle("there is too little locked memory for the ring buffers", more_locked_memory())
    if error != errno.EACCES and has_seccomp_filter() and paranoid is not None:
        return SECCOMP
    if paranoid is not None and paranoid > 2:
        return Obstacle(f"kernel.perf_event_paranoid is {paranoid}", "sudo sysctl kernel.perf_event_paranoid=2")
    if error in (errno.EACCES, errno.EPERM):
        return Obstacle("a security policy denies perf_event_open", "sudo perflat record ...")
    return Obstacle(f"this kernel offers no perf events ({os.strerror(error)})", "")


def memory_obstacle() -> Obstacle:
    """Why the memory of a process of our own user cannot be read."""
    scope = sysctl("kernel.yama.ptrace_scope")
    if scope == 3:
        return Obstacle("kernel.yama.ptrace_scope is 3, which only a reboot lowers", "")
    if in_container() or (has_seccomp_filter() and not scope):
        return Obstacle("the container may not read other processes' memory", "docker run --cap-add SYS_PTRACE ...")
    if scope:
        return Obstacle(f"kernel.yama.ptrace_scope is {scope}", "sudo sysctl kernel.yama.ptrace_scope=0")
    return Obstacle("the process is not dumpable, or a security policy protects it", "sudo perflat record ...")


def check_attachable(pid: int) -> list[str]:
    """Refuse a process that cannot be recorded. Returns warnings about one that can be only in part."""
    owner_pid = status_field("Tgid", pid)
    if not owner_pid and not _exists(pid):
        raise PerflatError(f"Cannot attach: there is no such process as {pid}. List yours with `ps x`.")
    if owner_pid and int(owner_pid) != pid:
        raise PerflatError(f"Cannot attach: {pid} is a thread of process {owner_pid}. Use -p {owner_pid}.")
    if status_field("State", pid).startswith("Z") and status_field("Threads", pid) == "1":
        raise PerflatError(f"Cannot attach: process {pid} has already exited. List yours with `ps x`.")
    try:
        os.readlink(f"/proc/{pid}/ns/pid")  # The check that perf_event_open makes, too.
    except OSError:
        raise PerflatError(f"Cannot attach to process {pid}: permission denied. {_denial_advice(pid)}") from None
    try:
        with open(f"/proc/{pid}/syscall", "rb") as file:  # The stricter check that reading memory gets.
            file.read()
    except PermissionError:
        cause, command = memory_obstacle()
        advice = f" To get them: {command}" if command else ""
        return [f"Python frames and the causes of waits are missing: {cause}.{advice}"]
    except OSError:
        pass  # It has just ended, or this kernel has no such file.
    return []


def command_line(pid: int) -> list[str]:
    return read_text(f"/proc/{pid}/cmdline").rstrip("\0").split("\0")


def _exists(pid: int) -> bool:
    """/proc may be mounted so that it hides other users' processes."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (OSError, OverflowError):
        return False
    return True


def _denial_advice(pid: int) -> str:
    if os.geteuid() == 0 and not may_trace_anyone():
        return "Root here lacks CAP_SYS_PTRACE. Start the container with: docker run --cap-add SYS_PTRACE ..."
    is_ours = status_field("Uid", pid).split()[:1] == [str(os.geteuid())]
    cause = "It has privileges that you lack, or is not dumpable" if is_ours else "It belongs to another user"
    return f"{cause}. Run: sudo perflat record -p {pid}"
