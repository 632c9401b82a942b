"""Replays forks, execs and exits into one row per thread, with the names that each had."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Ints, lookup
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import ThreadNames, Threads
from perflat.recording import tables
from perflat.recording.file import Recording
from perflat.recording.tables import TaskEvent
from perflat.text import decode_name


@dataclass
class _Thread:
    row: int
    pid: int
    tid: int
    start_ns: int
    end_ns: int
    creator: int = -1
    is_forked: bool = False
    exec_ns: int = -1
    names: list[tuple[int, str]] = field(default_factory=list)


class _Replay:
    def __init__(self, window: Window) -> None:
        self.threads: list[_Thread] = []
        self.by_tid: dict[int, _Thread] = {}
        self._window = window
        self._living: dict[int, dict[int, _Thread]] = {}

    def begin(self, pid: int, tid: int, time_ns: int, name: str, parent_tid: int = 0) -> _Thread:
        if tid in self.by_tid:
            self._end(self.by_tid[tid], time_ns)
        thread = _Thread(len(self.threads), pid, tid, time_ns, self._window.end_ns)
        if parent_tid != tid and (creator := self.by_tid.get(parent_tid)):
            thread.creator = creator.row
            name = name or creator.names[-1][1]
        thread.names.append((self._window.start_ns, name or f":{tid}"))
        self.threads.append(thread)
        self.by_tid[tid] = self._living.setdefault(pid, {})[tid] = thread
        return thread

    def _end(self, thread: _Thread, time_ns: int) -> None:
        thread.end_ns = min(thread.end_ns, time_ns)
        self._living[thread.pid].pop(thread.tid, None)

    def apply(self, time_ns: int, pid: int, tid: int, parent_tid: int, event: int, name: str) -> None:
        thread = self._living.get(pid, {}).get(tid)
        if event == TaskEvent.FORK:
            self.begin(pid, tid, time_ns, name, parent_tid).is_forked = True
            return
        if thread is None and tid not in self.by_tid:
            thread = self.begin(pid, tid, self._window.start_ns, name, parent_tid)
        elif thread is None and event != TaskEvent.EXIT:
            # A thread that is not the leader takes the leader's id when it execs.
            creator = self.by_tid[tid].creator
            thread = self.begin(pid, tid, time_ns, name)
            thread.creator = creator
        if thread is None:
            return
        if event == TaskEvent.EXIT:
            self._end(thread, time_ns)
        elif name:
            thread.names.append((time_ns, name))
        if event == TaskEvent.EXEC:
            thread.exec_ns = time_ns
            for other in [other for other in self._living[pid].values() if other is not thread]:
                self._end(other, time_ns)


class ThreadFinder:
    """Says which row of Threads a thread id meant at a given time."""

    def __init__(self, threads: Threads, window: Window) -> None:
        self._window = window
        tids, number = np.unique(threads.tid, return_inverse=True)
        self._tids = pd.Index(tids)
        self._rows = np.lexsort((threads.start_ns, number)).astype(np.int32)
        self._number, self._since_ns = number[self._rows], threads.start_ns[self._rows]

    def rows(self, tid: Ints, time_ns: Ints) -> Ints:
        """-1 for an id that is not in the recording."""
        number = self._tids.get_indexer(pd.Index(tid.astype(np.int64)))
        if len(self._tids) == len(self._rows):
            return lookup(self._rows, number, -1)
        latest = self._window.latest(self._number, self._since_ns, number, time_ns)
        first = np.searchsorted(self._number, number)
        return np.where(number < 0, -1, self._rows[np.maximum(latest, first)])


def read_threads(
    recording: Recording, window: Window, seen_tids: Iterable[int]
) -> tuple[Threads, ThreadNames, list[str]]:
    """The threads, the names that each had, and the texts of those names."""
    replay = _Replay(window)
    tasks = recording.table(tables.TASKS)
    for time_ns, pid, tid, parent_tid, event, name in tasks[np.argsort(tasks["time_ns"], kind="stable")].tolist():
        time_ns = min(max(time_ns, window.start_ns), window.end_ns)
        replay.apply(time_ns, pid, tid, parent_tid, event, decode_name(name.partition(b"\0")[0]))
    for tid in seen_tids:
        if tid and tid not in replay.by_tid:  # Its fork record was lost.
            replay.begin(tid, tid, window.start_ns, "")
    if not replay.threads:
        root_pid = int(recording.meta.get("root_pid", 0))
        replay.begin(root_pid, root_pid, window.start_ns, "")
    if len(replay.threads) * window.stride >= 1 << 62:
        raise recording.damaged("its threads times its length pass the limit of 140 years")
    return _tabulated(replay.threads)


def _tabulated(rows: list[_Thread]) -> tuple[Threads, ThreadNames, list[str]]:
    columns = np.array([(row.pid, row.tid, row.start_ns, row.end_ns, row.creator) for row in rows], np.int64)
    pid, tid, start_ns, end_ns, creator = columns.T.copy()
    comms: dict[str, int] = {}
    names = [(row.row, since, comms.setdefault(name, len(comms))) for row in rows for since, name in row.names]
    leaders: dict[int, int] = {}
    process = []
    for row in rows:
        if row.pid not in leaders or (row.is_forked and row.pid == row.tid):
            leaders[row.pid] = row.row
        process.append(leaders[row.pid])
    is_forked, exec_ns = np.array([row.is_forked for row in rows]), np.array([row.exec_ns for row in rows], np.int64)
    threads = Threads(pid, tid, start_ns, end_ns, creator, np.array(process, np.int32), is_forked, exec_ns)
    return threads, ThreadNames(*np.array(names, np.int64).T.copy()), list(comms)
