"""Every format, read by the tool that it is for. Names and paths are awkward ones, and must come out exactly."""

import contextlib
import itertools
import json
import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from perflat.cli.export import command
from tests.analysis.windows.test_equal_results import random_pipeline
from tests.browser import chromium
from tests.export.readers import pprof, pprof_top, through_speedscope, trace_processor
from tests.harness import tool
from tests.scene import CPU_SECONDS, LATENCY_SECONDS, MARKUP, ODD_FOLDER, ODD_NAMES, SHOWN_FOLDER

pytestmark = pytest.mark.heavy
BOTH_RANKS = ("perflat.data", "slow.data")
_DOCS = (Path(__file__).parents[2] / "docs/export.md").read_text()
MANY_RANKS_QUERY, SPARK_QUERY = re.findall(r"with per_rank.*?desc", _DOCS, re.DOTALL)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def perfetto(browser):
    with trace_processor(browser) as processor:
        yield processor


def export(perflat, output_format, name, *flags):
    """In this process, which saves starting a new one for every format."""
    with contextlib.chdir(perflat.folder):
        command.main(["--format", output_format, "-o", name, *flags], standalone_mode=False)
    return perflat.folder / name


def leaf_weights(document, index, scale=1):
    """Of one profile in a file that speedscope saved."""
    profile, weights = document["profiles"][index], Counter()
    open_frames = []
    for event, following in itertools.pairwise(profile["events"]):
        open_frames = [*open_frames, event["frame"]] if event["type"] == "O" else open_frames[:-1]
        if following["at"] > event["at"]:
            weights[document["shared"]["frames"][open_frames[-1]]["name"]] += (following["at"] - event["at"]) * scale
    return dict(weights)


def self_seconds(top):
    return {name: flat for name, (flat, _) in top.items() if flat}


def test_pprof(scene):
    path = export(scene, "pprof", "one.pb.gz")
    latency, cpu = pprof_top(path), pprof_top(path, "-sample_index=cpu")
    assert self_seconds(latency) == pytest.approx(LATENCY_SECONDS)
    assert self_seconds(cpu) == pytest.approx(CPU_SECONDS)
    assert self_seconds(pprof_top(path, "-sample_index=critical")) == pytest.approx(LATENCY_SECONDS)
    assert (latency["forward"], cpu["forward"]) == ((0, 0.3), (0, 0.6))
    assert f"forward {scene.folder}/{SHOWN_FOLDER}/app.py:4" in pprof_top(path, "-lines")
    assert self_seconds(pprof_top(path, "-sample_index=cpu", "-tagfocus=kind=spin")) == {"idle_loop": 0.4}
    assert self_seconds(pprof_top(path, "-tagfocus=op=aten::addmm")) == {"dgemm": 0.2}
    assert "Duration: 1s" in pprof(path, "-top")

    both = export(scene, "pprof", "both.pb.gz", *BOTH_RANKS)
    assert [pprof_top(both, f"-tagfocus=rank=^{rank}$")["preprocess"][0] for rank in (0, 1)] == [0.4, 0.9]


def test_speedscope(scene, browser):
    import jsonschema

    path = export(scene, "speedscope", "both.speedscope.json", *BOTH_RANKS)
    schema = json.loads(tool("readers/speedscope/file-format-schema.json").read_text())
    jsonschema.validate(json.loads(path.read_text()), schema)
    read = through_speedscope(browser, path)
    assert [profile["name"] for profile in read["profiles"]] == [
        "Latency, rank 0", "CPU, rank 0", "Latency, rank 1", "CPU, rank 1",
        "Critical time, rank 0", "Critical time, rank 1",
    ]  # fmt: skip
    assert leaf_weights(read, 0) == pytest.approx(LATENCY_SECONDS)
    assert leaf_weights(read, 1) == pytest.approx(CPU_SECONDS)
    assert leaf_weights(read, 2) == pytest.approx(LATENCY_SECONDS | {"preprocess": 0.9})
    assert f"{scene.folder}/{SHOWN_FOLDER}/app.py" in {frame.get("file") for frame in read["shared"]["frames"]}


