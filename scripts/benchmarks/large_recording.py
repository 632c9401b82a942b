"""Writes a synthetic recording of millions of samples: a Python caller and a pool, with varied stacks."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from perflat.recording import chunks, tables
from perflat.recording.file import Records
from perflat.recording.tables import NodeType, Source, SpinEvidence, Switch, Table, TaskEvent

PERIOD_NS = 1_618_034
START_NS = 1_000_000_000
ROOT_PID = 100
FUNCTIONS = 2_000
PYTHON_NODES = 20_000
NATIVE_NODES = 200_000
_TICKS_PER_PHASE = 25
_TICKS_PER_RUN = 10
_KERNELS_PER_CALL = 20


def records_of(table: Table, count: int, **columns: Any) -> Records:
    records = np.zeros(count, table.dtype)
    for name, column in columns.items():
        records[name] = column
    return records


def stack_tables(rng: np.random.Generator) -> dict[Table, Records]:
    """Python nodes, native ones beneath them, native ones of the pool, and last the pool's spin."""
    python, native = PYTHON_NODES, NATIVE_NODES // 2
    python_parent = (np.arange(python) * rng.uniform(0.4, 1, python)).astype(int)
    call_parent = np.where(
        rng.random(native) < 0.3,
        rng.integers(1, python + 1, native),
        python + (np.arange(native) * rng.random(native)).astype(int),
    )
    pool_parent = (np.arange(native) * rng.uniform(0.1, 1, native)).astype(int)
    pool_parent[pool_parent > 0] += python + native
    address = np.append(rng.integers(1, 20 * FUNCTIONS, 2 * native), 0)
    nodes = records_of(
        tables.NODES,
        python + 2 * native + 1,
        parent=np.concatenate([python_parent, call_parent, pool_parent, [0]]),
        type=np.repeat([NodeType.PYTHON, NodeType.NATIVE], [python, 2 * native + 1]),
        owner=np.append(rng.integers(1, FUNCTIONS + 1, python), np.ones(2 * native + 1, int)),
        address=np.append(rng.integers(1, 5, python), address),
    )
    sites = np.unique(address)
    text = b"/lib/libmodel.so/src/model.py" + b"".join(b"fn_%05d" % number for number in range(FUNCTIONS))
    codes = records_of(tables.CODES, FUNCTIONS, file=(16, 13), name=[(29 + 8 * n, 8) for n in range(FUNCTIONS)])
    evidence = SpinEvidence.AT_PAUSE * (sites == 0)
    return {
        tables.TEXT: np.frombuffer(text, tables.TEXT.dtype),
        tables.MODULES: records_of(tables.MODULES, 1, path=(0, 16)),
        tables.CODES: codes,
        tables.NODES: nodes,
        tables.LOCATIONS: records_of(
            tables.LOCATIONS, len(sites), address=sites, owner=1, name=sites // 20, evidence=evidence
        ),
    }


def _thread_tables(rng: np.random.Generator, cpu: int, caller_stack: Records) -> list[tuple[Table, Records]]:
    """The thread on one CPU. The first is the caller, whose stack is given for each tick."""
    count, tid = len(caller_stack), ROOT_PID + cpu
    tick = np.arange(count)
    time_ns = START_NS + tick * PERIOD_NS + int(rng.integers(PERIOD_NS // 4, PERIOD_NS // 2))
    is_parallel = tick // _TICKS_PER_PHASE % 2 == 1
    pool_first, spin = PYTHON_NODES + NATIVE_NODES // 2 + 1, PYTHON_NODES + NATIVE_NODES + 1
    # Each call has some kernels of its own.
    kernel = pool_first + (caller_stack * 7 + rng.integers(_KERNELS_PER_CALL, size=count)) % (spin - pool_first)
    stack = np.where(is_parallel, kernel, spin) if cpu else caller_stack
    on_ns = START_NS + tick[::_TICKS_PER_RUN] * PERIOD_NS
    off_ns = on_ns + _TICKS_PER_RUN * PERIOD_NS - rng.integers(20_000, 200_000, len(on_ns))
    parts = [
        (tables.SAMPLES, records_of(tables.SAMPLES, count, time_ns=time_ns, tid=tid, stack=stack, cpu=cpu)),
        (
            tables.DISPLACEMENTS,
            records_of(tables.DISPLACEMENTS, count, time_ns=time_ns + 5000, tid=tid, duration_ns=15_000),
        ),
    ]
    for event, edge_ns in ((Switch.IN, on_ns), (Switch.OUT_BLOCKED, off_ns)):
        parts.append(
            (
                tables.SWITCHES,
                records_of(tables.SWITCHES, len(on_ns), time_ns=edge_ns, tid=tid, cpu=cpu, event=event),
            )
        )
    if cpu:
        read = {"time_ns": time_ns[is_parallel], "stack": caller_stack[is_parallel], "source": Source.CALLER}
        parts.append(
            (
                tables.SAMPLES,
                records_of(tables.SAMPLES, int(is_parallel.sum()), tid=ROOT_PID, subject=tid, **read),
            )
        )
    return parts


def write_large_recording(path: Path, sample_count: int, cpus: int) -> None:
    rng = np.random.default_rng(0)
    ticks = sample_count // cpus
    is_parallel = np.arange(ticks) // _TICKS_PER_PHASE % 2 == 1
    in_native = rng.integers(PYTHON_NODES + 1, PYTHON_NODES + NATIVE_NODES // 2, ticks // _TICKS_PER_PHASE + 1)
    caller_stack = np.where(
        is_parallel, in_native[np.arange(ticks) // _TICKS_PER_PHASE], rng.integers(1, PYTHON_NODES, ticks)
    )
    tids = ROOT_PID + np.arange(cpus)
    tasks = records_of(
        tables.TASKS, cpus, time_ns=START_NS, pid=ROOT_PID, tid=tids, event=TaskEvent.PRESENT, name=b"python"
    )
    meta = {"backend": "perf", "period_ns": PERIOD_NS, "root_pid": ROOT_PID, "cpus": cpus, "complete": True}
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    os.write(fd, chunks.FILE_HEADER)
    chunks.append_document(fd, chunks.META_TAG, meta | {"start_ns": START_NS, "end_ns": START_NS + ticks * PERIOD_NS})
    chunks.append_document(fd, tables.NAMES_TAG, [f"kernel_{number}" for number in range(FUNCTIONS)])
    parts = [part for cpu in range(cpus) for part in _thread_tables(rng, cpu, caller_stack)]
    timed = {}
    for table in dict(parts):
        records = np.concatenate([records for of_table, records in parts if of_table is table])
        timed[table] = records.take(np.argsort(records["time_ns"], kind="stable"))
    for table, records in (stack_tables(rng) | {tables.TASKS: tasks} | timed).items():
        chunks.append_records(fd, table.tag, table.dtype.itemsize, records.tobytes())
    os.close(fd)
