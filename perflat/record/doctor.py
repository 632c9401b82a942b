"""Checks what this host lets perflat see. It changes nothing."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import Any, Literal

from perflat.errors import PerflatError
from perflat.record.helper import HELPER_PATH, cannot_run_helper
from perflat.record.hosts import locked_memory, permissions, runtimes
from perflat.record.hosts.host import CpuQuota, cpu_count, sysctl
from perflat.record.hosts.permissions import Obstacle
from perflat.record.preload import timer_obstacle
from perflat.record.session import RecordOptions, record_command
from perflat.recording.file import read_recording
from perflat.recording.tables import CODES

_AMPLE_SAMPLE_RING_BYTES = 128 << 10
_EVENTS_PER_THREAD_AND_CPU = 3
_AMPLE_ATTACHED_THREADS = 256
_TRIAL_PROGRAM = """
import time
def trial():
    start_seconds = time.process_time()
    while time.process_time() < start_seconds + 0.25:
        sum(range(10_000))
trial()
"""


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "note", "problem"]  # A note is a limit that an ordinary user has on a sound host.
    finding: str
    command: str = ""  # What mends it.
    where: str = ""  # Where to run or to write that.


@dataclass(frozen=True)
class Diagnosis:
    backend: str  # The one that `record` will choose.
    checks: list[Check]


def diagnose() -> Diagnosis:
    probe = _probe()
    backend, has_python_frames = _record_trial()
    checks = [
        _perf_events(probe, backend), _paranoid_level(probe, backend), _seccomp(probe, backend),
        _timer(probe, backend), _python_stacks(probe, has_python_frames), _yama(), _locked_memory(probe),
        _descriptors(), _cpu_quota(), _scheduler(probe, backend),
    ]  # fmt: skip
    return Diagnosis(backend, checks)


def _record_trial() -> tuple[str, bool]:
    """The backend that a real recording gets, and whether it shows the program's function."""
    try:
        with tempfile.TemporaryDirectory(prefix="perflat-") as folder:
            options = RecordOptions(os.path.join(folder, "trial.data"))
            result = record_command([sys.executable, "-I", "-S", "-c", _TRIAL_PROGRAM], options)
            recording = read_recording(result.path)
    except OSError as error:
        raise PerflatError(
            f"Cannot make a trial recording: {error.strerror}. Set TMPDIR to a folder that you may write to."
        ) from None
    return result.backend, any(recording.text(code["name"]) == "trial" for code in recording.table(CODES))


def _problem(name: str, finding: str, obstacle: Obstacle, status: Literal["note", "problem"] = "problem") -> Check:
    """Remedies for different places cannot be one command. Then the others stand in checks of their own."""
    where = obstacle.remedies[0].where if obstacle.remedies else ""
    commands = [remedy.command for remedy in obstacle.remedies if remedy.where == where]
    return Check(name, status, finding, " && ".join(commands), where)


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


def _denial_status(backend: str) -> Literal["note", "problem"]:
    """Of whatever denies perf events: with the timer backend, little is lost."""
    return "note" if backend == "timer" else "problem"


def _perf_events(probe: dict[str, Any], backend: str) -> Check:
    if backend == "perf":
        return Check("perf events", "ok", "They work: native stacks, spin and context switches are recorded.")
    # The probe alone does not keep to a rank's share of locked memory.
    obstacle = permissions.perf_obstacle(probe["perf_step"] or "rings", probe["perf_errno"])
    finding = f"The {backend} backend will stand in, because {obstacle.cause}."
    return _problem("perf events", finding, obstacle, _denial_status(backend))


def _paranoid_level(probe: dict[str, Any], backend: str) -> Check:
    name, level = "paranoid level", sysctl("kernel.perf_event_paranoid")
    if level is None:
        return Check(name, "note", "This kernel has no perf_event_paranoid setting.")
    setting = f"kernel.perf_event_paranoid is {level}"
    if probe["kernel_samples"]:
        return Check(name, "ok", f"{setting}, and you get kernel frames.")
    if probe["perf_step"] and (obstacle := permissions.paranoid_obstacle()):
        return _problem(
            name, f"{setting}, which denies perf events to all but the host's root.", obstacle, _denial_status(backend)
        )
    if probe["perf_step"] == "open":
        return Check(name, "ok", f"{setting}, which is not in the way.")
    finding = f"{setting}: kernel time shows under its Python line, but without kernel frames."
    remedy = runtimes.set_sysctl("kernel.perf_event_paranoid=1") if level > 1 else runtimes.Remedy()
    return Check(name, "note", finding, *remedy)


