"""A recording that is too long for one window, through the command."""

import json
import os
import re
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from perflat.cli.report import command
from perflat.errors import PerflatError
from perflat.loading import open_analysis
from perflat.recording import chunks, tables
from perflat.recording.windows import HELPERS_TABLES
from perflat.report.digest import Question, digest
from tests.analysis.dependencies.scenes import Scene, starved
from tests.analysis.windows.comparing import read_at_once
from tests.analysis.windows.test_equal_results import random_pipeline
from tests.harness import WORKLOADS
from tests.synthetic import MAIN


def by_keys(report):
    """The numbers of a report's rows, by what names them."""
    found = {}
    for row in report["rows"]:
        names = tuple(value for key, value in row.items() if not key.endswith("_seconds") and key != "cores")
        found |= {(*names, key): value for key, value in row.items() if key.endswith("_seconds") and value > 1e-9}
    return found


def gathered(path, flags):
    result = CliRunner().invoke(command, ["-i", str(path), *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    "flags",
    [
        "--sort comm,tid,cpu,parallelism,kind,reason,line",
        "--children --sort pid,function",
        "--threads",
        "--threads --tid 101",
        "--sort function --time 20%-30%,70%-75%",
        "--sort function --kind python --cpu 1",
    ],
)
def test_every_view_has_the_whole_runs_figures(tmp_path, monkeypatch, flags):
    path = random_pipeline(np.random.default_rng(3), items=60).write(tmp_path / "long.data")
    whole = json.loads(gathered(path, [*flags.split(), "--format", "json"]))
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "900")
    assert len(open_analysis(path).plan()) > 3
    windowed = json.loads(gathered(path, [*flags.split(), "--format", "json"]))
    assert by_keys(windowed) == pytest.approx(by_keys(whole), abs=1e-8) != {}
    for name in ("wall_seconds", "cpu_seconds", "samples", "margin_points"):
        assert windowed[name] == pytest.approx(whole[name], rel=0.01 if name == "margin_points" else 1e-9)
    assert [wait["stack"] for wait in windowed.get("waits", [])] == [wait["stack"] for wait in whole.get("waits", [])]


def test_findings_go_by_an_excerpt_and_the_report_says_so(tmp_path, monkeypatch):
    path = starved(items=200).write(tmp_path / "long.data")
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "4000")
    analysis = open_analysis(path)
    found = digest(analysis.profiles(plan := analysis.plan()), len(plan), Question())
    assert 0.05 < found.excerpt_share < 0.5
    assert re.search(r"loop .* waits for load .* for (3[5-9]|4[0-5])% of its time", found.findings[0])
    assert "Findings and warnings go by an evenly spread" in gathered(path, [])


def test_one_long_wait_is_no_loop_however_it_is_cut(tmp_path, monkeypatch):
    run = Scene(3001)
    run.work(run.process(101, 0, 3000), 0, 3000, "child")
    read_at_once(run, MAIN, 0, 3000, "main", "join", waker=101)
    run.work(MAIN, 3000, 3001, "main")
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "1500")
    findings = json.loads(gathered(run.write(tmp_path / "long.data"), ["--format", "json"]))["findings"]
    assert findings == ["Serial Python is 100% of the wall clock. It is in child (app.py:1)."]


def test_a_part_reads_only_the_switches_near_it(tmp_path, monkeypatch):
    run, path = starved(items=400), tmp_path / "long.data"
    switches = np.sort(run.recording().table(tables.SWITCHES), order="time_ns")
    del run.rows[tables.SWITCHES]
    with open(run.write(path), "ab", buffering=0) as file:
        for part in np.array_split(switches, 40):
            chunks.append_records(file.fileno(), tables.SWITCHES.tag, switches.itemsize, part.tobytes())
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "600")
    decoded, decode = [], chunks.decode
    monkeypatch.setattr(chunks, "decode", lambda *given: decoded.append(given[2:]) or decode(*given))
    assert json.loads(gathered(path, ["--time", "4,4.1", "--format", "json"]))["wall_seconds"] == pytest.approx(0.1)
    assert 0 < sum(size for row_bytes, size in decoded if row_bytes == switches.itemsize) < switches.nbytes / 5


def test_a_file_that_shrinks_while_it_is_read_gets_a_message(tmp_path, monkeypatch):
    path = starved(items=50).write(tmp_path / "long.data")
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "600")
    analysis = open_analysis(path)
    os.truncate(path, 100)
    with pytest.raises(PerflatError, match="has changed"):
        list(analysis.profiles(analysis.plan()))


@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["perf", "timer", "poll"])
def test_a_real_pipeline_reads_the_same_in_windows(perflat, monkeypatch, backend):
    perflat.run("record", "--backend", backend, "--", sys.executable, WORKLOADS / "overlap.py", "starved")
    path, flags = perflat.folder / "perflat.data", ["--children", "--sort", "function", "--format", "json"]
    whole = json.loads(gathered(path, flags))
    recording = open_analysis(path).recording
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", str(sum(map(recording.row_count, HELPERS_TABLES)) - 1))
    windowed = json.loads(gathered(path, flags))
    assert windowed["excerpt_share"] < 1
    allowed_seconds = max(whole["margin_points"], 5) / 100 * whole["wall_seconds"]
    for name in ("load", "train"):
        for measure in ("latency_seconds", "cpu_seconds"):
            assert by_keys(windowed)[name, measure] == pytest.approx(by_keys(whole)[name, measure], abs=allowed_seconds)
    assert sum(row["self_critical_seconds"] for row in windowed["rows"]) == pytest.approx(whole["wall_seconds"])
