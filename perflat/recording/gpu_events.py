"""What GPUs did, and what the host asked of them. probes/frameworks/pytorch_gpu.py holds the records' twins.

Texts are ids, as in events.py. A `correlation` joins a call with the work that it launched and with its record of
synchronisation. It is unique for one `pid`, which is 0 in a trace.
"""

from enum import IntEnum

from perflat.recording.tables import table


class WorkKind(IntEnum):
    KERNEL = 1
    COPY = 2
    MEMSET = 3


GPU_WORK = table(
    "GPUW", start_ns="<u8", end_ns="<u8", correlation="<u8", name="<u8", stream="<i8", pid="<u4", device="<u2",
    spare="u1", kind="u1",
)  # fmt: skip
# The host's calls of the runtime and of the driver.
GPU_CALLS = table(
    "GPUC", start_ns="<u8", end_ns="<u8", correlation="<u8", name="<u8", pid="<u4", tid="<u4", spare=("u1", 7),
    written="u1",
)  # fmt: skip


class SyncKind(IntEnum):
    STREAM = 1  # The host waits for `stream`.
    EVENT = 2  # The host waits for an event, which the call `event_correlation` recorded on `event_stream`.
    DEVICE = 3
    STREAM_WAITS = 4  # The later work of `stream` waits for such an event.


# What a call waited for, where the profiler was asked to say. An unknown stream or event is -1.
GPU_SYNCS = table(
    "GPUS", correlation="<u8", event_correlation="<i8", stream="<i8", event_stream="<i8", pid="<u4", device="<u2",
    spare="u1", kind="u1",
)  # fmt: skip
# Each call of a Python function, a built-in or an nn.Module, under torch's name for it. Only traces have them.
PYTHON_CALLS = table("PCAL", start_ns="<u8", end_ns="<u8", name="<u4", tid="<u4")
