"""Critical time in every table and export. Times are in milliseconds."""

import csv
import io
import json

import pytest
from pytest import approx

import perflat as package
from perflat.analysis.compare.ranks import RankTimes, compare_ranks
from perflat.analysis.query.operators import operator_table
from perflat.analysis.query.regions import region_table
from perflat.analysis.query.rows import Measure
from perflat.recording.tables import Reason
from tests.analysis.dependencies.scenes import Scene
from tests.analysis.overlapping import LIB, bystander, prefetched, starved
from tests.harness import USERS, Perflat
from tests.marked import by
from tests.synthetic import MAIN


@pytest.fixture(scope="module")
def perflat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("critical")
    bystander().write(folder / "perflat.data")
    bystander(train_ms=10).write(folder / "faster.data")
    return Perflat(folder, USERS[0])


def first_row(text, heading):
    return text.partition(heading)[2].splitlines()[1:3]


def test_the_default_report_leads_by_critical_time_where_it_differs(perflat):
    prefetched(train_waits_for=Reason.GPU).write(perflat.folder / "gpu.data")
    header, top = first_row(perflat.run("report", "gpu.data").stdout, "Top Python lines")
    assert header.split()[:4] == ["Critical", "s", "Latency", "s"]
    assert top.split()[:3] + top.split()[-2:] == ["99.0%", "0.198", "39.5%", "train", "app.py:3"]
    for flag, expected in (("--latency", "load"), ("--critical-path", "train")):
        assert expected in first_row(perflat.run("report", "gpu.data", flag).stdout, "Top Python lines")[1]


def test_serial_code_has_no_critical_column(perflat):
    run = Scene(100)
    run.work(MAIN, 0, 100, "main")
    run.write(perflat.folder / "serial.data")
    assert "Critical" not in perflat.run("report", "serial.data").stdout
    assert "Critical" in perflat.run("report", "serial.data", "--critical-path").stdout


def test_every_view_has_it(perflat):
    inclusive = by(perflat.json("report", "--children", "--sort=function")["rows"], "function")
    assert [inclusive[name]["critical_seconds"] for name in ("main", "train", "load")] == approx([0.3, 0.2, 0])
    assert inclusive["main"]["self_critical_seconds"] == approx(0.1)
    assert by(perflat.json("report", "--tree")["rows"], "symbol")["train"]["critical_seconds"] == approx(0.2)
    threads = perflat.json("report", "--threads", "--critical-path")["rows"]
    assert [(row["tid"], row["critical_seconds"]) for row in threads] == [(MAIN, approx(0.3)), (101, 0)]
    table = csv.DictReader(io.StringIO(perflat.run("report", "--format=csv").stdout))
    assert sum(float(row["critical_seconds"]) for row in table) == approx(0.3)
    for view in ("--tree", "--threads", "--hierarchy"):
        assert "Critical" in perflat.run("report", view).stdout


def test_perfs_rule_has_none(perflat):
    assert {row["critical_seconds"] for row in perflat.json("report", "--model=perf")["rows"]} == {None}
    text = perflat.run("report", "--model=perf").stdout
    assert "no critical time" in " ".join(text.split()) and "Critical" not in text
    assert "no critical time" in perflat.refusal("report", "--model=perf", "--critical-path")
    assert "no critical time" in perflat.refusal("export", "--model=perf", "--format=folded", "--weight=critical")
    difference = perflat.json("diff", "--model=perf", "perflat.data", "faster.data")
    assert {row["change_critical_seconds"] for row in (difference["total"], *difference["rows"])} == {None}


def test_a_diff_leads_by_what_held_the_run_up(perflat):
    rows = perflat.json("diff", "perflat.data", "faster.data", "--sort=pid")["rows"]
    assert [(row["pid"], row["critical_significant"]) for row in rows] == [(MAIN, True), (101, False)]
    assert [row["change_critical_seconds"] for row in rows] == approx([-0.1, 0])
    assert "Change are critical time" in perflat.run("diff", "perflat.data", "faster.data", "--sort=pid").stdout


