"""Puts a trace's events into perflat's tables, as packed rows: the events themselves would not fit in memory."""

import io
import re
import zlib
from collections.abc import Callable
from decimal import Decimal
from struct import Struct
from struct import error as StructError
from typing import Any

import numpy as np

from perflat.errors import PerflatError
from perflat.probes.frameworks import kineto
from perflat.record.torch_trace.parsing import HOW_TO_SAVE, TraceFile
from perflat.recording import chunks
from perflat.recording.events import OPERATORS, TEXT_PIECES, OperatorKind
from perflat.recording.file import Recording, Records
from perflat.recording.gpu_events import GPU_CALLS, GPU_SYNCS, GPU_WORK, PYTHON_CALLS
from perflat.recording.tables import TASKS, Table, TaskEvent

_OPERATOR = Struct("<QQQQQQqI3xB")
_PYTHON_CALL = Struct("<QQII")
_TIMED_TABLES = (OPERATORS, PYTHON_CALLS, GPU_CALLS, GPU_WORK)
# What torch 1 called the categories.
_FORMER_CATEGORIES = {
    "Operator": "cpu_op", "Kernel": "kernel", "Memcpy": "gpu_memcpy", "Memset": "gpu_memset", "Runtime": "cuda_runtime",
}  # fmt: skip
# These differ from call to call, and would keep equal stacks apart.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_STEP = re.compile(r"ProfilerStep#\d+")
_THREAD_TITLE = re.compile(r"thread -?\d+ \((.*)\)", re.DOTALL)
_LATEST_US = (1 << 61) // 1000
_DAY_NS = 86_400 * 10**9
_UNKNOWN_ID = (1 << 30) - 1  # For a thread or a process that torch calls 0.
_NOMINAL_PERIOD_NS = 1_000  # A trace has no samples. This is how finely older ones give times.


def convert(file: io.BufferedReader, name: str, step_done: Callable[[], None]) -> Recording:
    trace, rows = TraceFile(file, name, step_done), _Rows()
    for event in trace.events():
        try:
            rows.add(event)
        except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError, StructError):
            rows.malformed_count += 1
    tables = rows.tables()
    timed = [tables[table] for table in _TIMED_TABLES if len(tables[table])]
    if not timed:
        cause = (
            f"{rows.malformed_count:,} of its events lack a usable time, name or thread"
            if rows.malformed_count
            else "it has no operators, Python calls or GPU events"
        )
        raise PerflatError(f"{name} is no trace of torch.profiler, or an empty one: {cause}. {HOW_TO_SAVE}")
    start_ns = min(int(table["start_ns"].min()) for table in timed)
    tasks = rows.tasks(start_ns)
    rank = trace.header.get("distributedInfo.rank")
    recording = Recording(name)
    meta = {
        "origin": "torch.profiler",
        "backend": "torch.profiler",
        "capabilities": ["exact_stacks"],
        "complete": True,
        "period_ns": _NOMINAL_PERIOD_NS,
        "start_ns": start_ns,
        "end_ns": max(int(table["end_ns"].max()) for table in timed),
        "root_pid": int(tasks["pid"][0]),
        "rank": rank if isinstance(rank, int) and rank >= 0 else None,
        "warnings": [f"Left out: {rows.malformed_count:,} events that lack a usable time, name or thread."]
        * bool(rows.malformed_count),
    }
    recording.add_document(chunks.META_TAG, meta)
    del timed
    tables |= {TASKS: tasks, TEXT_PIECES: rows.text_pieces()}
    while tables:
        recording.add_records(*tables.popitem())
    return recording


def _nanoseconds(microseconds: int | Decimal | str) -> int:
    number = Decimal(microseconds) if isinstance(microseconds, str) else microseconds
    if not -_LATEST_US < number < _LATEST_US:
        raise ValueError(number)
    return round(number * 1000)


def _id_of(value: int | Decimal | str) -> int:
    """Older traces have ids such as "stream 7"."""
    if isinstance(value, str):
        digits = re.search(r"-?\d+$", value)
        return int(digits[0]) if digits else zlib.crc32(value.encode()) >> 3
    return int(value)


