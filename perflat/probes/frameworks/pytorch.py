"""PyTorch's operators on the main thread, and the script's record_function ranges.

torch has two profilers. Its kineto one can follow all threads, but then reports no memory, and it crashes
if it is stopped while another thread runs operators. Its older one follows one thread, with memory, and can
be emptied as often as we like. So the main thread gets the older one, and pytorch_threads.py does the rest.
"""

from __future__ import annotations

import os
import threading
from time import monotonic_ns

from .. import transport
from ..primitives import get_ident, get_native_id, other_thread_count
from ..transport import name_ids
from . import adapter
from .adapter import OPERATORS, Adapter, Unsupported
from .kineto import UTILITY_NAMES
from .pytorch_threads import CHECK_INTERVAL_SECONDS, USER_RANGE_SCOPE, KinetoSession, OtherThreads
from .watch import INTERVAL_SECONDS, MainThreadCall, PeriodicThread, collector_paused, peak_resident_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OLDEST_VERSION = (2, 1)
_LONGEST_BATCH_NS = 5 * 10**9
_BATCH_CALLS = 50_000  # About 60 MB inside torch.
_BATCH_GROWTH_BYTES = 128 << 20


class PyTorch(Adapter):
    title = "PyTorch"
    killed_warning = (
        "A process that had loaded PyTorch was killed, or still ran when the recording ended. "
        "Its operators of the last 5 s, and all of those on other threads than the main one, are missing."
    )

    def __init__(self, module: Any, shapes: bool, memory: bool) -> None:
        super().__init__(module, shapes, memory)
        self._followed_thread: int | None = None  # The one whose profiler is running.
        self._open: dict[int, list[int]] = {}  # By torch's handle: the fields of a record, innermost last.
        self._since_ns = self._batch_start_ns = monotonic_ns()
        self._batch_ns = _LONGEST_BATCH_NS
        self._peak_bytes = 0
        self._others: KinetoSession | None = None
        self._checker = PeriodicThread(lambda: self.attempt(self._check_buffers))
        self._catch_up_soon = MainThreadCall(lambda: self.attempt(self._hand_over if self.is_active else self.stop))

    def start(self) -> None:
        self._claim_profiler()
        autograd = self._autograd
        self.hooks.wrap(threading.Thread, "start", self._before_thread_starts)
        self._hide_from_compiler()
        self._config = autograd.ProfilerConfig(
            autograd.ProfilerState.CPU, True, self.wants_memory, False, True, False,
            self.module._C._profiler._ExperimentalConfig(),
        )  # fmt: skip
        on_main_thread = get_native_id() == os.getpid()
        if other_thread_count() or not on_main_thread:
            self._follow_others()
        if on_main_thread:
            self._follow_this_thread()
        self._begin_watching()

    def stop(self) -> None:
        super().stop()
        if self._followed_thread == get_ident() and self._can_hand_over():
            self._read_batch(self._take_batch())
            self._close_open_calls()
        elif self._followed_thread is not None:
            self._catch_up_soon.request()
        if self._others is not None:
            self.calls += self._others.finish()
        if self._followed_thread is None:
            self._checker.stop()
            transport.warn_if_killed("torch", None)

    def after_fork(self) -> None:
        super().after_fork()
        if self._followed_thread != get_ident():
            self._followed_thread = None
        self._since_ns = monotonic_ns()  # What is older is the parent's to report.
        self._open.clear()
        if self._others is not None:
            self._others.abandon()
        if self.is_active:
            if self._followed_thread is None:
                self._follow_this_thread()
            self._begin_watching()

    def before_reply(self) -> None:
        self._hand_over()
        if self._others is None:
            transport.warn_if_killed("torch", None)

    def _claim_profiler(self) -> None:
        """Until the script wants it."""
        adapter.require_version(self.module.__version__, _OLDEST_VERSION)
        self._autograd = autograd = self.module.autograd
        if autograd._profiler_enabled() or autograd.profiler._is_profiler_enabled:
            raise Unsupported("the script runs torch's profiler itself")
        self.hooks.wrap(autograd.profiler, "_prepare_profiler", self._make_way)
        self.hooks.wrap(autograd.profiler, "_enable_profiler", self._make_way)
        self.hooks.when_imported(
            "torch.autograd.profiler_legacy",
            lambda module: self.hooks.wrap(module, "_enable_profiler_legacy", self._make_way),
        )

    def _hide_from_compiler(self) -> None:
        """A hand-over may interrupt a function under torch.compile, which would go on to compile ours."""
        frames, entry = self.module._C._dynamo.eval_frame, MainThreadCall.__bool__.__code__
        if hasattr(frames, "set_code_exec_strategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(entry, frames._FrameExecStrategy(skip, skip))

    def _begin_watching(self) -> None:
        transport.warn_if_killed("torch", self.killed_warning)
        self._peak_bytes = peak_resident_bytes()
        self._checker.start()

    def _make_way(self, start_profiler: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self.step_back("the script started a torch profiler of its own")
        return start_profiler(*arguments, **options)

    def _before_thread_starts(self, start: Callable[..., None], *arguments: Any) -> None:
        if self._others is None:
            self.attempt(self._hand_over, self._follow_others)
        start(*arguments)

    def _follow_others(self) -> None:
        """torch refuses this on a thread whose own profiler is running."""
        self._others = OtherThreads(self.module, self.wants_shapes, self.wants_memory)

    def _follow_this_thread(self) -> None:
        self._autograd._enable_profiler_legacy(self._config)
        self._followed_thread = get_ident()
        self._batch_start_ns = monotonic_ns()
        if self._others is not None:
            self._others.skipped_tid = transport.this_thread.tid

    def _check_buffers(self) -> None:
        used_bytes = peak_resident_bytes()
        is_due = monotonic_ns() - self._batch_start_ns >= self._batch_ns
        if self._followed_thread is not None and (is_due or used_bytes > self._peak_bytes + _BATCH_GROWTH_BYTES):
            self._peak_bytes = max(self._peak_bytes, used_bytes)
            self._catch_up_soon.request()
        if self._others is not None:
            self._others.check_cap(used_bytes, self.calls)
            self._checker.interval_seconds = CHECK_INTERVAL_SECONDS if self._others.is_collecting else INTERVAL_SECONDS

    def _can_hand_over(self) -> bool:
        # A backward pass ends by putting back the profiler that it began with.
        return bool(self.module._C._current_graph_task_id() == -1)

    def _hand_over(self, meanwhile: Callable[[], None] | None = None) -> None:
        if not (self.is_active and self._followed_thread == get_ident() and self._can_hand_over()):
            return
        start_ns, calls_before = monotonic_ns(), self.calls
        batch_ns = start_ns - self._batch_start_ns
        try:
            self._read_batch(self._take_batch())
            self.check_cap()
            if meanwhile is not None:
                meanwhile()
        finally:  # Also after a KeyboardInterrupt, which the program may survive.
            if self.is_active and self._followed_thread is None:
                self._follow_this_thread()
        if calls := self.calls - calls_before:
            adapter.write_gap(start_ns, monotonic_ns(), adapter.HANDING_OVER)
        self._batch_ns = min(_LONGEST_BATCH_NS, batch_ns * _BATCH_CALLS // max(calls, 1))

    def _take_batch(self) -> list[Any]:
        self._followed_thread = None
        threads = self._autograd._disable_profiler_legacy()
        # Work that torch passed to threads of its own has no thread id that we could use.
        return next((events for events in threads if events and events[0].name() == "__start_profile"), [])

    def _read_batch(self, events: list[Any]) -> None:
        if events:
            with collector_paused():
                self._write_calls(events)

    def _write_calls(self, events: list[Any]) -> None:
        first, tid, open_calls = events[0], transport.this_thread.tid, self._open
        origin_ns = int(first.start_us() * 1000) - adapter.realtime_lead_ns()
        if abs(origin_ns - self._batch_start_ns) > 10**8:  # The system's clock was set meanwhile.
            origin_ns = self._batch_start_ns
        for event in events:
            time_ns = origin_ns + int(first.cpu_elapsed_us(event) * 1000)
            if time_ns < self._since_ns:
                continue
            kind = event.kind()
            if kind == "push":
                if (name := event.name()) not in UTILITY_NAMES:
                    shapes = name_ids[str(event.shapes())] if self.wants_shapes else 0
                    span = adapter.RANGE if event.scope() == USER_RANGE_SCOPE else adapter.OPERATOR
                    open_calls[event.handle()] = [
                        time_ns,
                        0,
                        name_ids[name],
                        0,
                        shapes,
                        event.flops(),
                        0,
                        tid,
                        span,
                    ]
            elif kind == "pop":
                if (fields := open_calls.pop(event.handle(), None)) is not None:
                    fields[1] = time_ns
                    OPERATORS.write(*fields)
                    self.calls += 1
            elif kind == "memory_alloc" and (size := event.cpu_memory_usage()):
                innermost = next(reversed(open_calls.values()), None)
                if innermost is not None and innermost[8] == adapter.OPERATOR:
                    innermost[6] += size
                else:
                    OPERATORS.write(time_ns, time_ns, 0, 0, 0, 0, size, tid, adapter.MEMORY)

    def _close_open_calls(self) -> None:
        """A range that is still open counts up to now."""
        now_ns = monotonic_ns()
        while self._open:
            _, fields = self._open.popitem()
            OPERATORS.write(fields[0], now_ns, *fields[2:])


ADAPTER = PyTorch
