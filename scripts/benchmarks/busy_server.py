"""Writes a synthetic recording of a busy server, of any length, as an ordinary user's would be at default settings.

Each CPU has a worker process, whose two threads hand a lock back and forth. The first process waits for them all.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from perflat.recording import chunks, tables
from perflat.recording.file import Records
from perflat.recording.tables import Reason, Source, Switch, Table, TaskEvent, WaitFlag
from scripts.benchmarks.large_recording import (
    FUNCTIONS,
    NATIVE_NODES,
    PERIOD_NS,
    PYTHON_NODES,
    ROOT_PID,
    START_NS,
    records_of,
    stack_tables,
)
from tests.recording.writer import build_writer, writers_input

_FLUSH_NS = 300_000_000
_SWITCHES_PER_FLUSH = 600
_SLOWDOWNS = {15: 2, 30: 3, 60: 6, 120: 12}  # From each second on, how much longer periods and scans are.
_WAITING_STACKS = np.array([PYTHON_NODES - 1, PYTHON_NODES - 2])


def _flush_rows(rng: np.random.Generator, start_ns: int, cpus: int) -> Iterator[tuple[Table, Records]]:
    slowdown = max([1, *(times for second, times in _SLOWDOWNS.items() if start_ns >= START_NS + second * 10**9)])
    cpu = np.arange(cpus)[:, None]
    first_tid = ROOT_PID + 1 + 2 * cpu
    lengths = rng.exponential(size=(cpus, _SWITCHES_PER_FLUSH)) + 0.1
    ends_ns = (lengths.cumsum(axis=1) / lengths.sum(axis=1, keepdims=True) * _FLUSH_NS).astype(np.int64)
    begins_ns = np.column_stack([np.zeros(cpus, np.int64), ends_ns[:, :-1]])
    edges_ns = start_ns + np.stack([begins_ns + 1000, ends_ns - 1000], axis=2).reshape(cpus, -1)
    edge = np.arange(2 * _SWITCHES_PER_FLUSH)

    def rows(table: Table, **columns: Records | int) -> tuple[Table, Records]:
        flat = [column.ravel() for column in np.broadcast_arrays(*columns.values())]
        return table, records_of(table, len(flat[0]), **dict(zip(columns, flat, strict=True)))

    def moments(interval_ns: int) -> tuple[Records, Records]:
        """On each CPU: times that lie well within a turn, and whose turn it is."""
        due_ns = np.arange(-start_ns % interval_ns, _FLUSH_NS - 1, interval_ns)
        turn = np.array([np.searchsorted(own_ns, due_ns) for own_ns in ends_ns])
        return start_ns + np.clip(due_ns, begins_ns[cpu, turn] + 2000, ends_ns[cpu, turn] - 20_000), turn % 2

    event = np.where(edge % 2, Switch.OUT_BLOCKED, Switch.IN)
    yield rows(tables.SWITCHES, time_ns=edges_ns, tid=first_tid + edge // 2 % 2, cpu=cpu, event=event)
    time_ns, turn = moments(PERIOD_NS * slowdown)
    stack = 1 + rng.zipf(1.3, turn.shape) * 7919 % (PYTHON_NODES + NATIVE_NODES // 2)
    yield rows(tables.SAMPLES, time_ns=time_ns, tid=first_tid + turn, cpu=cpu, stack=stack)
    yield rows(tables.DISPLACEMENTS, time_ns=time_ns + 3000, tid=first_tid + turn, duration_ns=15_000)
    time_ns, turn = moments(tables.FIRST_SCAN_INTERVAL_NS * slowdown)
    read = {"time_ns": time_ns, "tid": first_tid + 1 - turn}
    yield rows(tables.SAMPLES, stack=_WAITING_STACKS[turn], source=Source.BLOCKED, reason=Reason.LOCK, **read)
    yield rows(tables.WAIT_OBJECTS, futex=4096 + 64 * turn, flags=WaitFlag.PRIVATE_FUTEX, **read)


def write_busy_server(path: Path, seconds: float, cpus: int = 64) -> None:
    rng, end_ns = np.random.default_rng(0), START_NS + round(seconds * 1e9 / _FLUSH_NS) * _FLUSH_NS
    tids = ROOT_PID + np.arange(1 + 2 * cpus)
    pids = tids - (tids > ROOT_PID) * ((tids - ROOT_PID + 1) % 2)
    parents = np.where(pids == tids, ROOT_PID * (tids > ROOT_PID), pids)
    present = {"time_ns": START_NS, "event": TaskEvent.PRESENT, "name": b"server"}
    since_ns, slowdowns = START_NS + np.array(list(_SLOWDOWNS)) * 10**9, np.array(list(_SLOWDOWNS.values()))
    lengths_ns = {"period_ns": PERIOD_NS * slowdowns, "scan_interval_ns": tables.FIRST_SCAN_INTERVAL_NS * slowdowns}
    waiting = {"time_ns": START_NS, "tid": ROOT_PID, "stack": 1, "source": Source.BLOCKED, "reason": Reason.CHILD}
    first_rows = stack_tables(rng) | {
        tables.TASKS: records_of(tables.TASKS, len(tids), pid=pids, tid=tids, parent_tid=parents, **present),
        tables.RATES: records_of(tables.RATES, len(slowdowns), time_ns=since_ns, **lengths_ns),
        tables.SAMPLES: records_of(tables.SAMPLES, 1, **waiting),
    }
    meta = {"backend": "perf", "period_ns": PERIOD_NS, "root_pid": ROOT_PID, "cpus": cpus, "complete": True}
    with open(path, "wb", buffering=0) as file, tempfile.TemporaryDirectory() as folder:
        file.write(chunks.FILE_HEADER)
        chunks.append_document(file.fileno(), chunks.META_TAG, meta | {"start_ns": START_NS, "end_ns": end_ns})
        chunks.append_document(file.fileno(), tables.NAMES_TAG, [f"kernel_{number}" for number in range(FUNCTIONS)])
        for table, records in first_rows.items():
            chunks.append_records(file.fileno(), table.tag, table.dtype.itemsize, records.tobytes())
        with subprocess.Popen([build_writer(Path(folder))], stdin=subprocess.PIPE, stdout=file) as writer:
            assert writer.stdin
            for start_ns in range(START_NS, end_ns, _FLUSH_NS):
                writer.stdin.write(writers_input(_flush_rows(rng, start_ns, cpus)))
        if writer.returncode:
            raise SystemExit(f"Cannot write {path}: {os.strerror(writer.returncode)}.")


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("seconds", type=float)
@click.option("--cpus", default=64, show_default=True)
def main(path: Path, seconds: float, cpus: int) -> None:
    write_busy_server(path, seconds, cpus)


if __name__ == "__main__":
    main()
