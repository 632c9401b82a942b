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
# A trip that really passes a pause has at least the first share of its samples there. The second leaves no
# doubt, but a pause takes from 10 to over 100 cycles by the CPU, so a waiting loop need not reach it.
MIN_HINT_SHARE = 0.02
DOMINANT_HINT_SHARE = 0.2
MIN_PROVEN_HINT_SHARE = 0.05  # At instructions that nothing but a hint leads to.
# The first instructions after a wait run once a job. If they have this share, the loop seldom waits.
MAX_EXIT_SHARE = 0.1
MIN_RETRY_SAMPLES = 8  # Fewer could land after a free lock's unused hint by chance.
_NEARBY_INSTRUCTIONS = 12
_SKID_INSTRUCTIONS = 4  # Intel's CPUs take an interrupt a few instructions after a pause.
_HINTS = (Effect.PAUSE, Effect.YIELD)
_ALMOST_QUIET = (Effect.EXCHANGE, Effect.CLEAR, Effect.OPAQUE)


class IdleLoops:
    def __init__(self, code: QuietCode, own_samples: Counter[int], call_samples: Counter[int]) -> None:
        """The counts are of samples at an instruction, and beneath a call, by its return address."""
        self._code, self._flow = code, code.flow
        self._own_samples, self._call_samples = own_samples, call_samples

    def find(self, hot: list[int], after_hints: list[int]) -> set[int]:
        """The sampled instructions of the waiting loops around these addresses."""
        idle: set[int] = set()
        examined: set[int] = set()
        for seed in sorted({*hot, *after_hints}, key=lambda seed: -self._own_samples[seed] - self._call_samples[seed]):
            if seed not in examined and self._is_idle(seed):
                new = self._around(seed) - examined
                examined |= new
                idle.update(step for step in new if self._total_with_calls([step]) and self._is_idle(step))
        for address in after_hints:
            if address not in examined:
                idle.update(*map(self._through_hint, self._hints_before(address)))
        return idle

    def contended_lock(self, after_hint: int) -> set[int]:
        """The loop that retries a lock here, if it is seldom entered or left.

        On some CPUs the exchange is so much slower than the hint that the hint's share cannot tell.
        """
        for hint in self._hints_before(after_hint):
            ahead = self._code.search(hint, [Effect.EXCHANGE])
            loop = path_to(hint, hint, ahead) if hint in ahead else []
            if not any(self._code[step].effect is Effect.EXCHANGE for step in loop):
                continue
            trip = describe_trip([self._code[step] for step in loop])
            retries = _total([hint, after_hint], self._own_samples)
            outside = {*self._flow.way_into(loop)[-_NEARBY_INSTRUCTIONS:], *self._after_exits(loop, set(loop))}
            if (
                not (trip.accumulates or trip.computes_from_counter)
                and retries >= max(MIN_RETRY_SAMPLES, MIN_HINT_SHARE * self._total_with_calls(loop))
                and _total(outside, self._own_samples) <= MAX_EXIT_SHARE * retries
            ):
                return {step for step in loop if self._total_with_calls([step])}
        return set()

    def _is_idle(self, address: int) -> bool:
        if not self._flow.is_in_loop_without_work(address):
            return False
        outer_heads: set[int] = set()
        while address in (ahead := self._code.search(address, avoiding=outer_heads)):
            loop = path_to(address, address, ahead)
            if not self._trip_waits(loop):
                return False
            # This trip may belong to an outer loop, and skip the body of an inner one whose test is here.
            head = self._flow.head_of(set(loop))
            outer_heads.add(head)
            if head == address or not self._flow.is_in_loop(address, outer_heads):
                return True
        return False

    def _through_hint(self, hint: int) -> set[int]:
        """The trips through a hint in an almost quiet loop, which tries a lock or makes a virtual call.

        The code alone cannot vouch for these, since the same instructions take a free lock.
        """
        ahead = self._code.search(hint, _ALMOST_QUIET)
        if hint not in ahead:
            return set()
        loop = path_to(hint, hint, ahead)
        trip = describe_trip([self._code[step] for step in loop])
        head = self._flow.head_of(set(loop))
        body = self._around(hint, _ALMOST_QUIET)

        def within_trip(step: int) -> list[int]:
            return [to for to in self._code.successors(step) if to in body and to != head]

        on_trips = leading_to([hint], body, within_trip).union([head], search(hint, within_trip, len(body)))
        steps = {
            step
            for step in on_trips
            if self._code[step].effect is not Effect.OPAQUE
            and self._total_with_calls([step]) + (step == hint)
            and (step == head or not self._flow.is_in_loop(step, {head}))
        }
        if trip.accumulates or trip.computes_from_counter:
            return set()
        effects = {step: self._code[step].effect for step in loop}
        is_proven = self._proven_hint_share(steps) > MIN_PROVEN_HINT_SHARE and Effect.EXCHANGE not in effects.values()
        if not is_proven and self._hint_share(steps) <= DOMINANT_HINT_SHARE:
            return set()
        # What an unknown call runs is judged by its own code: a getter is idle, and a job is not.
        return steps.union(step for step in loop if effects[step] is Effect.OPAQUE)

    def _proven_hint_share(self, steps: set[int]) -> float:
        proven: set[int] = set()
        for step in steps:
            if self._code[step].effect in _HINTS:
                proven.update([step], self._flow.run_after(step, _SKID_INSTRUCTIONS))
        return self._total_with_calls(proven & steps) / max(1, self._total_with_calls(steps))

    def _hints_before(self, address: int) -> list[int]:
        """The hint that a sample or a return at this address comes from."""
        ahead = self._code.search(address, _ALMOST_QUIET)
        return [step for step in ahead if self._code[step].effect in _HINTS and address in self._code.successors(step)]

    def _around(self, address: int, allowed: Collection[Effect] = ()) -> set[int]:
        """All that lies on some quiet trip through the address."""
        return leading_to([address], self._code.search(address, allowed), self._code.successors)

    def may_skip_hint(self, after_hint: int) -> bool:
        """Whether the samples just after a hint may well have come there by a jump instead."""
        if not self._flow.is_jump_target(after_hint):
            return False
        nearby = {after_hint, *self._nearby(after_hint)}
        landed = self._own_samples[after_hint]
        return (
            landed < DOMINANT_HINT_SHARE * _total(nearby, self._own_samples)
            or _total(self._bypass(after_hint, nearby), self._own_samples) > DOMINANT_HINT_SHARE * landed
        )

    def _bypass(self, after_hint: int, nearby: set[int]) -> list[int]:
        """The instructions that run instead of the hint, on the way here. A job's own loops are left out."""
        others = nearby - {after_hint}
        hints = [step for step in others if (found := self._flow.at(step)) and found.effect in _HINTS]
        if not any(after_hint in self._flow.successors(hint) for hint in hints):
            return []
        before_hints = leading_to(hints, others, self._flow.successors)
        bypass = leading_to([after_hint], others, self._flow.successors) - before_hints - {after_hint}
        return [step for step in bypass if self._own_samples[step] and not self._flow.is_in_loop(step, {after_hint})]

    def _trip_waits(self, loop: list[int]) -> bool:
        trip = describe_trip([self._code[step] for step in loop])
        effects = {self._code[step].effect for step in loop}
        if trip.accumulates:
            return False
        if not effects.isdisjoint(_HINTS):
            return self._hint_share(loop) > MIN_HINT_SHARE or self._hints_on_other_trips(loop)
        # Nothing changes from trip to trip, so only another thread can end the loop. One that watches the
        # clock alone is left as work: programs use such a loop to stand for computation.
        is_bare = trip.polls and not trip.counts and not trip.takes_timestamp and Effect.CLOCK_CALL not in effects
        if is_bare and len(loop) <= MAX_SHORT_LOOP_INSTRUCTIONS and self._is_usual_trip(loop):
            return True
        # A loop that pauses on some trips only. Its counter, if it has one, does nothing but say when.
        is_patient = not trip.counts or (trip.tests_counter and not trip.computes_from_counter)
        return trip.polls_outside_frame and is_patient and self._hints_on_other_trips(loop)

    def _hints_on_other_trips(self, loop: list[int]) -> bool:
        share = self._hint_share(self._around(loop[0]))
        return share > DOMINANT_HINT_SHARE or (share > 0 and self._is_usual_trip(loop))

    def _hint_share(self, steps: Collection[int]) -> float:
        hints = {step for step in steps if self._code[step].effect in _HINTS}
        after = {to for step in hints for to in self._code.successors(step) if not self.may_skip_hint(to)}
        at_hints = self._total_with_calls(hints) + _total(after - hints, self._own_samples)
        return at_hints / max(1, self._total_with_calls(steps))

    def _is_usual_trip(self, loop: list[int]) -> bool:
        """False for the likes of `while (!stop) if (enabled) total++;`, which could idle and does not."""
        if any(map(self._code.may_work, loop)):
            return False
        quiet = self._around(loop[0])
        left = _total(self._after_exits(loop, quiet), self._own_samples)
        return left <= MAX_EXIT_SHARE * self._total_with_calls(quiet)

    def _after_exits(self, loop: list[int], quiet: set[int]) -> list[int]:
        """The sampled instructions that run once each time that the loop is left."""
        head = self._flow.head_of(set(loop))
        exits = {to for step in loop for to in self._flow.successors(step) if to not in loop}
        return [
            step
            for step in exits.union(*map(self._nearby, exits)) - quiet
            if self._own_samples[step] and not self._flow.is_in_loop(step, {head})
        ]

    def _total_with_calls(self, steps: Iterable[int]) -> int:
        return sum(self._own_samples[step] + self._call_samples[self._flow.return_address(step) or 0] for step in steps)

    def _nearby(self, address: int) -> Collection[int]:
        return search(address, self._flow.successors, _NEARBY_INSTRUCTIONS)


def _total(steps: Iterable[int], samples: Counter[int]) -> int:
    return sum(samples[step] for step in steps)
