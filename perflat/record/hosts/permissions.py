"""Says why the host denies something, and what lifts that. `record` and `doctor` share these words."""

import errno
import os
from typing import NamedTuple

from perflat.record.hosts.host import in_container, status_field, sysctl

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
