"""What half a million context switches cost after the run: on disk, to finish, to report and to export."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

from perflat.recording import chunks, tables
from perflat.recording.skim import SkimmedRecording
from scripts.benchmarks.profilers import PERFLAT
from scripts.benchmarks.report_cost import timed_seconds
from scripts.benchmarks.rounds import Figure, Series

_RECORDING = "storm.data"
_PING_PONG = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
there, back = os.pipe(), os.pipe()
is_parent = os.fork()
for _ in range(250_000):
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


def _seconds_to_finish() -> float:
    subprocess.run([PERFLAT, "record", "-q", "-o", _RECORDING, "--", sys.executable, "-c", _PING_PONG], check=True)
    exited_ns = time.monotonic_ns()
    with open(_RECORDING, "rb") as file:
        return float(exited_ns - SkimmedRecording(file, _RECORDING).meta["end_ns"]) / 1e9


def switch_storm(rounds: int) -> Iterator[Figure]:
    yield Figure(
        "Finishing the recording of 250,000 round trips", [_seconds_to_finish() for _ in range(rounds)], "s", 2
    )
    yield Figure("A switch record on disk", [_bytes_per_record(tables.SWITCHES)], "bytes", 8)
    for label, words, limit_seconds, limit_mb in (
        ("Its report", ["report"], None, 700),
        ("Its export to Perfetto", ["export", "--format", "perfetto", "-o", "storm.pftrace"], 5, None),
    ):
        peaks_mb: Series = []
        seconds = [timed_seconds([PERFLAT, *words, "-i", _RECORDING], peaks_mb) for _ in range(rounds)]
        yield Figure(label, seconds, "s", limit_seconds)
        yield Figure("Its peak memory", peaks_mb, "MB", limit_mb)
    yield Figure("The trace's size", [os.path.getsize("storm.pftrace") / 1e6], "MB")
