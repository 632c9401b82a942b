"""Collections, layers and imports, as the helper reads them from each interpreter."""

import pytest

from tests.causes import USER_OF_BACKEND, assert_not_polled, collecting_seconds, import_errors, seconds_by
from tests.harness import WORKLOADS, Perflat, heavy
from tests.native.cpython.interpreters import EVERY_BUILD

CASES = WORKLOADS / "cause_cases.py"


@pytest.mark.parametrize("python", EVERY_BUILD, indirect=True)
def test_a_collection_belongs_to_the_thread_that_runs_it(perflat, python):
    perflat.run("record", "--", python, "-B", CASES, "slow_finalizer")
    rows = perflat.json("report", "--sort", "function,symbol")["rows"]
    collecting = {row["function"]: row["cpu_seconds"] for row in rows if row["symbol"] == "[gc]"}
    assert collecting["slow_finalizer"] > 0.15
    assert collecting.get("burn", 0) < 0.03


@pytest.mark.exclusive
@pytest.mark.heavy
@pytest.mark.parametrize("backend", ["perf", "timer", "poll"])
def test_collections_match_their_callbacks(perflat, interpreter_named, backend):
    python = interpreter_named("debian")
    truth = perflat.record_timed(python, "-B", WORKLOADS / "gc_pauses.py", flags=["--backend", backend])
    assert collecting_seconds(perflat) == pytest.approx(truth["gc"], rel=0.05)


@pytest.mark.parametrize("backend", ["perf", *heavy(["timer"])])
def test_layers_have_their_paths(tmp_path, python, backend):
    perflat = Perflat(tmp_path, USER_OF_BACKEND[backend])
    perflat.run("record", "--backend", backend, "--", python, "-B", CASES, "layers")
    assert_not_polled(perflat)
    leaves = {"tail.0", "tail.1.out", "(Leaf)", "encoder"}
    holders = {"(Model)", "tail", "tail.1", "[no layer]"}
    assert set(seconds_by(perflat, "block", "--children")) == {"blocks.*", "blocks.*.mlp", *leaves, *holders}
    assert {"blocks.0.mlp", "blocks.1.mlp", *leaves} <= set(seconds_by(perflat, "layer"))


def test_an_import_belongs_to_the_innermost_package(perflat, python):
    (perflat.folder / "outer").mkdir()
    (perflat.folder / "outer/__init__.py").write_text("from . import part\n")
    (perflat.folder / "outer/part.py").write_text("import time, inner\ntime.sleep(0.1)\n")
    (perflat.folder / "inner.py").write_text("import time\ntime.sleep(0.3)\n")
    result = perflat.run("record", "--", python, "-B", "-X", "importtime", "-c", "import outer")
    errors = import_errors(perflat, result.stderr)
    assert max(abs(errors["outer"]), abs(errors["inner"])) < 5, errors
    assert seconds_by(perflat, "package")["outer"] >= 0.09
