"""The records that the helper writes, and the names added afterwards.

Records are packed and little-endian. Times are CLOCK_MONOTONIC. An id is a row number counted from 1
over the whole table, and 0 means none. Other tables are in no particular order.

This is the helper's definition too: its build turns each table, enum and integer here into C (scripts/c_layouts.py),
so the module loads with the standard library alone. To add a table, define it below those that its rows refer to:
tables are written in this order, which keeps a recording whole wherever it is cut.
"""

from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, eq=False)
class Table:
    tag: bytes
    fields: list[tuple[str, Any]]  # In numpy's notation.

    @cached_property
    def dtype(self) -> "np.dtype[Any]":
        import numpy as np

        return np.dtype(self.fields)


def table(tag: str, **fields: Any) -> Table:
    return Table(tag.encode(), list(fields.items()))


NO_CPU = 0xFFFF
TEXT_REF = [("offset", "<u4"), ("length", "<u4")]
TEXT = table("TEXT", byte="u1")


class ModuleType(IntEnum):
    FILE = 0
    VDSO = 1
    ANONYMOUS = 2  # All of one process's code without a file. Its addresses are absolute.
    GONE = 3  # A file that was deleted, replaced or unreadable by the time the helper opened it.


# `inode`, `size_bytes` and `mtime_ns` are those of the file that was mapped, to notice a replaced one.
MODULES = table(
    "MODL", path=TEXT_REF, inode="<u8", size_bytes="<u8", mtime_ns="<u8", pid="<u4", type="<u4"
)  # fmt: skip
# The bytes around a sampled address in anonymous memory, which is gone once the process ends.
JIT_CODE = table("JITC", address="<u8", module="<u4", before=("u1", 4), instruction=("u1", 16))
# The functions that a JIT compiler announced to debuggers. A later row replaces an earlier one at its addresses.
JIT_SYMBOLS = table("JITS", address="<u8", size_bytes="<u8", name=TEXT_REF, module="<u4")


class CodeFlag(IntFlag):
    CALLS_FORK = 1  # Set in forked children only: the frames above this one were inherited.


CODES = table("CODE", name=TEXT_REF, file=TEXT_REF, first_line="<u4", flags="<u4")


class LabelKind(IntEnum):
    IMPORT = 0  # `text` is the top-level package.
    MODEL = 1  # An nn.Module that no other is known to hold. `text` is its class, in parentheses.
    LAYER = 2  # `text` is its path, and `pattern` the same with `*` for the number of a repeated block.


# What a function was called for. It has a row of CODES for each of its labels.
CODE_LABELS = table("LABL", text=TEXT_REF, pattern=TEXT_REF, code="<u4", kind="u1")


class NodeType(IntEnum):
    NATIVE = 0  # An interrupted instruction: `owner` is a module id, `address` an offset in its file.
    NATIVE_RETURN = 1  # The same for a return address.
    KERNEL = 2  # `address` is a kernel address.
    PYTHON = 3  # `owner` is a code id, `address` the line.
    MARKER = 4  # `address` is a Marker.


class Marker(IntEnum):
    NATIVE_GAP = 0  # Native unwinding failed here; frames towards the root are missing.
    DEPTH_CUT = 1  # Frames were left out here to keep within the depth limit.
    PYTHON_UNREADABLE = 2


# Stacks, as a tree: a stack is the id of its innermost node, and a parent precedes its children.
NODES = table("NODE", address="<u8", parent="<u4", owner="<u4", type="u1")


class InterpreterStatus(IntEnum):
    READABLE = 0
    UNKNOWN_VERSION = 1
    MEMORY_DENIED = 2
    REPLACED = 3  # By an exec. It follows a status other than READABLE.


# `version` is PY_VERSION_HEX. A forked child has its parent's interpreter and needs no row.
INTERPRETERS = table("PYTH", pid="<u4", module="<u4", version="<u4", status="<u4")


