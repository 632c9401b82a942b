"""Knows the x86-64 instructions that a waiting loop can be made of. All others count as work."""

import re
from collections.abc import Callable
from typing import NamedTuple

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
from perflat.symbols.spin.x86_64_encoding import LOCK, OPERAND_16, REP, Address, Encoding, split

RAX, RCX, RDX, RSP, RBP, RSI, RDI, R8, R9, XMM0 = 0, 1, 2, 4, 5, 6, 7, 8, 9, 16
_ADC, _SBB, _SUB, _XOR, _CMP = 2, 3, 5, 6, 7

_PAUSE = rb"\xf3\x90|\x0f\x01\xfb|[\x66\xf2]\x41?\x0f\xae[\xf0-\xf7]"  # pause, mwaitx, tpause and umwait
_STARTS_WITH_PAUSE, _ENDS_WITH_PAUSE = re.compile(_PAUSE), re.compile(b"(?:%s)\\Z" % _PAUSE)
_SCHED_YIELD = rb"(?:\xb8|\x48\xc7\xc0)\x18\0\0\0\x0f\x05"  # mov $24, %eax; syscall
_STARTS_WITH_YIELD, _ENDS_WITH_YIELD = re.compile(_SCHED_YIELD), re.compile(_SCHED_YIELD + rb"\Z")


class _Operand(NamedTuple):
    variable: Variable
    address_registers: tuple[int, ...] = ()


_RAX, _RDX, _FLAGS = _Operand(RAX), _Operand(RDX), _Operand(FLAGS)