def test_folded(scene, browser):
    read = through_speedscope(browser, export(scene, "folded", "latency.txt"))
    expected = {name.replace(";", "\\x3b"): seconds for name, seconds in LATENCY_SECONDS.items()}
    assert leaf_weights(read, 0, 1e-6) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "prefix"), [("trace.pftrace", "debug"), ("trace.json", "args")])
def test_perfetto(scene, perfetto, name, prefix):
    perfetto.load(export(scene, "perfetto", name))
    seconds = dict(perfetto.query("select name, sum(dur) / 1e9 from slice group by name"))
    assert seconds == pytest.approx(
        {
            "running": 1.2,
            "on the critical path": 1.0,
            "spinning": 0.4,
            "wait: sleep": 0.1,
            "wait": 0.3,
            "main": 1.3,
            "preprocess": 0.4,
            "forward": 0.6,
            "[pool thread]": 0.3,
            "dgemm": 0.6,
            "idle_loop": 0.4,
            "save": 0.1,
            "[wait: sleep]": 0.1,
            "[wait]": 0.3,
            **dict.fromkeys(ODD_NAMES, 0.04),
            "prepare": 0.4,
            "model": 0.3,
            MARKUP: 0.24,
            "aten::linear": 0.28,
            "aten::addmm": 0.2,
        }
    )
    parents = perfetto.query("select distinct s.name, p.name as parent from slice s join slice p on s.parent_id = p.id")
    assert {("aten::addmm", "aten::linear"), (MARKUP, "model"), ("preprocess", "main")} <= set(parents)
    assert trace_totals(perfetto, prefix) == pytest.approx((1.0, 1.6))
    parallelism = perfetto.query(
        "select (ts - trace_start()) / 1e9, value from counter c join counter_track t on c.track_id = t.id "
        "where t.name like 'parallelism%' order by ts"
    )
    assert parallelism == [(0, 1), (0.4, 2), (0.7, 0), (0.8, 1), (1, 0)]


@pytest.mark.parametrize("name", ["trace.pftrace", "trace.json"])
def test_perfetto_reads_the_same_from_many_windows(perflat, perfetto, monkeypatch, name):
    # Its waits are read as they begin, and the windows get margins of several periods, so their analysis is exact.
    random_pipeline(np.random.default_rng(1), items=40).write(perflat.folder / "perflat.data")
    tables = []
    for window_rows in ("1000000", "500"):
        monkeypatch.setenv("PERFLAT_WINDOW_ROWS", window_rows)
        perfetto.load(export(perflat, "perfetto", name))
        slices = "select s.ts, s.dur, s.depth, s.name, t.name as thread from slice s "
        slices += "join thread_track k on s.track_id = k.id join thread t using (utid)"
        tables.append(sorted(perfetto.query(slices)))
    assert tables[0] == tables[1] != []


def trace_totals(perfetto, prefix="debug"):
    sums = (f"sum(extract_arg(arg_set_id, '{prefix}.{metric}_seconds')) as {metric}" for metric in ("latency", "cpu"))
    return perfetto.query(f"select {', '.join(sums)} from slice")[0]


def test_perfetto_keeps_ranks_with_equal_process_ids_apart(scene, perfetto):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    path = export(scene, "perfetto", "both.pftrace", *BOTH_RANKS)
    trace = Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not in Perfetto's schema"
    perfetto.load(path)
    rows = perfetto.query(
        "select p.name, t.tid, s.dur / 1e9 from slice s join thread_track k on s.track_id = k.id "
        "join thread t using (utid) join process p using (upid) where s.name = 'prepare' order by 1"
    )
    assert [(name, seconds) for name, _, seconds in rows] == [("rank 0: python", 0.4), ("rank 1: python", 0.9)]
    assert rows[0][1] == 100