class TaskEvent(IntEnum):
    FORK = 0  # A new thread or process, made by `parent_tid`. It inherits the name unless one is given.
    EXIT = 1
    RENAME = 2
    EXEC = 3
    PRESENT = 4  # It existed when recording began. `parent_tid` is the parent process, for a leader.


TASKS = table("TASK", time_ns="<u8", pid="<u4", tid="<u4", parent_tid="<u4", event="<u4", name="S16")
# The id that a thread knows itself by, if its pid namespace is not the recorder's. `time_ns` is that of its TASKS row.
INNER_IDS = table("INID", time_ns="<u8", pid_namespace="<u8", tid="<u4", inner_tid="<u4")
# Rows of a probes' table whose process had namespaces of its own. Their times are ahead by `clock_lead_ns`, and their
# ids are those of `pid_namespace`, unless that is 0. A process that has no /proc cannot tell its namespace.
ORIGINS = table("ORIG", first_row="<u8", row_count="<u8", pid_namespace="<u8", clock_lead_ns="<i8", table="S4")
UNKNOWN_NAMESPACE = 1


class Switch(IntEnum):
    IN = 0
    OUT_BLOCKED = 1
    OUT_PREEMPTED = 2
    LOST = 3  # Records of this CPU were dropped from `time_ns` up to its next record.


SWITCHES = table("SWCH", time_ns="<u8", tid="<u4", cpu="<u2", event="u1", spare="u1")
# A switch out and back in with only the helper running between. The pair is not in SWITCHES.
DISPLACEMENTS = table("DISP", time_ns="<u8", tid="<u4", duration_ns="<u4")
# A thread's totals from /proc/PID/task/TID/schedstat.
SCHEDSTATS = table("SCHD", time_ns="<u8", run_ns="<u8", queued_ns="<u8", tid="<u4")
# A thread's exact CPU time, from the timer backend: at its birth and end, and at each TIMER and BLOCKED sample.
# There, a BLOCKED sample's `delay_us` is the time since the thread was last looked at.
CPU_CLOCKS = table("CLOK", time_ns="<u8", run_ns="<u8", tid="<u4")
# For how much of a stretch a hypervisor kept a CPU from running, by /proc/stat. A CPU that lost none has no row.
STEALS = table("STEA", start_ns="<u8", end_ns="<u8", stolen_ns="<u8", cpu="<u2")


class WakeContext(IntEnum):
    """What the CPU was doing when it woke a thread."""

    THREAD = 0
    # Either the waker's own packet on a loopback socket, or a device or a timer that interrupted it.
    SOFT_INTERRUPT = 1
    INTERRUPT = 2
    LOSS_BEGINS = 3  # Records of one CPU were dropped from then up to a row of LOSS_ENDS.
    LOSS_ENDS = 4


# From the tracepoint sched:sched_waking. `waker` had the CPU: it is 0 in an interrupt, and if it is not recorded.
# Each wake-up on a recorded thread's CPU has a row, up to that thread's EXIT. Older kernels report the others too.
WAKE_UPS = table("WAKE", time_ns="<u8", tid="<u4", waker="<u4", context="u1")


class Source(IntEnum):
    """Why a stack was read."""

    TIMER = 0  # The sampling timer interrupted the thread.
    MISSED = 1  # The thread ran for a period and gave no sample. Python frames only.
    BLOCKED = 2  # The thread is off the CPU until its next switch-in.
    CALLER = 3  # A Python thread's frames at a native thread's sample: same time, `subject` is that thread.
    AWAITING = 4  # Replaces the BLOCKED sample of the same thread and time with a task's await chain.
    POLLED = 5  # A scan found it running or ready to. Python frames only. `subject` is a PollCause.
    CONTROL = 6  # The same at a random time, for a thread that has TIMER samples. It only serves to check those.


class PollCause(IntEnum):
    """Why the timer backend left a thread to the scans."""

    NONE = 0
    NOT_LOADED = 1  # Its process does not have the library.
    OWN_HANDLER = 2  # The program handles or ignores the signal itself.
    BLOCKS_SIGNAL = 3
    SMALL_STACK = 4  # Its alternate signal stack has too little room.
    SECCOMP = 5
    NO_TIMER = 6  # The library did not see it born, or could not give it a timer.
    SILENT = 7  # It has a timer, and has run for long without a sample.
    IO_URING = 8


