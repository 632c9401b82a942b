"""The advice for hosts that a test cannot make. tests/hosts/ tries those that an emulator can."""

import errno
import resource
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from perflat.cli.doctor import command
from perflat.record import doctor
from perflat.record.hosts import locked_memory, permissions, runtimes
from perflat.record.hosts.runtimes import Runtime

LOWER_LEVEL = "sudo sysctl kernel.perf_event_paranoid=2"
LOWER_SCOPE = "sudo sysctl kernel.yama.ptrace_scope=0"
MANIFEST = "in the pod's manifest, under the container"


@pytest.fixture
def pretend(monkeypatch):
    """Makes the host one that denies perf events, and returns the command and its place for each check."""

    def pretend(runtime, level=2, scope=0, filtered=False, capabilities=0, release="6.8.0", reads_memory=True):
        probe = dict.fromkeys(("kernel_samples", "sample_ring_bytes", "prompt_wakeups", "timer_step"), 0)
        probe |= {"perf_step": "open", "perf_errno": errno.EPERM if filtered else errno.EACCES}
        status = {"Seccomp": "2" if filtered else "0", "CapEff": f"{capabilities:x}"}
        monkeypatch.setattr(doctor, "_probe", lambda: probe | {"memory_errno": not reads_memory})
        monkeypatch.setattr(doctor, "_record_trial", lambda: ("poll", reads_memory))
        monkeypatch.setattr(runtimes, "find_runtime", lambda: runtime)
        monkeypatch.setattr(permissions, "status_field", status.get)
        monkeypatch.setattr(permissions.os, "uname", lambda: SimpleNamespace(release=release, version=""))
        for module in (doctor, permissions):
            settings = {"kernel.perf_event_paranoid": level, "kernel.yama.ptrace_scope": scope}
            monkeypatch.setattr(module, "sysctl", settings.get)
        return {check.name: (check.command, check.where) for check in doctor.diagnose().checks}

    return pretend


@pytest.mark.parametrize(
    ("runtime", "host", "name", "advice"),
    [
        (Runtime.NONE, {"level": 4}, "paranoid level", (LOWER_LEVEL, "here")),
        (Runtime.OTHER, {"level": 3}, "perf events", (LOWER_LEVEL, "on the host")),
        (Runtime.NONE, {"scope": 1}, "Yama", (LOWER_SCOPE, "here")),
        (Runtime.NONE, {"scope": 2, "reads_memory": False}, "Python stacks", (LOWER_SCOPE, "here")),
        (Runtime.NONE, {"scope": 3}, "Yama", ("", "")),
        (Runtime.DOCKER, {"filtered": True}, "perf events", ("docker run --cap-add PERFMON ...", "on the host")),
        (
            Runtime.DOCKER,
            {"filtered": True, "level": 3},
            "perf events",
            (f"{LOWER_LEVEL} && docker run --cap-add PERFMON ...", "on the host"),
        ),
        (Runtime.DOCKER, {"level": 4, "capabilities": 1 << 38}, "perf events", (LOWER_LEVEL, "on the host")),
        (
            Runtime.DOCKER,
            {"filtered": True, "release": "5.4.0-42"},
            "seccomp",
            ("docker run --cap-add SYS_ADMIN ...", "on the host"),
        ),
        (
            Runtime.PODMAN,
            {"filtered": True},
            "seccomp",
            ("podman run --cap-add PERFMON --cap-add SYS_ADMIN ...", "on the host"),
        ),
        (Runtime.KUBERNETES, {"filtered": True, "level": 4}, "perf events", (LOWER_LEVEL, "on the node")),
        (
            Runtime.KUBERNETES,
            {"filtered": True, "level": 4},
            "seccomp",
            ("securityContext: {capabilities: {add: [PERFMON]}}", MANIFEST),
        ),
        (Runtime.DOCKER, {"filtered": True, "release": "4.19.0-gvisor"}, "perf events", ("", "")),
    ],
)
def test_the_advice_fits_the_host_and_the_runtime(pretend, runtime, host, name, advice):
    assert pretend(runtime, **host)[name] == advice


def test_a_line_for_a_manifest_is_not_shown_as_a_command(pretend):
    pretend(Runtime.KUBERNETES, level=4, filtered=True)
    lines = [line.strip() for line in CliRunner().invoke(command).output.splitlines()]
    assert lines[lines.index("On the node:") + 1] == f"$ {LOWER_LEVEL}"
    assert lines[lines.index(f"{MANIFEST.capitalize()}:") + 1].startswith("securityContext")


@pytest.mark.parametrize(
    ("variables", "own_kib", "share_kib"),
    [
        ({"LOCAL_WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, 64, 516 * 32),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x20),16,4"}, 64, 516 * 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "64"}, 8192, 8192),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, 64, 0),
        ({"MPI_LOCALNRANKS": "0"}, 64, 516 * 16),
    ],
)
def test_ranks_share_the_locked_memory_of_128_cpus(monkeypatch, variables, own_kib, share_kib):
    monkeypatch.setattr(locked_memory.os, "environ", variables)
    monkeypatch.setattr(locked_memory, "cpu_count", lambda: 128)
    monkeypatch.setattr(locked_memory, "sysctl", {"kernel.perf_event_mlock_kb": 516}.get)
    monkeypatch.setattr(locked_memory, "may_lock_any_memory", lambda: False)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (own_kib << 10,) * 2)
    assert locked_memory.rank_share_bytes() == share_kib << 10