class _Meaning:
    """What one instruction assigns, and its effect. An input of None is a constant."""

    def __init__(self, encoding: Encoding, has_frame_pointer: Callable[[], bool]) -> None:
        self.encoding, self.has_frame_pointer = encoding, has_frame_pointer
        self.assignments: list[Assignment] = []
        self.effect = Effect.NONE
        if encoding.table == 0:
            self.one_byte(encoding.opcode)
        elif encoding.table == 1 and encoding.vex_source is None:
            self.two_byte(encoding.opcode)
        elif encoding.table != 1:
            self.effect = Effect.WORK
        elif encoding.opcode != 0x77:  # vzeroupper
            self.vector_move(encoding.opcode)

    def numbered(self, number: int, is_byte: bool) -> _Operand:
        return _Operand(number & 3 if is_byte and not self.encoding.rex else number)  # ah is a part of rax.

    def register(self, is_byte: bool = False) -> _Operand:
        return self.numbered(self.encoding.field, is_byte)

    def other(self, is_byte: bool = False, first_register: int = 0) -> _Operand:
        if not isinstance(self.encoding.operand, Address):
            return self.numbered(first_register + self.encoding.operand, is_byte)
        base, index, offset, _ = self.encoding.operand
        if index is None and (base == RSP or (base == RBP and self.has_frame_pointer())):
            return _Operand((base, offset))
        return _Operand(MEMORY, tuple(register for register in (base, index) if register is not None))

    def target_and_source(self, opcode: int) -> tuple[_Operand, _Operand]:
        register, other = self.register(not opcode & 1), self.other(not opcode & 1)
        return (register, other) if opcode & 2 else (other, register)

    def assign(self, target: _Operand, *inputs: _Operand | None, mixes: bool = False) -> None:
        if target.variable == MEMORY:
            self.effect = Effect.WORK
        values = tuple(operand.variable for operand in inputs if operand)
        addresses = tuple(register for operand in inputs if operand for register in operand.address_registers)
        steps, mixed = ((), values + addresses) if mixes else (values, addresses)
        self.assignments.append(Assignment(target.variable, steps, mixed))

    def compute(self, target: _Operand, *inputs: _Operand | None, mixes: bool = False) -> None:
        self.assign(target, *inputs, mixes=mixes)
        self.assign(_FLAGS, target)

    def store(self, target: _Operand, value: _Operand | None, effect: Effect) -> None:
        if target.variable == MEMORY and len(target.address_registers) == 1:
            self.effect = effect
        else:
            self.assign(target, value)

    def exchange(self, result: _Operand) -> None:
        self.effect = Effect.EXCHANGE
        self.compute(result, _Operand(MEMORY))

    def one_byte(self, opcode: int) -> None:
        is_byte, operation = not opcode & 1, self.encoding.field & 7
        if 0x88 <= opcode <= 0x8B or opcode == 0x63:  # mov
            self.assign(*self.target_and_source(opcode))
        elif opcode < 0x40 and opcode & 7 < 4:
            self.arithmetic(opcode >> 3, *self.target_and_source(opcode))
        elif opcode < 0x40:
            self.arithmetic(opcode >> 3, _RAX, None)
        elif opcode in (0x80, 0x81, 0x83):
            self.arithmetic(operation, self.other(is_byte), None)
        elif opcode in (0x84, 0x85):  # test
            self.assign(_FLAGS, *self.target_and_source(opcode))
        elif opcode in (0xA8, 0xA9):
            self.assign(_FLAGS, _RAX)
        elif opcode in (0x86, 0x87) and self.other().variable == MEMORY:  # xchg
            self.exchange(self.register(is_byte))
        elif opcode == 0x8D:  # lea
            parts = [_Operand(register) for register in self.other().address_registers]
            self.assign(self.register(), *parts, mixes=len(parts) > 1)
        elif opcode in (0xC6, 0xC7) and operation == 0:  # mov of a constant
            self.store(self.other(is_byte), None, Effect.OPAQUE if self.encoding.immediate else Effect.CLEAR)
        elif opcode >> 4 == 0xB or 0x58 <= opcode <= 0x5F:  # The same to a register, and pop.
            self.assign(self.other(is_byte=0xB0 <= opcode < 0xB8))
        elif opcode in (0xC0, 0xC1, 0xD0, 0xD1, 0xD2, 0xD3):  # Four rotations, then the shifts.
            target = self.other(is_byte)
            self.compute(target, target, _Operand(RCX) if opcode >= 0xD2 else None, mixes=operation < 4)
        elif opcode in (0x69, 0x6B):  # imul
            self.compute(self.register(), self.other(), mixes=True)
        elif opcode in (0xF6, 0xF7):
            self.unary(operation, self.other(is_byte), is_byte)
        elif opcode in (0xFE, 0xFF) and operation < 2:  # inc, dec
            self.compute(self.other(is_byte), self.other(is_byte))
        elif opcode == 0x99:  # cdq
            self.assign(_RDX, _RAX)
        elif not (0x50 <= opcode <= 0x57 or opcode in (0x98, 0xC9) or (opcode == 0x90 and self.other() == _RAX)):
            self.effect = Effect.WORK  # Those left out are push, cdqe, leave and nop.

    def arithmetic(self, operation: int, target: _Operand, source: _Operand | None) -> None:
        if operation == _CMP:
            self.assign(_FLAGS, target, source)
        elif (
            LOCK in self.encoding.prefixes and target.variable != MEMORY and not self.encoding.immediate and not source
        ):
            self.assign(_FLAGS)  # A fence.
        elif operation in (_XOR, _SUB) and source == target:
            self.compute(target)
        elif operation in (_ADC, _SBB):
            self.compute(target, target, source, _FLAGS, mixes=True)
        else:
            self.compute(target, target, source, mixes=source not in (None, target))

    def unary(self, operation: int, operand: _Operand, is_byte: bool) -> None:
        if operation < 2:  # test
            self.assign(_FLAGS, operand)
        elif operation < 4:  # not, neg
            self.compute(operand, operand)
        elif operation < 6:  # mul
            self.compute(_RAX, _RAX, operand, mixes=True)
        else:  # A remainder wraps a counter as a mask does, while a changing divisor is computation.
            self.assignments.append(Assignment(RAX, (RAX,), (operand.variable, *operand.address_registers)))
        if operation >= 4 and not is_byte:
            self.assign(_RDX, _RAX)

    def two_byte(self, opcode: int) -> None:
        operation, operand, prefixes = self.encoding.field & 7, self.encoding.operand, self.encoding.prefixes
        is_fence = opcode == 0xAE and operation >= 5 and not prefixes
        is_umonitor = opcode == 0xAE and operation == 6 and REP in prefixes
        if opcode == 0x0D or 0x18 <= opcode <= 0x1F:  # prefetch, nop, endbr64
            return
        if (is_fence or is_umonitor) and not isinstance(operand, Address):
            return
        if opcode == 0x31 or (opcode, operation, operand) == (0x01, 7, 1):  # rdtsc, rdtscp
            for register in (RAX, RDX) if opcode == 0x31 else (RAX, RCX, RDX):
                self.assign(_Operand(register), _Operand(CLOCK))
        elif opcode >> 4 == 4:  # cmov
            self.assign(self.register(), self.register(), self.other(), _FLAGS)
        elif opcode >> 4 == 9:  # setcc
            self.assign(self.other(is_byte=True), _FLAGS)
        elif opcode in (0xB6, 0xB7, 0xBE, 0xBF):  # movzx, movsx
            self.assign(self.register(), self.other(is_byte=not opcode & 1))
        elif opcode == 0xAF:  # imul
            self.compute(self.register(), self.register(), self.other(), mixes=True)
        elif opcode in (0xB0, 0xB1):  # cmpxchg
            self.exchange(_RAX)
        elif opcode == 0xA3 or (opcode, operation) == (0xBA, 4):  # bt
            self.assign(_FLAGS, self.other(), self.register() if opcode == 0xA3 else None)
        elif opcode in (0xAB, 0xBA) and LOCK in prefixes:  # bts
            self.exchange(_FLAGS)
        else:
            self.vector_move(opcode)

    def vector_move(self, opcode: int) -> None:
        """Compilers copy and clear small objects through vector registers."""
        is_integer_move = opcode in (0x6E, 0x7E) and OPERAND_16 in self.encoding.prefixes
        register = _Operand(XMM0 + self.encoding.field)
        other = self.other(first_register=0 if is_integer_move else XMM0)
        vex_source = self.encoding.vex_source
        first_source = register if vex_source is None else _Operand(XMM0 + vex_source)
        if opcode in (0x10, 0x28, 0x6E, 0x6F) or (opcode == 0x7E and REP in self.encoding.prefixes):
            self.assign(register, other)
        elif opcode == 0x7E:
            self.assign(other, register)
        elif opcode in (0x11, 0x29, 0x7F, 0xD6):
            self.store(other, register, Effect.CLEAR)
        elif opcode in (0x16, 0x6C):  # movhps, punpcklqdq: two pointers joined for one store.
            self.assign(register, first_source, other)
        elif opcode in (0x57, 0xEF) and other == first_source:
            self.assign(register)
        else:
            self.effect = Effect.WORK


