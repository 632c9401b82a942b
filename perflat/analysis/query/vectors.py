"""Decodes the sampled instructions, to estimate how much of the work is packed SIMD, and how wide."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Floats, lookup
from perflat.analysis.core.profile import Kind, Profile

# An untelling instruction is left out of the estimate. Its bytes are unknown, or both kinds of code use it:
# compilers copy and clear plain structs with 128-bit moves, and a prefetch serves whatever loop it is in.
SCALAR, UNKNOWN_WIDTH, UNTELLING = 0, -1, -2

_X86_WIDTHS = {"tmm": 512, "zmm": 512, "ymm": 256, "xmm": 128}
# These use one element of a vector register. Packed integer instructions start with "p", whatever they end in.
_X86_SCALAR = re.compile(
    r"""v?+(?:
        (?!p|broadcast|4f)\w*s[sdh]$ | cvtt?(?:s[sdh]|u?si)2
        | mov(?:[dqw]|[lh]p[sd])$ | p(?:extr|insr)[bwdq] | (?:extract|insert)ps
    )""",
    re.VERBOSE,
)
_X86_COPY = re.compile(r"v?(?:mov(?:[au]p[sd]|dq[au]\d*)|pxor|xorp[sd]|punpcklqdq)$")
_ARM_COPIES = ("ldr", "str", "ldur", "stur", "ldp", "stp", "mov", "movi")
_ARM_LANES = re.compile(r"\bv\d+\.(\d+)([bhsdq])\b(?!\[)")
_ARM_LANE_BITS = {"b": 8, "h": 16, "s": 32, "d": 64, "q": 128}
_EVEX, _VEX3 = 0x62, 0xC4


class VectorWork(NamedTuple):
    """Per charge, in CPU seconds."""

    judged: Floats  # Useful work in user space, at an instruction that tells.
    packed: Floats
    of_known_width: Floats
    times_width_bits: Floats


def decoder(machine: str) -> Callable[[bytes], int] | None:
    """Gives an instruction's width in bits, or one of the constants above. None without capstone."""
    try:
        import capstone
    except ImportError:
        return None
    is_arm = machine in ("aarch64", "arm64")
    if is_arm:
        engine = capstone.Cs(getattr(capstone, "CS_ARCH_AARCH64", None) or capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
    else:
        engine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)

    def width_bits(code: bytes) -> int:
        if not any(code):
            return UNTELLING
        for _, _, mnemonic, operands in engine.disasm_lite(code, 0, 1):
            if mnemonic.startswith(("prefetch", "prfm")):
                return UNTELLING
            return (_arm_width if is_arm else _x86_width)(mnemonic, operands)
        return UNTELLING if is_arm else _width_from_prefix(code)

    return width_bits


def _x86_width(mnemonic: str, operands: str) -> int:
    if _X86_SCALAR.match(mnemonic):
        return SCALAR
    width = next((bits for register, bits in _X86_WIDTHS.items() if register in operands), SCALAR)
    return UNTELLING if width == 128 and _X86_COPY.match(mnemonic) else width


def _width_from_prefix(code: bytes) -> int:
    """capstone lacks the newest extensions, such as VNNI, BF16 and AMX. Their prefixes still give the width."""
    if code[0] == _EVEX:
        return 128 << min(code[3] >> 5 & 3, 2)
    if code[0] == _VEX3:
        is_tile = code[1] & 0x1F == 2 and code[3] in (0x4B, 0x5C, 0x5E, 0x6C)
        return _X86_WIDTHS["tmm"] if is_tile else 128 << (code[2] >> 2 & 1)
    return UNTELLING


def _arm_width(mnemonic: str, operands: str) -> int:
    if re.search(r"\bz(\d+|a)", operands):
        return UNKNOWN_WIDTH  # SVE and SME: the CPU chooses it.
    widths = [int(lanes) * _ARM_LANE_BITS[size] for lanes, size in _ARM_LANES.findall(operands)]
    width = max(widths, default=128 if re.match(r"q\d", operands) else SCALAR)
    return UNTELLING if width and mnemonic in _ARM_COPIES else width


def vector_work(profile: Profile) -> VectorWork | None:
    width_of = decoder(str(profile.recording.meta.get("machine", "x86_64")))
    if width_of is None:
        return None
    charges, instructions = profile.charges, profile.instructions
    is_code = np.isin(charges.kind, [Kind.PYTHON, Kind.NATIVE])
    location = np.where(is_code, lookup(profile.samples.location, charges.sample, -1), -1)
    widths = np.full(len(instructions), UNTELLING)
    for row in np.unique(location[location >= 0]).tolist():
        widths[row] = width_of(instructions[row].tobytes())
    width = lookup(widths, location, UNTELLING)
    seconds = charges.cpu_seconds
    return VectorWork(
        seconds * (width != UNTELLING),
        seconds * ((width > 0) | (width == UNKNOWN_WIDTH)),
        seconds * (width > 0),
        seconds * np.maximum(width, 0),
    )
