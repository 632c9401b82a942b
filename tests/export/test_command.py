"""`perflat export` and the writers' edge cases. No outside reader is needed here."""

import json
import os
import sys

import pytest

from perflat.errors import PerflatError
from perflat.export import folded, parquet, perfetto, pprof, speedscope
from perflat.files.kinds import EXPORT
from perflat.files.writing import OutputFile
from tests.analysis.requests.scenario import Scenario
from tests.export.writing import job_of, trace_slices, written
from tests.scene import add_region, make_scene
from tests.synthetic import MAIN, Synthetic


def test_folded_stacks_of_two_ranks_go_to_standard_output(scene):
    lines = scene.run("export", "--format", "folded", "slow.data", "perflat.data").stdout.splitlines()
    assert {"rank 1;main;preprocess 900000", "rank 0;main;preprocess 400000"} <= set(lines)
    assert {"rank 0;main;前処理 40000", "rank 0;main;a\\x3bb $& ${c} 40000"} <= set(lines)


def test_a_time_range_and_the_cpu_weight(scene):
    text = scene.run("export", "--format", "folded", "--weight", "cpu", "--time", "0.3,0.45").stdout
    assert sorted(text.splitlines()) == [
        "idle_loop 100000",
        "main;forward;[pool thread];dgemm 50000",
        "main;forward;dgemm 50000",
        "main;preprocess 100000",
    ]


def test_bad_requests_are_refused_and_lose_nothing(scene):
    (scene.folder / "kept.txt").write_text("main;earlier 1\n")
    before = {path: path.read_bytes() for path in scene.folder.iterdir() if path.is_file()}
    assert "--weight is for folded" in scene.refusal("export", "--format", "pprof", "--weight", "cpu")
    assert "is a recording" in scene.refusal("export", "--format", "pprof", "-o", "perflat.data", "slow.data")
    assert "gone.data does not exist" in scene.refusal("export", "--format", "pprof", "-o", "kept.txt", "gone.data")
    assert {path: path.read_bytes() for path in scene.folder.iterdir() if path.is_file()} == before


@pytest.mark.parametrize(
    ("name", "cause"), [("no/such/folder", "No such file"), (".", "directory"), ("/dev/full", "space")]
)
def test_an_output_that_cannot_be_written_names_the_cause(tmp_path, name, cause):
    with (
        pytest.raises(PerflatError, match=f"Cannot write .*{cause}"),
        OutputFile(str(tmp_path / name), EXPORT).open() as file,
    ):
        file.write(b"data")
    assert os.listdir(tmp_path) == []


def test_without_pyarrow_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "perflat.export.parquet")
    with pytest.raises(PerflatError, match="pip install pyarrow"):
        __import__("perflat.export.parquet")


@pytest.mark.parametrize("model", ["wall", "perf"])
@pytest.mark.parametrize("wall_ms", [0, 10])
def test_a_recording_without_samples_exports(model, wall_ms):
    profile = Synthetic(wall_ms).profile(model=model)
    files = {
        writer: written(writer, job_of([profile]), *["latency"] * (writer is folded))
        for writer in (folded, speedscope, pprof, parquet)
    }
    seconds = profile.charges.latency_seconds.sum()
    assert sum(json.loads(files[speedscope])["profiles"][0]["weights"]) == seconds
    assert len(files[folded].splitlines()) == (seconds > 1e-6)
    assert trace_slices([profile])[1] == []


def test_weights_below_a_microsecond_still_add_up():
    run = Synthetic(1, period_ms=0.0004)
    for step in range(2500):
        run.run(MAIN, step * 0.0004, (step + 1) * 0.0004, [f"f{step}"])
    text = written(folded, job_of([run.profile()]), "latency")
    assert sum(int(line.split()[-1]) for line in text.splitlines()) == 1000


def test_regions_that_overlap_spill_onto_another_track():
    run = Scenario(100)
    add_region(run, "first task", 10, 50)
    add_region(run, "second task", 30, 70)
    add_region(run, "later", 80, 90)
    slices, _ = trace_slices([run.profile()])
    assert slices["python 100: regions"] == [("first task", 10, 50), ("later", 80, 90)]
    assert slices["python 100: regions 2"] == [("second task", 30, 70)]


def test_a_trace_too_large_keeps_its_longest_frames_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "MAX_STACK_SLICES", 11)
    slices, (omission,) = trace_slices([make_scene(tmp_path).profile()])
    assert "100.000 ms or less" in omission
    assert slices["python 100: stack"] == [
        ("dgemm", 400, 700), ("forward", 400, 700), ("main", 0, 1000), ("preprocess", 0, 400),
    ]  # fmt: skip


def test_a_trace_too_large_for_a_browser_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "MANY_SLICES", 10)
    slices, (warning,) = trace_slices([make_scene(tmp_path).profile()])
    assert f"has {sum(map(len, slices.values()))} slices" in warning


def test_ranks_on_one_host_share_a_clock_and_other_hosts_start_at_zero():
    runs = [Synthetic(100, host=host) for host in "aab"]
    for number, run in enumerate(runs):
        run.meta["start_ns"] += number * 10_000_000
        run.run(MAIN, 30, 100, [f"step{number}"])
    slices, _ = trace_slices(*([run.profile()] for run in runs))
    ends = {name: end for rows in slices.values() for name, _, end, *_ in rows if name.startswith("step")}
    assert ends == {"step0": 100, "step1": 100, "step2": 80}
