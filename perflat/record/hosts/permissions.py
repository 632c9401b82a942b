"""Says why the host denies something, and what lifts that. `record` and `doctor` share these words."""

import errno
import os
import re
from typing import NamedTuple

from perflat.record.hosts import runtimes
from perflat.record.hosts.host import read_text, status_field, sysctl
from perflat.record.hosts.runtimes import HERE, Remedy, Runtime

_SECCOMP_FILTER_MODE = "2"
_CAP_IPC_LOCK, _CAP_SYS_PTRACE, _CAP_SYS_ADMIN, _CAP_PERFMON = 14, 19, 21, 38
_HIGHEST_UPSTREAM_LEVEL = 2  # Debian and Ubuntu add levels above it, which only CAP_SYS_ADMIN is sure to pass.
AS_ROOT = Remedy("sudo perflat record ...", HERE)


class Obstacle(NamedTuple):
    cause: str
    remedies: tuple[Remedy, ...] = ()  # All of them together mend it.

    def sentence(self, purpose: str) -> str:
        """What follows "because"."""
        advice = ", and ".join(map(str, self.remedies))
        return f"{self.cause}. {purpose}: {advice}" if advice else f"{self.cause}."


def _has_capability(number: int) -> bool:
    return bool(int(status_field("CapEff") or "0", 16) >> number & 1)


def _has_capability_on_host(number: int) -> bool:
    """Those of a rootless container count only inside its user namespace."""
    return _has_capability(number) and read_text("/proc/self/uid_map").split() in ([], ["0", "0", str(2**32 - 1)])


def may_trace_anyone() -> bool:
    return _has_capability(_CAP_SYS_PTRACE)


def may_lock_any_memory() -> bool:
    return _has_capability_on_host(_CAP_IPC_LOCK)


def has_seccomp_filter() -> bool:
    return status_field("Seccomp") == _SECCOMP_FILTER_MODE


def more_locked_memory() -> Remedy:
    return runtimes.raise_limit("memlock", "l", 65536, 65536 << 10)


def more_descriptors() -> Remedy:
    return runtimes.raise_limit("nofile", "n", 1048576, 1048576)


def paranoid_obstacle() -> Obstacle | None:
    level = sysctl("kernel.perf_event_paranoid")
    if level is None or level <= _HIGHEST_UPSTREAM_LEVEL or _has_capability_on_host(_CAP_SYS_ADMIN):
        return None
    cause = f"kernel.perf_event_paranoid is {level}"
    cause += ", and CAP_PERFMON does not lift that here" * _has_capability(_CAP_PERFMON)
    return Obstacle(cause, (runtimes.set_sysctl(f"kernel.perf_event_paranoid={_HIGHEST_UPSTREAM_LEVEL}"),))


def seccomp_obstacle(error: int) -> Obstacle | None:
    """The paranoid level refuses with EACCES, and a filter that comes before it with something else."""
    if error == errno.EACCES or not has_seccomp_filter() or sysctl("kernel.perf_event_paranoid") is None:
        return None
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (5, 8):  # There is no PERFMON yet.
        capabilities = ["SYS_ADMIN"]
    else:  # Podman's profile asked for both until late 2025.
        capabilities = ["PERFMON", "SYS_ADMIN"] if runtimes.find_runtime() == Runtime.PODMAN else ["PERFMON"]
    cause = "a seccomp filter denies perf_event_open, as a container's default profile does"
    return Obstacle(cause, (runtimes.add_capabilities(*capabilities),))


def perf_obstacle(step: str, error: int) -> Obstacle:
    """Why perf events failed at one of the helper's steps: open, rings or follow."""
    if error in (errno.EMFILE, errno.ENFILE):
        return Obstacle("there are too few file descriptors for every thread on every CPU", (more_descriptors(),))
    if step == "rings":
        return Obstacle("there is too little locked memory for the ring buffers", (more_locked_memory(),))
    if runtimes.in_gvisor():
        return Obstacle("gVisor has no perf events")
    if found := [obstacle for obstacle in (seccomp_obstacle(error), paranoid_obstacle()) if obstacle]:
        remedies = tuple(remedy for obstacle in reversed(found) for remedy in obstacle.remedies)
        return Obstacle(", and ".join(obstacle.cause for obstacle in found), remedies)
    if error in (errno.EACCES, errno.EPERM):
        return Obstacle("a security policy denies perf_event_open", (AS_ROOT,) if os.geteuid() else ())
    return Obstacle(f"this kernel offers no perf events ({os.strerror(error)})")


def memory_obstacle() -> Obstacle:
    """Why the memory of a process of our own user cannot be read."""
    scope = sysctl("kernel.yama.ptrace_scope")
    if scope == 3:
        return Obstacle("kernel.yama.ptrace_scope is 3, which only a reboot lowers")
    takes_capabilities = runtimes.find_runtime() not in (Runtime.NONE, Runtime.OTHER)
    if scope and not (takes_capabilities and os.geteuid() == 0):  # An added capability goes to root alone.
        return Obstacle(f"kernel.yama.ptrace_scope is {scope}", (runtimes.set_sysctl("kernel.yama.ptrace_scope=0"),))
    if takes_capabilities or has_seccomp_filter():
        cause = "the container may not read other processes' memory"
        return Obstacle(cause, (runtimes.add_capabilities("SYS_PTRACE"),))
    return Obstacle("the process is not dumpable, or a security policy protects it", (AS_ROOT,))
