"""Which kind of container perflat runs in, and how to ask that for more."""

import os
from enum import Enum
from typing import NamedTuple

from perflat.record.hosts.host import read_text

HERE = "here"
_MANIFEST, _RUNTIME_UNIT = "in the pod's manifest, under the container", "in the systemd unit of the node's runtime"
FILES = (_MANIFEST, _RUNTIME_UNIT)  # A remedy there is a line to add, and no command.
_GVISOR_BUILD = "#1 SMP Sun Jan 10 15:06:54 PST 2016"  # What every version of it claims.


class Remedy(NamedTuple):
    command: str = ""  # Empty if nothing helps.
    where: str = ""

    def __str__(self) -> str:
        return self.command if self.where in ("", HERE) else f"{self.command} ({self.where})"


class Runtime(Enum):
    NONE = ""
    DOCKER = "docker"
    PODMAN = "podman"
    KUBERNETES = "kubernetes"
    OTHER = "other"  # Apptainer, LXC and the like: the kernel's settings are the host's, and limits the shell's.


def find_runtime() -> Runtime:
    if "APPTAINER_CONTAINER" in os.environ or "SINGULARITY_CONTAINER" in os.environ:  # Its image may be Docker's.
        return Runtime.OTHER
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return Runtime.KUBERNETES
    if os.path.exists("/run/.containerenv"):
        return Runtime.PODMAN
    if os.path.exists("/.dockerenv"):
        return Runtime.DOCKER
    is_marked = os.environ.get("container") or read_text("/run/systemd/container")  # noqa: SIM112
    return Runtime.OTHER if is_marked else Runtime.NONE


def in_gvisor() -> bool:
    system = os.uname()
    return system.version == _GVISOR_BUILD or "gvisor" in system.release


def set_sysctl(setting: str) -> Remedy:
    """These belong to the kernel, so no container has its own."""
    where = {Runtime.NONE: HERE, Runtime.KUBERNETES: "on the node"}.get(find_runtime(), "on the host")
    return Remedy(f"sudo sysctl {setting}", where)


def add_capabilities(*names: str) -> Remedy:
    if find_runtime() == Runtime.KUBERNETES:
        return Remedy(f"securityContext: {{capabilities: {{add: [{', '.join(names)}]}}}}", _MANIFEST)
    return _run_with(" ".join(f"--cap-add {name}" for name in names))


def raise_limit(resource: str, ulimit_flag: str, shell_value: int, value: int) -> Remedy:
    runtime = find_runtime()
    if runtime in (Runtime.DOCKER, Runtime.PODMAN):
        return _run_with(f"--ulimit {resource}={value}")
    if runtime == Runtime.KUBERNETES and resource == "memlock":  # A pod has no such setting.
        return add_capabilities("IPC_LOCK")
    if runtime == Runtime.KUBERNETES:
        return Remedy(f"Limit{resource.upper()}={value}", _RUNTIME_UNIT)
    # Raising the hard limit takes root, so the second command acts on the user's shell from outside.
    return Remedy(f"ulimit -{ulimit_flag} {shell_value} || sudo prlimit --pid $$ --{resource}={value}", HERE)


def raise_cpu_quota(cpus: int) -> Remedy:
    runtime, unit = find_runtime(), read_text("/proc/self/cgroup").rpartition("/")[2]
    if runtime == Runtime.KUBERNETES:
        return Remedy(f"resources: {{limits: {{cpu: {cpus}}}}}", _MANIFEST)
    if runtime in (Runtime.DOCKER, Runtime.PODMAN):
        return _run_with(f"--cpus {cpus}")
    if runtime == Runtime.NONE and unit.endswith((".service", ".scope")):
        return Remedy(f"sudo systemctl set-property {unit} CPUQuota=", HERE)
    return Remedy()


def _run_with(options: str) -> Remedy:
    return Remedy(f"{'podman' if find_runtime() == Runtime.PODMAN else 'docker'} run {options} ...", "on the host")
