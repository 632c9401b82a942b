"""Follows requests through an event loop. Tasks inherit them in their context."""

from __future__ import annotations

from time import monotonic_ns

from .. import loops, schedulers
from . import events
from .events import current, here
from .sites import task_site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextvars import Context
    from typing import Any

    from ..hooks import Hooks


class _Follower:
    """A step's note holds its ticket until it runs, and then what it interrupts on its thread."""

    def follows(self, context: Context) -> bool:
        return bool(events.still_open(context.get(current, ())))

    def posted(self, step: loops.Step, arguments: tuple[Any, ...]) -> None:
        step.ready_ns = monotonic_ns()
        requests = step.context.get(current)
        if requests:
            is_cancelled = step.task is not None and arguments and _is_cancelled_future(arguments[0])
            step.note = events.post(requests, events.LOOP | (events.INTERRUPTED if is_cancelled else 0))

    def resumed(self, step: loops.Step) -> None:
        ticket, outer = step.note or 0, here.requests
        step.note = (outer, here.strand)
        if outer:  # The loop itself runs inside a request.
            events.leave(outer, events.SUSPENDED)
        here.requests = requests = step.context.get(current, ())
        here.strand = step.strand or id(step if step.task is None else step.task)
        if requests:
            if step.due_ns:
                ticket = events.post(requests, events.TIMER, 0, min(step.due_ns, monotonic_ns()), tid=0)
            events.enter(requests, ticket)

    def suspended(self, step: loops.Step) -> None:
        if step.note is None:  # It began before any request did.
            step.note = ((), 0)
        outer, strand = step.note
        ticket = events.post(outer, events.WAKE) if outer else 0
        if events.still_open(here.requests):
            if (paused_at := step.paused_at()) is None:
                events.leave(here.requests, events.FINISHED)
            else:
                events.leave(here.requests, events.SUSPENDED, task_site(paused_at))
        step.strand = here.strand
        here.requests, here.strand = outer, strand
        if outer:
            events.enter(outer, ticket)


def _is_cancelled_future(awaited: Any) -> bool:
    """A cancelled task does not count: it ran to its end, and so it did wake its parent."""
    return hasattr(awaited, "cancelled") and not hasattr(awaited, "get_coro") and awaited.cancelled() is True


def install(hooks: Hooks) -> None:
    loops.follower = _Follower()
    loops.inherited.append(current)
    schedulers.watch_imports(hooks)
    hooks.when_imported("asyncio", lambda module: loops.watch_class(module.BaseEventLoop))
    hooks.when_imported("uvloop", lambda module: loops.watch_class(module.Loop))
