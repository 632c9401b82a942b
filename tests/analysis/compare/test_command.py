import csv
import io
import sys

import pytest

from perflat.analysis.query.keys import SORT_KEYS
from perflat.cli import diff
from perflat.errors import PerflatError
from perflat.report import page
from tests.analysis.requests.scenario import Scenario
from tests.harness import WORKLOADS
from tests.scene import add_region
from tests.synthetic import MAIN, Synthetic


def write(path, parse_ms, nap_ms=50, name="parse", **meta):
    synthetic = Synthetic(parse_ms + 200 + nap_ms, **meta)
    synthetic.run(MAIN, 0, parse_ms, ["main", name])
    synthetic.run(MAIN, parse_ms, parse_ms + 200, ["main", "infer", "libblas.so!gemm"])
    synthetic.blocked(MAIN, parse_ms + 201, ["main", "nap"])
    path.parent.mkdir(exist_ok=True)
    return synthetic.write(path)


@pytest.fixture
def pair(perflat):
    return write(perflat.folder / "a.data", 100), write(perflat.folder / "b.data", 120, nap_ms=65)


def test_json_gives_the_change_in_latency_and_in_cpu(perflat, pair):
    result = perflat.json("diff", *pair)
    fields = ("before_seconds", "after_seconds", "change_cpu_seconds")
    seconds = {row["function"]: [row[name] for name in fields] for row in result["rows"]}
    assert seconds == {
        "parse": pytest.approx([0.1, 0.12, 0.02]),
        "nap": pytest.approx([0.05, 0.065, 0]),
        "infer": pytest.approx([0.2, 0.2, 0]),
    }
    marks = [(row["function"], row["significant"], row["cpu_significant"]) for row in result["rows"]]
    assert marks == [("parse", True, True), ("nap", True, False), ("infer", False, False)]
    assert (result["noise"], result["total"]["change_seconds"]) == ("sampling", pytest.approx(0.035))
    assert "sampling noise alone" in result["warnings"][0]


def test_a_gate_does_not_pass_on_an_empty_recording(perflat, pair):
    empty = Synthetic(0).write(perflat.folder / "empty.data")
    assert "no time to compare" in perflat.refusal("diff", pair[0], empty, "--fail-above", "5")


def in_process(capsys, *arguments):
    diff.command.main([*map(str, arguments), "--format=csv"], standalone_mode=False)
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


@pytest.mark.parametrize("key", SORT_KEYS)
def test_the_rows_of_any_key_add_up_to_the_change(capsys, pair, key):
    rows = in_process(capsys, *pair, "--sort", key)
    assert key in rows[0]
    assert sum(float(row["change_seconds"]) for row in rows) == pytest.approx(0.035)


def test_children_include_their_callees(capsys, pair):
    top = in_process(capsys, *pair, "--children", "--sort=function")[0]
    assert (top["function"], float(top["change_seconds"])) == ("main", pytest.approx(0.035))


def test_the_rows_and_the_page_are_the_same_in_windows(capsys, pair, monkeypatch, tmp_path):
    found = []
    for window_rows in ("1000000", "100"):
        monkeypatch.setenv("PERFLAT_WINDOW_ROWS", window_rows)
        monkeypatch.setattr(page, "render_within_limit", lambda data: found.append(data(1)) or b"")
        diff.command.main([*map(str, pair), f"--html={tmp_path}/diff.html"], standalone_mode=False)
    assert capsys.readouterr().out.count("350 ms -> 385 ms") == 2
    whole, windowed = (
        (
            {row["labels"][0]: (row["latency"]["before"], row["latency"]["after"]) for row in data["rows"]},
            [sorted(data[side]["latency"]) for side in ("before_ns", "after_ns")],
        )
        for data in found
    )
    assert whole == windowed


