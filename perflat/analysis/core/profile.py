"""The one model that every report, page and export reads."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perflat.analysis.core import adapters
from perflat.analysis.core.columns import Columns, Floats, Ints, Labels, Mask
from perflat.analysis.core.gpu import GpuActivity
from perflat.analysis.core.probe_records import ProbeRecords
from perflat.analysis.core.rates import Rates
from perflat.analysis.core.tree import StackTree
from perflat.analysis.core.waits import Dependencies, Legs, TeamSpans, Waits
from perflat.recording.capabilities import Capability
from perflat.recording.file import Recording
from perflat.recording.tables import Reason


class Kind(IntEnum):
    """Users see `name.lower()`."""

    PYTHON = 0
    NATIVE = 1
    KERNEL = 2
    SPIN = 3
    WAIT = 4
    GIL = 5
    RUNNABLE = 6
    UNKNOWN = 7
    GPU = 8  # A stream runs work, or with the reason GPU is about to. Its owner and instant are those of the launch.


class State(IntEnum):
    RUNNING = 0
    SPINNING = 1
    RUNNABLE = 2
    BLOCKED = 3


class FrameType(IntEnum):
    PYTHON = 0
    NATIVE = 1
    KERNEL = 2
    MARKER = 3  # Says what is missing or why time passed, as in "[wait: sleep]".


class Label(NamedTuple):
    """What a call of a function was for, as in CODE_LABELS."""

    kind: int  # LabelKind.
    text: str
    pattern: str


class Frame(NamedTuple):
    type: FrameType
    symbol: str
    dso: str = ""  # A library's file name, "[python]", "[kernel]", "[jit]", or a marker's "[wait]".
    file: str = ""  # The path of the Python source or of the library.
    line: int = 0
    first_line: int = 0
    label: Label | None = None
    is_library: bool = False  # Though its path does not show it.


@dataclass
class Threads(Columns):
    """One row per thread. A thread id that was reused has several."""

    pid: Ints
    tid: Ints
    start_ns: Ints
    end_ns: Ints
    creator: Ints  # A row of this table, or -1.
    process: Ints  # The row of its process's first thread.
    is_forked: Mask  # Whether its birth was recorded.
    exec_ns: Ints  # When it last called exec, or -1.


@dataclass
class Samples(Columns):
    """Each reading of a stack, in the recording's order."""

    thread: Ints  # A row of Threads, or -1.
    time_ns: Ints
    source: Ints  # Source.
    flags: Ints  # SampleFlag.
    subject: Ints  # What it means depends on the source.
    delay_us: Ints  # Until its Python stack was read.
    location: Ints  # The machine code of its innermost frame: a row of Profile.instructions, or -1.


@dataclass
class Spans(Columns):
    """What each thread did, without gaps, sorted by thread and then time.

    The times of a switch are exact. Within a stretch on the CPU, the nearest sample gives the stack.
    """

    thread: Ints  # A row of Threads.
    start_ns: Ints
    end_ns: Ints
    state: Ints  # State.
    kind: Ints  # Kind. A blocked span is WAIT or GIL.
    reason: Ints  # Reason, for a blocked span.
    stack: Ints  # A node of the tree. A pool's useful work is beneath its caller's Python stack.
    owner: Ints  # The thread that it worked for: its caller, or itself.
    sample: Ints  # The row of Samples that gave the stack, or -1.
    instant_ns: Ints  # When that sample was taken; for a span without its own, its middle.
    cpu: Ints  # The CPU's number, or -1.
    cpu_seconds: Floats
    stolen_seconds: NDArray[np.floating[Any]]  # For which a hypervisor had the CPU. It is no part of `cpu_seconds`.


def runs_on_gpu(spans: Spans) -> Mask:
    """A stream uses no CPU, so its state is always BLOCKED."""
    is_running: Mask = (spans.kind == Kind.GPU) & (spans.reason == Reason.NONE)
    return is_running


@dataclass
class Charges(Columns):
    """Weighted stacks, in no order. Latency and critical time add up to the wall time, CPU to the on-CPU time.

    To ask what a row was part of, such as a region, look at its `owner` thread at `instant_ns`, and then at the
    threads that waited for that one. Its stack stands beneath theirs.
    """

    thread: Ints
    owner: Ints
    start_ns: Ints
    end_ns: Ints
    instant_ns: Ints
    stack: Ints
    kind: Ints
    reason: Ints
    sample: Ints
    cpu: Ints
    parallelism: Ints  # CPUs doing useful work. 0 while none is.
    team_call: Ints  # Equal for the work of a thread and its pool under one Python stack. -1 without a pool.
    latency_seconds: Floats
    critical_seconds: Floats
    cpu_seconds: Floats


@dataclass
class SummedCharges(Charges):
    """Sums over time. Of the other columns, only the stack, the kind, the reason and the measures hold anything."""

    group: Ints  # A row of Profile.group_labels.


