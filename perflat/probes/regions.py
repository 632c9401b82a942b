"""perflat.region(): names a stretch of the program.

The open regions live in a context variable, so they nest per thread, per task and per greenlet, and a task
starts inside the regions that were open where it was made.
"""

from __future__ import annotations

from contextvars import Context, ContextVar
from functools import wraps
from sys import modules

from . import loops, transport
from .transport import emit, name_ids, new_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any, Optional, TypeVar, overload

    _Function = TypeVar("_Function", bound=Callable[..., Any])
    # The call's id, its region, the call around it, and the innermost call that no task opened.
    _Call = tuple[int, "Region", Optional["_Call"], int]  # noqa: UP045

_BEGIN, _END, _TASK_RESUME, _TASK_SUSPEND = 1, 2, 3, 4
_MAX_FLOPS = 2**64 - 1
_MAX_KEPT_REGIONS = 10_000

_innermost: ContextVar[_Call | None] = ContextVar("perflat_region", default=None)
_kept: dict[object, Region] = {}


class Region:
    """A context manager and a decorator. It holds no state, so threads may share it and nest it."""

    __slots__ = ("flops", "name")
    name: str
    flops: int

    def __enter__(self) -> None:
        in_task = "asyncio" in modules and loops.watch_running_loop() is not None
        outer = _innermost.get()
        call = new_id()
        if outer is None:
            _innermost.set((call, self, None, 0 if in_task else call))
            emit(_BEGIN, call, 0, name_ids[self.name])
        else:
            _innermost.set((call, self, outer, outer[3] if in_task else call))
            emit(_BEGIN, call, outer[0], name_ids[self.name])

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        call = _innermost.get()
        if call is not None and call[1] is self:
            emit(_END, call[0], self.flops)
            _innermost.set(call[2])
        else:
            self._end_out_of_turn(call)

    def _end_out_of_turn(self, call: _Call | None) -> None:
        """Generators close regions in any order, and even in another thread than the one that opened them."""
        staying = []
        while call is not None and call[1] is not self:
            staying.append(call)
            call = call[2]
        if call is None:
            emit(_END, 0, self.flops, name_ids[self.name])
            return
        emit(_END, call[0], self.flops)
        call = call[2]
        for call_id, region, _, loop_call in reversed(staying):
            call = (call_id, region, call, loop_call)
        _innermost.set(call)
        emit(_TASK_SUSPEND, staying[0][0])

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
    made = Region()
    made.name = name
    if flops is None:
        made.flops = 0
        if len(_kept) < _MAX_KEPT_REGIONS:
            _kept[name] = made
    elif 0 <= flops <= _MAX_FLOPS:
        made.flops = int(flops)
    else:
        raise ValueError(f"flops must be a number from 0 to {_MAX_FLOPS:.1e}, not {flops}.")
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
    return (flops is None and _kept.get(name)) or _make_region(name, flops)


def _on_resume(context: Context) -> None:
    call = context.get(_innermost)
    emit(_TASK_RESUME, call[0] if call else 0)


def _on_suspend(context: Context) -> None:
    call = context.get(_innermost)
    emit(_TASK_SUSPEND, call[3] if call else 0)


_RECORDING_METHODS = {"__enter__": Region.__enter__, "__exit__": Region.__exit__}


def _switch(is_recording: bool) -> None:
    # A C function that takes any arguments and returns something false costs less than an empty method.
    for name, method in _RECORDING_METHODS.items():
        setattr(Region, name, method if is_recording else "".format)


loops.listeners.append((_on_resume, _on_suspend))
transport.on_switch(_switch)
