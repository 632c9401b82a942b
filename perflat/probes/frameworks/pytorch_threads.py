"""PyTorch's operators on the threads that pytorch.py does not follow.

kineto hands its events over only when it stops, which is safe only once no thread is adding any. So it runs
once, is muted at a cap on its memory, and is read at the end.

Without --gpu, it is never started where torch can use a GPU.
A process's first session decides for good whether kineto sees GPUs, so ours would blind a later torch.profiler.
And muting calls cudaDeviceSynchronize, in forked children too.
"""

from __future__ import annotations

import os
import time
from _thread import RLock

from .. import transport
from ..primitives import other_thread_count, sleep
from ..transport import name_ids
from . import adapter
from .kineto import GPU_DEVICES, UTILITY_NAMES, has_device
from .watch import collector_paused, peak_resident_bytes, thread_cpu_seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

USER_RANGE_SCOPE = 7
MAX_BYTES = 32 << 20  # Reading them takes about a second at the end, and briefly five times the memory.
CHECK_INTERVAL_SECONDS = 0.04  # The smallest operators reach the cap within a few of these.
_BYTES_PER_CALL = 700
_MOST_BYTES_PER_CPU_SECOND = 200e6  # Of a loop of the smallest operators.
_MEDIAN_CHECKS = 7
_SETTLE_SECONDS = 0.02
_LOG_VARIABLE = "KINETO_LOG_LEVEL"
_SILENT = "6"


def may_use_gpu(version: Any) -> bool:
    if getattr(version, "cuda", None) and os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return any(getattr(version, build, None) and has_device(build) for build in GPU_DEVICES)


class KinetoSession:
    def __init__(self, torch: Any, shapes: bool) -> None:
        self.skipped_tid = 0
        self._autograd = torch.autograd
        self._wants_shapes = shapes
        self._is_muted = self._is_abandoned = False
        self._muted_ns = 0
        self._lock = RLock()
        self._profiler: Any = None

    def _start(self, config: Any, activities: set[Any]) -> None:
        profiler = self._autograd.profiler.profile(
            use_kineto=True, record_shapes=True, with_flops=True, experimental_config=config
        )
        is_log_chosen = _LOG_VARIABLE in os.environ
        if not is_log_chosen:
            os.putenv(_LOG_VARIABLE, _SILENT)  # Read once. Else kineto writes to the program's stderr.
        try:
            # Not `with profiler`: that goes through our own hooks, and tells torch.compile to change its code.
            self._autograd._prepare_profiler(profiler.config(), activities)
            self._autograd._enable_profiler(profiler.config(), activities)
        finally:
            if not is_log_chosen:
                os.unsetenv(_LOG_VARIABLE)
        self._profiler = profiler
        self._lead_ns = adapter.realtime_lead_ns()
        self._peak_bytes, self._own_bytes = peak_resident_bytes(), 0.0
        self._growths = [0.0] * _MEDIAN_CHECKS
        self._cpu_seconds = self._other_cpu_seconds()
        self._first_main_calls: int | None = None

    @property
    def is_collecting(self) -> bool:
        return self._profiler is not None and not self._is_muted

    def check_cap(self, used_bytes: int, main_calls: int) -> None:
        """kineto does not say how much it holds, so judge by how the process grows while other threads run.

        Events add up steadily, while weights and activations come in a few jumps, which a median passes over.
        """
        if not self.is_collecting:
            return
        if self._first_main_calls is None:
            self._first_main_calls = main_calls
        cpu_seconds = self._other_cpu_seconds()
        growth = min(used_bytes - self._peak_bytes, (cpu_seconds - self._cpu_seconds) * _MOST_BYTES_PER_CPU_SECOND)
        self._peak_bytes, self._cpu_seconds = max(self._peak_bytes, used_bytes), cpu_seconds
        if growth > 0:
            self._growths = [*self._growths[1:], growth]
            self._own_bytes += sorted(self._growths)[len(self._growths) // 2]
        if self._own_bytes + (main_calls - self._first_main_calls) * _BYTES_PER_CALL > self._max_bytes():
            self._mute()
            self._muted_ns = time.monotonic_ns()
            transport.warn(self._cap_warning())

    def _max_bytes(self) -> int:
        raise NotImplementedError

    def _cap_warning(self) -> str:
        raise NotImplementedError

    def _activities_to_mute(self) -> set[Any]:
        raise NotImplementedError

    def abandon(self) -> None:
        """In a forked child, the events so far are the parent's."""
        self._lock = RLock()
        self._is_abandoned = True
        self._mute()

    def finish(self) -> int:
        """Write the calls, and return their number."""
        with self._lock:
            if self._profiler is None:
                return 0
            self._mute()
            self._profiler = None
        if other_thread_count() > 1:  # One is the adapter's own.
            sleep(_SETTLE_SECONDS)  # For threads that were just writing an event.
        results = self._autograd._disable_profiler()
        with collector_paused():
            return 0 if self._is_abandoned else self._write_calls(results.events())

    def _mute(self) -> None:
        with self._lock:
            if self.is_collecting:
                self._is_muted = True
                self._autograd._toggle_collection_dynamic(False, self._activities_to_mute())

    def _other_cpu_seconds(self) -> float:
        return time.process_time() - (thread_cpu_seconds(self.skipped_tid) if self.skipped_tid else 0)

    def _write_calls(self, events: list[Any]) -> int:
        calls, tids = 0, set()
        for event in events:
            tid = event.device_resource_id()
            if tid == self.skipped_tid or tid <= 0 or (name := event.name()) in UTILITY_NAMES:
                continue
            start_ns = event.start_ns() - self._lead_ns
            shapes = name_ids[str(event.shapes())] if self._wants_shapes else 0
            span = adapter.RANGE if event.scope() == USER_RANGE_SCOPE else adapter.OPERATOR
            end_ns = start_ns + max(0, event.duration_ns())
            adapter.OPERATORS.write(start_ns, end_ns, name_ids[name], 0, shapes, event.flops(), 0, tid, span)
            calls += 1
            tids.add(tid)
        if self._muted_ns:
            for tid in tids:
                adapter.write_gap(self._muted_ns, adapter.FOREVER_NS, adapter.NOT_COLLECTED, tid)
        return calls


class OtherThreads(KinetoSession):
    def __init__(self, torch: Any, shapes: bool, memory: bool) -> None:
        super().__init__(torch, shapes)
        self._wants_memory = memory
        if may_use_gpu(torch.version):
            transport.warn(
                "PyTorch's operators were collected on the main thread only: on a machine with a GPU, following "
                "others would disturb the GPU's work and torch.profiler. Run the model on the main thread."
            )
            return
        try:
            config = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
        except TypeError:
            transport.warn(f"PyTorch {torch.__version__} reports only the main thread's operators. Upgrade it.")
            return
        self._start(config, {self._autograd.ProfilerActivity.CPU})

    def _max_bytes(self) -> int:
        return MAX_BYTES

    def _cap_warning(self) -> str:
        return (
            "Any PyTorch operators on other threads than the main one were collected only up to the cap of "
            f"about {MAX_BYTES >> 20} MiB of events. To see them all, record a shorter run, or run the "
            "model on the main thread."
        )

    def _activities_to_mute(self) -> set[Any]:
        """Unless all three are named, torch prints a warning."""
        activities = self._autograd.ProfilerActivity
        return {activities.CPU, activities.CUDA, activities.XPU}

    def _write_calls(self, events: list[Any]) -> int:
        calls = super()._write_calls(events)
        if calls and self._wants_memory:
            transport.warn("PyTorch reports memory for the main thread only. Other threads' operators show none.")
        return calls
