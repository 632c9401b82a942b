"""Splits any x86-64 instruction into its fields, without knowing what it does."""

from typing import NamedTuple

LOCK, OPERAND_16, REPNE, REP = 0xF0, 0x66, 0xF2, 0xF3
_ADDRESS_32 = 0x67
_PREFIXES = frozenset(b"\xf0\x66\xf2\xf3\x67\x26\x2e\x36\x3e\x64\x65")
_VEX_PREFIXES = (b"", b"\x66", b"\xf3", b"\xf2")
_MAX_BYTES = 15

# What follows each opcode, 16 to a line. m: ModRM. b, w, z: an immediate of 1, 2, or 2 or 4 bytes.
# B, Z: ModRM and then b or z. d: a 4-byte distance. x: invalid. *: see _immediate_bytes.
_ONE_BYTE = (
    "mmmmbzxxmmmmbzxx" "mmmmbzxxmmmmbzxx" "mmmmbzxxmmmmbzxx" "mmmmbzxxmmmmbzxx"
    "xxxxxxxxxxxxxxxx" "................" "xxxmxxxxzZbB...." "bbbbbbbbbbbbbbbb"
    "BZxBmmmmmmmmmmmm" "..........x....." "****....bz......" "bbbbbbbb********"
    "BBw.xxBZ*.w..bx." "mmmmxxx.mmmmmmmm" "bbbbbbbbddxb...." "x.xx..mm......mm"
)  # fmt: skip
_TWO_BYTE = (
    "mmmmx.....x.xm.B" "mmmmmmmmmmmmmmmm" "mmmmxxxxmmmmmmmm" "......x.xxxxxxxx"
    "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmmmmmmm"
    "dddddddddddddddd" "mmmmmmmmmmmmmmmm" "...mBmxx...mBmmm" "mmmmmmmmmmBmmmmm"
    "mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm"
)  # fmt: skip


class Address(NamedTuple):
    base: int | None
    scaled: int | None  # The index register.
    offset: int
    is_relative: bool = False  # To the next instruction.


class Encoding(NamedTuple):
    size_bytes: int
    prefixes: bytes
    rex: int
    table: int  # 0 for one-byte opcodes, 1 after 0F, 2 after 0F 38, 3 after 0F 3A. 8 more for EVEX.
    opcode: int
    field: int  # ModRM's `reg`, extended by REX: a register, or a part of the opcode.
    operand: int | Address  # ModRM's other part: a register's number, or memory.
    immediate: int
    vex_source: int | None


def split(code: bytes) -> Encoding | None:
    """None for bytes that are no instruction."""
    padded = code[:_MAX_BYTES].ljust(2 * _MAX_BYTES + 2, b"\0")
    position = 0
    while padded[position] in _PREFIXES:
        position += 1
    prefixes, first, second = padded[:position], padded[position], padded[position + 1]
    rex, table, vex_source = 0, 0, None
    if first in (0xC5, 0xC4, 0x62):
        last = second if first == 0xC5 else padded[position + 2]
        prefixes, vex_source = _VEX_PREFIXES[last & 3], ~last >> 3 & 15
        rex = 0x40 | ~second >> 5 & (4 if first == 0xC5 else 7)
        table = {0xC5: 1, 0xC4: second & 7, 0x62: second & 7 | 8}[first]
        position += {0xC5: 2, 0xC4: 3, 0x62: 4}[first]
    else:
        if first >> 4 == 4:
            rex, position = first, position + 1
        if padded[position] == 0x0F:
            table = {0x38: 2, 0x3A: 3}.get(padded[position + 1], 1)
            position += 1 if table == 1 else 2
    opcode, position = padded[position], position + 1

    form = {0: _ONE_BYTE[opcode], 1: _TWO_BYTE[opcode], 3: "B"}.get(table & 7, "m")
    field = 0
    operand: int | Address = opcode & 7 | rex << 3 & 8  # Where push, pop and mov keep their register.
    if form in "mBZ":
        field = padded[position] >> 3 & 7 | rex << 1 & 8
        operand, position = _operand(padded, position, rex)
    if table == 0 and opcode in (0xF6, 0xF7) and field & 7 < 2:  # Of this group, only `test` has one.
        form = "bz"[opcode & 1]
    end = position + _immediate_bytes(form, opcode, prefixes, rex)
    if form == "x" or end > min(len(code), _MAX_BYTES):
        return None
    immediate = int.from_bytes(padded[position:end], "little", signed=True)
    return Encoding(end, prefixes, rex, table, opcode, field, operand, immediate, vex_source)


def _operand(code: bytes, position: int, rex: int) -> tuple[int | Address, int]:
    mode, base = code[position] >> 6, code[position] & 7
    position += 1
    if mode == 3:
        return base | rex << 3 & 8, position
    index, has_sib = None, base == 4
    if has_sib:
        number, base = code[position] >> 3 & 7 | rex << 2 & 8, code[position] & 7
        index, position = None if number == 4 else number, position + 1
    has_base = mode != 0 or base != 5
    end = position + ((0, 1, 4)[mode] if has_base else 4)
    offset = int.from_bytes(code[position:end], "little", signed=True)
    return Address(base | rex << 3 & 8 if has_base else None, index, offset, not (has_base or has_sib)), end


def _immediate_bytes(form: str, opcode: int, prefixes: bytes, rex: int) -> int:
    operand_bytes = 2 if OPERAND_16 in prefixes and not rex & 8 else 4
    if form != "*":
        return {"b": 1, "B": 1, "w": 2, "d": 4, "z": operand_bytes, "Z": operand_bytes}.get(form, 0)
    if opcode == 0xC8:  # enter
        return 3
    if opcode < 0xB0:  # mov with a whole address
        return 4 if _ADDRESS_32 in prefixes else 8
    return 8 if rex & 8 else operand_bytes
