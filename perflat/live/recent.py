"""Keeps the last few seconds of an endless recording, and gives them out as a recording of their own."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from perflat.recording import chunks, tables
from perflat.recording.file import Recording, Records
from perflat.recording.tables import NODES, RATES, TASKS, Table, TaskEvent

_TABLES = {table.tag: table for table in vars(tables).values() if isinstance(table, Table)}
_MARGIN_NS = 500_000_000  # Kept from before the window, for what was under way at its start.
_LAG_NS = 50_000_000  # Rows this new may not have been written yet.
# The helper remembers 2^19 nodes (native/output/intern.c), and each second makes its stacks anew from those.
_KEPT_NODES = 3 << 18
_MOST_NODES = 4 << 18
_RUNNING_TOTALS = ("lost_samples", "lost_switches")


class RecentRows:
    """`add` each chunk as it comes. It takes no lock."""

    def __init__(self, window_seconds: float) -> None:
        self._window_ns = round(window_seconds * 1e9)
        self._meta: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._totals: list[dict[str, int]] = []  # At each flush, from the last one before the window.
        self._arrived: defaultdict[Table, list[bytes]] = defaultdict(list)
        self._rows: dict[Table, Records] = {table: np.zeros(0, table.dtype) for table in _TABLES.values()}
        self._node_ids = np.zeros(0, np.uint32)  # Of the rows of NODES, which keep their parents' first ids.
        self._node_count = 0

    @property
    def seconds(self) -> float:
        return max(self._end_ns - self._start_ns, 0) / 1e9

    @property
    def row_count(self) -> int:
        return sum(map(len, self._rows.values()))

    @property
    def _end_ns(self) -> int:
        return int(self._meta.get("end_ns", 0)) - _LAG_NS

    @property
    def _start_ns(self) -> int:
        return max(int(self._meta.get("start_ns", 0)), self._end_ns - self._window_ns)

    def add(self, chunk: chunks.Chunk) -> None:
        if chunk.tag in _TABLES:
            self._arrived[_TABLES[chunk.tag]].append(chunk.payload)
        elif chunk.tag == chunks.META_TAG:
            document = json.loads(chunk.payload)
            self._warnings += document.pop("warnings", [])
            self._meta |= document
            if "end_ns" in document:  # It closes a flush, so the tables are whole.
                self._totals.append({key: document.get(key, 0) for key in ("end_ns", *_RUNNING_TOTALS)})
                self._take_in_arrived()
                self._forget_before(self._start_ns - _MARGIN_NS)

    def recording(self) -> Recording:
        """Without names, and with only the stacks that its rows refer to."""
        recording = Recording("the live process")
        totals = {key: self._totals[-1][key] - self._totals[0][key] for key in _RUNNING_TOTALS}
        window = {"start_ns": self._start_ns, "end_ns": self._end_ns, "complete": True, "warnings": self._warnings}
        recording.add_document(chunks.META_TAG, self._meta | totals | window)
        is_used = self._with_ancestors(np.zeros(len(self._node_ids), bool))
        new_ids = np.append(np.cumsum(is_used), 0)
        for table, rows in self._rows.items():
            if field := "parent" if table is NODES else "stack" if _has(table, "stack") else None:
                rows = rows[is_used] if table is NODES else rows.copy()
                rows[field] = new_ids[self._node_rows(rows[field])]
            recording.add_records(table, rows)
        return recording

    def _take_in_arrived(self) -> None:
        for table, payloads in self._arrived.items():
            rows = np.frombuffer(b"".join(payloads), table.dtype)
            self._rows[table] = np.concatenate([self._rows[table], rows])
            if table is NODES:
                first, self._node_count = self._node_count + 1, self._node_count + len(rows)
                self._node_ids = np.append(self._node_ids, np.arange(first, self._node_count + 1, dtype=np.uint32))
        self._arrived.clear()

    def _forget_before(self, cut_ns: int) -> None:
        """Of the older rows, each living thread keeps its last of every sort: one read serves a wait of any length."""
        while len(self._totals) > 1 and self._totals[1]["end_ns"] <= self._start_ns:
            del self._totals[0]
        tasks = self._rows[TASKS]
        last = tasks[_latest(tasks, np.flatnonzero(tasks["time_ns"] < max(cut_ns, 0)), tasks["tid"])]
        living = last["tid"][last["event"] != TaskEvent.EXIT]
        for table, rows in self._rows.items():
            time_field = next((field for field in ("end_ns", "time_ns") if _has(table, field)), None)
            if time_field is None:  # Names of functions and files, which later rows may refer to.
                continue
            is_kept = rows[time_field] >= max(cut_ns, 0)
            if _has(table, "tid") and _has(table, "time_ns"):
                sort = rows["event"] if table is TASKS else rows["source"] if _has(table, "source") else 0
                older = np.flatnonzero(~is_kept)
                older = older[np.isin(rows["tid"][older], living)]
                is_kept[_latest(rows, older, rows["tid"].astype(np.int64) << 8 | sort)] = True
            elif table is RATES:  # Each holds until the next.
                is_kept[:-1] |= is_kept[1:]
                is_kept[-1:] = True
            self._rows[table] = rows[is_kept]
        if len(self._node_ids) > _MOST_NODES:
            is_kept = self._with_ancestors(self._node_ids > self._node_count - _KEPT_NODES)
            self._rows[NODES], self._node_ids = self._rows[NODES][is_kept], self._node_ids[is_kept]

    def _node_rows(self, ids: Records) -> Records:
        """-1 for the root."""
        rows = np.searchsorted(self._node_ids, ids)
        return np.where(np.append(self._node_ids, 0)[rows] == ids, rows, -1)

    def _with_ancestors(self, is_chosen: Records) -> Records:
        """The chosen nodes, those that any row refers to, and all that lie above them."""
        parents = self._rows[NODES]["parent"]
        ids = [rows["stack"] for table, rows in self._rows.items() if _has(table, "stack")]
        is_found = np.append(is_chosen, True)
        rows = self._node_rows(np.unique(np.concatenate([parents[is_chosen], *ids])))
        known_ids = np.append(self._node_ids, 0)  # Made once: a stack may be a thousand levels deep.
        while len(rows := np.unique(rows[~is_found[rows]])):
            is_found[rows] = True
            above = np.searchsorted(self._node_ids, parents[rows])
            rows = above[known_ids[above] == parents[rows]]
        return is_found[:-1]


def _has(table: Table, field: str) -> bool:
    return field in (table.dtype.names or ())


def _latest(rows: Records, chosen: Records, keys: Records) -> Records:
    """Of the chosen rows, the last in time for each key."""
    newest_first = chosen[np.argsort(rows["time_ns"][chosen], kind="stable")][::-1]
    return newest_first[np.unique(keys[newest_first], return_index=True)[1]]
