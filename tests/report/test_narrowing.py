"""A narrowed report has its own header, warnings, findings and threads."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from pytest import approx

from perflat.analysis.query.filters import during
from perflat.analysis.query.regions import narrow_to_region
from perflat.cli import export, report
from perflat.recording import tables
from perflat.recording.tables import Reason, Switch
from tests.analysis.requests.scenario import Scenario
from tests.marked import Marked
from tests.scene import add_region
from tests.synthetic import MAIN, ns

CALM = [["--time", "0,400ms"], ["--region", "calm"], ["--request", "calm"], ["--request-id", "1"]]
ROUGH = [["--time", "400ms,"], ["--region", "rough"], ["--request", "rough"], ["--request-id", "2"]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """400 calm ms. Then 600 in which the main thread lacks a CPU for 200, and another waits for the GIL."""
    run = Scenario(1000, usable_cpus=2)
    run.run(MAIN, 0, 300, ["calm"])
    run.blocked(MAIN, 301, ["calm", "nap"])
    run.run(MAIN, 400, 600, ["rough"], then=Switch.OUT_PREEMPTED)
    run.run(MAIN, 800, 1000, ["rough"])
    run.run(run.thread(101, start=400), 400, 400.001, cpu=1)
    run.blocked(101, 401, ["other"], Reason.GIL)
    for time, length_ms in ((100.6, 0.1), (500.6, 0.3)):
        run.add(tables.DISPLACEMENTS, time_ns=ns(time), tid=MAIN, duration_ns=round(length_ms * 1e6))
    for name, start, end in (("calm", 0, 400), ("rough", 400, 1000)):
        add_region(run, name, start, end)
        run.begin(start, name).end(end)
    return run.write(tmp_path_factory.mktemp("narrowing") / "perflat.data")


def document(path, *flags):
    result = CliRunner().invoke(report.command, [str(path), "--format=json", *flags], catch_exceptions=False)
    return json.loads(result.stdout)


def header(path, *flags):
    found = document(path, *flags)
    return [found[key] for key in ("wall_seconds", "cpu_seconds", "overhead_seconds", "samples")]


@pytest.mark.parametrize(("calm", "rough"), list(zip(CALM, ROUGH, strict=True)))
def test_the_header_is_the_parts_own(path, calm, rough):
    assert header(path, *calm) == approx([0.4, 0.2999, 0.0001, 300], abs=2e-6)
    assert header(path, *rough) == approx([0.6, 0.3997, 0.0003, 400], abs=2e-6)


@pytest.mark.parametrize(("calm", "rough"), list(zip(CALM, ROUGH, strict=True)))
def test_warnings_and_findings_are_the_parts_own(path, calm, rough):
    quiet, starved = document(path, *calm), document(path, *rough)
    assert quiet["warnings"] == []
    assert not any("lacked" in text or "GIL" in text for text in quiet["findings"])
    assert "cost 33% of the wall clock" in starved["warnings"][0]
    assert any("cost 33%" in text for text in starved["findings"])


@pytest.mark.parametrize(("calm", "rough"), list(zip(CALM, ROUGH, strict=True)))
def test_threads_are_the_parts_own(path, calm, rough):
    def main_thread(flags):
        (row,) = (row for row in document(path, "--threads", *flags)["rows"] if row["tid"] == MAIN)
        return [row[f"{state}_seconds"] for state in ("latency", "running", "waiting", "runnable")]

    assert main_thread(calm) == approx([0.4, 0.3, 0.1, 0], abs=2e-6)
    assert main_thread(rough) == approx([0.6, 0.4, 0, 0.2], abs=2e-6)
    assert len(document(path, "--threads", *calm)["rows"]) == 1


def test_the_time_between_ranges_is_left_out(path):
    flags = ["--time", "0,100ms 900ms,"]
    assert header(path, *flags) == approx([0.2, 0.2, 0, 200])
    assert [row["gil_seconds"] for row in document(path, "--threads", *flags)["rows"]] == approx([0, 0.1])


@pytest.mark.parametrize("view", ["--threads", "--sort=line"])
def test_text_has_the_digits_for_a_millisecond(path, view):
    text = CliRunner().invoke(report.command, [str(path), view, "--time=5ms,6ms"]).stdout
    assert "Wall 1.00 ms" in text and "0.00100" in text


def test_a_filter_leaves_the_warnings_as_they_were(path):
    assert document(path, "--kind", "wait")["warnings"] == document(path)["warnings"] != []


def test_an_export_warns_of_its_own_range(path, tmp_path):
    def warned(ranges):
        flags = [str(path), "--format=folded", f"--output={tmp_path / ranges}", f"--time={ranges}"]
        return CliRunner().invoke(export.command, flags, catch_exceptions=False).stderr

    assert "lacked" in warned("0.4,") and "lacked" not in warned("0,0.4")


@pytest.fixture(scope="module")
def short_phases():
    """Phases shorter than the period, whose latency the model moves between moments."""
    run, forward = Marked(60), ["forward", "libgomp.so!gemm"]
    run.thread(101)
    run.run(MAIN, 0, 60)
    run.run(101, 0, 60, cpu=1)
    draws = np.random.default_rng(1).random((60, 2)) < 0.5
    for time, (in_python, spins) in enumerate(draws):
        run.sample(MAIN, time + 0.5, ["prepare"] if in_python else forward)
        run.sample(101, time + 0.25, ["libgomp.so!wait*" if spins else "libgomp.so!gemm"], cpu=1)
        run.sample(MAIN, time + 0.25, ["forward"], tables.Source.CALLER, subject=101)
    run.region("all", 0, 60)
    return run.profile()


def test_every_millisecond_adds_up_to_a_millisecond(short_phases):
    region = narrow_to_region(short_phases, "all")
    for start in range(59):
        for profile in (short_phases, region):
            part = during(profile, f"{start + 0.3}ms,{start + 1.3}ms")
            assert (part.wall_seconds, part.charges.latency_seconds.sum()) == approx((0.001, 0.001))


def test_a_region_keeps_its_pools_wait_for_a_cpu():
    run, forward = Marked(200), ["forward", "libblas.so!gemm"]
    run.run(MAIN, 0, 200, forward)
    run.run(run.thread(101), 0, 40, forward[1:], 1, caller=forward[:1], then=Switch.OUT_PREEMPTED)
    run.region("first", 0, 100)
    timeline = narrow_to_region(run.profile(), "first").timeline
    assert np.bincount(timeline.thread, timeline.end_ns - timeline.start_ns) / 1e6 == approx([100, 100])
