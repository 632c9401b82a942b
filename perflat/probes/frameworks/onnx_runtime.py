"""ONNX Runtime's operators, from its own profiler.

That must be switched on before a session exists, and writes one JSON file when it is stopped or the session
dies. The file goes to the spool, where record/onnx_trace.py reads it, so the program does not pay for that.
"""

from __future__ import annotations

import mmap
from _thread import RLock
from time import monotonic_ns
from weakref import WeakKeyDictionary

from .. import transport
from ..segments import own_origin
from . import adapter
from .adapter import Adapter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

TRACE_PREFIX = "onnx."
NOTE_PREFIX = "onnx-start."  # Holds the trace's start in our clock, and whether shapes and memory are wanted.
MAX_NODE_RUNS = 400_000  # For a process's live sessions together. ONNX Runtime holds about 2 KB for each.
_OLDEST_VERSION = (1, 10)
_RUN_METHODS = ("run", "run_async", "run_with_iobinding", "run_with_ort_values", "run_with_ortvaluevector")
_ASSUMED_NODES = 1000  # Of a model that is not in the .onnx format.
_GRAPH_FIELD, _NODE_FIELD = 7, 1


class _Trace:
    def __init__(self, nodes: int) -> None:
        self.nodes = nodes
        self.runs = 0
        self.is_open = True
        self.gap_tids: set[int] = set()


class OnnxRuntime(Adapter):
    title = "ONNX Runtime"

    def __init__(self, module: Any, shapes: bool, memory: bool) -> None:
        super().__init__(module, shapes, memory)
        self._traces: WeakKeyDictionary[Any, _Trace | None] = WeakKeyDictionary()  # By native session.
        self._options_lock = RLock()

    def start(self) -> None:
        adapter.require_version(self.module.__version__, _OLDEST_VERSION)
        sessions = self.module.InferenceSession
        self.hooks.wrap(sessions, "_create_inference_session", self._create)
        self.hooks.wrap(sessions, "end_profiling", self._end_scripts_profiling)
        for name in _RUN_METHODS:
            if hasattr(sessions, name):
                self.hooks.wrap(sessions, name, self._run)

    def stop(self) -> None:
        super().stop()
        for native, trace in list(self._traces.items()):
            if trace is not None:
                self._end(native, trace)

    def after_fork(self) -> None:
        self._options_lock = RLock()

    def _create(self, create: Callable[..., Any], session: Any, *arguments: Any, **options: Any) -> Any:
        own_options = getattr(session, "_sess_options", None)
        if not self.is_active or transport.folder is None:
            return create(session, *arguments, **options)
        if own_options is not None and own_options.enable_profiling and not self._is_ours(own_options):
            transport.warn(
                "An ONNX Runtime session's operators were not collected, because the script profiles "
                "it itself (enable_profiling)."
            )
            result = create(session, *arguments, **options)
            self.attempt(lambda: self._traces.setdefault(session._sess))
            return result
        trace_id = f"{transport.new_id():x}"
        with self._options_lock:  # Threads may share one set of options.
            chosen = session._sess_options = own_options or self.module.SessionOptions()
            own_prefix = chosen.profile_file_prefix
            chosen.enable_profiling = True
            chosen.profile_file_prefix = f"{transport.folder}/{TRACE_PREFIX}{trace_id}."
            try:
                result = create(session, *arguments, **options)
            finally:
                chosen.enable_profiling, chosen.profile_file_prefix = False, own_prefix
                if session._sess_options is chosen:
                    session._sess_options = own_options
        self.attempt(self._register, session, trace_id, own_prefix)
        return result

    def _is_ours(self, options: Any) -> bool:
        return bool(options.profile_file_prefix.startswith(f"{transport.folder}/"))

    def _register(self, session: Any, trace_id: str, own_prefix: str) -> None:
        start_ns = session.get_profiling_start_time_ns() - adapter.realtime_lead_ns()
        facts = (start_ns, self.wants_shapes, self.wants_memory, *own_origin())
        transport.leave_note(NOTE_PREFIX + trace_id, " ".join(f"{fact:d}" for fact in facts))
        self._traces[session._sess] = _Trace(_count_nodes(session._model_path, session._model_bytes))
        # The script may read the options back, or make another session from them.
        shown = session.get_session_options()
        shown.enable_profiling, shown.profile_file_prefix = False, own_prefix

    def _run(self, run: Callable[..., Any], session: Any, *arguments: Any, **options: Any) -> Any:
        if self.is_active:
            self.attempt(self._count_run, session._sess)
        return run(session, *arguments, **options)

    def _count_run(self, native: Any) -> None:
        if native not in self._traces:
            self._traces[native] = None
            transport.warn(
                "An ONNX Runtime session's operators were not collected, because it was made before "
                "profiling began. Make the session inside the perflat.profile() block."
            )
        trace = self._traces[native]
        if trace is None:
            return
        if trace.is_open and trace.runs and self.calls > MAX_NODE_RUNS and self._held_node_runs() > MAX_NODE_RUNS:
            start_ns = monotonic_ns()
            self._end(native, trace)
            adapter.write_gap(start_ns, monotonic_ns(), adapter.HANDING_OVER)
            transport.warn(
                f"An ONNX Runtime session's operators were collected for {trace.runs:,} runs only, "
                f"up to the cap of {MAX_NODE_RUNS:,} nodes run. ONNX Runtime cannot hand them over as it goes."
            )
        if trace.is_open:
            trace.runs += 1
            self.calls += trace.nodes
        elif transport.this_thread.tid not in trace.gap_tids:
            trace.gap_tids.add(transport.this_thread.tid)
            adapter.write_gap(monotonic_ns(), adapter.FOREVER_NS, adapter.NOT_COLLECTED)

    def _held_node_runs(self) -> int:
        return sum(trace.nodes * trace.runs for trace in list(self._traces.values()) if trace and trace.is_open)

    def _end(self, native: Any, trace: _Trace) -> None:
        if trace.is_open:
            trace.is_open = False
            native.end_profiling()

    def _end_scripts_profiling(self, end: Callable[[Any], str], session: Any) -> str:
        return "" if self._traces.get(session._sess) else end(session)


def _count_nodes(path: str | None, content: bytes | None) -> int:
    """The nodes of the model's main graph as it is stored, which is more than are left once it is optimised."""
    try:
        if content is not None:
            return _count_graph_nodes(content)
        with open(path or "", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return _count_graph_nodes(mapped)
    except (OSError, ValueError, IndexError):
        return _ASSUMED_NODES


def _count_graph_nodes(model: bytes | mmap.mmap) -> int:
    for field, start, end in _nested_fields(model, 0, len(model)):
        if field == _GRAPH_FIELD:
            return sum(field == _NODE_FIELD for field, _, _ in _nested_fields(model, start, end)) or 1
    raise ValueError("no graph")


def _nested_fields(message: bytes | mmap.mmap, offset: int, end: int) -> Iterator[tuple[int, int, int]]:
    """The number and the extent of each length-delimited field of a protobuf message."""
    while offset < end:
        key, offset = _varint(message, offset)
        if key & 7 not in (0, 2):
            raise ValueError("not a model")
        value, offset = _varint(message, offset)
        if key & 7 == 2:
            yield key >> 3, offset, offset + value
            offset += value


def _varint(message: bytes | mmap.mmap, offset: int) -> tuple[int, int]:
    value = 0
    for length in range(10):
        value |= (message[offset + length] & 0x7F) << 7 * length
        if message[offset + length] < 0x80:
            return value, offset + length + 1
    raise ValueError("not a number")


ADAPTER = OnnxRuntime
