"""perflat.region(): names a stretch of the program.

Outside an event loop, a region only marks its begin and its end, and the analysis nests the marks of each thread.
Inside one, tasks or greenlets interleave. There the open regions live in a context variable, so that they nest per
task, and a task starts inside those that were open where it was made.
"""

from __future__ import annotations

import os
import sys
from contextvars import Context, ContextVar
from functools import partial, wraps
from itertools import chain

from .. import loops, mailbox, schedulers, transport
from ..hooks import Hooks
from ..loops import this_thread, watched_classes
from ..transport import name_ids, new_id
from .events import EventStream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any, Optional, TypeVar, overload

    _Function = TypeVar("_Function", bound=Callable[..., Any])
    _Call = tuple[int, "Region", Optional["_Call"]]  # The call's id, its region, and the call around it.

_BEGIN_IN_LOOP, _END_IN_LOOP, _TASK_RESUME, _TASK_SUSPEND, _BEGIN, _END = range(1, 7)
_MAX_FLOPS = 2**64 - 1
_MAX_KEPT_REGIONS = 10_000

_innermost: ContextVar[_Call | None] = ContextVar("perflat_region", default=None)
_kept: dict[object, Region] = {}
_kept_with_flops: dict[object, Region] = {}
_events = EventStream()
_try_emit = _events.emit
# Asked only outside a known step: before 3.12, asyncio makes a system call to say that its loop is running.
_running_loop: Callable[[], object] = type(None)
_hooks = Hooks()


def _emit(kind: int, subject: int = 0, link: int = 0, name_id: int = 0) -> None:
    if _try_emit(kind, subject, link, name_id):
        _events.emit_in_next_segment(kind, subject, link, name_id)


class Region:
    """A context manager and a decorator. It holds no state, so threads may share it and nest it."""

    __slots__ = ("flops", "name")
    name: str
    flops: int

    def __enter__(self) -> None:
        if not watched_classes or this_thread.step is None:  # The first test is the cheaper.
            if _running_loop() is None:
                if _try_emit(_BEGIN, 0, 0, name_ids[self.name]):  # _emit, without the cost of its call.
                    _emit(_BEGIN, 0, 0, name_ids[self.name])
                return
            loops.watch_running_loop()
        outer, call = _innermost.get(), new_id()
        outer_call = outer[0] if outer else 0
        _innermost.set((call, self, outer))
        if _try_emit(_BEGIN_IN_LOOP, call, outer_call, name_ids[self.name]):
            _emit(_BEGIN_IN_LOOP, call, outer_call, name_ids[self.name])

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not watched_classes or this_thread.step is None:
            if _running_loop() is None:
                if _try_emit(_END, 0, self.flops, name_ids[self.name]):
                    _emit(_END, 0, self.flops, name_ids[self.name])
                return
            loops.watch_running_loop()
        if (call := _innermost.get()) is not None and call[1] is self:
            if _try_emit(_END_IN_LOOP, call[0], self.flops, 0):
                _emit(_END_IN_LOOP, call[0], self.flops)
            _innermost.set(call[2])
        else:
            self._end_out_of_turn(call)

    def _end_out_of_turn(self, call: _Call | None) -> None:
        """Generators close regions in any order, and even in another task than the one that opened them."""
        staying = []
        while call is not None and call[1] is not self:
            staying.append(call)
            call = call[2]
        if call is None:
            _emit(_END_IN_LOOP, 0, self.flops, name_ids[self.name])
            return
        _emit(_END_IN_LOOP, call[0], self.flops)
        call = call[2]
        for call_id, region, _ in reversed(staying):
            call = (call_id, region, call)
        _innermost.set(call)
        _emit(_TASK_SUSPEND, staying[0][0])

    def __call__(self, function: _Function) -> _Function:
        import inspect

        wrap: Callable[[Region, Any], Any] = _around_call
        if inspect.iscoroutinefunction(function):
            wrap = _around_coroutine
        elif inspect.isgeneratorfunction(function):
            wrap = _around_each_step
        elif inspect.isasyncgenfunction(function):
            wrap = _around_each_async_step
        return wraps(function)(wrap(self, function))  # type: ignore[return-value]

    def __reduce__(self) -> tuple[object, ...]:
        return _make_region, (self.name, self.flops)

    def __repr__(self) -> str:
        return f"perflat.region({self.name!r})"


def _around_call(region: Region, function: Callable[..., Any]) -> Callable[..., Any]:
    def in_region(*arguments: Any, **options: Any) -> Any:
        with region:
            return function(*arguments, **options)

    return in_region


def _around_coroutine(region: Region, function: Callable[..., Any]) -> Callable[..., Any]:
    async def in_region(*arguments: Any, **options: Any) -> Any:
        with region:
            return await function(*arguments, **options)

    return in_region


def _around_each_step(region: Region, function: Callable[..., Any]) -> Callable[..., Any]:
    """One call for each item, so that what the consumer does between items stays outside."""

    def in_region(*arguments: Any, **options: Any) -> Generator[Any, Any, Any]:
        steps = function(*arguments, **options)
        advance, reply = steps.send, None
        while True:
            try:
                with region:
                    item = advance(reply)
            except StopIteration as stop:
                return stop.value
            try:
                advance, reply = steps.send, (yield item)
            except GeneratorExit:
                steps.close()
                raise
            except BaseException as error:
                advance, reply = steps.throw, error

    return in_region


