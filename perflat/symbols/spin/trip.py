"""Follows the data along one path of instructions, such as one trip round a loop."""

from collections.abc import Iterable
from typing import NamedTuple

from perflat.symbols.spin.instruction import CLOCK, FLAGS, MEMORY, Flow, Instruction, Variable

# The values at the start of the path that a value comes from, and whether each was mixed on the way.
Origins = dict[Variable, bool]


class Dataflow:
    def __init__(self, path: Iterable[Instruction]) -> None:
        self.written: dict[Variable, Origins] = {}
        self.tested: list[Origins] = []  # One per branch.
        self.read: set[Variable] = set()
        self.mixed: set[Variable] = set()
        for instruction in path:
            for target, steps, mixes in instruction.assignments:
                origins: Origins = {}
                for variable in steps:
                    for origin, was_mixed in self.origins(variable).items():
                        origins[origin] = was_mixed or origins.get(origin, False)
                for variable in mixes:
                    origins.update(dict.fromkeys(self.origins(variable), True))
                self.written[target] = origins
                self.read.update(origins)
                self.mixed.update(origin for origin, was_mixed in origins.items() if was_mixed)
            if instruction.flow is Flow.BRANCH:
                self.tested.append(self.origins(FLAGS))

    def origins(self, variable: Variable) -> Origins:
        return self.written.get(variable, {variable: False})

    def over_earlier_trips(self, origins: Origins) -> Origins:
        """Trace origins back for as long as the path repeats."""
        found, pending = dict(origins), list(origins)
        while pending:
            variable = pending.pop()
            for origin, was_mixed in self.written.get(variable, {}).items():
                is_mixed = was_mixed or found[variable]
                if origin not in found or (is_mixed and not found[origin]):
                    found[origin] = is_mixed
                    pending.append(origin)
        return found


class Trip(NamedTuple):
    accumulates: bool  # A value is computed from its own past: a hash, a sum, a chased pointer.
    counts: bool  # A value only steps from its own past.
    computes_from_counter: bool  # Such as an address, or a candidate in a search.
    tests_counter: bool
    polls: bool  # A branch depends on memory that the trip does not write, and not on the time.
    polls_outside_frame: bool
    takes_timestamp: bool  # It reads the clock, and not for a time-out.


def describe_trip(loop: list[Instruction]) -> Trip:
    flow = Dataflow(loop)
    pasts = {variable: flow.over_earlier_trips(origins) for variable, origins in flow.written.items()}
    carried = {variable for variable, past in pasts.items() if variable in past}
    tests = [flow.over_earlier_trips(origins) for origins in flow.tested]
    polled = {
        origin
        for test in tests
        if CLOCK not in test and carried.isdisjoint(test)
        for origin in test
        if origin == MEMORY or (isinstance(origin, tuple) and origin not in flow.written)
    }
    return Trip(
        accumulates=any(pasts[variable][variable] for variable in carried),
        counts=bool(carried),
        computes_from_counter=not carried.isdisjoint(flow.over_earlier_trips(dict.fromkeys(flow.mixed, True))),
        tests_counter=any(not carried.isdisjoint(test) for test in tests),
        polls=bool(polled),
        polls_outside_frame=MEMORY in polled,
        takes_timestamp=CLOCK in flow.read and not any(CLOCK in test for test in tests),
    )
