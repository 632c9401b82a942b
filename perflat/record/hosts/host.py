"""Facts about this machine, and about the limits that it sets a process."""

import datetime
import os
from collections.abc import Iterator
from pathlib import Path

from perflat import __version__
from perflat.errors import PerflatError

_CGROUP_ROOT = Path("/sys/fs/cgroup")


def read_text(path: str | Path) -> str:
    """The contents of a file of /proc or /sys, or nothing where there is no such file."""
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""


def sysctl(name: str) -> int | None:
    value = read_text("/proc/sys/" + name.replace(".", "/"))
    return int(value) if value else None


def status_field(name: str, pid: int | str = "self") -> str:
    """A line of /proc/PID/status."""
    lines = (line.partition(":") for line in read_text(f"/proc/{pid}/status").splitlines())
    return next((value.strip() for key, _, value in lines if key == name), "")


def check_own_proc() -> None:
    """Another pid namespace's /proc would describe other processes under the target's ids."""
    if status_field("Pid") != str(os.getpid()):
        raise PerflatError(
            "Cannot record: /proc is missing, or belongs to another pid namespace than perflat. Mount one for this "
            "namespace (unshare --mount-proc, bwrap --proc /proc), or start perflat outside it."
        )


def busy_seconds() -> float:
    """How long all programs together have kept the CPUs that we may use busy, since boot."""
    # psutil's list drops the CPUs' numbers, and so cannot be matched to an affinity where some CPU is offline.
    usable = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}
    rows = (line.split() for line in read_text("/proc/stat").splitlines())
    # The first three columns are user, nice and system time.
    return sum(int(ticks) for row in rows if row and row[0] in usable for ticks in row[1:4]) / os.sysconf("SC_CLK_TCK")


def cpu_count() -> int:
    """LXCFS shortens the list of online CPUs to a container's quota, though its threads run on any."""
    return max(os.sysconf("SC_NPROCESSORS_ONLN"), len(os.sched_getaffinity(0)))


class CpuQuota:
    """The tightest CPU limit among a process's cgroup and its ancestors, in version 1 or 2."""

    def __init__(self, membership: str, root: Path = _CGROUP_ROOT) -> None:
        """`membership` is the text of /proc/PID/cgroup."""
        limits = [(cores, folder) for folder in _cpu_cgroups(membership, root) if (cores := _quota_cores(folder))]
        self.cores: float | None = min(limits)[0] if limits else None
        self._folder: Path | None = min(limits)[1] if limits else None

    @classmethod
    def of(cls, pid: int | str = "self") -> "CpuQuota":
        return cls(read_text(f"/proc/{pid}/cgroup"))

    def throttled_seconds(self) -> float:
        """For how long the limit has held the group back, in all its life."""
        words = read_text(self._folder / "cpu.stat").split() if self._folder else []
        counts = dict(zip(words[::2], words[1::2], strict=False))
        return int(counts.get("throttled_usec", 0)) / 1e6 + int(counts.get("throttled_time", 0)) / 1e9


def _cpu_cgroups(membership: str, root: Path) -> Iterator[Path]:
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # In a container the mount's root is the group itself, and the deeper folders do not exist.
            group = Path(path.lstrip("/"))
            yield from (root / ("cpu" if controllers else "") / folder for folder in (group, *group.parents))


def _quota_cores(folder: Path) -> float | None:
    quota, _, period = read_text(folder / "cpu.max").partition(" ")
    if not quota:
        quota, period = read_text(folder / "cpu.cfs_quota_us"), read_text(folder / "cpu.cfs_period_us")
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() else None


def host_facts(pid: int) -> dict[str, object]:
    """What META says about where the process ran."""
    system = os.uname()
    try:
        usable_cpus = os.sched_getaffinity(pid)
    except OSError:
        usable_cpus = os.sched_getaffinity(0)
    return {
        "host": system.nodename,
        "kernel": system.release,
        "machine": system.machine,
        "cpus": max(cpu_count(), len(usable_cpus)),
        "usable_cpus": len(usable_cpus),
        "started_at": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        "perflat_version": __version__,
    }
