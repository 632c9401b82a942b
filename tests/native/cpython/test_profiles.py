"""Whole recordings of each interpreter, through the installed command."""

import sys

import pytest

from tests.accuracy import errors_in_points, inclusive_seconds
from tests.harness import WORKLOADS, Perflat, heavy
from tests.native.cpython.interpreters import VERSIONS

CASES = WORKLOADS / "python_cases.py"


def inclusive_rows(perflat, key="function"):
    return perflat.json("report", "--children", "--sort", key)["rows"]


def assert_within_3_points(rows, truth):
    errors = errors_in_points(rows, truth)
    assert max(map(abs, errors.values())) <= 3, errors


@pytest.mark.exclusive
@pytest.mark.parametrize("python", heavy([*VERSIONS, "debian", "shared-3.12"]), indirect=True)
def test_a_forked_pool_matches_its_stopwatch(tmp_path, python):
    perflat = Perflat(tmp_path, "ordinary")
    truth = perflat.record_timed(python, "-B", WORKLOADS / "pools.py", "fork")
    assert_within_3_points(inclusive_rows(perflat), truth)


@pytest.mark.exclusive
@pytest.mark.parametrize("python", ["own", *heavy(["3.9", "3.15"])], indirect=True)
def test_a_wait_belongs_to_the_coroutine_that_awaits(perflat, python):
    truth = perflat.record_timed(python, "-B", CASES, "awaits")
    rows = inclusive_rows(perflat)
    assert_within_3_points(rows, truth)
    assert "bystander" not in {name for name, seconds in inclusive_seconds(rows).items() if seconds > 0.1}


@pytest.mark.exclusive
@pytest.mark.parametrize("python", heavy(["3.14", "3.14t"]), indirect=True)
def test_two_threads_use_as_many_cores_as_the_build_allows(perflat, python):
    truth = perflat.record_timed(python, "-B", CASES, "two_threads")
    (row,) = (row for row in inclusive_rows(perflat) if row["function"] == "burn")
    assert row["cpu_seconds"] / row["latency_seconds"] == pytest.approx(truth["cpu"] / truth["wall"], abs=0.2)


def test_names_and_paths_reach_the_report(perflat):
    perflat.run("record", "--", sys.executable, CASES, "names")
    assert {"привет", "你好", "𠀀"} <= set(inclusive_seconds(inclusive_rows(perflat)))
    assert "ж 𠀀;\\xff.py:4" in {row["line"] for row in inclusive_rows(perflat, "line")}


@pytest.mark.parametrize("backend", ["perf", "poll"])
def test_quick_calls_keep_their_callers(perflat, backend):
    perflat.run("record", "--backend", backend, "-F", 1999, "--", sys.executable, CASES, "alternation")
    perflat.run("export", "--format", "folded", "-o", "stacks")
    stacks = [line.rpartition(" ") for line in (perflat.folder / "stacks").read_text().splitlines()]

    def weight(*calls):
        return sum(int(amount) for stack, _, amount in stacks if any(call in f"{stack};" for call in calls))

    assert weight(";a;y;", ";b;x;") < 0.005 * weight(";alternation;")
    assert weight(";a;x;", ";b;y;") > 0.5 * weight(";alternation;")


@pytest.mark.parametrize("python", ["own", *heavy(["3.9", "3.15"])], indirect=True)
def test_deep_recursion_has_a_marked_cut(perflat, python):
    truth = perflat.record_timed(python, "-B", CASES, "recursion")
    report = perflat.json("report", "--children", "--sort", "symbol")
    seconds = {row["symbol"]: row["latency_seconds"] for row in report["rows"]}
    assert seconds["[stack cut: too deep]"] > 0.7 * truth["descend"]
    assert seconds["descend"] >= 0.7 * truth["descend"]
    assert max(seconds.values()) <= report["wall_seconds"] * (1 + 1e-9)


@pytest.mark.parametrize("python", heavy(["3.13t"]), indirect=True)
def test_an_unknown_build_gives_native_frames_and_a_warning(perflat, python):
    perflat.run("record", "--", python, "-B", CASES, "names")
    report = perflat.json("report", "--children", "--sort", "symbol")
    symbols = {row["symbol"] for row in report["rows"]}
    assert "Python 3.13 is unknown" in " ".join(report["warnings"])
    assert "Py_RunMain" in symbols
    assert "burn" not in symbols
