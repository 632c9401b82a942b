"""What instructions, known names and the user's rules say about each recorded stack node."""

import fnmatch
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.errors import PerflatError
from perflat.recording.file import Recording, Records
from perflat.recording.tables import CODES, LOCATIONS, MODULES, NAMES_TAG, NODES, ModuleType, NodeType, SpinEvidence
from perflat.symbols.locations import location_rows

# Functions whose own instructions do nothing but wait. The work that they start runs in other functions.
_WAITING = re.compile(
    r"""
    blas_thread_server
    | gomp_(team_)?barrier_wait(_end|_cancel_end)? | gomp_(mutex|sem)_(lock|wait)_slow
    | __kmp_(wait_(template|sleep\w*|4|8|yield_\d|4_ptr)|(hyper|tree|linear|hierarchical|dist)_barrier_\w+)
    | __kmp_(x86_pause|fork_barrier|join_barrier) | kmp_flag\w*::wait
    | onnxruntime::concurrency::(SpinPause|ThreadPoolTempl::WorkerLoop)
    | Eigen::(NonBlocking)?ThreadPoolTempl::WorkerLoop
    | tbb::\S*(receive_or_steal_task|stealing_loop_backoff::pause|prolonged_pause\w*|atomic_backoff::pause)
    | wait_for_new_command | wait_worker_threads
    """,
    re.VERBOSE,
)
_YIELDING = re.compile(r"_*(sched|pthread|thrd)_yield(@plt)?|(do|__\w+_sys)_sched_yield")
# All that runs beneath these waits too: for a GPU, for the network, or for a task to turn up.
_WAITING_WITH_CALLEES = re.compile(
    r"""
    (cu|cuda|hip)(Stream|Device|Event|Ctx|Thread)Synchronize(_v\d+)?(_ptsz)?
    | ncclProxyProgress
    | \S*ThreadPoolTempl::(MaybeGetTask|(Global|Local)?Steal)
    """,
    re.VERBOSE,
)
# A copy between a GPU and the host waits in the driver, in a loop that reads the clock. What else it has the C library
# do is work: it moves pageable memory to a buffer of its own. A copy between GPUs is only queued.
_GPU_COPY = re.compile(r"(cu|cuda|hip)Memcpy\w*")
_QUEUED_COPY = re.compile(r"\w+Memcpy\w*(DtoD|Peer)\w*")
_MOVES_MEMORY = re.compile(r"_*mem(cpy|move)\w*")
_READS_CLOCK = re.compile(r"\w*(clock_gettime|gettimeofday)\w*")
_C_LIBRARIES = ("libc[-.]*", "ld-musl*")
# These wait if their caller does.
_POLLING = re.compile(
    r"""
    \S*RunQueue::Pop(Front|Back) | \S*EigenEnvironment::Task::operator=
    | __kmp_(hardware_timestamp|now_nsec) | kmp_flag\w*::(not)?done_check
    """,
    re.VERBOSE,
)
_RULE = re.compile(r"(?:([^:]*):(?!:))?(.*)", re.DOTALL)


class SpinRule(NamedTuple):
    """A user's word that a function only waits. Both parts are globs."""

    dso: str
    symbol: str


def parse_rule(text: str) -> SpinRule:
    """Read `[DSO:]SYMBOL`. The `::` of a C++ name does not separate."""
    match = _RULE.fullmatch(text)
    if not match or not match[2]:
        raise PerflatError(
            f"--spin {text!r} names no function. Write [DSO:]SYMBOL as the report shows them, "
            "such as 'libpool.so:wait_*'."
        )
    return SpinRule(match[1] or "*", match[2])


class StackEvidence(NamedTuple):
    """Indexed by node id. Id 0 is the empty stack."""

    parent: Ints
    is_python: Mask
    waits: Mask  # Its own instructions only wait.
    yields: Mask  # And they do so through sched_yield.
    is_quiet: Mask  # It changes nothing, and so waits if its caller does.
    waits_with_callees: Mask
    is_gpu_copy: Mask
    is_work_of_copy: Mask  # As the innermost copy, or as the innermost frame beneath one.
    is_kernel: Mask
    waits_in_python: Mask  # A Python function that a rule names.


