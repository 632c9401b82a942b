"""PyTorch's operators on all threads, with what its GPUs do and the calls that ask for it.

It is one session of Kineto, as CUPTI takes one subscriber, and restarting it crashes programs that use graphs. The
session begins when torch first uses the GPU: starting the driver any sooner would break it for forked children, and
would fix CUDA_VISIBLE_DEVICES before the script sets it. Nothing here waits for the device, which is an error while a
graph is captured and may never end in a stuck job.
"""

from __future__ import annotations

import os
import re

from .. import transport
from ..transport import name_ids
from . import kineto
from .adapter import Unsupported
from .pytorch import PyTorch
from .pytorch_threads import KinetoSession

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BYTES = 128 << 20
_CALL = re.compile(r"(cu|cuda|hip)[A-Z]\w*$")
_EVENT_FIELDS = [re.compile(rf'"{key}":\s*(-?\d+)') for key in kineto.EVENT_KEYS]


class GpuSession(KinetoSession):
    def __init__(self, torch: Any, shapes: bool) -> None:
        super().__init__(torch, shapes)
        options = {"profile_all_threads": True, "enable_cuda_sync_events": True}
        make_config, activities = torch._C._profiler._ExperimentalConfig, self._autograd.ProfilerActivity
        if "profile_all_threads" not in (make_config.__init__.__doc__ or ""):
            raise Unsupported(f"its version, {torch.__version__}, cannot follow all threads, as --gpu needs")
        if activities.CUDA not in self._autograd._supported_activities():
            raise Unsupported("this build cannot trace its GPU")
        if "expose_kineto_event_metadata" in make_config.__init__.__doc__:  # It says which event a stream waits for.
            options["expose_kineto_event_metadata"] = True
        self._start(make_config(**options), {activities.CPU, activities.CUDA})

    def _max_bytes(self) -> int:
        return MAX_BYTES

    def _cap_warning(self) -> str:
        return (
            f"The GPU's events and PyTorch's operators were collected only up to the cap of about {MAX_BYTES >> 20} "
            "MiB. To choose the part that is seen, put it in `perflat.profile(activities=[CUDA])`."
        )

    def _activities_to_mute(self) -> set[Any]:
        """Muting the GPU's would synchronise it. Kineto stops those by itself, at a cap of its own."""
        return {self._autograd.ProfilerActivity.CPU}

    def finish(self) -> int:
        if self._is_abandoned:  # CUPTI must not be touched in a forked child.
            return 0
        if self.is_collecting and getattr(self._autograd, "_is_kineto_stopped", bool)():
            transport.warn("Kineto stopped collecting before the end, so the GPU's last work is missing.")
        return super().finish()

    def _write_calls(self, events: list[Any]) -> int:
        operators, pid, work_count = [], os.getpid(), 0
        for event in events:
            category = _category(event)
            if category in ("cpu_op", "user_annotation"):
                operators.append(event)
                continue
            start_ns, correlation = event.start_ns() - self._lead_ns, max(event.correlation_id(), 0)
            # What had not finished has no time, and what came after the cap has no operator.
            if event.start_ns() <= 0 or start_ns < 0 or 0 < self._muted_ns < start_ns:
                continue
            end_ns, name, resource = start_ns + max(event.duration_ns(), 0), event.name(), event.device_resource_id()
            device = event.device_index() & 0xFFFF
            if category in kineto.CALL_CATEGORIES:
                kineto.GPU_CALLS.write(start_ns, end_ns, correlation, name_ids[name], pid, resource & 0xFFFFFFFF, 1)
            elif kind := kineto.WORK_KINDS.get(category):
                kineto.GPU_WORK.write(start_ns, end_ns, correlation, name_ids[name], resource, pid, device, kind)
                work_count += 1
            elif category == "cuda_sync" and name in kineto.SYNC_KINDS:
                details = getattr(event, "metadata_json", str)()
                record, stream = (int(found[1]) if (found := field.search(details)) else -1 for field in _EVENT_FIELDS)
                kineto.GPU_SYNCS.write(correlation, record, resource, stream, pid, device, kineto.SYNC_KINDS[name])
        if not work_count:
            transport.warn(
                "A process used the GPU, but Kineto reported no work of it. Another tool may hold CUPTI, or an "
                "earlier profile of the CPU alone may have left Kineto without it."
            )
        return super()._write_calls(operators)


def _category(event: Any) -> str:
    """As in a trace. Only recent versions say it."""
    if hasattr(event, "activity_type"):
        return str(event.activity_type())
    name = event.name()
    if event.device_type().name == "CPU":
        return "cuda_runtime" if _CALL.match(name) else "cpu_op"
    if event.is_user_annotation():
        return "gpu_user_annotation"
    if name in kineto.SYNC_KINDS:
        return "cuda_sync"
    return {"Memcpy": "gpu_memcpy", "Memset": "gpu_memset"}.get(name[:6], "kernel")


class PyTorchOnGpu(PyTorch):
    killed_warning = (
        "A process that used the GPU was killed, or still ran when the recording ended. "
        "All of its operators and of its GPU's events are missing."
    )

    def start(self) -> None:
        self._claim_profiler()
        self.module.cuda._lazy_call(lambda: self.attempt(self._start_session))

    def _start_session(self) -> None:
        if self.is_active:
            self._others = GpuSession(self.module, self.wants_shapes)
            self._begin_watching()

    def after_fork(self) -> None:
        """A child cannot use a GPU that its parent has. Otherwise it will start a session of its own."""
        self.calls = 0
        if self._others is not None:
            self._others.abandon()


def adapter_for(torch: Any) -> type[PyTorch]:
    if any(getattr(torch.version, build, None) and kineto.has_device(build) for build in kineto.TRACED_BUILDS):
        return PyTorchOnGpu
    transport.warn(f"No GPU events were recorded: PyTorch {torch.__version__} is not built for this machine's GPU.")
    return PyTorch
