"""The paths through a file's code that change nothing outside the stack. A quiet call is one instruction."""

import re
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from perflat.symbols.imports import Import
from perflat.symbols.spin.control_flow import (
    MAX_QUIET_INSTRUCTIONS,
    ControlFlow,
    following,
    leading_to,
    path_to,
    search,
)
from perflat.symbols.spin.instruction import CLOCK, MEMORY, NOT_QUIET, Assignment, Effect, Flow, Instruction
from perflat.symbols.spin.trip import Dataflow

MAX_CALL_DEPTH = 4
_ARGUMENT_SETUP_BYTES = 24

# Library functions that a waiting loop may call, by their linker names.
_LIBRARY_EFFECTS = [
    (re.compile(rb"_*(sched|pthread|thrd)_yield"), Effect.YIELD),
    (re.compile(rb"_*(clock_gettime|gettimeofday|time)|_ZNSt\w*_clock3nowEv"), Effect.CLOCK_CALL),
    (re.compile(rb"_*pthread_(mutex|spin)_(try|un)?lock(_usercnt)?"), Effect.EXCHANGE),
    (re.compile(rb"__tls_get_addr|__errno_location|pthread_self"), Effect.NONE),
]


def library_effect(name: bytes) -> Effect | None:
    return next((effect for pattern, effect in _LIBRARY_EFFECTS if pattern.fullmatch(name)), None)


class _Function(NamedTuple):
    entry: int
    as_instruction: Instruction
    quiet_addresses: set[int]  # Those on a quiet way from its entry to a return.


class QuietCode:
    def __init__(self, flow: ControlFlow) -> None:
        self.flow = flow
        self._instructions: dict[int, Instruction | None] = {}
        self._functions: dict[int, _Function | None] = {}
        self._callees: dict[int, _Function] = {}
        self._call_depth = 0
        self.beneath, self.may_work = cache(self._beneath), cache(self._may_work)

    def __getitem__(self, address: int) -> Instruction:
        if address not in self._instructions:
            self._instructions[address] = self._resolve(address)
        return self._instructions[address] or Instruction(0, flow=Flow.RETURN, effect=Effect.WORK)

    def successors(self, address: int) -> tuple[int, ...]:
        return following(address, self[address])

    def search(self, start: int, allowed: Collection[Effect] = (), avoiding: Collection[int] = ()) -> dict[int, int]:
        def passes(address: int) -> bool:
            effect = self[address].effect
            return (effect not in NOT_QUIET or effect in allowed) and address not in avoiding

        if not passes(start):
            return {}
        return search(start, lambda address: filter(passes, self.successors(address)), MAX_QUIET_INSTRUCTIONS)

    def returns_from_hint(self, return_address: int, hinting_functions: Collection[int]) -> bool:
        """Whether the call before it goes to sched_yield or to one of those functions. It reads no callee."""
        address = self.flow.call_before(return_address)
        call = None if address is None else self.flow.at(address)
        target = self._called(address, call) if address and call else None
        return bool(target and (target.address in hinting_functions or library_effect(target.name) is Effect.YIELD))

    def _beneath(self, address: int) -> set[int]:
        """The quiet addresses of the function that is called here, and of those that it calls."""
        callee = self._callees.get(address)
        return callee.quiet_addresses.union(*map(self.beneath, callee.quiet_addresses)) if callee else set()

    def _may_work(self, address: int) -> bool:
        """Whether the function that is called here also has a way through it that is not quiet."""
        callee = self._callees.get(address)
        if callee is None:
            return False
        reached = [callee.entry, *self.flow.ahead(callee.entry)]
        returns = [step for step in reached if (found := self.flow.at(step)) and found.flow is Flow.RETURN]
        returning = leading_to(returns, reached, self.flow.successors)
        return not returning <= callee.quiet_addresses or any(
            self[step].effect is Effect.CLEAR or self.may_work(step) for step in callee.quiet_addresses
        )

    def _resolve(self, address: int) -> Instruction | None:
        imports = self.flow.binary.imports
        if imports.is_in_stubs(address):
            return self._jump_to(imports.through_stub(address))
        instruction = self.flow.at(address)
        if instruction is None or not (instruction.through_slot or instruction.flow is Flow.CALL):
            return instruction
        if instruction.flow is Flow.JUMP:
            return self._jump_to(imports.through_slot(instruction.target))

        call = self._jump_to(self._called(address, instruction))
        if call and call.flow is Flow.JUMP:
            call = None if (callee := self._function(call.target)) is None else callee.as_instruction
            if callee:
                self._callees[address] = callee
        call = call or Instruction(0, (Assignment(self.flow.architecture.result_register),), effect=Effect.OPAQUE)
        return call._replace(size_bytes=instruction.size_bytes, flow=Flow.NEXT)

    def _called(self, address: int, call: Instruction) -> Import | None:
        imports = self.flow.binary.imports
        if call.through_slot:
            target = imports.through_slot(call.target)
        elif imports.is_in_stubs(call.target):
            target = imports.through_stub(call.target)
        else:
            return Import(b"", call.target) if call.target else None
        if target and target.name == b"syscall":
            setup = self.flow.binary.elf.read_memory(address - _ARGUMENT_SETUP_BYTES, _ARGUMENT_SETUP_BYTES)
            return Import(b"sched_yield", None) if self.flow.architecture.passes_yield_number(setup) else None
        return target

    def _jump_to(self, target: Import | None) -> Instruction | None:
        if target and (effect := library_effect(target.name)):
            result = Assignment(self.flow.architecture.result_register)
            return Instruction(0, (result,), Flow.RETURN, effect=effect)
        if target and target.address is not None:
            return Instruction(0, flow=Flow.JUMP, target=target.address)
        return None

    def _function(self, entry: int) -> _Function | None:
        if entry not in self._functions and self._call_depth < MAX_CALL_DEPTH:
            self._functions[entry] = None  # Recursion is work.
            self._call_depth += 1
            self._functions[entry] = self._summarise(entry, [Effect.CLEAR]) or self._summarise(
                entry, [Effect.CLEAR, Effect.EXCHANGE]
            )
            self._call_depth -= 1
        return self._functions.get(entry)

    def _summarise(self, entry: int, allowed: Collection[Effect]) -> _Function | None:
        came_from = self.search(entry, allowed)
        reached = [entry, *came_from]
        returns = [address for address in reached if self[address].flow is Flow.RETURN]
        if not returns or self[entry].effect is Effect.WORK:
            return None
        quiet = leading_to(returns, reached, self.successors)
        shortest = [] if returns[0] == entry else path_to(returns[0], entry, came_from)
        # The shortest way may skip the function's computation, so take the inputs of the rest too.
        data = Dataflow(self[address] for address in [*shortest, *sorted(quiet.difference(shortest))])
        inputs = tuple(v for v in (*self.flow.architecture.argument_registers, MEMORY, CLOCK) if v in data.read)
        mixes = tuple(variable for variable in inputs if variable in data.mixed)
        result = Assignment(self.flow.architecture.result_register, inputs, mixes)

        effects = {Effect.PAUSE if self[step].effect is Effect.YIELD else self[step].effect for step in quiet}
        effect = next((e for e in (Effect.EXCHANGE, Effect.PAUSE, Effect.CLOCK_CALL) if e in effects), Effect.NONE)
        return _Function(entry, Instruction(0, (result,), effect=effect), quiet)