def _transfer(encoding: Encoding, address: int) -> Instruction | None:
    """The instruction, if it is one that changes the flow of control."""
    size_bytes, opcode, operand = (
        encoding.size_bytes,
        (encoding.table << 8) + encoding.opcode,
        encoding.operand,
    )
    following = address + size_bytes
    if opcode >> 4 in (0x07, 0x18):
        return Instruction(size_bytes, (), Flow.BRANCH, following + encoding.immediate)
    if 0xE0 <= opcode <= 0xE3:  # loop, jrcxz
        return Instruction(size_bytes, (), Flow.BRANCH, following + encoding.immediate, Effect.WORK)
    if opcode in (0xE8, 0xE9, 0xEB):
        return Instruction(size_bytes, (), Flow.CALL if opcode == 0xE8 else Flow.JUMP, following + encoding.immediate)
    if opcode in (0xC2, 0xC3):
        return Instruction(size_bytes, flow=Flow.RETURN)
    if opcode == 0xFF and encoding.field & 7 in (2, 4):
        flow = Flow.CALL if encoding.field & 7 == 2 else Flow.JUMP
        if isinstance(operand, Address) and operand.is_relative:
            return Instruction(size_bytes, (), flow, following + operand.offset, through_slot=True)
        if flow is Flow.CALL:
            return Instruction(size_bytes, (), flow, effect=Effect.OPAQUE)
        return Instruction(size_bytes, (), Flow.RETURN, effect=Effect.WORK)
    return None


def decode(code: bytes, address: int, has_frame_pointer: Callable[[], bool]) -> Instruction | None:
    if pause := _STARTS_WITH_PAUSE.match(code):
        return Instruction(pause.end(), effect=Effect.PAUSE)
    if sched_yield := _STARTS_WITH_YIELD.match(code):
        return Instruction(sched_yield.end(), (Assignment(RAX),), effect=Effect.YIELD)
    encoding = None if code.startswith((b"\xcc", b"\xf4", b"\x0f\x0b")) else split(code)  # int3, hlt, ud2
    if encoding is None:
        return None
    if transfer := _transfer(encoding, address):
        return transfer
    meaning = _Meaning(encoding, has_frame_pointer)
    return Instruction(encoding.size_bytes, tuple(meaning.assignments), effect=meaning.effect)


def hint_at(before: bytes, code: bytes) -> Effect:
    """A timer interrupt is mostly taken once a slow instruction has retired, so look behind as well."""
    if _STARTS_WITH_PAUSE.match(code) or _ENDS_WITH_PAUSE.search(before):
        return Effect.PAUSE
    if _ENDS_WITH_YIELD.search(before) or _ENDS_WITH_YIELD.search(before + code[:2]):
        return Effect.YIELD
    return Effect.NONE


X86_64 = Architecture(
    decode=decode,
    hint_at=hint_at,
    sets_frame_pointer=lambda code: b"\x48\x89\xe5" in code,  # mov %rsp, %rbp
    passes_yield_number=lambda code: b"\xbf\x18\0\0\0" in code,  # mov $24, %edi
    call_sizes=(5, 6),
    argument_registers=(RDI, RSI, RDX, RCX, R8, R9),
    result_register=RAX,
)
