"""Reads the GPU's tables, and joins each piece of work to the call that launched it."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Columns, Ints, Mask, group_rows, lookup
from perflat.analysis.core.gpu import GpuWork, Streams
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.marks.nesting import NO_CALL, Nest, nesting_order, signed
from perflat.recording.events import OPERATORS, OperatorKind, read_texts
from perflat.recording.file import Records
from perflat.recording.gpu_events import GPU_CALLS, GPU_SYNCS, GPU_WORK, WorkKind

_COMMUNICATION = re.compile(r"nccl|rccl|msccl|nvshmem|deep_ep::|cross_device_reduce|all_?reduce", re.IGNORECASE)
_COPY_CALL = re.compile(r"(cu|cuda|hip)Memcpy")


@dataclass
class HostCalls(Columns):
    """Calls of the runtime and of the driver."""

    thread: Ints  # Or -1.
    start_ns: Ints
    end_ns: Ints
    name: Ints
    pid: Ints
    copy: Ints  # For a copy that holds its caller up, its row of the work. Else -1.


@dataclass
class SyncRecords(Columns):
    call: Ints
    kind: Ints  # SyncKind.
    device_id: Ints
    stream: Ints  # A row of Streams. It is -1 if unknown, and NO_WORK for a stream that ran nothing.
    event_stream: Ints
    event_call: Ints  # Or -1.


NO_WORK = -2


class Names:
    """The recording's texts, numbered from 0."""

    def __init__(self, observed: Observed) -> None:
        texts = read_texts(observed.recording)
        self.texts = [*texts.values(), "[unknown]"]
        self._ids = pd.Index(np.array(list(texts), np.uint64))

    def of(self, ids: Records) -> Ints:
        return (self._ids.get_indexer(pd.Index(ids.astype(np.uint64))) % len(self.texts)).astype(np.int32)

    def matching(self, pattern: re.Pattern[str] | str) -> Mask:
        return np.array([bool(re.search(pattern, text)) for text in self.texts], bool)


class Operators:
    """The calls of operators, on the axis that the window's keys make."""

    def __init__(self, observed: Observed, names: Names) -> None:
        records, window = observed.recording.table(OPERATORS), observed.window
        rows = np.flatnonzero(records["kind"] == OperatorKind.OPERATOR)
        start_ns, end_ns = signed(records["start_ns"][rows]), signed(records["end_ns"][rows])
        thread = observed.thread_at(records["tid"][rows], start_ns)
        start, end = window.key(thread, start_ns), window.key(thread, end_ns)
        order = nesting_order(start, end)
        order = order[thread[order] >= 0]
        self.nest = Nest.by_containment(start[order], end[order])
        self.name, self.shapes = names.of(records["name"][rows[order]]), names.of(records["shapes"][rows[order]])

    def around(self, position: Ints) -> Ints:
        """The innermost call at each position, or NO_CALL."""
        found = self.nest.still_open(np.searchsorted(self.nest.start, position, "right") - 1, position)
        return np.where(position >= 0, found, NO_CALL)


