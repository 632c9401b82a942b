"""How slow work tells a progress bar that it has come further."""

from typing import Protocol


class StepDone(Protocol):
    def __call__(self, steps: float = 1, /) -> None: ...


def unwatched(steps: float = 1, /) -> None:
    """For work that has no bar."""
