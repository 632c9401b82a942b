"""What a storm of context switches costs after the run: on disk, to finish, to report and to export."""

import os
import sys
import time
from collections.abc import Iterator, Sequence

from perflat.recording import chunks, tables
from perflat.recording.skim import SkimmedRecording
from scripts.benchmarks.capped import Cost, run_capped
from scripts.benchmarks.profilers import PERFLAT
from scripts.benchmarks.rounds import Figure

_RECORDING = "storm.data"
_FINISHING_MB, _REPORT_MB = 150, 700
_PING_PONG = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
there, back = os.pipe(), os.pipe()
is_parent = os.fork()
for _ in range(int(sys.argv[1]) // 2):
    os.write((there if is_parent else back)[1], b"x")
    os.read((back if is_parent else there)[0], 1)
"""


def _bytes_per_record(table: tables.Table) -> float:
    with open(_RECORDING, "rb") as file:
        index = list(chunks.read_index(file))
    ends = [*(entry.offset for entry in index[1:]), os.path.getsize(_RECORDING)]
    own = [
        (end - entry.offset, entry.raw_bytes) for entry, end in zip(index, ends, strict=True) if entry.tag == table.tag
    ]
    return sum(stored for stored, _ in own) / sum(raw for _, raw in own) * table.dtype.itemsize


def _finishing(switch_count: int) -> Cost:
    """From the command's end to perflat's. The memory is that of `record`, its helper and the command."""
    words = ["record", "-q", "-o", _RECORDING, "--", sys.executable, "-c", _PING_PONG, str(switch_count)]
    cost, exited_ns = run_capped([PERFLAT, *words], _FINISHING_MB), time.monotonic_ns()
    with open(_RECORDING, "rb") as file:
        return cost._replace(seconds=(exited_ns - SkimmedRecording(file, _RECORDING).meta["end_ns"]) / 1e9)


def _figures(
    label: str, costs: Sequence[Cost], limit_seconds: float | None, limit_mb: float | None
) -> Iterator[Figure]:
    yield Figure(label, [cost.seconds for cost in costs], "s", limit_seconds)
    yield Figure("Its peak memory", [cost.peak_mb for cost in costs], "MB", limit_mb)


def switch_storm(rounds: int) -> Iterator[Figure]:
    for count in (5_000_000, 500_000):
        yield from _figures(f"Finishing the recording of {count:,} switches", [_finishing(count)], 2, _FINISHING_MB)
        reports = [run_capped([PERFLAT, "report", "-i", _RECORDING], _REPORT_MB) for _ in range(rounds)]
        yield from _figures("Its report", reports, None, _REPORT_MB)
    yield Figure("A switch record on disk", [_bytes_per_record(tables.SWITCHES)], "bytes", 8)
    words = ["export", "--format", "perfetto", "-o", "storm.pftrace", "-i", _RECORDING]
    yield from _figures("Its export to Perfetto", [run_capped([PERFLAT, *words], 1000) for _ in range(rounds)], 5, None)
    yield Figure("The trace's size", [os.path.getsize("storm.pftrace") / 1e6], "MB")