def _around_each_async_step(region: Region, function: Callable[..., Any]) -> Callable[..., Any]:
    async def in_region(*arguments: Any, **options: Any) -> AsyncGenerator[Any, Any]:
        steps = function(*arguments, **options)
        advance, reply = steps.asend, None
        while True:
            try:
                with region:
                    item = await advance(reply)
            except StopAsyncIteration:
                return
            try:
                advance, reply = steps.asend, (yield item)
            except GeneratorExit:
                await steps.aclose()
                raise
            except BaseException as error:
                advance, reply = steps.athrow, error

    return in_region


def _make_region(name: Any, flops: float | None) -> Any:
    if not isinstance(name, str):
        if not callable(name):
            raise TypeError(f"A region's name must be a str, not {type(name).__name__}.")
        return _make_region(getattr(name, "__qualname__", type(name).__qualname__), flops)(name)
    if flops is not None and (isinstance(flops, (str, bytes)) or not 0 <= flops <= _MAX_FLOPS):
        raise ValueError(f"flops must be a number from 0 to {_MAX_FLOPS:.1e}, not {flops!r}.")
    made = Region()
    made.name, made.flops = name, int(flops or 0)
    kept = _kept if flops is None else _kept_with_flops
    if len(kept) < _MAX_KEPT_REGIONS:
        kept[name] = made
    return made


if TYPE_CHECKING:

    @overload
    def region(name: str, flops: float | None = None) -> Region: ...
    @overload
    def region(name: _Function) -> _Function: ...


def region(name: Any, flops: float | None = None) -> Any:
    """Name a block (`with region("name"):`) or a function (`@region("name")`, or just `@region`).

    `flops` is the number of floating-point operations in one call. While nobody records, this does nothing.
    """
    try:
        if flops is None:
            return _kept[name]
        if (kept := _kept_with_flops[name]).flops == flops:
            return kept
    except (KeyError, TypeError):
        pass
    return _make_region(name, flops)


def _on_resume(context: Context) -> None:
    call = context.get(_innermost)
    _emit(_TASK_RESUME, call[0] if call else 0)


def _on_suspend(context: Context) -> None:
    _emit(_TASK_SUSPEND)


def _watch_for_loops(imported: object = None) -> None:
    global _running_loop
    in_asyncio = getattr(sys.modules.get("asyncio"), "_get_running_loop", type(None))
    others = tuple(loops.schedulers.values())

    def in_any() -> object:
        for scheduler in others:
            if scheduler.is_running():
                return scheduler
        return in_asyncio()

    _running_loop = in_any if others else in_asyncio


def _idle_method(method: Any) -> object:
    """A C function that returns something false costs less than an empty method."""
    method.__func__ = lambda *arguments: None  # torch.compile traces this, and fails without it.
    return staticmethod(method) if sys.version_info >= (3, 13) else method  # There, a partial binds or warns.


def _idle_enter() -> object:
    """Reads the mailbox's alert without running any Python, until that is set."""
    if "t" in sys.abiflags:  # Threads may not share an iterator without the GIL.
        return _check_alert
    alert = memoryview(mailbox.page)[mailbox.ALERT : mailbox.ALERT + 1].cast("B", ())
    return _idle_method(partial(next, chain(iter(alert.tolist, 1), iter(_on_alert, True))))


def _check_alert(region: Region) -> None:
    if mailbox.page[mailbox.ALERT]:
        _on_alert()


def _on_alert() -> None:
    """The region that notices goes unrecorded, as `with` has already looked up its idle __exit__."""
    if not mailbox.is_recording():
        _renew_idle_enter()


def _renew_idle_enter() -> None:
    if transport.folder is None:
        setattr(Region, "__enter__", _idle_enter())  # noqa: B010
        if transport.folder is not None:  # Another thread has switched meanwhile.
            _switch(True)


def _enter_while_attached(region: Region) -> None:
    mailbox.is_recording()  # The recorder may have gone, or another have come.
    _enter(region)


_enter, _exit = Region.__enter__, Region.__exit__


def _switch(is_recording: bool) -> None:
    global _try_emit
    _hooks.remove()
    if is_recording:
        _hooks.when_imported("asyncio", _watch_for_loops)
        schedulers.watch_imports(_hooks, _watch_for_loops)
        _events.load_native_writer()
        _try_emit = _events.emit
    enter = _enter_while_attached if transport.folder is mailbox.accepted_spool else _enter
    methods = (enter, _exit) if is_recording else (_idle_enter(), _idle_method(partial("".format)))
    for name, method in zip(("__enter__", "__exit__"), methods):
        setattr(Region, name, method)


loops.inherited.append(_innermost)
loops.listeners.append((_on_resume, _on_suspend))
transport.on_switch(_switch)
os.register_at_fork(after_in_child=_renew_idle_enter)  # A child has a mailbox of its own.
