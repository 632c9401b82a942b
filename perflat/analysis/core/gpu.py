"""What the GPUs did, and for whom. Each stream is also a row of the profile's threads, with spans and waits."""

import re
from dataclasses import dataclass, field

from perflat.analysis.core.columns import Columns, Ints, Mask

_NAMELESS = re.compile(r"^void |\(anonymous namespace\)::")
_WRAPPER = re.compile(r"[\w:]+<\w{16,}>")  # As in CUTLASS, where the one argument is the name.
_BRACKETED = re.compile(r"<[^<>]*>|(?<! )\([^()]*\)")


@dataclass
class Streams(Columns):
    thread: Ints  # A row of Threads.
    device: Ints  # Equal for the streams of one process on one GPU, and counted from 0.
    device_id: Ints  # The numbers that the program knows them by.
    stream_id: Ints


@dataclass
class GpuWork(Columns):
    """Kernels, copies and memsets, sorted by stream and then time."""

    stream: Ints  # A row of Streams.
    start_ns: Ints
    end_ns: Ints
    kind: Ints  # WorkKind.
    name: Ints  # An index into GpuActivity.names.
    is_communication: Mask
    launcher: Ints  # A row of Threads, or -1 where the launch was not recorded.
    called_ns: Ints  # When its launch began.
    launched_ns: Ints  # When the host had done its part. Without a launch, these are the recording's start.
    stack: Ints  # The launching line's, with the operator.
    op: Ints  # The innermost operator around the launch: an index into GpuActivity.names, or -1.
    op_call: Ints  # Equal for the work of one call of that operator.


@dataclass
class GpuSyncs(Columns):
    """The calls in which the host waits for a GPU, sorted by thread and then time."""

    thread: Ints
    start_ns: Ints
    end_ns: Ints
    name: Ints
    awaited: Ints  # The row of GpuWork that ended the wait, or -1 if all was done already.
    is_recorded: Mask  # Whether the profiler said what it waited for.
    stack: Ints
    op: Ints
    op_call: Ints


@dataclass
class GpuActivity:
    streams: Streams = field(default_factory=Streams.empty)
    work: GpuWork = field(default_factory=GpuWork.empty)
    syncs: GpuSyncs = field(default_factory=GpuSyncs.empty)
    names: list[str] = field(default_factory=list)


def short_kernel_name(name: str) -> str:
    """Without the arguments of its templates and its own, which can take a thousand letters."""
    short, count = _NAMELESS.sub("", name), 1
    if wrapper := _WRAPPER.match(short):
        return wrapper[0]
    while count:
        short, count = _BRACKETED.subn("", short)
    return short.strip() or name