class _Texts(dict[str, int]):
    def __missing__(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(text)
        self[text] = len(self) + 1
        return len(self)


class _Rows:
    def __init__(self) -> None:
        self.malformed_count = 0
        self._packed = {table: bytearray() for table in (*_TIMED_TABLES, GPU_SYNCS)}
        self._texts = _Texts()
        self._tids: dict[int | str, int] = {}
        self._pids: dict[int, int] = {}
        self._titles: dict[tuple[int, int], str] = {}

    def add(self, event: dict[str, Any]) -> None:
        phase = event.get("ph")
        if phase == "X":
            category = event.get("cat", "")
            self._add_interval(_FORMER_CATEGORIES.get(category, category), event, event.get("args") or {})
        elif phase == "M" and event["name"] == "thread_name":
            self._titles[_id_of(event["pid"]), _id_of(event["tid"])] = str(event["args"]["name"])
        elif phase == "i" and event["name"] == "[memory]" and event["args"].get("Device Type") == 0:
            time_ns, size_bytes = _nanoseconds(event["ts"]), int(event["args"]["Bytes"])
            fields = (time_ns, time_ns, 0, 0, 0, 0, size_bytes, self._thread(event), OperatorKind.MEMORY)
            self._packed[OPERATORS] += _OPERATOR.pack(*fields)

    def _add_interval(self, category: str, event: dict[str, Any], arguments: dict[str, Any]) -> None:
        if category not in kineto.CATEGORIES:
            return
        name, texts, packed = event["name"], self._texts, self._packed
        start_ns = _nanoseconds(event["ts"])
        end_ns = start_ns + max(_nanoseconds(event["dur"]), 0)
        if category == "python_function":
            name = _ADDRESS.sub("", name) if name.endswith(">") else name
            packed[PYTHON_CALLS] += _PYTHON_CALL.pack(start_ns, end_ns, texts[name], self._thread(event))
        elif category in ("cpu_op", "user_annotation"):
            if name in kineto.UTILITY_NAMES:
                return
            kind = OperatorKind.OPERATOR if category == "cpu_op" else OperatorKind.RANGE
            if _STEP.fullmatch(name):
                name, kind = "ProfilerStep*", OperatorKind.RANGE
            shapes = texts[str(arguments["Input Dims"])] if "Input Dims" in arguments else 0
            packed[OPERATORS] += _OPERATOR.pack(
                start_ns, end_ns, texts[name], 0, shapes, 0, 0, self._thread(event), kind
            )
        else:
            self._add_gpu_event(category, event, arguments, start_ns, end_ns)

    def _add_gpu_event(
        self, category: str, event: dict[str, Any], arguments: dict[str, Any], start_ns: int, end_ns: int
    ) -> None:
        name, correlation = event["name"], max(int(arguments.get("correlation", 0)), 0)
        if category in kineto.CALL_CATEGORIES:
            fields = (start_ns, end_ns, correlation, self._texts[name], 0, self._thread(event), 1)
            self._packed[GPU_CALLS] += kineto.GPU_CALLS.layout.pack(*fields)
            return
        device, stream = _id_of(arguments.get("device", event["pid"])), _id_of(arguments.get("stream", event["tid"]))
        if category in kineto.WORK_KINDS:
            fields = (start_ns, end_ns, correlation, self._texts[name], stream, 0, device & 0xFFFF)
            self._packed[GPU_WORK] += kineto.GPU_WORK.layout.pack(*fields, kineto.WORK_KINDS[category])
        elif name in kineto.SYNC_KINDS:
            record, event_stream = (int(arguments.get(key, -1)) for key in kineto.EVENT_KEYS)
            fields = (correlation, record, stream, event_stream, 0, device & 0xFFFF, kineto.SYNC_KINDS[name])
            self._packed[GPU_SYNCS] += kineto.GPU_SYNCS.layout.pack(*fields)

    def _thread(self, event: dict[str, Any]) -> int:
        if (tid := self._tids.get(event["tid"])) is None:
            tid = _id_of(event["tid"]) & 0xFFFFFFFF or _UNKNOWN_ID
            self._pids.setdefault(tid, _id_of(event["pid"]) & 0xFFFFFFFF)
            self._tids[event["tid"]] = tid
        return tid

    def tables(self) -> dict[Table, Records]:
        tables = {table: np.frombuffer(self._packed.pop(table), table.dtype) for table in list(self._packed)}
        for table in (GPU_WORK, GPU_CALLS):
            # CUPTI gives the time 0 to what had not finished when it was stopped.
            start_ns = tables[table]["start_ns"]
            if not start_ns.all() and start_ns.any() and start_ns[start_ns > 0].min() > _DAY_NS:
                self.malformed_count += int((start_ns == 0).sum())
                tables[table] = tables[table][start_ns > 0]
        return tables

    def tasks(self, start_ns: int) -> Records:
        pids = self._pids or {_UNKNOWN_ID: 0}
        usual_pid = next(filter(None, pids.values()), _UNKNOWN_ID)
        rows = []
        for tid, pid in pids.items():
            title = self._titles.get((pid, tid % _UNKNOWN_ID), "python" if tid == pid else "thread")
            name = match[1] if (match := _THREAD_TITLE.fullmatch(title)) else title
            rows.append((start_ns, pid or usual_pid, tid, 0, TaskEvent.PRESENT, name.encode(errors="replace")[:15]))
        return np.array(sorted(rows, key=lambda row: row[1] != row[2]), TASKS.dtype)

    def text_pieces(self) -> Records:
        width = TEXT_PIECES.dtype["text"].itemsize
        layout, packed = Struct(f"<Q{width}sBBB"), bytearray()
        for text, text_id in self._texts.items():
            encoded = text.encode(errors="replace")[: 256 * width]
            for piece, offset in enumerate(range(0, max(len(encoded), 1), width)):
                part = encoded[offset : offset + width]
                packed += layout.pack(text_id, part, len(part), piece, 1)
        return np.frombuffer(packed, TEXT_PIECES.dtype)
