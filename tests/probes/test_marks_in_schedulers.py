"""Regions and requests under gevent, eventlet and trio."""

import json
import sys

import pytest
from pytest import approx

from tests.harness import WORKLOADS
from tests.marked import by

NAP_SECONDS = 0.05


def seconds_in(rows, function):
    return sum(row["seconds"] for row in rows if function in row["stack"])


@pytest.mark.heavy
@pytest.mark.parametrize("library", ["gevent", "eventlet", "trio"])
def test_marks_follow_their_own_task(perflat, library):
    result = perflat.run("record", "--", sys.executable, WORKLOADS / "scheduler_marks.py", library)
    assert "Traceback" not in result.stderr, result.stderr
    stopwatch = json.loads(result.stdout)

    regions = by(perflat.json("regions")["rows"], "region")
    assert regions["query"]["calls"] == len(stopwatch)
    assert regions["query"]["min_seconds"] > 0.9 * NAP_SECONDS
    assert regions["query"]["total_seconds"] == approx(sum(stopwatch), rel=0.05)
    assert regions["before the hub"]["calls"] == 1
    assert library == "trio" or regions["before the hub"]["total_seconds"] < sum(stopwatch)
    inside = {row["symbol"] for row in perflat.json("report", "--region", "parent", "--children")["rows"]}
    assert "far_side" in inside
    assert regions["parent"]["cpu_seconds"] < 1.5 * NAP_SECONDS

    report = perflat.json("requests")
    assert not any("lost track" in warning for warning in report["warnings"])
    for name, request in by(report["names"], "name").items():
        assert seconds_in(request["stacks"], "stranger") < NAP_SECONDS / 2, name
        assert (seconds_in(request["stacks"], "far_side") > NAP_SECONDS / 2) == (name != "forgets"), name