def test_a_regions_calls_are_counted_across_windows(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFLAT_WINDOW_ROWS", "100")
    for step_ms in (40, 70):
        run = Scenario(400)
        run.run(MAIN, 0, 400, ["main"])
        for start in range(0, 300 - step_ms, step_ms):
            add_region(run, "step", start, start + step_ms)
        run.write(tmp_path / f"{step_ms}.data")
    (row,) = in_process(capsys, tmp_path / "40.data", tmp_path / "70.data", "--region=step", "--warmup=2")
    assert [float(row[side]) for side in ("before_seconds", "after_seconds")] == pytest.approx([0.04, 0.07])


def test_a_recording_of_several_runs_is_compared_per_run(capsys, tmp_path):
    paths = write(tmp_path / "a", 100, runs=10), write(tmp_path / "b", 100, runs=5)
    top = in_process(capsys, *paths)[0]
    assert [float(top[side]) for side in ("before_seconds", "after_seconds")] == pytest.approx([0.02, 0.04])


def test_a_side_may_be_a_folder_a_pattern_or_a_list(capsys, tmp_path):
    old = [write(tmp_path / "old" / f"{ms}.data", ms) for ms in (60, 100, 140)]
    new = [write(tmp_path / "new" / f"{ms}.data", ms) for ms in (80, 160)]
    for sides in ([tmp_path / "old", tmp_path / "new/*.data"], [*old, old[0], "vs", *new]):
        top = in_process(capsys, *sides)[0]
        assert (float(top["change_seconds"]), top["significant"]) == (pytest.approx(0.02), "False")


def test_the_gate_fails_on_significant_growth_beyond_its_limit_only(perflat, pair, capsys):
    assert "changed by +10.0%, above the limit of 9%" in perflat.refusal("diff", *pair, "--fail-above=9")
    noisy = [write(perflat.folder / f"{ms}.data", ms) for ms in (60, 140)]
    for arguments, verdict in [
        ([*pair, "--fail-above=11"], "within the limit"),
        ([*pair[::-1], "--fail-above=0"], "-9.1%"),
        ([*noisy, "vs", pair[1], "--fail-above=1"], "but within the noise"),
    ]:
        diff.command.main(list(map(str, arguments)), standalone_mode=False)
        assert verdict in capsys.readouterr().err


def test_text_marks_what_stands_out_and_keeps_names_as_text(perflat):
    paths = [write(perflat.folder / f"{ms}", ms, name="[b]\x1bразбор", host=f"h{ms}") for ms in (100, 120)]
    text = " ".join(perflat.run("diff", *paths, "--html=diff.html").stdout.split())
    assert "Latency: 350 ms -> 370 ms: +20.0 ms (+5.7%)" in text
    assert "100 ms 120 ms +20.0 ms*" in text
    assert r"[b]\x1bразбор" in text
    assert "different hosts (h100, h120)" in text
    assert "<html" in (perflat.folder / "diff.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.data"], "needs two sides"),
        (["a.data", "b.data", "a.data"], "vs"),
        (["a.data", "gone.data"], "gone.data does not exist"),
        (["a.data", "/proc/self/fdinfo"], "holds no recording"),
        (["a.data", __file__], "not a perflat recording"),
        (["a.data", "b.data", "--sort=colour"], "no sort key"),
        (["a.data", "b.data", "--region=step"], "a.data: There is no region"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(capsys, monkeypatch, pair, arguments, cause):
    monkeypatch.chdir(pair[0].parent)
    with pytest.raises(PerflatError, match=cause):
        in_process(capsys, *arguments)


def record_planted(perflat, name, parse_seconds, calls):
    """The workload moves in its file and its folder, as code does between two versions."""
    script = perflat.folder / name / "app.py"
    script.parent.mkdir()
    script.write_text("\n" * calls + (WORKLOADS / "planted.py").read_text())
    command = [sys.executable, script, parse_seconds, calls]
    return perflat.record_timed(*command, flags=["-o", f"{name}.data"], env={"PYTHONPATH": str(WORKLOADS)})


@pytest.mark.heavy
@pytest.mark.exclusive
def test_a_live_slowdown_of_20_percent_is_the_top_row_and_significant(perflat):
    before, after = (record_planted(perflat, *side, calls=1) for side in (("old", 1.0), ("new", 1.2)))
    top = perflat.json("diff", "old.data", "new.data", "--sort=function", "--region=step")["rows"][0]
    assert (top["function"], top["significant"]) == ("parse", True)
    assert top["change_seconds"] == pytest.approx(after["parse"] - before["parse"], abs=0.12)


def test_a_region_is_compared_per_call(perflat):
    before, after = (record_planted(perflat, name, 0.1, calls) for name, calls in (("old", 2), ("new", 4)))
    result = perflat.json("diff", "old.data", "new.data", "--sort=region", "--region=step")
    (row,) = result["rows"]
    assert (result["unit"], row["region"]) == ("call of step", "step")
    assert row["before_seconds"] == pytest.approx(sum(before.values()) / 2, rel=0.3)
    assert row["after_seconds"] == pytest.approx(sum(after.values()) / 4, rel=0.3)
