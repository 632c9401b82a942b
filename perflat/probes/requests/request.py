"""`perflat.request` and `perflat.hand_over`. Nothing is patched until a request is marked under recording."""

from __future__ import annotations

from _thread import RLock
from time import monotonic_ns

from .. import mailbox, transport
from ..hooks import Hooks
from ..loops import watch_running_loop
from ..mailbox import ALERT
from ..transport import name_ids, new_id, this_thread
from . import events
from .events import BEGIN, END, current, here, stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from typing import Any

_pack = stream.layout.pack_into
_installing = RLock()
_is_following = False


class _NotRecording:
    """Its methods are C's, which cost less than empty ones."""

    __enter__: Any = type(None)
    __exit__: Any = "".format


_NOT_RECORDING: AbstractContextManager[None] = _NotRecording()


def follow_requests() -> None:
    """Patch threads, pools and event loops, once."""
    global _is_following
    with _installing:
        if not _is_following:
            from . import tasks, threads

            hooks = Hooks()
            threads.install(hooks)
            tasks.install(hooks)
            _is_following = True


class Request(events.Identity):
    """The `with` block of one request. A middleware may rename it, or finish it before the block ends.

    Marking has a budget of microseconds. That is why there is no __init__, and why Stream.write is inlined.
    """

    __slots__ = ("_outer", "name")

    name: str

    def __enter__(self) -> None:
        if not _is_following:
            follow_requests()
        task = watch_running_loop()
        self._outer = outer = current.get()
        if outer or here.requests:
            outer = events.still_open(outer)
            events.switch_to(outer)
        self.id, self.is_open = new_id(), True
        here.requests = requests = (*outer, self)
        current.set(requests)
        tid = this_thread.tid
        if task is None:
            strand = here.strand or tid
        else:  # An eager task starts within its parent's step.
            strand = here.strand = id(task)
        name = name_ids[self.name]
        memory, offsets, size = stream.segment
        if (offset := next(offsets)) < size:
            _pack(memory, offset, monotonic_ns(), self.id, name, strand, tid, 0, BEGIN)
        else:
            stream.write(monotonic_ns(), self.id, name, strand, tid, 0, BEGIN)

    def finish(self, outcome: int = events.OK, error: str = "") -> None:
        if not self.is_open:
            return
        self.is_open = False
        time_ns, name, error_name = monotonic_ns(), name_ids[self.name], name_ids[error] if error else 0
        memory, offsets, size = stream.segment
        if (offset := next(offsets)) < size:
            _pack(memory, offset, time_ns, self.id, name, error_name, this_thread.tid, outcome, END)
        else:
            stream.write(time_ns, self.id, name, error_name, this_thread.tid, outcome, END)

    def __exit__(self, error_type: type[BaseException] | None, error: object, traceback: object) -> None:
        if error_type is None:
            self.finish()
        elif error_type is GeneratorExit or error_type.__name__ == "CancelledError":
            self.finish(events.CANCELLED)
        else:
            self.finish(events.RAISED, error_type.__name__)
        # A coroutine that is collected leaves its blocks in some other context, which must stay as it is.
        requests = current.get()
        if requests and requests[-1] is self:
            current.set(self._outer)
            if here.requests is requests:
                here.requests = requests[:-1]
        self._outer = ()  # Else a context that outlives its request would keep a chain of all earlier ones.


def new_request(name: str) -> Request:
    made = Request()
    made.name = name
    return made


def request(name: str) -> AbstractContextManager[None]:
    """Mark one request: `with perflat.request("predict"): ...`

    Its identity follows the work into threads, pools and asyncio tasks, and `perflat requests` shows where
    its latency went. Use few distinct names, such as routes. Unless perflat is recording, this does nothing.
    """
    if mailbox.page[ALERT] and mailbox.is_recording():
        return new_request(name if type(name) is str else str(name))
    return _NOT_RECORDING


class _Batch(tuple[events.Identity, ...]):
    """Requests that were handed to this worker, as opposed to those that it merely inherited."""


class _HandOver:
    __slots__ = ("_outer", "_requests", "_ticket")

    def __init__(self, requests: events.Requests) -> None:
        self._requests = requests
        self._ticket = events.post(requests, events.HAND_OVER | events.AWAITED)
        self._outer: list[events.Requests] = []

    def __enter__(self) -> None:
        watch_running_loop()
        outer = current.get()
        self._outer.append(outer)
        others = [other for other in outer if other not in self._requests] if type(outer) is _Batch else []
        if type(outer) is not _Batch or len(others) != len(here.requests):
            events.switch_to(tuple(others))
        here.requests = batch = _Batch([*others, *self._requests])
        current.set(batch)
        events.enter(self._requests, self._ticket)

    def __exit__(self, *error: object) -> None:
        outer = self._outer.pop()
        if self._requests[0] in current.get():
            events.leave(self._requests, events.FINISHED)
            here.requests = tuple([other for other in here.requests if other not in self._requests])
            if here.requests != outer:
                events.switch_to(outer)
            current.set(outer)


def hand_over() -> AbstractContextManager[None]:
    """Carry the current request through a queue of your own.

    Call it where the work is queued, pass the result along with the work, and do the work inside `with` it.
    The time between counts as `queued`. A worker may be inside several at once, for a batch.
    """
    requests = () if transport.folder is None else events.still_open(current.get())
    return _HandOver(requests) if requests else _NOT_RECORDING


def _load_early(is_recording: bool) -> None:
    """Spares the first request a few milliseconds of imports."""
    if is_recording:
        from . import tasks, threads  # noqa: F401


transport.on_switch(_load_early)
