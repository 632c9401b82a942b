"""Whatever the windows, an export holds what the whole run's does."""

import io
import json
import re
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from perflat.analysis.build import Analysis
from perflat.cli.export import command
from perflat.export import folded, parquet, perfetto, speedscope
from perflat.recording.windows import TimeWindow
from tests.analysis.requests.scenario import Scenario
from tests.analysis.windows.comparing import random_windows
from tests.analysis.windows.random_marks import add_random_marks
from tests.analysis.windows.test_equal_results import random_pipeline, random_waits
from tests.export.writing import job_of, read_trace, trace_slices, written
from tests.scene import add_operator, add_region
from tests.synthetic import MAIN, Synthetic, ns


def cut_at(run, *edges_ms):
    analysis = Analysis(run.recording())
    first_ns, last_ns = analysis.whole.start_ns, analysis.whole.end_ns
    edges_ns = [first_ns, *map(ns, edges_ms), last_ns]
    plan = [TimeWindow(first_ns, *edges_ns[number : number + 2], last_ns) for number in range(len(edges_ms) + 1)]
    return list(analysis.profiles(plan))


def assert_same_trace(found, expected):
    assert found.keys() == expected.keys()
    for title, rows in expected.items():
        assert found[title] == [pytest.approx(row, abs=1e-9) for row in rows], title


def folded_counts(job):
    lines = written(folded, job, "critical").decode().splitlines()
    return {stack: int(count) for stack, _, count in (line.rpartition(" ") for line in lines)}


def speedscope_weights(job):
    document = json.loads(written(speedscope, job))
    frames = document["shared"]["frames"]
    return {
        (profile["name"], *(frames[frame]["name"] for frame in stack)): seconds
        for profile in document["profiles"]
        for stack, seconds in zip(profile["samples"], profile["weights"], strict=True)
    }


def parquet_sums(job):
    sums = Counter()
    for row in pq.read_table(io.BytesIO(written(parquet, job))).to_pylist():
        for measure in ("latency_seconds", "cpu_seconds", "critical_seconds"):
            sums[measure, row["tid"], row["line"], row["parallelism"], *row["stack"]] += row[measure]
    return dict(+sums)


@pytest.mark.parametrize("seed", range(4))
def test_random_streams(seed):
    rng = np.random.default_rng(seed)
    run = random_pipeline(rng, items=10) if seed % 2 else random_waits(rng, 4)
    analysis = Analysis(run.recording())
    jobs = job_of(list(analysis.profiles(random_windows(rng, analysis, 3, most=7)))), job_of([run.profile()])
    assert_same_trace(*(read_trace(written(perfetto, job, True)) for job in jobs))
    for read, tolerance in ((folded_counts, 1), (speedscope_weights, 1e-9), (parquet_sums, 1e-9)):
        assert read(jobs[0]) == pytest.approx(read(jobs[1]), abs=tolerance)


def calls_of(job):
    """Per thread and name, the time in its calls. They may lie on any of its tracks."""
    milliseconds = Counter()
    for title, rows in read_trace(written(perfetto, job, True)).items():
        if match := re.match(".*: (regions|operators)", title):
            for name, start, end in rows:
                milliseconds[match[0], name] += end - start
    return dict(milliseconds)


@pytest.mark.parametrize("seed", range(2))
def test_random_calls_keep_their_time(seed):
    rng = np.random.default_rng(seed)
    run = add_random_marks(random_waits(rng, 3), rng, range(MAIN, MAIN + 3), 300)
    analysis = Analysis(run.recording())
    found = calls_of(job_of(list(analysis.profiles(random_windows(rng, analysis, 3, most=6)))))
    assert found == pytest.approx(calls_of(job_of([run.profile()]))) != {}


def test_a_call_that_spans_an_edge_is_one_slice_and_two_that_meet_there_are_two():
    run = Scenario(100)
    run.run(MAIN, 0, 100, ["main"])
    outer = add_region(run, "epoch", 10, 90)
    for start, end in ((20, 50), (50, 80)):
        add_region(run, "step", start, end, inside=outer)
        add_operator(run, "aten::mm", start, end)
    slices, _ = trace_slices(cut_at(run, 30, 50, 90))
    assert slices["python 100: regions"] == [("epoch", 10, 90), ("step", 20, 50), ("step", 50, 80)]
    assert slices["python 100: operators"] == [("aten::mm", 20, 50), ("aten::mm", 50, 80)]


def test_a_thread_has_its_title_though_it_ended_windows_ago():
    run = Synthetic(30)
    run.run(MAIN, 0, 30, ["main"])
    run.run(run.thread(101, 0, 10), 0, 10, ["load"], cpu=1)
    assert trace_slices(cut_at(run, 5, 20))[0]["python (load) 101: stack"] == [("load", 0, 10)]


def test_the_windows_share_the_limit_on_frames(monkeypatch):
    monkeypatch.setattr(perfetto, "MAX_STACK_SLICES", 4)
    run = Synthetic(40)
    for start, end in ((0, 2), (2, 10), (10, 20), (20, 29), (29, 37), (37, 40)):
        run.run(MAIN, start, end, [f"from_{start}"])
    slices, (warning,) = trace_slices(cut_at(run, 20))
    assert [name for name, _, _ in slices["python 100: stack"]] == ["from_10", "from_2", "from_20", "from_29"]
    assert "3.000 ms or less" in warning


def test_namesakes_in_different_windows_keep_their_lines_apart():
    run = Synthetic(200)
    run.run(MAIN, 0, 100, ["/x/util.py|run:2"])
    run.run(MAIN, 100, 200, ["/y/util.py|run:2"])
    analysis = Analysis(run.recording())
    plan = [TimeWindow(ns(start), ns(start), ns(start + 50), ns(start + 50)) for start in range(0, 200, 50)]
    assert {key[2] for key in parquet_sums(job_of(list(analysis.profiles(plan))))} == {"x/util.py:2", "y/util.py:2"}


def test_ranges_of_time_through_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random_pipeline(np.random.default_rng(1), items=40).write(tmp_path / "perflat.data")
    traces = []
    for window_rows in ("1000000", "150"):
        monkeypatch.setenv("PERFLAT_WINDOW_ROWS", window_rows)
        command.main(["--format=perfetto", "--time=10%-30%,80%-90%", "-o", "trace.json"], standalone_mode=False)
        traces.append(read_trace((tmp_path / "trace.json").read_text()))
    assert_same_trace(*traces)
