"""What a million requests cost to explain, on a synthetic recording of an event loop with a pool."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from perflat.recording import chunks, tables
from perflat.recording.events import TEXT_PIECES
from perflat.recording.file import Records
from perflat.recording.request_events import REQUEST_EVENTS, Leaving, Queue, RequestEvent
from perflat.recording.tables import Reason, Source, Switch, Table, TaskEvent
from scripts.benchmarks.capped import run_capped
from scripts.benchmarks.large_recording import (
    FUNCTIONS,
    PERIOD_NS,
    PYTHON_NODES,
    ROOT_PID,
    START_NS,
    records_of,
    stack_tables,
)
from scripts.benchmarks.profilers import PERFLAT
from scripts.benchmarks.rounds import Figure

_REQUESTS, _LIMIT_MB = 1_000_000, 1000
_SLOT_US = 1000  # One request begins in each.
_WORKERS = 4
_REQUESTS_PER_FLUSH = 2000
_SLOW_SHARE = 0.01
_NAMES = ("GET /items/{id}", "POST /run/{model}", "GET /health")
_TEXTS = (*_NAMES, "handle\0/src/model.py\x0012\x0010\0")  # A text's id is its place, from 1.
_POOL_ID = _ROOT_STRAND = 1


def _flush_rows(rng: np.random.Generator, number: Records) -> dict[Table, Records]:
    """The loop parses a request, a worker does its job, and the loop responds some slots later."""
    count, loop, worker = len(number), ROOT_PID, ROOT_PID + 1 + number % _WORKERS
    is_slow, name = rng.random(count) < _SLOW_SHARE, 1 + rng.integers(len(_NAMES), size=count)

    def moment_ns(first_us: Records | int, spread_us: int) -> Records:
        time_ns: Records = START_NS + (number * _SLOT_US + first_us) * 1000 + rng.integers(spread_us * 1000, size=count)
        return time_ns

    arrived, begun, parsed, taken = moment_ns(0, 90), moment_ns(100, 10), moment_ns(200, 100), moment_ns(310, 50)
    done, answer_us = moment_ns(np.where(is_slow, 3800, 2500), 400), np.where(is_slow, 4750, 3500)
    resumed, ended = moment_ns(answer_us, 50), moment_ns(answer_us + 100, 100)
    key, job, result = 3 * number + 10, 3 * number + 11, 3 * number + 12
    events = [
        (RequestEvent.BEGIN, begun, loop, key, name, _ROOT_STRAND, 0),
        (RequestEvent.ARRIVED, begun, loop, key, arrived, 1, Queue.LOOP),
        (RequestEvent.POST, parsed, loop, key, job, _POOL_ID, Queue.POOL),
        (RequestEvent.LEAVE, parsed, loop, key, 0, len(_TEXTS), Leaving.SUSPENDED),
        (RequestEvent.WORKER_BUSY, taken, worker, 0, 0, _POOL_ID, 0),
        (RequestEvent.ENTER, taken, worker, key, job, job, 0),
        (RequestEvent.POST, done, worker, key, result, 0, Queue.LOOP),
        (RequestEvent.LEAVE, done, worker, key, 0, 0, Leaving.FINISHED),
        (RequestEvent.WORKER_IDLE, done, worker, 0, 0, _POOL_ID, 0),
        (RequestEvent.ENTER, resumed, loop, key, result, _ROOT_STRAND, 0),
        (RequestEvent.END, ended, loop, key, name, 0, 0),
    ]
    fields = "kind", "time_ns", "tid", "request", "first", "second", "detail"
    rows = {REQUEST_EVENTS: [records_of(REQUEST_EVENTS, count, **dict(zip(fields, e, strict=True))) for e in events]}
    rows[REQUEST_EVENTS][-2:] = [part[number > 0] for part in rows[REQUEST_EVENTS][-2:]]  # The first never goes on.
    rows[tables.SWITCHES], rows[tables.SAMPLES] = [], []
    for tid, on_ns, off_ns in ((loop, begun, parsed), (worker, taken, done), (loop, resumed, ended)):
        where = {"tid": tid, "cpu": tid - ROOT_PID}
        for event, time_ns in ((Switch.IN, on_ns - 2000), (Switch.OUT_BLOCKED, off_ns + 2000)):
            rows[tables.SWITCHES].append(records_of(tables.SWITCHES, count, time_ns=time_ns, event=event, **where))
        for due_ns in on_ns + -on_ns % PERIOD_NS + PERIOD_NS * np.arange(3)[:, None]:
            stack = 1 + (rng.zipf(1.3, count) * 7919 + is_slow) % PYTHON_NODES
            samples = records_of(tables.SAMPLES, count, time_ns=due_ns, stack=stack, **where)
            rows[tables.SAMPLES].append(samples[due_ns < off_ns])
        idle = {"time_ns": off_ns + 10_000, "stack": 1, "source": Source.BLOCKED, "reason": Reason.OTHER}
        rows[tables.SAMPLES].append(records_of(tables.SAMPLES, count, tid=tid, **idle)[rng.random(count) < 0.1])
    joined = {table: np.concatenate(parts) for table, parts in rows.items()}
    return {table: records[np.argsort(records["time_ns"], kind="stable")] for table, records in joined.items()}


def write_many_requests(path: Path, count: int) -> None:
    rng, tids = np.random.default_rng(0), ROOT_PID + np.arange(1 + _WORKERS)
    present = {"time_ns": START_NS, "pid": ROOT_PID, "event": TaskEvent.PRESENT, "name": b"python"}
    letters = [list(text.encode().ljust(TEXT_PIECES.dtype["text"].itemsize, b"\0")) for text in _TEXTS]
    texts = {"id": 1 + np.arange(len(_TEXTS)), "text": letters, "length": list(map(len, _TEXTS)), "written": 1}
    meta = {"backend": "perf", "period_ns": PERIOD_NS, "root_pid": ROOT_PID, "cpus": len(tids), "complete": True}
    end_ns = START_NS + (count + 5) * _SLOT_US * 1000
    with open(path, "wb", buffering=0) as file:

        def append(rows: dict[Table, Records]) -> None:
            for table, records in rows.items():
                chunks.append_records(file.fileno(), table.tag, table.dtype.itemsize, records.tobytes())

        file.write(chunks.FILE_HEADER)
        chunks.append_document(file.fileno(), chunks.META_TAG, meta | {"start_ns": START_NS, "end_ns": end_ns})
        chunks.append_document(file.fileno(), tables.NAMES_TAG, [f"kernel_{number}" for number in range(FUNCTIONS)])
        append(stack_tables(rng))
        append({tables.TASKS: records_of(tables.TASKS, len(tids), tid=tids, **present)})
        append({TEXT_PIECES: records_of(TEXT_PIECES, len(_TEXTS), **texts)})
        for first in range(0, count, _REQUESTS_PER_FLUSH):
            append(_flush_rows(rng, np.arange(first, min(first + _REQUESTS_PER_FLUSH, count))))


def many_requests(_: int) -> Iterator[Figure]:
    write_many_requests(path := Path("requests.data"), _REQUESTS // 10)
    tenth = run_capped([PERFLAT, "requests", "-i", str(path)], _LIMIT_MB)
    write_many_requests(path, _REQUESTS)
    for flags in ("requests", "requests --format json", "report --tail 99", f"requests --request-id {_REQUESTS // 2}"):
        cost = run_capped([PERFLAT, *flags.split(), "-i", str(path)], _LIMIT_MB)
        yield Figure(f"`{flags}` on {_REQUESTS:,} requests", [cost.seconds], "s")
        if flags == "requests":
            yield Figure("The same over a tenth as many", [cost.seconds / tenth.seconds], "times", 12)
        yield Figure("Its peak memory", [cost.peak_mb], "MB", _LIMIT_MB)
