"""Knows the AArch64 instructions that a waiting loop can be made of. All others count as work."""

import struct
from collections.abc import Callable

from perflat.symbols.spin.instruction import (
    CLOCK,
    FLAGS,
    MEMORY,
    Architecture,
    Assignment,
    Effect,
    Flow,
    Instruction,
    Variable,
)

FRAME_POINTER, SP = 29, 31  # Number 31 is the stack pointer as a base, and otherwise mostly zero.
_PAUSES = frozenset(struct.pack("<I", word) for word in (0xD503203F, 0xD503205F, 0xD5033FDF))  # yield wfe isb
_SCHED_YIELD = struct.pack("<II", 0xD2800F88, 0xD4000001)  # mov x8, #124; svc #0
_MOVE_124_TO_X0 = struct.pack("<I", 0xD2800F80)


def _signed(value: int, bits: int) -> int:
    return (value & (1 << bits) - 1) - ((value & 1 << bits - 1) << 1)


def _registers(*numbers: int) -> tuple[int, ...]:
    return tuple(number for number in numbers if number != SP)


def _assigning(
    target: int, steps: tuple[int, ...] = (), mixes: tuple[int, ...] = (), sets_flags: bool = False
) -> Instruction:
    targets = (FLAGS,) * sets_flags + _registers(target)
    if target == SP:  # A comparison.
        steps, mixes = steps + mixes, ()
    return Instruction(4, tuple(Assignment(t, _registers(*steps), _registers(*mixes)) for t in targets))


def _branch_or_system(word: int, address: int) -> Instruction | None:
    if word & 0x7C000000 == 0x14000000:
        return Instruction(4, (), Flow.CALL if word >> 31 else Flow.JUMP, address + 4 * _signed(word, 26))
    if word & 0xFF000010 == 0x54000000:
        return Instruction(4, (), Flow.BRANCH, address + 4 * _signed(word >> 5, 19))
    if word & 0x7C000000 == 0x34000000:  # cbz, tbz
        distance = _signed(word >> 5, 14 if word >> 25 & 1 else 19)
        return Instruction(4, (Assignment(FLAGS, (word & 31,)),), Flow.BRANCH, address + 4 * distance)
    if word == 0xD65F03C0:
        return Instruction(4, flow=Flow.RETURN)
    if word & 0xFFFFFC1F == 0xD63F0000:  # blr
        return Instruction(4, flow=Flow.CALL, effect=Effect.OPAQUE)
    if word & 0xFFFFFC1F == 0xD61F0000:  # br
        return Instruction(4, flow=Flow.RETURN, effect=Effect.WORK)
    if word & 0xFFFFFF80 == 0xD53BE000:  # mrs from the generic timer
        return _assigning(word & 31, (CLOCK,))
    if word & 0xFFFFFFE0 == 0xD53BD040:  # mrs from the thread pointer
        return _assigning(word & 31)
    return Instruction(4) if word & 0xFFFFE01F == 0xD503201F else None  # nop, bti, pac and the barriers


def _with_immediate(word: int) -> Instruction | None:
    target, source, group = word & 31, word >> 5 & 31, word >> 23 & 7
    if group < 2:  # adr, adrp
        return _assigning(target)
    if group == 2:  # add, sub
        return _assigning(target, (source,), sets_flags=bool(word >> 29 & 1))
    if group == 4:  # and, orr, eor
        return _assigning(target, (source,), sets_flags=word >> 29 & 3 == 3)
    if group == 5:  # movz, movn, movk
        return _assigning(target, (target,) if word >> 29 & 3 == 3 else ())
    if group == 6 and word >> 29 & 3 != 1:  # Shifts and extensions.
        return _assigning(target, (source,))
    return None


def _with_registers(word: int) -> Instruction | None:
    target, first, second = word & 31, word >> 5 & 31, word >> 16 & 31
    group = word >> 21 & 0xFF
    if not word >> 28 & 1:  # Logic and addition. A move is `orr` with zero.
        sets_flags = bool(word >> 29 & 1) if word >> 24 & 1 else word >> 29 & 3 == 3
        if first == SP:
            return _assigning(target, (second,), sets_flags=sets_flags)
        return _assigning(target, mixes=(first, second), sets_flags=sets_flags)
    if group == 0xD2:  # ccmp
        return _assigning(SP, (FLAGS, first) if word >> 11 & 1 else (FLAGS, first, second), sets_flags=True)
    if group == 0xD4:  # csel, cset
        return _assigning(target, (first, second, FLAGS))
    if group == 0xD6 and not word >> 30 & 1:  # Division, and shifts by a register.
        return _assigning(target, mixes=(first, second))
    if group >> 3 == 0x1B:  # Multiplication.
        return _assigning(target, mixes=(first, second, word >> 10 & 31))
    return None


