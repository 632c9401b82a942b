"""What the reports on millions of regions and operators cost. Four threads make them, for as long as it takes."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from perflat.probes.transport import text_pieces
from perflat.recording import chunks
from perflat.recording.events import EVENTS, OPERATORS, TEXT_PIECES, Event, OperatorKind
from perflat.recording.file import Records
from perflat.recording.tables import Table
from scripts.benchmarks.capped import run_capped
from scripts.benchmarks.large_recording import PERIOD_NS, ROOT_PID, START_NS, records_of, write_large_recording
from scripts.benchmarks.profilers import PERFLAT
from scripts.benchmarks.rounds import Figure

_LIMIT_MB = 1000
_THREADS, _STEP_NS, _STEPS_PER_DRAIN = 4, 100_000, 5000
_NAMES = ["epoch", "step", "load", "forward", "backward", "update"]
_IDS = np.array([text_pieces(name)[0][0] for name in _NAMES], np.uint64)
_CALLS_PER_STEP = len(_NAMES) - 1


def _regions(edges_ns: Records, tid: int) -> tuple[Table, Records]:
    steps = len(edges_ns)
    name = np.tile([_IDS[1], *np.repeat(_IDS[2:], 2), _IDS[1]], steps)
    kind = np.tile([Event.BEGIN, *[Event.BEGIN, Event.END] * len(_IDS[2:]), Event.END], steps)
    return EVENTS, records_of(EVENTS, edges_ns.size, time_ns=edges_ns.ravel(), name=name, kind=kind, tid=tid)


def _operators(edges_ns: Records, tid: int) -> tuple[Table, Records]:
    begins, ends = [0, *range(1, edges_ns.shape[1] - 1, 2)], [-1, *range(2, edges_ns.shape[1], 2)]
    times_ns = {"start_ns": edges_ns[:, begins].ravel(), "end_ns": edges_ns[:, ends].ravel()}
    name = np.tile(_IDS[1:], len(edges_ns))
    return OPERATORS, records_of(OPERATORS, len(name), name=name, kind=OperatorKind.OPERATOR, tid=tid, **times_ns)


def write_marks(path: Path, call_count: int, calls: Callable[[Records, int], tuple[Table, Records]]) -> None:
    """Each thread is in one region throughout, and takes steps that have four calls inside."""
    rng, steps = np.random.default_rng(0), call_count // (_THREADS * _CALLS_PER_STEP)
    write_large_recording(path, (steps * _STEP_NS // PERIOD_NS + 1) * _THREADS, _THREADS)
    tids, fd = ROOT_PID + np.arange(_THREADS), os.open(path, os.O_WRONLY | os.O_APPEND)

    def append(table: Table, records: Records) -> None:
        chunks.append_records(fd, table.tag, table.dtype.itemsize, records.tobytes())

    letters = [np.frombuffer(name.encode().ljust(53), np.uint8) for name in _NAMES]
    append(TEXT_PIECES, records_of(TEXT_PIECES, len(_IDS), id=_IDS, text=letters, length=list(map(len, _NAMES))))
    epoch = {"name": _IDS[0], "tid": tids}
    append(EVENTS, records_of(EVENTS, _THREADS, time_ns=START_NS, kind=Event.BEGIN, **epoch))
    for first in range(0, steps, _STEPS_PER_DRAIN):
        start_ns = START_NS + np.arange(first, min(first + _STEPS_PER_DRAIN, steps))[:, None] * _STEP_NS
        for tid in tids.tolist():
            offsets_ns = rng.integers(1, _STEP_NS // (2 * _CALLS_PER_STEP), (len(start_ns), 2 * _CALLS_PER_STEP))
            append(*calls(start_ns + offsets_ns.cumsum(axis=1), tid))
    append(EVENTS, records_of(EVENTS, _THREADS, time_ns=START_NS + steps * _STEP_NS, kind=Event.END, **epoch))
    os.close(fd)


def _costs(path: Path, what: str, *commands: str) -> Iterator[Figure]:
    for command in commands:
        cost = run_capped([PERFLAT, *command.split(), "-i", str(path)], _LIMIT_MB)
        yield Figure(f"`{command}` on {what}", [cost.seconds], "s")
        yield Figure("Its peak memory", [cost.peak_mb], "MB", _LIMIT_MB)


def regions(_: int) -> Iterator[Figure]:
    write_marks(path := Path("marks.data"), 10_000_000, _regions)
    yield from _costs(path, "10 million regions", "regions", "report --region step --warmup 10 --sort region")


def operators(_: int) -> Iterator[Figure]:
    write_marks(path := Path("marks.data"), 10_000_000, _operators)
    yield from _costs(path, "10 million operators", "ops", "ops --view order")
