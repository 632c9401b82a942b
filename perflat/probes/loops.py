"""Reports each callback and task step that an event loop runs, on asyncio's own loop and on uvloop.

Tasks and futures schedule every step through the loop's `call_soon`, also those written in C. Wrapping that
method on the loop's class therefore sees them all, without replacing the task factory.
"""

from __future__ import annotations

import sys
from contextvars import Context, ContextVar, copy_context
from functools import wraps
from time import monotonic_ns

from . import transport
from .patches import patch
from .primitives import local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    class Follower(Protocol):
        """Follows work from where it is scheduled. It may keep what it needs in `Step.note`."""

        def follows(self, context: Context) -> bool: ...
        def posted(self, step: Step, arguments: tuple[Any, ...]) -> None: ...
        def resumed(self, step: Step) -> None: ...
        def suspended(self, step: Step) -> None: ...

    class Scheduler(Protocol):
        """One of those in schedulers.py."""

        def is_running(self) -> bool: ...
        def adopt(self) -> None:
            """Report the step that is running on this thread, and all later ones."""


# Each pair is called on the loop's thread, just before and just after a step.
listeners: list[tuple[Callable[[Context], None], Callable[[Context], None]]] = []
follower: Follower | None = None
watched_classes: set[type] = set()
schedulers: dict[str, Scheduler] = {}
inherited: list[ContextVar[Any]] = []  # What a task takes over from the one that makes it.
_HAS_EAGER_TASKS = sys.version_info >= (3, 12)  # They start within the step of the task that makes them.


class _ThisThread(local):
    step: Step | None = None


this_thread = _ThisThread()


class Step:
    """Stands in for a scheduled callback. An adopted step has none: it was running before we saw it."""

    __slots__ = ("__wrapped__", "context", "due_ns", "note", "ready_ns", "strand", "task")

    def __init__(self, callback: Any, context: Context, task: Any, due_ns: int = 0) -> None:
        self.__wrapped__ = callback
        self.context = context
        self.task = task
        self.due_ns = due_ns
        self.ready_ns = 0  # When it was scheduled, if a follower has noted that.
        self.strand = 0  # What the follower knew its work by when it ended, if not by its task.
        self.note: Any = None

    def __call__(self, *arguments: Any) -> Any:
        outer = self.begin()
        try:
            return self.__wrapped__(*arguments)
        finally:
            self.end()
            this_thread.step = outer

    def begin(self) -> Step | None:
        outer = this_thread.step
        if outer is not None and outer.__wrapped__ is None:
            outer.end()
            outer = None
        this_thread.step = self
        for on_resume, _ in listeners:
            on_resume(self.context)
        if follower is not None:
            follower.resumed(self)
        return outer

    def end(self) -> None:
        if follower is not None:
            follower.suspended(self)
        for _, on_suspend in listeners:
            on_suspend(self.context)

    def paused_at(self) -> Any:
        """After the step: its task's coroutine or innermost frame, or None if no more steps follow."""
        return None if self.task is None or self.task.done() else self.task.get_coro()

    # The loop's own checks and error messages go on describing the callback.
    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _task_of(callback: Any) -> Any:
    owner = getattr(callback, "__self__", None)
    return owner if isinstance(owner, sys.modules["asyncio"].Task) else None


def _wrap_call_soon(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call_soon(loop: Any, callback: Any, *arguments: Any, context: Context | None = None) -> Any:
        if transport.folder is not None and type(callback) is not Step and callable(callback):
            if context is None:  # A task always passes its own, so this is at most its `cancel`.
                context = copy_context()
                callback = Step(callback, context, None)
            else:
                callback = Step(callback, context, _task_of(callback))
            if follower is not None:
                follower.posted(callback, arguments)
        return original(loop, callback, *arguments, context=context)

    return call_soon


def _wrap_timer(original: Callable[..., Any], is_absolute: bool) -> Callable[..., Any]:
    @wraps(original)
    def set_timer(loop: Any, *arguments: Any, **options: Any) -> Any:
        if follower is not None and len(arguments) > 1 and type(arguments[1]) is not Step:
            when, callback, *rest = arguments
            context = options.get("context")
            context = copy_context() if context is None else context
            if follower.follows(context) and isinstance(when, (int, float)) and callable(callback):
                delay = when - loop.time() if is_absolute else when
                if delay < 1e9:  # Neither infinite nor NaN.
                    due_ns = monotonic_ns() + int(max(delay, 0) * 1e9)
                    arguments = (when, Step(callback, context, None, due_ns), *rest)
        return original(loop, *arguments, **options)

    return set_timer


def watch_class(loop_class: Any) -> None:
    """Wrap the scheduling methods of a class of loops, unless it inherits wrapped ones."""
    if loop_class in watched_classes:
        return
    is_covered = issubclass(loop_class, tuple(watched_classes))
    watched_classes.add(loop_class)
    if is_covered:
        return
    try:
        patch(loop_class, "call_soon", _wrap_call_soon(loop_class.call_soon))
        patch(loop_class, "call_soon_threadsafe", _wrap_call_soon(loop_class.call_soon_threadsafe))
        patch(loop_class, "call_later", _wrap_timer(loop_class.call_later, is_absolute=False))
        patch(loop_class, "call_at", _wrap_timer(loop_class.call_at, is_absolute=True))
    except (AttributeError, TypeError):
        transport.warn(f"perflat cannot follow the tasks of the event loop {loop_class.__name__}.")


def watch_running_loop() -> Any:
    """See to it that the step running now, and all later ones, are reported. Return its task, if any."""
    step = this_thread.step
    if step is not None and step.__wrapped__ is not None and not _HAS_EAGER_TASKS:
        return step.task  # Asking asyncio is slow on these versions.
    asyncio = sys.modules.get("asyncio")
    try:
        if asyncio is None or (loop := asyncio._get_running_loop()) is None:
            return _watch_scheduler(step) if schedulers else None
    except AttributeError:  # asyncio is still being imported.
        return None
    task = asyncio.current_task(loop)
    if step is None or (step.__wrapped__ is None and step.task is not task):
        _adopt_step(loop, task)
    return task


def _watch_scheduler(step: Step | None) -> Any:
    if step is None:
        for scheduler in tuple(schedulers.values()):
            if scheduler.is_running():
                watched_classes.add(type(scheduler))
                scheduler.adopt()
                step = this_thread.step
                break
    return None if step is None else step.task


def _adopt_step(loop: Any, task: Any) -> None:
    """An adopted step ends when the next one begins, so make sure that one does before the loop sleeps."""
    watch_class(type(loop))
    if task is not None:
        for handle in getattr(loop, "_ready", []).copy():  # uvloop does not show its queue.
            callback = handle._callback
            if callback is not None and type(callback) is not Step:
                handle._callback = Step(callback, handle._context, _task_of(callback))
    Step(None, copy_context(), task).begin()
    loop.call_soon(bool, context=Context())
