"""A file's instructions and the ways between them, decoded on demand. Calls are stepped over."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import cache

from perflat.symbols.binary import Binary
from perflat.symbols.spin.instruction import NOT_QUIET, Architecture, Effect, Flow, Instruction

MAX_DECODED_INSTRUCTIONS = 40_000  # In one file.
MAX_FUNCTION_INSTRUCTIONS = 4000
MAX_QUIET_INSTRUCTIONS = 600  # In one loop or function.
MAX_GETTER_INSTRUCTIONS = 16
_PROLOGUE_BYTES = 64

Successors = Callable[[int], Iterable[int]]


def search(start: int, successors: Successors, limit: int) -> dict[int, int]:
    """Every address that lies ahead, nearest first, with the one before it. `start` too, in a loop."""
    came_from: dict[int, int] = {}
    pending = deque([start])
    while pending and len(came_from) < limit:
        address = pending.popleft()
        for following in successors(address):
            if following not in came_from:
                came_from[following] = address
                pending.append(following)
    return came_from


def path_to(end: int, start: int, came_from: dict[int, int]) -> list[int]:
    """The shortest path that a search from `start` found, up to the step before `end`."""
    path = [came_from[end]]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return path[::-1]


def leading_to(ends: Collection[int], among: Iterable[int], successors: Successors) -> set[int]:
    predecessors: dict[int, list[int]] = {}
    for address in among:
        for following in successors(address):
            predecessors.setdefault(following, []).append(address)
    found, pending = set(ends), list(ends)
    while pending:
        new = set(predecessors.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def following(address: int, instruction: Instruction | None) -> tuple[int, ...]:
    if instruction is None or instruction.flow is Flow.RETURN:
        return ()
    if instruction.flow is Flow.JUMP:
        return () if instruction.through_slot else (instruction.target,)
    next_address = address + instruction.size_bytes
    return (next_address, instruction.target) if instruction.flow is Flow.BRANCH else (next_address,)


class ControlFlow:
    def __init__(self, binary: Binary, architecture: Architecture) -> None:
        self.binary, self.architecture = binary, architecture
        self._instructions: dict[int, Instruction | None] = {}
        self._keeps_frame_pointer = cache(self._starts_with_frame_pointer)
        self._jump_targets = cache(self._find_jump_targets)
        self.ahead = cache(self._ahead)

    def at(self, address: int) -> Instruction | None:
        if address not in self._instructions and len(self._instructions) < MAX_DECODED_INSTRUCTIONS:
            self._instructions[address] = self._decode(address)
        return self._instructions.get(address)

    def successors(self, address: int) -> tuple[int, ...]:
        return following(address, self.at(address))

    def call_before(self, return_address: int) -> int | None:
        """Where a direct call that returns here would begin. Any prefix of its is left out."""
        for size_bytes in self.architecture.call_sizes:
            call = self.at(return_address - size_bytes)
            if call and call.flow is Flow.CALL and call.target and call.size_bytes == size_bytes:
                return return_address - size_bytes
        return None

    def return_address(self, address: int) -> int | None:
        call = self.at(address)
        return address + call.size_bytes if call and call.flow is Flow.CALL else None

    def head_of(self, loop: Collection[int]) -> int:
        """Where a loop is entered."""
        start = self.binary.function_start(min(loop))
        reached = [] if start is None else [start, *self.ahead(start)]
        return next((address for address in reached if address in loop), min(loop))

    def way_into(self, loop: Collection[int]) -> list[int]:
        """The shortest path from the function's start, up to the step before the loop."""
        start, head = self.binary.function_start(min(loop)), self.head_of(loop)
        if start is None or start == head or head not in self.ahead(start):
            return []
        return path_to(head, start, self.ahead(start))

    def run_after(self, address: int, limit: int) -> list[int]:
        """The plain instructions that follow, for as long as there is no other way to them."""
        run: list[int] = []
        while len(run) < limit and len(ahead := self.successors(address)) == 1:
            address = ahead[0]
            if not self._is_plain(address) or self.is_jump_target(address):
                break
            run.append(address)
        return run

    def is_getter(self, start: int) -> bool:
        """Whether the function is a few instructions that only read, with no loop or call."""
        steps = [start, *search(start, self.successors, MAX_GETTER_INSTRUCTIONS)]
        is_plain = len(steps) <= MAX_GETTER_INSTRUCTIONS and all(map(self._is_plain, steps))
        return is_plain and not any(map(self.is_in_loop, steps))

    def is_jump_target(self, address: int) -> bool:
        start = self.binary.function_start(address)
        return start is not None and address in self._jump_targets(start)

    def is_in_loop(self, address: int, avoiding: Collection[int] = ()) -> bool:
        """The retry of a compare-and-swap does not count as a loop."""

        def successors(step: int) -> list[int]:
            instruction = self.at(step)
            is_retry = instruction and instruction.effect is Effect.EXCHANGE
            return [] if is_retry else [to for to in following(step, instruction) if to not in avoiding]

        return address in search(address, successors, MAX_FUNCTION_INSTRUCTIONS)

    def is_in_loop_without_work(self, address: int) -> bool:
        """Whatever its calls do. This rules out most addresses before any callee has been read."""

        def successors(step: int) -> tuple[int, ...]:
            instruction = self.at(step)
            is_work = instruction and instruction.effect in NOT_QUIET
            return () if is_work else following(step, instruction)

        return address in search(address, successors, MAX_QUIET_INSTRUCTIONS)

    def _is_plain(self, address: int) -> bool:
        found = self.at(address)
        return bool(found and found.effect is Effect.NONE and found.flow is not Flow.CALL and not found.through_slot)

    def _find_jump_targets(self, start: int) -> set[int]:
        instructions = filter(None, map(self.at, [start, *self.ahead(start)]))
        return {found.target for found in instructions if found.flow in (Flow.JUMP, Flow.BRANCH)}

    def _ahead(self, start: int) -> dict[int, int]:
        return search(start, self.successors, MAX_FUNCTION_INSTRUCTIONS)

    def _decode(self, address: int) -> Instruction | None:
        return self.architecture.decode(
            self.binary.elf.read_memory(address, 16),
            address,
            lambda: self._keeps_frame_pointer(self.binary.function_start(address)),
        )

    def _starts_with_frame_pointer(self, start: int | None) -> bool:
        if start is None:
            return False
        prologue = self.binary.elf.read_memory(start, _PROLOGUE_BYTES)
        # A short function's first bytes run on into its neighbour.
        while prologue and self.binary.function_start(start + len(prologue) - 1) != start:
            prologue = prologue[:-4]
        return self.architecture.sets_frame_pointer(prologue)
