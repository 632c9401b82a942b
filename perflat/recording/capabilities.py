"""What a recording's source could see. The analysis asks for these, and never for a backend's name."""

from collections.abc import Mapping
from enum import Flag, auto
from typing import Any


class Capability(Flag):
    """META lists them under `capabilities`, as `name.lower()`."""

    SWITCHES = auto()  # Each context switch is recorded.
    THREAD_STATES = auto()  # In place of switches, scans of /proc say which threads are running.
    INSTRUCTION_ADDRESSES = auto()  # Running threads are sampled, with their native stacks.
    KERNEL_FRAMES = auto()  # Samples that land in the kernel are kept.
    MISSED_SAMPLES = auto()  # A period on a CPU that gave no sample is recorded as such.
    WAKERS = auto()  # Each wake-up is recorded, with the thread that caused it.
    EXACT_STACKS = auto()  # In place of samples, each call has its start and its end, as in a trace.


def read_capabilities(meta: Mapping[str, Any]) -> Capability:
    """A name that a later release added is ignored."""
    if "capabilities" not in meta:
        return _implied(meta)
    return Capability(sum(one.value for one in Capability if str(one.name).lower() in meta["capabilities"]))


def _implied(meta: Mapping[str, Any]) -> Capability:
    """For a file that lists none."""
    if meta.get("backend") == "poll":
        return Capability.THREAD_STATES
    found = Capability.INSTRUCTION_ADDRESSES
    if meta.get("has_switches", True):
        found |= Capability.SWITCHES
    if meta.get("kernel_samples"):
        found |= Capability.KERNEL_FRAMES
    if meta.get("origin") != "perf.data":
        found |= Capability.MISSED_SAMPLES
    return found
