"""Checks what this host lets perflat see. It only looks."""

import json
import os
import resource
import subprocess
from dataclasses import dataclass
from typing import Any, Literal

from perflat.errors import PerflatError
from perflat.record.helper import HELPER_PATH, cannot_run_helper
from perflat.record.hosts import permissions
from perflat.record.hosts.host import CpuQuota, in_container, read_text, sysctl

_AMPLE_SAMPLE_RING_BYTES = 128 << 10
_EVENTS_PER_THREAD_AND_CPU = 3
_AMPLE_ATTACHED_THREADS = 256


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "problem"]  # A note is a limit that an ordinary user has on a sound host.
    finding: str
    command: str = ""  # What mends it.


@dataclass(frozen=True)
class Diagnosis:
    backend: str  # The one that `record` will choose.
    checks: list[Check]


def diagnose() -> Diagnosis:
    probe = _probe()
    checks = [
        _perf_events(probe), _paranoid_level(probe), _seccomp(probe), _reading_memory(probe), _yama(),
        _locked_memory(probe), _descriptors(), _cpu_quota(), _scheduler(probe),
    ]  # fmt: skip
    return Diagnosis(_stand_in(probe) if probe["perf_step"] else "perf", checks)


def _probe() -> dict[str, Any]:
    """The helper tries each thing for real, since settings alone do not tell what a sandbox allows."""
    try:
        result = subprocess.run([HELPER_PATH, "probe"], capture_output=True, check=True)
    except OSError as error:
        raise cannot_run_helper(error) from None
    except subprocess.CalledProcessError as error:
        raise PerflatError(
            f"The helper ended with status {error.returncode} while it tried perf events. A sandbox may kill "
            "what calls perf_event_open. Record with: --backend poll"
        ) from None
    return dict(json.loads(result.stdout))


def _stand_in(probe: dict[str, Any]) -> str:
    return "poll" if probe["timer_step"] else "timer"


def _perf_events(probe: dict[str, Any]) -> Check:
    if not probe["perf_step"]:
        return Check("perf events", "ok", "They work: native stacks, spin and context switches are recorded.")
    cause, command = permissions.perf_obstacle(probe["perf_step"], probe["perf_errno"])
    return Check("perf events", "problem", f"The {_stand_in(probe)} backend will stand in, because {cause}.", command)


def _paranoid_level(probe: dict[str, Any]) -> Check:
    name, level = "paranoid level", sysctl("kernel.perf_event_paranoid")
    if level is None:
        return Check(name, "note", "This kernel has no perf_event_paranoid setting.")
    setting = f"kernel.perf_event_paranoid is {level}"
    if probe["kernel_samples"]:
        return Check(name, "ok", f"{setting}, and you get kernel frames.")
    if level > 2 and probe["perf_step"]:
        command = "sudo sysctl kernel.perf_event_paranoid=2"
        return Check(name, "problem", f"{setting}, which denies perf events to ordinary users.", command)
    if probe["perf_step"] == "open":
        return Check(name, "ok", f"{setting}, which is low enough.")
    finding = f"{setting}: kernel time shows under its Python line, but without kernel frames."
    return Check(name, "note", finding, "sudo sysctl kernel.perf_event_paranoid=1" if level > 1 else "")


def _seccomp(probe: dict[str, Any]) -> Check:
    if not permissions.has_seccomp_filter():
        return Check("seccomp", "ok", "No filter is set.")
    if probe["perf_step"] == "open" and permissions.perf_obstacle("open", probe["perf_errno"]) == permissions.SECCOMP:
        return Check("seccomp", "problem", "A filter denies perf_event_open.", permissions.SECCOMP.command)
    return Check("seccomp", "ok", "A filter is set, and is not in the way.")


def _reading_memory(probe: dict[str, Any]) -> Check:
    if not probe["memory_errno"]:
        return Check("Python stacks", "ok", "The memory of a launched command can be read.")
    cause, command = permissions.memory_obstacle()
    return Check("Python stacks", "problem", f"They will be missing, because {cause}.", command)


def _yama() -> Check:
    scope = sysctl("kernel.yama.ptrace_scope")
    if not scope or (scope < 3 and permissions.may_trace_anyone()):
        return Check("Yama", "ok", "It does not limit attaching with -p.")
    finding = f"kernel.yama.ptrace_scope is {scope}: attaching with -p gives no Python frames."
    command = "sudo sysctl kernel.yama.ptrace_scope=0" if scope < 3 else ""
    return Check("Yama", "note" if scope == 1 else "problem", finding, command)


def _locked_memory(probe: dict[str, Any]) -> Check:
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    allowance = "There is no limit" if limit == resource.RLIM_INFINITY else f"The limit is {limit >> 10:,} KiB"
    ring_bytes = probe["sample_ring_bytes"]
    if probe["perf_step"] == "rings" or 0 < ring_bytes < _AMPLE_SAMPLE_RING_BYTES:
        finding = f"{allowance}, which leaves little room for ring buffers. Records may be lost."
        return Check("locked memory", "problem", finding, permissions.more_locked_memory())
    rings = f", and each CPU gets {ring_bytes >> 10:,} KiB for samples" if ring_bytes else ""
    return Check("locked memory", "ok", f"{allowance}{rings}.")


def _descriptors() -> Check:
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # The helper raises its soft limit to this.
    threads = max(limit // (_EVENTS_PER_THREAD_AND_CPU * os.sysconf("SC_NPROCESSORS_ONLN")) - 4, 0)
    finding = f"The limit of {limit:,} lets the perf backend attach to about {threads:,} threads."
    if threads >= _AMPLE_ATTACHED_THREADS:
        return Check("descriptors", "ok", finding)
    return Check("descriptors", "problem", finding, permissions.more_descriptors())


def _cpu_quota() -> Check:
    cores, usable = CpuQuota.of().cores, len(os.sched_getaffinity(0))
    if cores is None or cores >= usable:
        return Check("CPU quota", "ok", f"No quota holds back the {usable} usable CPUs.")
    finding = f"A cgroup allows {cores:g} of the {usable} usable CPUs. Pools sized for {usable} will be throttled."
    unit = read_text("/proc/self/cgroup").rpartition("/")[2]
    if in_container() or not unit.endswith((".service", ".scope")):
        return Check("CPU quota", "problem", finding, f"docker run --cpus {usable} ...")
    return Check("CPU quota", "problem", finding, f"sudo systemctl set-property {unit} CPUQuota=")


def _scheduler(probe: dict[str, Any]) -> Check:
    if probe["prompt_wakeups"]:
        return Check("scheduler", "ok", "The helper can read each stack as soon as it is sampled.")
    finding = "Before Linux 6.12, stacks are sometimes read late when all CPUs are busy. Reports say how often."
    return Check("scheduler", "note", finding, "sudo perflat record ...")
