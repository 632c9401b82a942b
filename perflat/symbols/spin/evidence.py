"""Sets the Evidence flags of a file's locations."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from perflat.recording.file import Recording, Records
from perflat.recording.tables import NODES, SAMPLES, Evidence, NodeType, Source
from perflat.symbols.binary import Binary
from perflat.symbols.spin.aarch64 import AARCH64
from perflat.symbols.spin.control_flow import ControlFlow
from perflat.symbols.spin.idle_loops import IdleLoops
from perflat.symbols.spin.instruction import Architecture, Effect
from perflat.symbols.spin.quiet_code import MAX_CALL_DEPTH, QuietCode, library_effect
from perflat.symbols.spin.x86_64 import X86_64
from perflat.symbols.symbol_table import Function

# Loops are sought around this many of a recording's most sampled addresses. A waiting loop is small, so
# one that took any time worth telling has an address among them.
MAX_HOT_LOCATIONS = 500
_MAX_KERNEL_FRAMES = 128
_ARCHITECTURES = {"x86_64": X86_64, "EM_X86_64": X86_64, "aarch64": AARCH64, "EM_AARCH64": AARCH64}
_HINT_EVIDENCE = {Effect.PAUSE: Evidence.AT_PAUSE, Effect.YIELD: Evidence.AT_YIELD}


class Site(NamedTuple):
    """A location in a file."""

    address: int  # Virtual. For a return address, the byte before it.
    is_return: bool
    function: Function
    sample_count: int
    is_hot: bool


def sample_counts(recording: Recording, node_location: Records, location_count: int) -> Records:
    """For each location, the samples that have it among their innermost few frames in user space."""
    nodes, samples = recording.table(NODES), recording.table(SAMPLES)
    stacks = samples["stack"][(samples["source"] == Source.TIMER) & (samples["stack"] <= len(nodes))]
    node_counts = np.bincount(stacks, minlength=1)[1:]
    rows = np.flatnonzero(node_counts)
    weights, frames_left = node_counts[rows], np.full(len(rows), MAX_CALL_DEPTH + 1)
    counts = np.zeros(location_count + 1)
    for _ in range(_MAX_KERNEL_FRAMES + MAX_CALL_DEPTH):
        if len(rows) == 0:
            break
        in_user_space = nodes["type"][rows] != NodeType.KERNEL
        counts += np.bincount(node_location[rows] + 1, weights * in_user_space, len(counts))
        frames_left -= in_user_space
        parents = nodes["parent"][rows].astype(np.int64) - 1
        goes_on = (frames_left > 0) & (parents >= 0) & (parents < rows)
        rows, weights, frames_left = parents[goes_on], weights[goes_on], frames_left[goes_on]
    return counts[1:].astype(np.int64)


def hottest(counts: Records) -> Records:
    is_hot = np.zeros(len(counts), bool)
    is_hot[np.argsort(-counts, kind="stable")[:MAX_HOT_LOCATIONS]] = True
    return is_hot & (counts > 0)


def hint_evidence(machine: str, before: bytes, code: bytes) -> int:
    """All that the bytes around one address can say."""
    architecture = _ARCHITECTURES.get(machine)
    return _HINT_EVIDENCE.get(architecture.hint_at(before, code), 0) if architecture else 0


def file_evidence(binary: Binary, sites: list[Site], is_vdso: bool) -> list[int]:
    quiet_functions = {f for f in {site.function for site in sites} if is_vdso or _is_quiet_by_name(f.name)}
    evidence = [Evidence.QUIET.value * (site.function in quiet_functions) for site in sites]
    architecture = _ARCHITECTURES.get(binary.elf.machine)
    if architecture is None:
        return evidence
    read = binary.elf.read_memory
    for row, site in enumerate(sites):
        if not site.is_return:
            before, code = read(site.address - 12, 12), read(site.address, 8)
            evidence[row] |= hint_evidence(binary.elf.machine, before, code)
    for row, flags in _loop_evidence(binary, architecture, sites).items():
        evidence[row] |= flags
    return evidence


def _is_quiet_by_name(name: bytes) -> bool:
    return name == b"syscall" or name.endswith(b"@plt") or library_effect(name) is not None


def _loop_evidence(binary: Binary, architecture: Architecture, sites: list[Site]) -> dict[int, int]:
    if not any(site.is_hot for site in sites):
        return {}
    flow = ControlFlow(binary, architecture)
    code = QuietCode(flow)
    # What follows a call may be reached without it, so a return address is judged by its call.
    judged = {
        row: address
        for row, site in enumerate(sites)
        if site.sample_count
        and (address := flow.call_before(site.address + 1) if site.is_return else site.address) is not None
    }
    own_samples = Counter(
        {a: sites[row].sample_count for row, a in judged.items() if not sites[row].is_return}
    )
    call_samples = Counter({a: sites[row].sample_count for row, a in judged.items() if sites[row].is_return})
    loops = IdleLoops(code, own_samples, call_samples)

    hot = sorted((row for row in judged if sites[row].is_hot), key=lambda row: -sites[row].sample_count)
    candidates: set[int] = set()
    for row in hot:
        if judged[row] not in candidates and loops.is_idle(judged[row]):
            candidates |= loops.around(judged[row])
    idle = {address for address in candidates.intersection(judged.values()) if loops.is_idle(address)}
    beneath_idle = set[int]().union(*map(code.beneath, idle))

    evidence: dict[int, int] = {}
    for row, address in judged.items():
        if address in idle:
            evidence[row] = Evidence.IDLE_LOOP | Evidence.AT_YIELD * (code[address].effect is Effect.YIELD)
        elif address in beneath_idle and not flow.is_in_loop(address):
            evidence[row] = Evidence.QUIET
    return evidence
