"""Follows requests into threads and pools, and back out through the waits for their results."""

from __future__ import annotations

import os
import sys
import threading
from functools import wraps
from time import monotonic_ns

from .. import transport
from ..patches import patch
from ..primitives import local
from . import events
from .events import Job, current, here, still_open
from .sites import thread_site

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..hooks import Hooks

    Function = Callable[..., Any]


class _Submission(local):
    job: tuple[Job, int] | None = None  # With its pool, while ThreadPoolExecutor.submit runs.


_submission = _Submission()


def _replace(owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
    original = getattr(owner, name, None)
    if original is None:
        transport.warn(f"Requests are not followed through this version of {name}: its time is `waiting`.")
        return
    wrapper = wraps(original)(wrap(original))
    is_class_method = isinstance(vars(owner).get(name), classmethod)
    patch(owner, name, staticmethod(wrapper) if is_class_method else wrapper)


def _pool_id(pool: object) -> int:
    return id(pool) ^ os.getpid() << 40  # Forked processes have their pools at the same addresses.


def _work(job: Job, pool: int, function: Function, /, *arguments: Any, **options: Any) -> Any:
    events.note_pool_thread(events.WORKER_BUSY, pool)
    try:
        with job:
            return function(*arguments, **options)
    finally:
        events.note_pool_thread(events.WORKER_IDLE, pool)


def _outside_requests(function: Function, /, *arguments: Any, **options: Any) -> Any:
    """A pool's threads serve everybody, so they must not inherit the request that happens to start them."""
    token = current.set(())
    try:
        return function(*arguments, **options)
    finally:
        current.reset(token)


def _follow_thread_pools(module: Any) -> None:
    """Wrap the work item rather than its function, since it is the item that hands the result back."""

    def wrap_submit(original: Function) -> Function:
        def submit(self: Any, /, *arguments: Any, **options: Any) -> Any:
            if transport.folder is None:
                return original(self, *arguments, **options)
            requests, pool = current.get(), _pool_id(self)
            _submission.job = (Job(requests, events.post(requests, events.POOL, pool)), pool)
            try:
                return _outside_requests(original, self, *arguments, **options)
            finally:
                _submission.job = None

        return submit

    def wrap_init(original: Function) -> Function:
        def __init__(self: Any, *arguments: Any, **options: Any) -> None:
            original(self, *arguments, **options)
            self._perflat_job = _submission.job

        return __init__

    def wrap_run(original: Function) -> Function:
        def run(self: Any, *arguments: Any) -> Any:
            job = getattr(self, "_perflat_job", None)
            return _work(*job, original, self, *arguments) if job else original(self, *arguments)

        return run

    item = getattr(module, "_WorkItem", None)
    if item is None or hasattr(item, "__slots__"):
        transport.warn("Requests are not followed into this Python's ThreadPoolExecutor.")
        return
    _replace(item, "run", wrap_run)
    _replace(item, "__init__", wrap_init)
    _replace(module.ThreadPoolExecutor, "submit", wrap_submit)


def _work_in_child(
    request_ids: list[int], ticket: int, pool: int, function: Function, /, *arguments: Any, **options: Any
) -> Any:
    job = Job(tuple(map(events.identity_of, request_ids)), ticket)
    return _work(job, pool, function, *arguments, **options)


def _follow_process_pools(module: Any) -> None:
    def wrap_submit(original: Function) -> Function:
        def submit(self: Any, /, *arguments: Any, **options: Any) -> Any:
            requests, pool = still_open(current.get()), _pool_id(self)
            if requests and arguments:
                ticket = events.post(requests, events.PROCESS_POOL | events.AWAITED, pool)
                arguments = (_work_in_child, [request.id for request in requests], ticket, pool, *arguments)
            return _outside_requests(original, self, *arguments, **options)

        return submit

    _replace(module.ProcessPoolExecutor, "submit", wrap_submit)


def _follow_anyio(module: Any) -> None:
    """Starlette and FastAPI run their plain endpoints in anyio's own pool."""

    def wrap_run_sync(original: Function) -> Function:
        def run_sync(function: Function, *arguments: Any, **options: Any) -> Any:
            if transport.folder is None:
                return original(function, *arguments, **options)
            requests, pool = current.get(), _pool_id(options.get("limiter") or module)
            job = Job(requests, events.post(requests, events.POOL | events.AWAITED, pool))
            return original(lambda *given: _work(job, pool, function, *given), *arguments, **options)

        return run_sync

    _replace(getattr(module, "AsyncIOBackend", module), "run_sync_in_worker_thread", wrap_run_sync)


def _follow_trio(module: Any) -> None:
    """trio.to_thread hands its work on through this, also for anyio."""

    def wrap_start_soon(original: Function) -> Function:
        def start_thread_soon(function: Function, *arguments: Any, **options: Any) -> Any:
            if transport.folder is None:
                return original(function, *arguments, **options)
            requests, pool = current.get(), _pool_id(module)
            job = Job(requests, events.post(requests, events.POOL | events.AWAITED, pool))
            return _outside_requests(original, lambda: _work(job, pool, function), *arguments, **options)

        return start_thread_soon

    _replace(module, "start_thread_soon", wrap_start_soon)


def _wrap_start(original: Function) -> Function:
    def start(self: Any) -> Any:
        requests = still_open(current.get())
        if not requests or self.ident is not None or type(self).__module__.startswith("anyio."):
            return original(self)
        job = Job(requests, events.post(requests, events.THREAD))
        own_run, had_own_run = self.run, "run" in vars(self)

        def run() -> None:
            if had_own_run:
                self.run = own_run
            else:
                del self.run
            with job:
                try:
                    own_run()
                finally:
                    _sign(self)

        self.run = run
        return original(self)

    return start


def _sign(waited_for: Any) -> None:
    waited_for._perflat_waker = (monotonic_ns(), transport.this_thread.tid)


def _wrap_notify(original: Function) -> Function:
    def notify(self: Any, n: int = 1) -> Any:
        if transport.folder is not None:
            _sign(self)
        return original(self, n)

    return notify


def _wrap_wait(original: Function) -> Function:
    """For Thread.join and Condition.wait. Futures, queues, events and semaphores all wait in the latter."""

    def wait(self: Any, timeout: float | None = None) -> Any:
        requests = still_open(here.requests)
        if not requests:
            return original(self, timeout)
        events.leave(requests, events.BLOCKED, thread_site(sys._getframe(1)))
        since_ns = monotonic_ns()
        try:
            return original(self, timeout)
        finally:
            events.enter(requests, _post_wake(requests, self, since_ns, timeout))

    return wait


def _post_wake(requests: events.Requests, waited_for: Any, since_ns: int, timeout: Any) -> int:
    woken_ns, waker = getattr(waited_for, "_perflat_waker", (0, 0))
    if woken_ns >= since_ns:
        return events.post(requests, events.WAKE, 0, woken_ns, waker)
    if isinstance(waited_for, threading.Thread) and not waited_for.is_alive():
        return 0  # It had ended before, or worked for no request.
    woken_ns = monotonic_ns()
    if isinstance(timeout, (int, float)) and 0 <= timeout * 1e9 < woken_ns - since_ns:
        woken_ns = since_ns + int(timeout * 1e9)
    return events.post(requests, events.WAKE | events.INTERRUPTED, 0, woken_ns, 0)


def install(hooks: Hooks) -> None:
    _replace(threading.Condition, "notify", _wrap_notify)
    _replace(threading.Condition, "wait", _wrap_wait)
    _replace(threading.Thread, "start", _wrap_start)
    _replace(threading.Thread, "join", _wrap_wait)
    hooks.when_imported("concurrent.futures.thread", _follow_thread_pools)
    hooks.when_imported("concurrent.futures.process", _follow_process_pools)
    hooks.when_imported("anyio._backends._asyncio", _follow_anyio)
    hooks.when_imported("trio._threads", _follow_trio)
