"""A flag that several commands have means the same in each."""

import pytest
from pytest import approx

from tests.marked import Marked
from tests.synthetic import MAIN

MATMUL = ["main", "forward", "libblas.so!dgemm"]


@pytest.fixture
def pool(perflat, tmp_path):
    """A matmul of 100 ms, beside a worker in a busy loop that only the user knows to be spin."""
    run = Marked(100)
    run.run(MAIN, 0, 100, MATMUL)
    run.run(run.thread(101), 0, 100, ["libblas.so!await_job"], cpu=1, caller=MATMUL[:2])
    run.region("forward", 0, 100)
    run.operator("matmul", 0, 100)
    run.write(tmp_path / "perflat.data")

    def rows(*arguments):
        return perflat.json(*arguments)["rows"]

    return rows


@pytest.mark.parametrize("command", [["report", "--sort", "region"], ["regions"], ["ops"]])
def test_a_spin_rule_takes_a_core_away(pool, command):
    assert pool(*command)[0]["cores"] == approx(2)
    assert pool(*command, "--spin", "await_*")[0]["cores"] == approx(1)


@pytest.mark.parametrize("command", [["report"], ["diff", "perflat.data", "perflat.data"]])
def test_perfs_model_gives_spin_its_share(pool, command):
    def spin_latency(*flags):
        (row,) = (
            row
            for row in pool(*command, "--sort", "symbol", "--spin", "await_*", *flags)
            if "await_job" in row["symbol"]
        )
        return row.get("latency_seconds", row.get("after_seconds"))

    assert (spin_latency(), spin_latency("--model", "perf")) == approx((0, 0.05))


@pytest.mark.parametrize("command", ["report", "requests"])
@pytest.mark.parametrize("flag", ["--tail=10", "--request-id=0"])
def test_the_same_values_are_refused(perflat, command, flag):
    assert flag.split("=")[0] in perflat.refusal(command, flag)