def test_exports_and_the_api(perflat):
    folded = perflat.run("export", "--format=folded", "--weight=critical").stdout
    assert sorted(folded.splitlines()) == ["main;[wait: sleep] 100000", "main;train;burn 200000"]
    profiles = json.loads(perflat.run("export", "--format=speedscope").stdout)["profiles"]
    assert (profiles[2]["name"], sorted(profiles[2]["weights"])) == ("Critical time", approx([0.1, 0.2]))
    perflat.run("export", "--format=perfetto", "-o", "trace.json")
    events = json.loads((perflat.folder / "trace.json").read_text())["traceEvents"]
    assert sum(event.get("args", {}).get("critical_seconds", 0) for event in events) == approx(0.3)

    recorded = package.load(perflat.folder / "perflat.data")
    assert recorded.samples.groupby("pid")["critical_seconds"].sum().to_dict() == approx({MAIN: 0.3, 101: 0})
    assert [recorded.report("pid", critical_path=flag)["pid"][0] for flag in (False, True)] == [101, MAIN]
    assert "delays nothing" in recorded.findings[-1]


def critical_ms(rows, key):
    return dict(zip(rows[key], rows["critical_seconds"] * 1e3, strict=True))


def test_an_input_bound_epoch_keeps_its_time_and_its_steps_get_none():
    run = starved()
    run.region("epoch", 0, 200)
    for ready in range(20, 200, 20):
        run.region("step", ready, ready + 12)
        run.operator("addmm", ready, ready + 12)
        run.region("load", ready, ready + 20, tid=101)
        run.operator("resize", ready, ready + 10, tid=101)
    assert critical_ms(region_table(run.profile()), "region") == approx({"epoch": 200, "load": 180, "step": 0})
    assert critical_ms(region_table(run.profile(), "step"), "region") == approx({"step": 108})
    operators = critical_ms(operator_table(run.profile()), "op")
    assert (operators["addmm"], operators["resize"]) == approx((0, 90))


def test_a_loaders_regions_are_off_the_path_while_it_is_ahead(perflat):
    run = prefetched()
    for start in range(0, 200, 20):
        run.region("step", start, start + 20)
        run.region("load", start, start + 12, tid=101)
    assert critical_ms(region_table(run.profile()), "region") == approx({"step": 200, "load": 0})
    run.write(perflat.folder / "ahead.data")
    assert "Critical" in perflat.run("regions", "-i", "ahead.data").stdout


def test_a_loader_that_works_while_its_rank_waits_is_not_that_ranks_own_time():
    def rank(number, step_ms):
        run = Scene(200, rank=number)
        run.work(run.process(101), 0, 200, "load")
        run.work(MAIN, 0, step_ms, "main", "step")
        collective = f"{LIB}/site-packages/torch/distributed/distributed_c10d.py|all_reduce"
        run.wait(MAIN, step_ms, 199, "main", collective, reason=Reason.SOCKET)
        run.work(MAIN, 199, 200, "main")
        return run.profile()

    comparison = compare_ranks([RankTimes(rank(0, 100)), RankTimes(rank(1, 190))], Measure.CRITICAL)
    assert (comparison.straggler, comparison.lead_seconds) == (1, approx(0.09))
    assert [difference.function for difference in comparison.differences] == ["step (app.py)"]


def test_your_own_line_keeps_the_work_of_a_library_in_another_thread(perflat):
    run, library = Scene(100), f"{LIB}/site-packages/codec/api.py"
    run.work(run.thread(101, 0, 80), 0, 80, f"{LIB}/threading.py|Thread._bootstrap", f"{library}|decode")
    run.wait(MAIN, 0, 80, "main:7", f"{library}|result", waker=101)
    run.work(MAIN, 80, 100, "main:8")
    run.write(perflat.folder / "library.data")
    _, top = first_row(perflat.run("report", "library.data").stdout, "Your own lines")
    assert top.split()[:2] + top.split()[-2:] == ["80.0%", "0.080", "main", "app.py:7"]