def gather_evidence(recording: Recording, rules: Sequence[str]) -> StackEvidence:
    parsed = [parse_rule(rule) for rule in rules]
    nodes = recording.table(NODES)
    node_type = _by_id(nodes["type"], NodeType.MARKER)
    locations = _Locations(recording, nodes)
    evidence = locations.evidence()
    yields = (evidence & SpinEvidence.AT_YIELD != 0) | locations.named(_YIELDING)
    waits = yields | (evidence & (SpinEvidence.AT_PAUSE | SpinEvidence.IDLE_LOOP) != 0) | locations.named(_WAITING)
    for rule in parsed:
        waits |= locations.matching(rule)
    is_gpu_copy = locations.named(_GPU_COPY)
    is_work_of_copy = np.zeros(len(is_gpu_copy), bool)
    if is_gpu_copy.any():
        in_c_library = np.logical_or.reduce([locations.in_library(glob) for glob in _C_LIBRARIES])
        is_work_of_copy = in_c_library & ~locations.named(_READS_CLOCK)
        is_work_of_copy |= locations.named(_MOVES_MEMORY) | locations.named(_QUEUED_COPY)
    return StackEvidence(
        parent=_by_id(np.where(nodes["parent"] <= np.arange(len(nodes)), nodes["parent"], 0)),
        is_python=node_type == NodeType.PYTHON,
        waits=waits,
        yields=yields,
        is_quiet=(evidence & SpinEvidence.QUIET != 0) | (node_type == NodeType.KERNEL) | locations.named(_POLLING),
        waits_with_callees=locations.named(_WAITING_WITH_CALLEES),
        is_gpu_copy=is_gpu_copy,
        is_work_of_copy=is_work_of_copy,
        is_kernel=node_type == NodeType.KERNEL,
        waits_in_python=_matching_python(recording, nodes, parsed),
    )


def _by_id(values: Records, empty: int = 0) -> Records:
    return np.concatenate([np.array([empty], values.dtype), values])


class _Locations:
    """Answers questions about LOCATIONS with an array over node ids."""

    def __init__(self, recording: Recording, nodes: Records) -> None:
        self._recording = recording
        self._rows = recording.table(LOCATIONS)
        documents = recording.documents(NAMES_TAG)
        self._names = [str(name) for name in documents[-1]] if documents else []
        self._node_row = _by_id(location_rows(nodes, self._rows), -1)

    def evidence(self) -> Ints:
        return self._per_node(self._rows["evidence"])

    def named(self, pattern: re.Pattern[str]) -> Mask:
        return self._per_node(self._has_name([bool(pattern.fullmatch(name)) for name in self._names]))

    def matching(self, rule: SpinRule) -> Mask:
        has_name = self._has_name([_matches(name, rule.symbol) for name in self._names])
        return self._per_node(has_name) & self.in_library(rule.dso)

    def in_library(self, glob: str) -> Mask:
        dsos = ["[kernel]", *(self._dso(module) for module in self._recording.table(MODULES))]
        in_dso = np.array([_matches(dso, glob) for dso in dsos] + [False])
        module = np.where(self._rows["type"] == NodeType.KERNEL, 0, self._rows["owner"])
        return self._per_node(in_dso[np.minimum(module, len(dsos))])

    def _dso(self, module: Records) -> str:
        is_jit = module["type"] == ModuleType.ANONYMOUS
        return "[jit]" if is_jit else os.path.basename(self._recording.text(module["path"]))

    def _has_name(self, is_match: list[bool]) -> Mask:
        return np.isin(self._rows["name"], np.flatnonzero(is_match))

    def _per_node(self, values: Records) -> Records:
        return np.append(values, np.zeros(1, values.dtype))[self._node_row]


def _matching_python(recording: Recording, nodes: Records, rules: list[SpinRule]) -> Mask:
    globs = [rule.symbol for rule in rules if _matches("[python]", rule.dso)]
    names = [recording.text(code["name"]) for code in recording.table(CODES)] if globs else []
    codes = [code for code, name in enumerate(names, 1) if any(_matches(name, glob) for glob in globs)]
    return _by_id((nodes["type"] == NodeType.PYTHON) & np.isin(nodes["owner"], codes))


def _matches(name: str, glob: str) -> bool:
    """A name copied from the report matches itself, whatever brackets it has."""
    return name == glob or fnmatch.fnmatchcase(name, glob)
