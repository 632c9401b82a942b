"""Traces of torch.profiler: the GPU's busy time and span, its time by operator, and the model's sums."""

import csv
import sys
import tempfile
from pathlib import Path
from typing import Any

from perflat.probes.frameworks.kineto import GPU_VARIABLE
from scripts.conformance.checking import MismatchError, Row, expect, perflat, perflat_json

_TOLERANCE = 0.001
_NO_LAUNCH = "[launch not recorded]"
# By the words with which the README describes a trace.
_VERDICTS = {"held up by the host": "host-bound", "held up by the GPU": "device-bound", "decode step": "device-bound"}
_LEAST_NAMED_SHARE = 0.9
_REPLAY = Path(__file__).parents[2] / "tests/workloads/replayed_gpu/replay.py"
_LONGEST_REPLAY_SECONDS = 2


def check(folder: Path, expected: Row) -> str:
    name = expected["File"]
    path = folder / (name if name.endswith("/") else f"{name}.json.gz")
    found = perflat_json("gpu", "-i", path)
    for column, field in (("GPU busy, µs", "busy_seconds"), ("First to last GPU event, µs", "span_seconds")):
        figures = [float(figure.replace(",", "")) for figure in expected[column].split(" and ")]
        expect("devices", len(found["devices"]), len(figures))
        for device, figure in zip(found["devices"], figures, strict=True):
            expect(column, device[field] * 1e6, figure, figure * _TOLERANCE)
    words = [found["verdict"], f"busy {found['busy_seconds'] * 1e6:,.3f} of {found['span_seconds'] * 1e6:,.3f} µs"]
    for description, verdict in _VERDICTS.items():
        if description in expected["What it is"] and found["verdict"] != verdict:
            raise MismatchError(f"it is called {found['verdict']}, where {verdict} is right")
    if "held up by the host, with Python frames" in expected["What it is"]:
        named = sum(row["idle_seconds"] for row in found["idle"] if row["line"]) / found["idle_seconds"]
        expect("the share of idle time that has a Python function", named, 1, 1 - _LEAST_NAMED_SHARE)
        words.append(f"{named:.1%} of idle time named")
    # The operators within a graph are known only from a trace of its capture.
    table = folder / "expected" / f"{name}.ops_summary.csv"
    if table.is_file() and "graph launch" not in expected["What it is"]:
        words.append(f"{_check_operators(found['rows'], table)} operators match")
    report = perflat_json("report", "-i", path, "--sort", "kind")
    for measure in ("latency_seconds", "critical_seconds"):
        expect(measure, sum(row[measure] for row in report["rows"]), report["wall_seconds"], 1e-8)
    if path.is_file():
        _check_adapter(path, found)
        words.append("the same through the adapter")
    return ", ".join(words)


def _check_operators(rows: list[dict[str, Any]], table: Path) -> int:
    found = {row["op"]: row for row in rows if row["op"] != _NO_LAUNCH}
    with table.open(newline="") as file:
        expected = {row["name"]: row for row in csv.DictReader(file)}
    if found.keys() != expected.keys():
        raise MismatchError(f"only one side has these operators: {sorted(found.keys() ^ expected.keys())}")
    for name, row in expected.items():
        microseconds = float(row["total_direct_kernel_time_sum"])
        expect(f"µs of {name}", found[name]["gpu_seconds"] * 1e6, microseconds, microseconds * _TOLERANCE)
        expect(f"calls of {name}", found[name]["calls"], int(row["Count"]))
    return len(expected)


def _check_adapter(path: Path, found: dict[str, Any]) -> None:
    """The same events, handed to the adapter of a live recording, must give the same figures."""
    scale = min(1, round(_LONGEST_REPLAY_SECONDS / found["wall_seconds"], 2))
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "perflat.data")
        replay = ["env", f"{GPU_VARIABLE}=1", sys.executable, str(_REPLAY), str(path), str(scale)]
        perflat("record", "--ops", "-o", recording, "--", *replay)
        live = perflat_json("gpu", "-i", recording)
    for field in ("busy_seconds", "span_seconds"):
        expect(f"live {field}", live[field] / scale, found[field], found[field] * _TOLERANCE)
    by_operator = {row["op"]: row["gpu_seconds"] / scale for row in live["rows"]}
    for row in found["rows"]:
        seconds = row["gpu_seconds"]
        expect(f"live seconds of {row['op']}", by_operator.get(row["op"], 0), seconds, seconds * _TOLERANCE)