def _seccomp(probe: dict[str, Any], backend: str) -> Check:
    if not permissions.has_seccomp_filter():
        return Check("seccomp", "ok", "No filter is set.")
    if probe["perf_step"] == "open" and (obstacle := permissions.seccomp_obstacle(probe["perf_errno"])):
        return _problem("seccomp", "A filter denies perf_event_open.", obstacle, _denial_status(backend))
    return Check("seccomp", "ok", "A filter is set, and is not in the way.")


def _timer(probe: dict[str, Any], backend: str) -> Check:
    name = "timer backend"
    if probe["timer_step"]:
        cause = timer_obstacle(probe["timer_step"], probe["timer_errno"])
        return Check(name, "note" if backend == "perf" else "problem", f"It cannot be used: {cause}.")
    if backend == "perf":
        return Check(name, "ok", "It works too, with --backend timer.")
    finding = "It loads a small library into the program, and gives native stacks and spin. "
    return Check(name, "ok", finding + "Attaching with -p gets the poll backend, which gives neither.")


def _python_stacks(probe: dict[str, Any], has_python_frames: bool) -> Check:
    name = "Python stacks"
    if has_python_frames:
        return Check(name, "ok", "A trial recording has them.")
    if probe["memory_errno"]:
        obstacle = permissions.memory_obstacle()
        return _problem(name, f"They will be missing, because {obstacle.cause}.", obstacle)
    finding = "A trial recording has none, though memory can be read. perflat does not know this build of Python, "
    return Check(name, "problem", finding + "or this host's /proc.")


def _yama() -> Check:
    scope = sysctl("kernel.yama.ptrace_scope")
    if not scope or (scope < 3 and permissions.may_trace_anyone()):
        return Check("Yama", "ok", "It does not limit attaching with -p.")
    finding = f"kernel.yama.ptrace_scope is {scope}: attaching with -p gives no Python frames."
    return _problem("Yama", finding, permissions.memory_obstacle(), "note" if scope == 1 else "problem")


def _locked_memory(probe: dict[str, Any]) -> Check:
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    allowance = "There is no limit" if limit == resource.RLIM_INFINITY else f"The limit is {limit >> 10:,} KiB"
    ring_bytes = probe["sample_ring_bytes"]
    if probe["perf_step"] == "rings" or 0 < ring_bytes < _AMPLE_SAMPLE_RING_BYTES:
        finding = f"{allowance}, which leaves little room for ring buffers. Records may be lost."
        return Check("locked memory", "problem", finding, *permissions.more_locked_memory())
    rings = f", and each CPU gets {ring_bytes >> 10:,} KiB for samples" if ring_bytes else ""
    if ring_bytes and (ranks := locked_memory.most_ranks()) is not None:
        finding = f"{allowance}{rings}. A job gets the perf backend with up to {ranks:,} ranks on this host."
        return Check("locked memory", "note", finding, *permissions.more_locked_memory())
    return Check("locked memory", "ok", f"{allowance}{rings}.")


def _descriptors() -> Check:
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # The helper raises its soft limit to this.
    threads = max(limit // (_EVENTS_PER_THREAD_AND_CPU * cpu_count()) - 4, 0)
    finding = f"The limit of {limit:,} lets the perf backend attach to about {threads:,} threads."
    if threads >= _AMPLE_ATTACHED_THREADS:
        return Check("descriptors", "ok", finding)
    return Check("descriptors", "problem", finding, *permissions.more_descriptors())


def _cpu_quota() -> Check:
    cores, usable = CpuQuota.of().cores, len(os.sched_getaffinity(0))
    if cores is None or cores >= usable:
        return Check("CPU quota", "ok", f"No quota holds back the {usable} usable CPUs.")
    finding = f"A cgroup allows {cores:g} of the {usable} usable CPUs. Pools sized for {usable} will be throttled."
    return Check("CPU quota", "problem", finding, *runtimes.raise_cpu_quota(usable))


def _scheduler(probe: dict[str, Any], backend: str) -> Check:
    if backend == "timer":
        return Check("scheduler", "ok", "Each thread copies its own stack, so none is read late.")
    if probe["prompt_wakeups"]:
        return Check("scheduler", "ok", "The helper can read each stack as soon as it is sampled.")
    finding = "Before Linux 6.12, stacks are sometimes read late when all CPUs are busy. Reports say how often."
    return Check("scheduler", "note", finding, *(permissions.AS_ROOT if os.geteuid() else ()))
