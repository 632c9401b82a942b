"""What the loop analysis needs to know of an instruction, on any architecture."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

# A register's number, a stack slot as (base register, offset), or one of the three below.
Variable = int | tuple[int, int]
FLAGS = -1
MEMORY = -2  # Anything loaded from outside the stack frame.
CLOCK = -3


class Assignment(NamedTuple):
    target: Variable
    steps: tuple[Variable, ...] = ()  # Inputs that are copied, compared, or changed as a counter would be.
    mixes: tuple[Variable, ...] = ()  # Inputs that are computed with, or used as an address.


class Flow(Enum):
    NEXT = auto()
    JUMP = auto()
    BRANCH = auto()
    CALL = auto()
    RETURN = auto()


class Effect(Enum):
    NONE = auto()
    WORK = auto()  # A store outside the stack frame, floating-point or vector arithmetic, or the unknown.
    PAUSE = auto()
    YIELD = auto()
    CLEAR = auto()  # A store of zero or of a whole vector, which is how C++ returns an empty object.
    EXCHANGE = auto()  # An attempt to take a lock.
    OPAQUE = auto()  # A store of any other constant, or a call that is not known to be quiet.
    CLOCK_CALL = auto()


NOT_QUIET = (Effect.WORK, Effect.CLEAR, Effect.EXCHANGE, Effect.OPAQUE)


class Instruction(NamedTuple):
    size_bytes: int
    assignments: tuple[Assignment, ...] = ()
    flow: Flow = Flow.NEXT
    target: int = 0  # Of a jump, a branch or a call. A branch tests FLAGS. 0 if it is computed.
    effect: Effect = Effect.NONE
    through_slot: bool = False  # `target` is the address of a GOT slot.


class Architecture(NamedTuple):
    # Takes code, its address, and a way to ask whether its function keeps a frame pointer.
    # Gives None where execution cannot go on.
    decode: Callable[[bytes, int, Callable[[], bool]], Instruction | None]
    # Takes the bytes before an interrupted address and those from it on.
    hint_at: Callable[[bytes, bytes], Effect]
    sets_frame_pointer: Callable[[bytes], bool]  # Of a function's first bytes.
    passes_yield_number: Callable[[bytes], bool]  # Of the bytes before a call to syscall().
    call_sizes: tuple[int, ...]
    argument_registers: tuple[int, ...]
    result_register: int
