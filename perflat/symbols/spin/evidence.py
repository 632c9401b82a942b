"""Sets the SpinEvidence flags of a file's locations."""

from collections import Counter
from typing import NamedTuple

from perflat.recording.tables import SpinEvidence
from perflat.symbols.binary import Binary
from perflat.symbols.spin.aarch64 import AARCH64
from perflat.symbols.spin.control_flow import ControlFlow
from perflat.symbols.spin.idle_loops import IdleLoops
from perflat.symbols.spin.instruction import Effect
from perflat.symbols.spin.quiet_code import QuietCode, library_effect
from perflat.symbols.spin.x86_64 import X86_64
from perflat.symbols.symbol_table import Function

_ARCHITECTURES = {"x86_64": X86_64, "EM_X86_64": X86_64, "aarch64": AARCH64, "EM_AARCH64": AARCH64}
_HINT_EVIDENCE = {Effect.PAUSE: SpinEvidence.AT_PAUSE, Effect.YIELD: SpinEvidence.AT_YIELD}


class Site(NamedTuple):
    """A location in a file."""

    address: int  # Virtual. For a return address, the byte before it.
    is_return: bool
    function: Function
    sample_count: int
    is_hot: bool


def hint_evidence(machine: str, before: bytes, code: bytes) -> int:
    """All that the bytes around one address can say."""
    architecture = _ARCHITECTURES.get(machine)
    return _HINT_EVIDENCE.get(architecture.hint_at(before, code), 0) if architecture else 0


def file_evidence(binary: Binary, sites: list[Site], is_vdso: bool) -> list[int]:
    if is_vdso:  # It only reads the clock. Its loop is a retry, which runs once.
        return [SpinEvidence.QUIET] * len(sites)
    quiet_functions = {f for f in {site.function for site in sites} if _is_quiet_by_name(f.name)}
    evidence = [SpinEvidence.QUIET.value * (site.function in quiet_functions) for site in sites]
    architecture = _ARCHITECTURES.get(binary.elf.machine)
    if architecture is None:
        return evidence
    read = binary.elf.read_memory
    for row, site in enumerate(sites):
        if not site.is_return:
            evidence[row] |= hint_evidence(binary.elf.machine, read(site.address - 12, 12), read(site.address, 8))
    if any(site.is_hot for site in sites) or any(flags & SpinEvidence.AT_PAUSE for flags in evidence):
        flow = ControlFlow(binary, architecture)
        _add_loop_evidence(flow, sites, evidence)
        _add_getter_evidence(flow, sites, evidence)
    return evidence


def _is_quiet_by_name(name: bytes) -> bool:
    return name == b"syscall" or name.endswith(b"@plt") or library_effect(name) is not None


def _add_loop_evidence(flow: ControlFlow, sites: list[Site], evidence: list[int]) -> None:
    code = QuietCode(flow)
    leaves = {site.address: row for row, site in enumerate(sites) if site.sample_count and not site.is_return}
    returns = {site.address + 1: row for row, site in enumerate(sites) if site.sample_count and site.is_return}
    loops = IdleLoops(
        code,
        *(Counter({at: sites[row].sample_count for at, row in rows.items()}) for rows in (leaves, returns)),
    )
    locks = [loops.contended_lock(address) for address, row in leaves.items() if evidence[row] & SpinEvidence.AT_PAUSE]
    after_hints = []
    for address, row in leaves.items():
        if evidence[row] & SpinEvidence.AT_PAUSE and loops.may_skip_hint(address):
            evidence[row] &= ~SpinEvidence.AT_PAUSE
        elif evidence[row] & (SpinEvidence.AT_PAUSE | SpinEvidence.AT_YIELD):
            after_hints.append(address)
    hinting_functions = {sites[leaves[address]].function.start for address in after_hints}
    after_hints += [
        address
        for address, row in returns.items()
        if sites[row].is_hot and code.returns_from_hint(address, hinting_functions)
    ]

    idle = loops.find([address for address, row in leaves.items() if sites[row].is_hot], after_hints).union(*locks)
    for address in idle.union(*map(code.beneath, idle)):
        # What follows a call may be reached without it, so a return address is judged by its call.
        rows = [row for row in (leaves.get(address), returns.get(flow.return_address(address) or 0)) if row is not None]
        if address in idle:
            flags = SpinEvidence.IDLE_LOOP | SpinEvidence.AT_YIELD * (code[address].effect is Effect.YIELD)
        else:
            flags = SpinEvidence.QUIET if rows and not flow.is_in_loop(address) else SpinEvidence(0)
        for row in rows:
            evidence[row] |= flags


def _add_getter_evidence(flow: ControlFlow, sites: list[Site], evidence: list[int]) -> None:
    """The code does not show where a waiting loop's virtual call goes, but the samples' stacks do."""
    hot_functions = {site.function.start for site in sites if site.is_hot and not site.is_return}
    getters = set(filter(flow.is_getter, hot_functions))
    for row, site in enumerate(sites):
        if site.function.start in getters:
            evidence[row] |= SpinEvidence.QUIET