class GpuEvents:
    def __init__(self, observed: Observed) -> None:
        recording, self._window = observed.recording, observed.window
        self.names = Names(observed)
        calls, work = self._within(recording.table(GPU_CALLS)), self._within(recording.table(GPU_WORK))
        self._call_keys = calls["pid"], calls["correlation"]
        start_ns, end_ns = self._times(calls)
        thread = observed.thread_at(calls["tid"], start_ns)
        self.calls = HostCalls(
            thread, start_ns, end_ns, self.names.of(calls["name"]), calls["pid"], np.full(len(calls), -1, np.int32)
        )
        work = work[np.lexsort((work["start_ns"], work["stream"], work["device"], work["pid"]))]
        stream, example = group_rows(work["pid"], work["device"], work["stream"])
        each = work[example]
        self.stream_pid: Ints = each["pid"].astype(np.int64)
        self.streams = Streams(
            len(observed.threads) + np.arange(len(each)),
            group_rows(each["pid"], each["device"])[0],
            each["device"].astype(np.int64),
            each["stream"].astype(np.int64),
        )
        self.launch = self._calls_of(work["pid"], work["correlation"])  # Per piece of work: a call, or -1.
        self.work = self._work(work, stream)
        self.sync_records = self._sync_records(recording.table(GPU_SYNCS))

    def _within(self, records: Records) -> Records:
        start_ns, end_ns = signed(records["start_ns"]), signed(records["end_ns"])
        kept: Records = records[
            (end_ns >= np.maximum(start_ns, self._window.start_ns)) & (start_ns <= self._window.end_ns)
        ]
        return kept

    def _times(self, records: Records) -> tuple[Ints, Ints]:
        return self._window.clip(signed(records["start_ns"])), self._window.clip(signed(records["end_ns"]))

    def _calls_of(self, pid: Records, correlation: Records) -> Ints:
        known_pid, known = self._call_keys
        groups, example = group_rows(np.append(known_pid, pid), np.append(known, correlation.astype(np.uint64)))
        call = np.full(len(example), -1)
        call[groups[: len(known)]] = np.arange(len(known))
        return np.where(correlation > 0, call[groups[len(known) :]], -1)

    def _work(self, records: Records, stream: Ints) -> GpuWork:
        calls, launch, first_ns = self.calls, self.launch, self._window.start_ns
        (start_ns, end_ns), name = self._times(records), self.names.of(records["name"])
        # The two clocks can differ by enough for work to seem to start before its launch.
        called_ns = np.minimum(lookup(calls.start_ns, launch, first_ns), start_ns)
        # A graph's launch is over for the host once its first kernel runs.
        handed_ns = np.append(calls.end_ns, first_ns)
        np.minimum.at(handed_ns, launch, start_ns)

        is_async = lookup(self.names.matching("Async")[calls.name], launch, True)
        blocks = (records["kind"] == WorkKind.COPY) & lookup(self.names.matching(_COPY_CALL)[calls.name], launch, False)
        # An asynchronous copy to pageable memory returns once it is done. One from there need not wait for the stream.
        blocks &= ~is_async | self.names.matching("-> Pageable")[name]
        calls.copy[launch[blocks]] = np.flatnonzero(blocks)
        return GpuWork(
            stream=stream.astype(np.int32),
            start_ns=start_ns,
            end_ns=end_ns,
            kind=records["kind"].copy(),
            name=name,
            is_communication=self.names.matching(_COMMUNICATION)[name] & (records["kind"] == WorkKind.KERNEL),
            launcher=lookup(calls.thread, launch, -1),
            called_ns=called_ns,
            launched_ns=np.where(blocks, called_ns, np.maximum(handed_ns[launch], called_ns)),
            stack=np.full(len(records), ROOT, np.int32),
            op=np.full(len(records), -1, np.int32),
            op_call=np.full(len(records), NO_CALL),
        )

    def _sync_records(self, records: Records) -> SyncRecords:
        streams = self.streams
        keys = zip(self.stream_pid.tolist(), streams.device_id.tolist(), streams.stream_id.tolist(), strict=True)
        rows = {key: row for row, key in enumerate(keys)}

        def stream_rows(field: str) -> Ints:
            wanted = records[["pid", "device", field]].tolist()
            # CUPTI's word for no stream is the largest 32-bit number.
            return np.array([rows.get(key, NO_WORK if 0 <= key[2] < 0xFFFFFFFF else -1) for key in wanted], np.int64)

        found = SyncRecords(
            call=self._calls_of(records["pid"], records["correlation"]),
            kind=records["kind"],
            device_id=records["device"].astype(np.int64),
            stream=stream_rows("stream"),
            event_stream=stream_rows("event_stream"),
            event_call=self._calls_of(records["pid"], records["event_correlation"]),
        )
        return found.take(found.call >= 0)
