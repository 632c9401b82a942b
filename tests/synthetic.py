"""Builds recordings by hand, so that the arithmetic is tested exactly. Times are in milliseconds.

A stack is a list of frames, outermost first:
    "work"  "work:12"  "lib/app.py|work:12"     Python, with a line and a file
    "libblas.so!dgemm"  "libgomp.so!wait*"      native; the star marks a sample at a `pause`
    "libpython3.12.so!eval"  "[kernel]!copy"    the interpreter's C code, and the kernel
    Marker.NATIVE_GAP                           a marker
"""

import os

import numpy as np

from perflat.analysis.build import build_profile
from perflat.recording import chunks, tables
from perflat.recording.file import Recording
from perflat.recording.tables import Marker, NodeType, Reason, Source, Switch, TaskEvent

EPOCH_NS = 5_000_000_000
MAIN = 100


def ns(time_ms):
    return EPOCH_NS + round(time_ms * 1e6)


class Synthetic:
    def __init__(self, wall_ms, period_ms=1, **meta):
        self.period_ms = period_ms
        self.meta = {
            "backend": "perf", "period_ns": round(period_ms * 1e6), "root_pid": MAIN, "cpus": 256,
            "start_ns": ns(0), "end_ns": ns(wall_ms), "kernel_samples": True, "complete": True,
            "command": ["python", "app.py"], **meta,
        }  # fmt: skip
        self.rows = {}
        self.documents = []
        self._text = bytearray()
        self._ids = {}
        self._names = []
        self._pids = {}
        self._open_runs = {}
        self.thread(MAIN, pid=MAIN, parent=0, event=TaskEvent.PRESENT)

    def add(self, table, **fields):
        """Append a record, with zeros for the fields left out, and return its id."""
        rows = self.rows.setdefault(table, [])
        rows.append(fields)
        return len(rows)

    def thread(self, tid, start=0, end=None, pid=MAIN, parent=MAIN, name="python", event=TaskEvent.FORK):
        self._pids[tid] = pid
        self.task(tid, start, event, name, parent)
        if end is not None:
            self.task(tid, end, TaskEvent.EXIT)
        return tid

    def task(self, tid, time, event, name="", parent=0):
        fields = {"pid": self._pids[tid], "tid": tid, "parent_tid": parent, "name": name.encode()}
        self.add(tables.TASKS, time_ns=ns(time), event=event, **fields)

    def run(self, tid, start, end, stack=None, cpu=0, caller=None, caller_tid=MAIN, then=Switch.OUT_BLOCKED):
        """Be on a CPU, with a sample in the middle of each period. No stack means no samples.

        A run that begins where the last one ended continues it. `caller` is the Python stack read beside it.
        """
        previous = self._open_runs.get((tid, cpu, ns(start)))
        if previous:
            previous.update(time_ns=ns(end), event=then)
        else:
            self.switch(tid, start, Switch.IN, cpu)
            previous = self.switch(tid, end, then, cpu)
        self._open_runs[tid, cpu, ns(end)] = previous
        if stack is not None:
            for time in np.arange(start + self.period_ms / 2, end, self.period_ms):
                self.sample(tid, time, stack, cpu=cpu)
                if caller:
                    self.sample(caller_tid, time, caller, Source.CALLER, subject=tid)

    def change_rate(self, time, period_ms, scan_interval_ms=4):
        """It holds for the runs that are added from here on."""
        self.period_ms = period_ms
        lengths_ns = {"period_ns": round(period_ms * 1e6), "scan_interval_ns": round(scan_interval_ms * 1e6)}
        self.add(tables.RATES, time_ns=ns(time), **lengths_ns)

    def switch(self, tid, time, event, cpu=0):
        self.add(tables.SWITCHES, time_ns=ns(time), tid=tid, cpu=cpu, event=event)
        return self.rows[tables.SWITCHES][-1]

    def blocked(self, tid, time, stack, reason=Reason.SLEEP, subject=0):
        """The scan's read of a thread that is off the CPU at that time."""
        self.sample(tid, time, stack, Source.BLOCKED, reason=reason, subject=subject)

    def sample(self, tid, time, stack, source=Source.TIMER, **fields):
        self.add(tables.SAMPLES, time_ns=ns(time), tid=tid, stack=self.stack(stack), source=source, **fields)

    def stack(self, frames):
        node = 0
        for depth, frame in enumerate(frames, 1):
            fields = self._frame(frame, is_leaf=depth == len(frames))
            node = self._intern(tables.NODES, parent=node, **fields)
        return node

    def _frame(self, frame, is_leaf):
        if isinstance(frame, Marker):
            return {"type": NodeType.MARKER, "owner": 0, "address": int(frame)}
        if "!" not in frame:
            file, _, function = frame.rpartition("|")
            name, _, line = function.rpartition(":") if function.rpartition(":")[2].isdigit() else (function, 0, 1)
            flags = tables.CodeFlag.CALLS_FORK * (name == "calls_fork")
            code = self._intern(
                tables.CODES,
                name=self._ref(name),
                file=self._ref(file or "/src/app.py"),
                first_line=1,
                flags=flags,
            )
            return {"type": NodeType.PYTHON, "owner": code, "address": int(line)}
        library, name = frame.split("!", 1)
        if name not in self._names:
            self._names.append(name)
        fields = {"type": NodeType.KERNEL, "owner": 0, "address": 16 * (1 + self._names.index(name))}
        if library != "[kernel]":
            fields["type"] = NodeType.NATIVE if is_leaf else NodeType.NATIVE_RETURN
            fields["owner"] = self._intern(tables.MODULES, path=self._ref(f"/lib/{library}"))
        if library.startswith("libpython"):
            self._intern(tables.INTERPRETERS, pid=MAIN, module=fields["owner"], version=0x030C00F0)
        evidence = tables.SpinEvidence.AT_PAUSE * name.endswith("*")
        self._intern(tables.LOCATIONS, name=self._names.index(name), evidence=evidence, **fields)
        return fields

    def _intern(self, table, **fields):
        key = (table.tag, *sorted(fields.items()))
        if key not in self._ids:
            self._ids[key] = self.add(table, **fields)
        return self._ids[key]

    def _ref(self, text):
        raw = os.fsencode(text)
        if raw not in self._ids:
            self._ids[raw] = (len(self._text), len(raw))
            self._text += raw
        return self._ids[raw]

    def _parts(self):
        arrays = {tables.TEXT: np.frombuffer(bytes(self._text), tables.TEXT.dtype)}
        for table, rows in self.rows.items():
            arrays[table] = np.zeros(len(rows), table.dtype)
            for field in table.dtype.names:
                blank = np.zeros((), table.dtype)[field].tolist()
                arrays[table][field] = [row.get(field, blank) for row in rows]
        names = [name.rstrip("*") for name in self._names]
        return [(chunks.META_TAG, self.meta), (tables.NAMES_TAG, names), *self.documents], arrays

    def recording(self):
        recording = Recording("synthetic")
        documents, arrays = self._parts()
        for tag, document in documents:
            recording.add_document(tag, document)
        for table, records in arrays.items():
            recording.add_records(table, records)
        return recording

    def profile(self, **options):
        return build_profile(self.recording(), **options)

    def write(self, path):
        documents, arrays = self._parts()
        with open(path, "wb", buffering=0) as file:
            file.write(chunks.FILE_HEADER)
            for tag, document in documents:
                chunks.append_document(file.fileno(), tag, document)
            for table, records in arrays.items():
                chunks.append_records(file.fileno(), table.tag, table.dtype.itemsize, records.tobytes())
        return path