@dataclass
class ThreadNames(Columns):
    """Every name that a thread had, sorted by thread and then time."""

    thread: Ints
    since_ns: Ints
    comm: Ints  # An index into Profile.comms.


class MappedFile(NamedTuple):
    path: str
    size_bytes: int
    mtime_ns: int


class Interpreter(NamedTuple):
    pid: int
    version: int  # PY_VERSION_HEX, or 0.
    status: int  # InterpreterStatus.
    is_replaced: bool = False  # Its process went on to run another program.


class Scope(NamedTuple):
    """Says that a profile was narrowed to a part of the run."""

    whole: "Profile"
    wall_seconds: float
    of_requests: bool = False  # Their latencies overlap, where others share the wall clock.
    region: str | None = None


@dataclass
class Profile:
    recording: Recording  # For its name and metadata. Stages after the weights read none of its tables.
    capabilities: Capability
    start_ns: int  # Of its window, if the recording has several. `dependencies.window` is the whole run.
    end_ns: int
    frames: list[Frame]
    tree: StackTree
    threads: Threads
    thread_names: ThreadNames
    comms: list[str]
    thread_titles: list[str]  # Per thread: its last name, and the Python function that it was made to run.
    timeline: Spans
    charges: Charges
    dependencies: Dependencies
    path: Legs  # What `critical_seconds` is the time of: the run's critical path, or those of a part of it.
    teams: TeamSpans
    samples: Samples
    rates: Rates
    instructions: Ints  # Per location: its first bytes, or zeros.
    mapped_files: list[MappedFile]
    interpreters: list[Interpreter]
    probes: ProbeRecords
    sample_count: int
    host_stolen_seconds: float  # What the run's CPUs lost to a hypervisor, whoever was on them.
    model: str  # "wall" or "perf".
    notes: list[str]  # The warnings that hold for every part of the run.
    find_caveats: Callable[["Profile"], list[str]]  # Gives the others. It is of a later stage.
    gpu: GpuActivity = field(default_factory=GpuActivity)  # The whole recording's, however a profile is narrowed.
    scope: Scope | None = None
    group_labels: dict[str, Labels] = field(default_factory=dict)  # For SummedCharges, by sort key.
    source_lines: list[str] = field(default_factory=list)  # Per location, where they were asked for.

    @property
    def whole(self) -> "Profile":
        return self.scope.whole if self.scope else self

    @property
    def wall_seconds(self) -> float:
        return self.scope.wall_seconds if self.scope else (self.end_ns - self.start_ns) / 1e9

    @property
    def stolen_seconds(self) -> float:
        return float(self.timeline.stolen_seconds.sum(dtype=np.float64))

    @property
    def overhead_seconds(self) -> float:
        timeline = self.timeline
        if Capability.SWITCHES not in self.capabilities:  # Then the helper's share is not known.
            is_ours = adapters.beneath(adapters.ENTRIES | adapters.PERIODIC_THREAD, self.tree, self.frames)
            rows = is_ours[timeline.stack] & (timeline.state <= State.SPINNING)
            own_seconds = (timeline.end_ns - timeline.start_ns)[rows].sum() / 1e9 - timeline.stolen_seconds[rows].sum()
            return max(round(float(own_seconds), 9), 0.0)
        on_cpu_ns = (timeline.end_ns - timeline.start_ns)[timeline.state <= State.SPINNING].sum()
        return max(round(float(on_cpu_ns / 1e9 - timeline.cpu_seconds.sum()) - self.stolen_seconds, 9), 0.0)

    @cached_property
    def warnings(self) -> list[str]:
        return [*self.notes, *self.find_caveats(self)]

    @property
    def backend(self) -> str:
        """Only to show. What differs between backends goes by `capabilities`."""
        return str(self.recording.meta.get("backend", "perf"))

    @property
    def period_range_ns(self) -> tuple[int, int]:
        """The shortest and the longest sampling period."""
        periods_ns = self.rates.period_ns(self.charges.instant_ns if len(self.charges) else np.array([self.start_ns]))
        return int(periods_ns.min()), int(periods_ns.max())

    @property
    def mean_period_ns(self) -> int:
        """Over the wall clock."""
        seconds = self.charges.latency_seconds
        if not seconds.any():
            return self.rates.first_period_ns
        return round(float(np.average(self.rates.period_ns(self.charges.instant_ns), weights=seconds)))

    def without_rows(self) -> "Profile":
        """It holds on to nothing that grows with the recording's length."""
        return replace(
            self,
            timeline=Spans.empty(),
            charges=Charges.empty(),
            dependencies=replace(self.dependencies, waits=Waits.empty()),
            path=Legs.empty(),
            teams=TeamSpans.empty(),
            samples=Samples.empty(),
            probes=ProbeRecords(self.recording),
            scope=None,
        )

    def stack_frames(self, stack: int) -> list[Frame]:
        """A stack's frames, outermost first."""
        return [self.frames[self.tree.frame[node]] for node in self.tree.path(stack)]
