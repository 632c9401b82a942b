"""Tells loops that wait from loops that work.

An address is judged by the shortest quiet trip round its innermost loop. So work that is inlined beside a
pool's waiting loop is judged by its own loop. The code shows that a trip would be idle, and the samples
show that it is the trip which the program really takes.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from perflat.symbols.spin.control_flow import leading_to, path_to, search
from perflat.symbols.spin.instruction import Effect
from perflat.symbols.spin.quiet_code import QuietCode
from perflat.symbols.spin.trip import describe_trip

MAX_SHORT_LOOP_INSTRUCTIONS = 40
# A pause is slow, so a trip that really passes one has at least this share of its samples there.
MIN_HINT_SHARE = 0.02
DOMINANT_HINT_SHARE = 0.2
# The first instructions after a wait run once a job. If they have this share, the loop seldom waits.
MAX_DETOUR_SHARE = 0.2
_DETOUR_INSTRUCTIONS = 12
_HINTS = (Effect.PAUSE, Effect.YIELD)


class IdleLoops:
    def __init__(self, code: QuietCode, own_samples: Counter[int], call_samples: Counter[int]) -> None:
        """The counts are of samples at an instruction, and beneath a call."""
        self._code = code
        self._own_samples, self._all_samples = own_samples, own_samples + call_samples

    def is_idle(self, address: int) -> bool:
        if not self._code.flow.is_in_loop_without_work(address):
            return False
        outer_heads: set[int] = set()
        while address in (ahead := self._code.search(address, avoiding=outer_heads)):
            loop = path_to(address, address, ahead)
            if not self._trip_waits(loop):
                return False
            # This trip may belong to an outer loop, and skip the body of an inner one whose test is here.
            head = self._code.flow.head_of(set(loop))
            outer_heads.add(head)
            if head == address or not self._code.flow.is_in_loop(address, outer_heads):
                return True
        return not outer_heads and self._retries_a_lock(address)

    def around(self, address: int, allowed: Collection[Effect] = (Effect.EXCHANGE,)) -> set[int]:
        """All that lies on some quiet trip through the address."""
        return leading_to([address], self._code.search(address, allowed), self._code.successors)

    def _trip_waits(self, loop: list[int]) -> bool:
        trip = describe_trip([self._code[step] for step in loop])
        effects = {self._code[step].effect for step in loop}
        if trip.accumulates:
            return False
        if not effects.isdisjoint(_HINTS):
            return self._hint_share(loop) > MIN_HINT_SHARE or self._pauses_on_other_trips(loop)
        # Nothing changes from trip to trip, so only another thread can end the loop. One that watches the
        # clock alone is left as work: programs use such a loop to stand for computation.
        if trip.polls and not trip.counts and len(loop) <= MAX_SHORT_LOOP_INSTRUCTIONS:
            is_plain = Effect.CLOCK_CALL not in effects and not any(map(self._code.may_work, loop))
            if is_plain and self._is_usual_trip(loop):
                return True
        # A loop that pauses on some trips only. Its counter, if it has one, does nothing but say when.
        is_patient = not trip.counts or (trip.tests_counter and not trip.computes_from_counter)
        return trip.polls_outside_frame and is_patient and self._pauses_on_other_trips(loop)

    def _pauses_on_other_trips(self, loop: list[int]) -> bool:
        trips = self.around(loop[0], allowed=())
        if self._hint_share(trips) > DOMINANT_HINT_SHARE:
            return True
        return self._hint_share(trips) > 0 and self._is_usual_trip(loop)

    def _hint_share(self, steps: Collection[int]) -> float:
        hints = {step for step in steps if self._code[step].effect in _HINTS}
        at_hints = hints.union(*map(self._code.successors, hints))
        return self._count(at_hints, self._all_samples) / max(1, self._count(steps, self._all_samples))

    def _is_usual_trip(self, loop: list[int]) -> bool:
        """False for the likes of `while (!stop) if (enabled) total++;`, which could idle and does not."""
        flow, quiet = self._code.flow, self.around(loop[0], allowed=())
        head = flow.head_of(set(loop))
        exits = {to for step in loop for to in flow.successors(step) if to not in loop}
        nearby = exits.union(*(search(start, flow.successors, _DETOUR_INSTRUCTIONS) for start in exits))
        detours = [
            step
            for step in nearby.difference(loop)
            if self._own_samples[step] and step not in quiet and not flow.is_in_loop(step, {head})
        ]
        return self._count(detours, self._own_samples) <= MAX_DETOUR_SHARE * self._count(
            quiet, self._all_samples
        )

    def _retries_a_lock(self, address: int) -> bool:
        """As in `while (exchange(&lock, 1)) pause();`. The same code takes a free lock, and does not wait."""
        ahead = self._code.search(address, [Effect.EXCHANGE])
        if address not in ahead:
            return False
        loop = path_to(address, address, ahead)
        return (
            len(loop) <= MAX_SHORT_LOOP_INSTRUCTIONS
            and self._hint_share(loop) > DOMINANT_HINT_SHARE
            and not describe_trip([self._code[step] for step in loop]).accumulates
        )

    @staticmethod
    def _count(steps: Iterable[int], samples: Counter[int]) -> int:
        return sum(samples[step] for step in steps)