def _load_or_store(word: int, has_frame_pointer: Callable[[], bool]) -> Instruction | None:
    value, base, width_bytes = word & 31, word >> 5 & 31, 1 << (word >> 30)
    values, indexes, offset, writes_back = [value], [], 0, False
    is_load = bool(word >> 22 & 3)
    if word & 0x3F000000 == 0x08000000:  # Ordered and exclusive accesses.
        is_load = bool(word >> 22 & 1)
        if word >> 21 & 1 or not (is_load or word >> 23 & 1):  # cas, stxr
            return Instruction(4, (Assignment(word >> 16 & 31, (MEMORY,)),), effect=Effect.EXCHANGE)
    elif word & 0x3FFFFC00 == 0x38BFC000:  # ldapr
        is_load = True
    elif word & 0x3F20FC00 == 0x38208000:  # swp
        return Instruction(4, (Assignment(value, (MEMORY,)),), effect=Effect.EXCHANGE)
    elif word & 0x3F000000 == 0x39000000:
        offset = (word >> 10 & 0xFFF) * width_bytes
    elif word & 0x3F200000 == 0x38000000:
        offset, writes_back = _signed(word >> 12, 9), bool(word >> 10 & 1)
    elif word & 0x3F200C00 == 0x38200800:
        indexes = [word >> 16 & 31]
    elif word & 0x3E000000 == 0x28000000:  # ldp, stp
        is_load, writes_back, width_bytes = bool(word >> 22 & 1), bool(word >> 23 & 1), 4 << (word >> 31)
        values, offset = [value, word >> 10 & 31], _signed(word >> 15, 7) * width_bytes
    else:
        return None

    in_frame = not indexes and (base == SP or (base == FRAME_POINTER and has_frame_pointer()))
    if not (is_load or in_frame):
        return Instruction(4, effect=Effect.CLEAR) if set(values) == {SP} and not (indexes or writes_back) else None
    assignments = [Assignment(base, (base,))] if writes_back and base != SP else []
    for position, register in enumerate(values):
        place: Variable = (base, offset + position * width_bytes) if in_frame else MEMORY
        if not is_load:
            assignments.append(Assignment(place, _registers(register)))
        elif register != SP:
            assignments.append(Assignment(register, (place,), () if in_frame else _registers(base, *indexes)))
    return Instruction(4, tuple(assignments))


def decode(code: bytes, address: int, has_frame_pointer: Callable[[], bool]) -> Instruction | None:
    if code[:4] in _PAUSES:
        return Instruction(4, effect=Effect.PAUSE)
    if code.startswith(_SCHED_YIELD):
        return Instruction(8, (Assignment(0),), effect=Effect.YIELD)
    word = int.from_bytes(code[:4], "little") if len(code) >= 4 else 0
    if word >> 16 == 0 or word >> 21 == 0x6A1:  # udf, brk
        return None
    known = None
    if word >> 26 & 7 == 4:
        known = _with_immediate(word)
    elif word >> 26 & 7 == 5:
        known = _branch_or_system(word, address)
    elif word >> 25 & 7 == 5:
        known = _with_registers(word)
    elif word >> 25 & 7 == 4:
        known = _load_or_store(word, has_frame_pointer)
    return known or Instruction(4, effect=Effect.WORK)


def hint_at(before: bytes, code: bytes) -> Effect:
    if code[:4] in _PAUSES or before[-4:] in _PAUSES:
        return Effect.PAUSE
    return Effect.YIELD if _SCHED_YIELD in (before[-8:], before[-4:] + code[:4]) else Effect.NONE


AARCH64 = Architecture(
    decode=decode,
    hint_at=hint_at,
    sets_frame_pointer=lambda code: any(  # add x29, sp, #n
        word & 0xFFC003FF == 0x910003FD for (word,) in struct.iter_unpack("<I", code[: len(code) & ~3])
    ),
    passes_yield_number=lambda code: _MOVE_124_TO_X0 in code,
    call_sizes=(4,),
    argument_registers=tuple(range(8)),
    result_register=0,
)