class SampleFlag(IntFlag):
    HOLDS_GIL = 1  # On a free-threaded build: attached to the interpreter.
    LATE = 2  # The thread may have moved on before its Python stack was read.
    COLLECTING = 128  # It held the GIL during a garbage collection. A finalizer can let other threads run in one.
    # The rest are the timer backend's. The first two say what happened since the thread's last TIMER sample.
    AFTER_WAIT = 4
    AFTER_PREEMPTION = 8
    IN_SYSTEM_CALL = 16


class Reason(IntEnum):
    """What a blocked thread waits for."""

    NONE = 0
    OTHER = 1
    SLEEP = 2
    FILE = 3
    SOCKET = 4
    PIPE = 5
    CHILD = 6  # `subject` is the child's pid, or 0 for any child.
    LOCK = 7  # `subject` is the thread being joined, where that is known.
    GIL = 8
    GPU = 9


# From `time_ns` on, the usual period and the mean time between scans. Timers start anew then. Before the first row,
# META's period holds, and scans come every FIRST_SCAN_INTERVAL_NS.
FIRST_SCAN_INTERVAL_NS = 4_000_000
RATES = table("RATE", time_ns="<u8", period_ns="<u8", scan_interval_ns="<u8")
# The period that ended with a sample is the usual one at its time, times 1 + `stretch` / STRETCH_STEPS.
STRETCH_STEPS = 256
SAMPLES = table(
    "SAMP", time_ns="<u8", tid="<u4", stack="<u4", subject="<u4", cpu="<u2", delay_us="<u2",
    source="u1", flags="u1", reason="u1", stretch="i1",
)  # fmt: skip
# One per row of SAMPLES, only where the period varies (perf's frequency mode), as perf weighs them.
PERIODS = table("PERI", period="<u8")
# Beside a sample that cannot show kernel frames: the thread's page faults, and its time in the kernel, since the last
# such sample.
PAGE_FAULTS = table("FALT", time_ns="<u8", kernel_ns="<u8", tid="<u4", count="<u4")

# Sets of processes: the rows with one `group` make a set.
PEERS = table("PEER", group="<u4", pid="<u4")


class WaitFlag(IntFlag):
    FOR_DURATION = 1  # It ends `timeout_ns` after it began, at the latest.
    UNTIL_DEADLINE = 2  # It ends at the time `timeout_ns`, at the latest.
    OUTSIDE = 4  # Something that is not recorded can end it: a device, another host or another program.
    UNLISTED = 8  # Recorded processes other than its peers may be able to end it.
    PRIVATE_FUTEX = 16


# What the BLOCKED sample of the same thread and time waits on. `futex` is an address, or 0. `peers` is a group of
# PEERS, or 0: the processes that can end the wait, as they hold a descriptor's other end or own a private futex.
WAIT_OBJECTS = table("WOBJ", time_ns="<u8", timeout_ns="<u8", futex="<u8", tid="<u4", peers="<u4", flags="u1")


class SpinEvidence(IntFlag):
    """What the machine code at a location says about spinning."""

    AT_PAUSE = 1  # At or just after a spin hint, such as x86's `pause`.
    IDLE_LOOP = 2  # On a trip round a waiting loop that changes nothing outside the thread's stack.
    QUIET = 4  # On a path through its function that changes nothing: idle if its caller is.
    AT_YIELD = 8  # In the sched_yield system call, by its instructions.


# One row for each distinct (type, owner, address) of the native and kernel nodes. `name` indexes the JSON
# list under NAMES_TAG. `instruction` holds the bytes at a NATIVE address, or zeros where they are unknown.
LOCATIONS = table(
    "LOCS", address="<u8", owner="<u4", name="<u4", type="u1", evidence="u1", instruction=("u1", 16)
)  # fmt: skip
NAMES_TAG = b"NAME"