def test_parquet(scene):
    import duckdb

    rows = duckdb.read_parquet(str(export(scene, "parquet", "both.parquet", *BOTH_RANKS)))
    for column, expected in (("latency_seconds", LATENCY_SECONDS), ("cpu_seconds", CPU_SECONDS)):
        sums = rows.filter(f"rank = 0 and {column} > 0").aggregate(f"stack[-1], sum({column})")
        assert dict(sums.fetchall()) == pytest.approx(expected)
    keys = ["rank", "comm", "kind", "line", "symbol", "region", "op", "parallelism"]
    report = scene.json("report", *BOTH_RANKS, "--sort", ",".join(keys))["rows"]
    sums = rows.aggregate(f"{', '.join(keys)}, sum(latency_seconds)").fetchall()
    assert {row[:-1]: row[-1] for row in sums} == pytest.approx(
        {tuple(row[key] for key in keys): row["latency_seconds"] for row in report}
    )


def test_parquet_partitioned_by_rank(scene):
    import duckdb

    whole = duckdb.read_parquet(str(export(scene, "parquet", "whole.parquet", *BOTH_RANKS)))
    assert "other ranks" not in scene.run("export", "--format", "parquet", "-o", "job/", "slow.data").stderr
    assert "other ranks too (1 " in scene.run("export", "--format", "parquet", "-o", "job/", "perflat.data").stderr
    with contextlib.chdir(scene.folder):
        parts = duckdb.read_parquet("job/*/*.parquet", hive_partitioning=True).select(*whole.columns)
        assert sorted(parts.fetchall(), key=repr) == sorted(whole.fetchall(), key=repr)
        slowest = duckdb.sql(MANY_RANKS_QUERY).fetchall()[0]
    assert slowest == ("preprocess", 1, pytest.approx(0.25))
    assert re.sub(r"read_parquet\(.*?\)", "parquet.`job`", MANY_RANKS_QUERY) == SPARK_QUERY


@pytest.mark.parametrize("window_rows", ["1000000", "60"])
def test_a_real_recording_has_the_reports_totals_in_every_format(perflat, perfetto, monkeypatch, window_rows):
    import duckdb

    (folder := perflat.folder / ODD_FOLDER).mkdir()
    functions = [
        f"def {name}():\n    sum(range(5_000_000))\n    time.sleep(0.02)\n{name}()\n" for name in ODD_NAMES[:3]
    ]
    (folder / "app.py").write_text("import time\n" + "".join(functions))
    perflat.run("record", "--", sys.executable, folder / "app.py")
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", window_rows)
    report = json.loads(perflat.run("report", "--format=json", env={}).stdout)
    totals = pytest.approx((report["wall_seconds"], report["cpu_seconds"]), abs=2e-6)

    path = export(perflat, "pprof", "out.pb.gz")
    tops = [self_seconds(pprof_top(path, f"-sample_index={metric}")) for metric in ("latency", "cpu")]
    assert tuple(sum(top.values()) for top in tops) == totals
    assert {"<module>", *ODD_NAMES[:3]} <= set(pprof_top(path))
    document = json.loads(export(perflat, "speedscope", "out.json").read_text())
    assert tuple(sum(profile["weights"]) for profile in document["profiles"][:2]) == totals
    assert sum(document["profiles"][2]["weights"]) == pytest.approx(report["wall_seconds"], abs=2e-6)
    texts = [export(perflat, "folded", "out.txt", "--weight", weight).read_text() for weight in ("latency", "cpu")]
    assert tuple(sum(int(line.split()[-1]) for line in text.splitlines()) / 1e6 for text in texts) == totals
    perfetto.load(export(perflat, "perfetto", "out.pftrace"))
    assert trace_totals(perfetto) == totals
    rows = duckdb.read_parquet(str(export(perflat, "parquet", "out.parquet")))
    assert rows.aggregate("sum(latency_seconds), sum(cpu_seconds)").fetchall()[0] == totals
