"""The words of Kineto, which is torch.profiler's collector, for the adapters and for the reader of its traces."""

from __future__ import annotations

import os

from .. import transport

# torch's own tables leave these out too.
UTILITY_NAMES = frozenset(
    ["profiler::_record_function_enter", "profiler::_record_function_enter_new", "profiler::_record_function_exit",
     "aten::is_leaf", "aten::output_nr", "aten::_version"]
)  # fmt: skip

# The kinds and the layouts are those of recording/gpu_events.py. ROCm's events have the same categories.
WORK_KINDS = {"kernel": 1, "gpu_memcpy": 2, "gpu_memset": 3}
SYNC_KINDS = {"Stream Sync": 1, "Event Sync": 2, "Context Sync": 3, "Stream Wait Event": 4}
GPU_WORK = transport.Stream("GPUW", "<QQQQqIHxB")
GPU_CALLS = transport.Stream("GPUC", "<QQQQII7xB")
GPU_SYNCS = transport.Stream("GPUS", "<QqqqIHxB")
CALL_CATEGORIES = ("cuda_runtime", "cuda_driver")
CATEGORIES = frozenset(["cpu_op", "user_annotation", "python_function", "cuda_sync", *CALL_CATEGORIES, *WORK_KINDS])
EVENT_KEYS = ("wait_on_cuda_event_record_corr_id", "wait_on_stream")

# By the attribute of torch.version that marks a build. /dev/dxg is WSL's, and /dev/nvmap is Jetson's.
GPU_DEVICES = {
    "cuda": ("/dev/nvidiactl", "/dev/nvmap", "/dev/dxg"),
    "hip": ("/dev/kfd", "/dev/dxg"),
    "xpu": ("/dev/dri", "/dev/dxg"),
}
TRACED_BUILDS = ("cuda", "hip")
GPU_VARIABLE = "PERFLAT_GPU"  # Set for the target of `record --gpu`.
NO_GPU = "No GPU events were recorded: this machine has no NVIDIA or AMD GPU, or its container was not given one."


def has_gpu() -> bool:
    return any(map(has_device, TRACED_BUILDS))


def has_device(build: str) -> bool:
    """Asking torch would start the driver, which breaks it for forked children."""
    return any(map(os.path.exists, GPU_DEVICES[build]))
