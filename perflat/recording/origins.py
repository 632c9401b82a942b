"""Gives the probes' records the recording's ids and times, where their process had namespaces of its own."""

from collections import defaultdict

import numpy as np

from perflat.recording.file import Recording, Records
from perflat.recording.tables import INNER_IDS, ORIGINS, TASKS, UNKNOWN_NAMESPACE, Table, TaskEvent
from perflat.recording.windows import PROBES_TABLES

_FOREVER_NS = 2**63 - 1
_FIRST_UNUSED_TID = 1 << 22  # Linux gives out none so high.
_UNMATCHED = (
    "Some regions, requests or operators have no samples: their threads were in another pid namespace, and ended "
    "before perflat saw them. Run perflat inside that namespace."
)


def with_own_ids_and_times(recording: Recording) -> Recording:
    """A table that needs them is read whole."""
    tags = set(recording.table(ORIGINS)["table"].tolist())
    return recording.with_tables({table: probe_table(recording, table) for table in PROBES_TABLES if table.tag in tags})


def probe_table(recording: Recording, table: Table) -> Records:
    rows, origins = recording.table(table), recording.table(ORIGINS)
    origins = origins[origins["table"] == table.tag]
    if not len(origins):
        return rows
    rows, threads = rows.copy(), _NestedThreads(recording)
    time_fields = [name for name, _ in table.fields if name.endswith("_ns")]
    for first_row, row_count, pid_namespace, clock_lead_ns, _ in origins.tolist():
        part = rows[first_row : first_row + row_count]
        for field in time_fields:
            part[field][part[field] != _FOREVER_NS] -= np.uint64(clock_lead_ns % 2**64)
        if pid_namespace:
            part["tid"] = threads.outer_ids(pid_namespace, part["tid"], part[time_fields[0]])
    return rows


class _NestedThreads:
    """A later sandbox gets the number of an earlier one's namespace and its ids. Only the time tells them apart."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        tasks = recording.table(TASKS)
        exits_ns: defaultdict[int, list[int]] = defaultdict(list)
        for tid, time_ns in tasks[tasks["event"] == TaskEvent.EXIT][["tid", "time_ns"]].tolist():
            exits_ns[tid].append(time_ns)
        # Polling learns of a birth late, and of an exit never early. So lives are told apart by their ends.
        self._lives: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for born_ns, pid_namespace, tid, inner_tid in recording.table(INNER_IDS).tolist():
            end_ns = min((time_ns for time_ns in exits_ns[tid] if time_ns >= born_ns), default=_FOREVER_NS)
            for namespace in (pid_namespace, UNKNOWN_NAMESPACE):
                self._lives[namespace, inner_tid].append((end_ns, tid))
        for lives in self._lives.values():
            lives.sort()

    def outer_ids(self, pid_namespace: int, inner_tids: Records, times_ns: Records) -> Records:
        tids = inner_tids.copy()
        for inner_tid in np.unique(inner_tids[inner_tids != 0]).tolist():
            is_its = inner_tids == inner_tid
            if lives := self._lives.get((pid_namespace, inner_tid)):
                ends_ns, candidates = np.array(lives, np.uint64).T
                tids[is_its] = candidates[np.searchsorted(ends_ns[:-1], times_ns[is_its])]
            elif pid_namespace != UNKNOWN_NAMESPACE:  # Else it may be the recorder's own, as in a plain chroot.
                tids[is_its] = _FIRST_UNUSED_TID * (1 + pid_namespace % 255) + inner_tid % _FIRST_UNUSED_TID
                if _UNMATCHED not in self._recording.warnings:
                    self._recording.warnings.append(_UNMATCHED)
        return tids
