"""What the framework adapters share: the record that they write, and how they step back."""

from __future__ import annotations

import re
from time import monotonic_ns, time_ns

from .. import transport
from ..hooks import Hooks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The kinds and the layout are those of OPERATORS in recording/events.py.
OPERATOR, PLACED_OPERATOR, RANGE, MEMORY, GAP, RUN = 1, 2, 3, 4, 5, 6
OPERATORS = transport.Stream("OPER", "<QQQQQQqI3xB")
NOT_COLLECTED = "[operators not collected]"
HANDING_OVER = "[perflat: reading operators]"
FOREVER_NS = 2**63 - 1
MAX_CALLS = 5_000_000  # For each framework in a process. They take 320 MB of the recording.


class Unsupported(Exception):
    """The adapter cannot go on safely. The message completes a sentence with "because"."""


class Adapter:
    """Nothing that goes wrong in an adapter may reach the program, so every way in is through `attempt`."""

    title = ""

    def __init__(self, module: Any, shapes: bool, memory: bool) -> None:
        self.module = module
        self.wants_shapes = shapes
        self.wants_memory = memory
        self.hooks = Hooks()
        self.is_active = True
        self.calls = 0

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Hand over what is left, and leave the framework as it was. It may be called again."""
        self.is_active = False
        self.hooks.remove()

    def after_fork(self) -> None:
        """Called in the child."""
        self.calls = 0

    def before_reply(self) -> None:
        """Called in a pool's worker, which may be killed as soon as it has replied."""

    def attempt(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except Unsupported as cause:
            self.step_back(str(cause))
        except Exception as error:
            self.step_back(f"perflat's adapter does not fit this version ({error!r})")
        return None

    def step_back(self, cause: str) -> None:
        if not self.is_active:
            return
        self.is_active = False
        try:
            self.stop()
        except Exception as error:
            cause += f"; its last events were lost too ({error!r})"
        outcome = "were collected only in part" if self.calls else "were not collected"
        transport.warn(f"{self.title}'s operators {outcome}, because {cause}.")
        if self.calls:
            write_gap(monotonic_ns(), FOREVER_NS, NOT_COLLECTED)

    def check_cap(self) -> None:
        if self.calls >= MAX_CALLS:
            raise Unsupported(f"a process reached the cap of {MAX_CALLS:,} calls")


def write_gap(start_ns: int, end_ns: int, name: str, tid: int = 0) -> None:
    """Keep time of a thread, by default this one, out of the row for the time outside any operator."""
    tid = tid or transport.this_thread.tid
    OPERATORS.write(start_ns, end_ns, transport.name_ids[name], 0, 0, 0, 0, tid, GAP)


def require_version(version: object, oldest: tuple[int, int]) -> None:
    numbers = tuple(map(int, re.findall(r"\d+", str(version))[:2]))
    if numbers < oldest:
        raise Unsupported(f"its version is {version}, and perflat needs {oldest[0]}.{oldest[1]} or later")


def realtime_lead_ns() -> int:
    """How far CLOCK_REALTIME, which frameworks use, is ahead of ours. The quickest reading is the best."""
    readings = [(monotonic_ns(), time_ns(), monotonic_ns()) for _ in range(3)]
    before, realtime, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return realtime - (before + after) // 2
