"""The operators of a LiteRT or TFLite Interpreter, and of the delegate that runs them, usually XNNPACK."""

from __future__ import annotations

import ctypes
import os
import struct
from itertools import groupby
from time import monotonic_ns
from weakref import WeakKeyDictionary, WeakSet

from .. import transport
from ..primitives import local
from . import adapter
from .adapter import OPERATORS, Adapter
from .litert_abi import Profiler
from .litert_graph import Graph

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    _Event = tuple[int, int, int, int, int, bytes]

# struct event and enum origin of native/probes/litert_profiler.c.
_EVENT = struct.Struct("<QQiii100s")
_GRAPH_NODE, _DELEGATE_TIMED, _DELEGATE_REPORTED = range(3)
_FIRST_BUFFER_EVENTS = 1 << 13
_MAX_BUFFER_EVENTS = 1 << 19


_attached: WeakSet[Any] = WeakSet()  # They keep the profiler from one perflat.profile() to the next.


class _ThisThread(local):
    def __init__(self) -> None:
        self.buffer = ctypes.create_string_buffer(_FIRST_BUFFER_EVENTS * _EVENT.size)


class LiteRt(Adapter):
    """TFLite refuses to run while anything else refers to its native object, so nothing here keeps one."""

    title = "LiteRT"

    def __init__(self, module: Any, shapes: bool, memory: bool) -> None:
        super().__init__(module, shapes, memory)
        self._profiler: Profiler | None = None
        self._graphs: WeakKeyDictionary[Any, Graph] = WeakKeyDictionary()

    def start(self) -> None:
        # Signature runners go straight to the native class, so that is the place to stand.
        native_class = self.module._interpreter_wrapper.InterpreterWrapper
        self.hooks.wrap(native_class, "AllocateTensors", self._prepare)
        self.hooks.wrap(native_class, "ModifyGraphWithDelegate", self._prepare)
        self.hooks.wrap(native_class, "Invoke", self._invoke)

    def _prepare(self, prepare: Callable[..., Any], native: Any, *arguments: Any, **options: Any) -> Any:
        """A delegate times its operators only if the profiler is there when it takes the graph."""
        try:
            if self.is_active:
                self.attempt(self._graph_of, native)
            return prepare(native, *arguments, **options)
        finally:
            del native

    def _graph_of(self, native: Any) -> Graph:
        graph = self._graphs.get(native)
        if graph is None:
            if self._profiler is None:
                self._profiler = Profiler(os.path.dirname(os.path.realpath(self.module.__file__)))
                self._this_thread = _ThisThread()
            if native not in _attached:
                if any(native.NodeName(node) == "DELEGATE" for node in range(native.NumNodes())):
                    transport.warn(
                        "A LiteRT interpreter was prepared before profiling began, so its delegate shows as one "
                        "operator. Make the interpreter inside the perflat.profile() block."
                    )
                self._profiler.attach(native.interpreter())
                _attached.add(native)
            graph = self._graphs[native] = Graph(self.wants_shapes, self.wants_memory)
        return graph

    def _invoke(self, invoke: Callable[..., Any], native: Any, *arguments: Any, **options: Any) -> Any:
        try:
            graph = self.attempt(self._graph_of, native) if self.is_active else None
            if graph is None or self._profiler is None:
                return invoke(native, *arguments, **options)
            buffer = self._this_thread.buffer
            try:
                self._profiler.lend_buffer(buffer, len(buffer) // _EVENT.size)
                start_ns = monotonic_ns()
                result = invoke(native, *arguments, **options)
                end_ns = monotonic_ns()
            finally:
                count = self._profiler.return_buffer()
            self.attempt(self._write_run, native, graph, count, start_ns, end_ns)
            return result
        finally:
            del native

    def _write_run(self, native: Any, graph: Graph, count: int, start_ns: int, end_ns: int) -> None:
        tid = transport.this_thread.tid
        events = self._read_events(count)
        graph.follow_shapes(native)
        OPERATORS.write(start_ns, end_ns, 0, graph.id, 0, 0, 0, tid, adapter.RUN)
        partition = 0
        for group in _partitions(events):
            first_start_ns, first_end_ns, origin, node, subgraph, tag = group[0]
            if origin != _DELEGATE_REPORTED:
                fields = graph.describe_node(native, tag, node, subgraph, origin == _GRAPH_NODE)
                if first_end_ns:
                    OPERATORS.write(first_start_ns, first_end_ns, *fields, tid, adapter.OPERATOR)
                continue
            # The delegate ran them one after another, and reported them as soon as the last had ended.
            time_ns = max(start_ns, first_end_ns - sum(event[1] - event[0] for event in group))
            tags = tuple(event[5] for event in group)
            for event, fields in zip(group, graph.describe_partition(native, tags, partition, subgraph)):
                next_ns = time_ns + event[1] - event[0]
                OPERATORS.write(time_ns, next_ns, *fields, tid, adapter.PLACED_OPERATOR)
                time_ns = next_ns
            partition += subgraph == 0
        self.calls += len(events)
        self.check_cap()

    def _read_events(self, count: int) -> list[_Event]:
        buffer = self._this_thread.buffer
        capacity = len(buffer) // _EVENT.size
        if count > capacity:
            transport.warn("A LiteRT run had more operators than perflat had room for. Its last ones are missing.")
            self._this_thread.buffer = ctypes.create_string_buffer(min(2 * count, _MAX_BUFFER_EVENTS) * _EVENT.size)
        return list(_EVENT.iter_unpack(ctypes.string_at(buffer, min(count, capacity) * _EVENT.size)))


def _partitions(events: list[_Event]) -> Iterator[list[_Event]]:
    """Each timed event alone, and together the events that a delegate reported at once."""
    for is_reported, run in groupby(events, lambda event: event[2] == _DELEGATE_REPORTED):
        group: list[_Event] = []
        for event in run:
            if group and (not is_reported or event[3] <= group[-1][3]):
                yield group
                group = []
            group.append(event)
        yield group


ADAPTER = LiteRt
