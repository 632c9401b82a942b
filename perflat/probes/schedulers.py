"""Reports the steps of trio's tasks, and of greenlets under gevent or eventlet, as loops.py does asyncio's.

A thread is watched from its first mark under one of them. Greenlets without a hub are left alone: other libraries
use them to run parts of one task.
"""

from __future__ import annotations

import sys
from contextvars import Context, copy_context
from functools import partial, wraps

from . import loops, transport
from .loops import Step, this_thread
from .primitives import local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .hooks import Hooks

# A greenlet's end reaches the one that joins it through at most this many of the hub's callbacks, as through a pool.
_CALLBACKS_TO_JOINER = 3


def _turn_to(step: Step | None) -> None:
    if this_thread.step is not None:
        this_thread.step.end()
        this_thread.step = None
    if step is not None and transport.folder is not None:
        step.begin()


def _post(context: Context) -> Any:
    """Tell the follower that work of this context is ready, and return its note."""
    if loops.follower is None or transport.folder is None:
        return None
    step = Step(None, context, None)
    loops.follower.posted(step, ())
    return step.note


class _TrioStep(Step):
    __slots__ = ()

    def paused_at(self) -> Any:
        return self.task.coro if getattr(self.task.coro, "cr_frame", True) else None


class _Trio:
    """Also one of trio's instruments."""

    def __init__(self, trio: Any) -> None:
        self._add_instrument = trio.lowlevel.add_instrument
        self._running = sys.modules["trio._core._run"].GLOBAL_RUN_CONTEXT
        self._notes: dict[int, Any] = {}

    def is_running(self) -> bool:
        return hasattr(self._running, "task")

    def adopt(self) -> None:
        self._add_instrument(self)
        self.before_task_step(self._running.task)

    def task_scheduled(self, task: Any) -> None:
        if note := _post(task.context):
            self._notes[id(task)] = note

    def before_task_step(self, task: Any) -> None:
        step = _TrioStep(None, task.context, task)
        step.note = self._notes.pop(id(task), None)
        _turn_to(step)

    def after_task_step(self, task: Any) -> None:
        _turn_to(None)


class _GreenletStep(Step):
    __slots__ = ()

    def paused_at(self) -> Any:
        return self.task.gr_frame

    def end(self) -> None:
        super().end()
        self.task._perflat_strand = self.strand  # A patched thread may be in the middle of a job.


class _Traced(local):
    is_traced = False


class _Greenlets:
    """A new greenlet's context is empty, so what it inherits is kept on it until it starts."""

    def __init__(self, package: Any) -> None:
        self._package = package
        self._greenlet = sys.modules["greenlet"]
        self._thread = _Traced()
        self._watches_spawns = False
        self._wake_ups: dict[int, Any] = {}  # By the greenlet whose child has just ended.

    def hub(self) -> Any:
        """This thread's hub's greenlet, if it has one."""
        raise NotImplementedError

    def watch_spawns(self) -> None:
        raise NotImplementedError

    def call_soon(self, function: Callable[..., None], *arguments: Any) -> None:
        raise NotImplementedError

    def is_running(self) -> bool:
        return self.hub() is not None

    def adopt(self) -> None:
        if not self._watches_spawns:
            self._watches_spawns = True
            self.watch_spawns()
        if not self._thread.is_traced:
            self._thread.is_traced = True
            self._greenlet.settrace(partial(self._trace, self._greenlet.gettrace()))
        _turn_to(_GreenletStep(None, copy_context(), self._greenlet.getcurrent()))

    def _note_spawn(self, greenlet: Any) -> None:
        if transport.folder is not None:
            values = [(variable, variable.get()) for variable in loops.inherited]
            greenlet._perflat_birth = (values, _post(copy_context()), id(self._greenlet.getcurrent()))

    def _trace(self, earlier_tracer: Any, event: str, greenlets: Any) -> None:
        """It runs in the greenlet that was switched to."""
        if event in ("switch", "throw"):
            origin, target = greenlets
            if origin.dead and (spawner := vars(origin).get("_perflat_spawner")):
                self._wake_spawner(spawner, origin.gr_context or Context())
            _turn_to(None if target is self.hub() else self._next_step(target))
        if earlier_tracer is not None:
            earlier_tracer(event, greenlets)

    def _next_step(self, greenlet: Any) -> Step:
        note = self._wake_ups.pop(id(greenlet), None)
        if birth := vars(greenlet).pop("_perflat_birth", None):
            values, note, spawner = birth
            for variable, value in values:
                if value:
                    variable.set(value)
            if note:
                greenlet._perflat_spawner = spawner
        step = _GreenletStep(None, copy_context(), greenlet)
        step.note, step.strand = note, vars(greenlet).get("_perflat_strand", 0)
        return step

    def _wake_spawner(self, spawner: int, context: Context) -> None:
        """If the spawner joins the greenlet that has ended, it resumes before the hub's next few callbacks are over."""
        if (note := _post(context)) and self.is_running():
            self._wake_ups[spawner] = note
            self._forget_wake_up(spawner, note, _CALLBACKS_TO_JOINER)

    def _forget_wake_up(self, spawner: int, note: Any, callbacks_left: int) -> None:
        if self._wake_ups.get(spawner) != note:
            return
        if callbacks_left:
            self.call_soon(self._forget_wake_up, spawner, note, callbacks_left - 1)
        else:
            del self._wake_ups[spawner]


class _Gevent(_Greenlets):
    def hub(self) -> Any:
        return self._package._hub_local.get_hub_if_exists()

    def watch_spawns(self) -> None:
        self._package.Greenlet.add_spawn_callback(self._note_spawn)

    def call_soon(self, function: Callable[..., None], *arguments: Any) -> None:
        self.hub().loop.run_callback(function, *arguments)


class _Eventlet(_Greenlets):
    def hub(self) -> Any:
        hub = getattr(self._package.hubs._threadlocal, "hub", None)
        return None if hub is None else hub.greenlet

    def watch_spawns(self) -> None:
        green_thread = self._package.greenthread.GreenThread
        original = green_thread.__init__

        @wraps(original)
        def __init__(greenlet: Any, *arguments: Any, **options: Any) -> None:
            original(greenlet, *arguments, **options)
            self._note_spawn(greenlet)

        green_thread.__init__ = __init__

    def call_soon(self, function: Callable[..., None], *arguments: Any) -> None:
        self._package.hubs.get_hub().schedule_call_global(0, function, *arguments)


def watch_imports(hooks: Hooks, on_import: Callable[[], None] = lambda: None) -> None:
    def register(name: str, kind: Callable[[Any], loops.Scheduler], package: Any) -> None:
        try:
            if name not in loops.schedulers:
                scheduler = kind(package)
                scheduler.is_running()  # The private names that it needs may be gone in another version.
                loops.schedulers[name] = scheduler
        except (AttributeError, KeyError):
            transport.warn(f"perflat cannot follow the tasks of this version of {name}.")
        on_import()

    for name, kind in (("trio", _Trio), ("gevent", _Gevent), ("eventlet", _Eventlet)):
        hooks.when_imported(name, partial(register, name, kind))
