"""The events of a perf.data file, and the choice of the one to show."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntFlag

from perflat.errors import PerflatError
from perflat.record.perf_data.refusals import unsupported

_ATTRIBUTES = struct.Struct("<I4xQQQQQ24xQQ")
_TYPE_HARDWARE, _TYPE_SOFTWARE = 0, 1
_USUAL_NAMES = {
    _TYPE_HARDWARE: "cycles instructions cache-references cache-misses branches branch-misses bus-cycles "
    "stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    _TYPE_SOFTWARE: "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults major-faults "
    "alignment-faults emulation-faults dummy",
}
_CYCLES_NAME = re.compile(r"(cpu[-_]|ref-)?cycles")
_MODIFIERS = re.compile(r":[ukhIGHpPSDWebRX]+$")
_SAMPLE_IP_TID_TIME, _SAMPLE_READ, _SAMPLE_STACK_USER = 0b111, 1 << 4, 1 << 13
_BRANCH_CALL_STACK = 1 << 11
_MOST_LISTED = 12


class EventFlag(IntFlag):
    FREQUENCY = 1 << 10
    SAMPLE_ID_ALL = 1 << 18
    CONTEXT_SWITCH = 1 << 26
    WRITE_BACKWARD = 1 << 27
    DEFER_CALLCHAIN = 1 << 38


@dataclass(eq=False)
class Event:
    """The fields of a perf_event_attr that conversion needs."""

    type: int
    config: int
    period_or_frequency: int
    sample_type: int
    read_format: int
    flags: int
    branch_sample_type: int
    sample_regs_user: int
    ids: list[int] = field(default_factory=list)
    name: str = ""

    @classmethod
    def parse(cls, attributes: bytes, ids: bytes) -> "Event":
        """An older perf's attributes are shorter. The name is a stand-in, until the file gives its own."""
        event = cls(*_ATTRIBUTES.unpack_from(attributes.ljust(_ATTRIBUTES.size, b"\0")))
        event.ids = [number for (number,) in struct.iter_unpack("<Q", ids)]
        event.name = event._usual_name or f"event-{event.type}:{event.config:#x}"
        return event

    @property
    def _usual_name(self) -> str:
        # With two sorts of core, the config's upper half says which.
        names, number = _USUAL_NAMES.get(self.type, "").split(), self.config & 0xFFFFFFFF
        return names[number] if number < len(names) else ""

    @property
    def short_name(self) -> str:
        """`cycles` for `cycles:u`, `cpu_core/cycles/P` and `cycles/period=100/`."""
        before, _, rest = self.name.partition("/")
        inside = rest.partition("/")[0].partition(",")[0]
        return _MODIFIERS.sub("", inside if inside and "=" not in inside else before)

    @property
    def is_dummy(self) -> bool:
        """It takes no samples, and only carries the other records."""
        return self._usual_name == "dummy"

    @property
    def is_clock(self) -> bool:
        return self._usual_name in ("cpu-clock", "task-clock")

    @property
    def counts_time(self) -> bool:
        return self.is_clock or any(map(_CYCLES_NAME.fullmatch, (self._usual_name, self.short_name)))

    @property
    def copies_stacks(self) -> bool:
        return bool(self.sample_type & _SAMPLE_STACK_USER)

    @property
    def has_lbr_stacks(self) -> bool:
        return bool(self.branch_sample_type & _BRANCH_CALL_STACK)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more


def _with_twins(events: Sequence[Event]) -> list[list[Event]]:
    """A processor with several sorts of core has one event for each: `cpu_atom/cycles/` and `cpu_core/cycles/`."""
    groups: dict[object, dict[str, Event]] = {}
    for event in events:
        core, _, rest = event.name.partition("/")
        key = rest if rest and "=" not in rest.partition(",")[0] and core not in groups.get(rest, {}) else event
        groups.setdefault(key, {})[core] = event
    return [list(group.values()) for group in groups.values()]


def candidates(events: Sequence[Event], wanted: str | None, name: str) -> list[list[Event]]:
    """The events that could be shown, each with its twins, the best first: those that measure time."""
    sampling = [event for event in events if not event.is_dummy]
    if wanted is None:
        return sorted(_with_twins(sampling), key=lambda group: not group[0].counts_time)
    wanted = wanted.strip()
    if exact := [event for event in sampling if event.name == wanted]:
        return [[event] for event in exact]
    groups = _with_twins([event for event in sampling if event.short_name.lower() == wanted.lower()])
    if len(groups) == 1:
        return groups
    problem = "several events" if groups else "no event"
    choices = listed([event.name for group in groups or [sampling] for event in group])
    raise PerflatError(f"{name} has {problem} named {wanted!r}. Choose from: {choices}.", 2)


def check_readable(chosen: Event, events: Sequence[Event], name: str) -> None:
    for variant, applies in {
        "group read": any(event.sample_type & _SAMPLE_READ for event in events),
        "untimed": ~chosen.sample_type & _SAMPLE_IP_TID_TIME or not chosen.flags & EventFlag.SAMPLE_ID_ALL,
        "overwrite": chosen.flags & EventFlag.WRITE_BACKWARD,
        "deferred": chosen.flags & EventFlag.DEFER_CALLCHAIN,
    }.items():
        if applies:
            raise unsupported(name, variant)
