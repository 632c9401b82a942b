"""A route is not called healthy while its loop is blocked."""

import json
import sys

import pytest

from tests.harness import WORKLOADS
from tests.marked import by

pytestmark = pytest.mark.heavy
TICK_SECONDS = 0.01  # The longest that Linux has.


def record(perflat, family):
    result = perflat.run("record", "--", sys.executable, WORKLOADS / "blocked_server.py", family)
    return json.loads(result.stdout), perflat.json("requests")


def test_the_wait_before_the_handler_is_queued_behind_what_blocked_the_loop(perflat):
    bounds, report = record(perflat, "tcp")

    rows = [row for row in report["rows"] if row["name"] == "GET /health"]
    for row, (least, _) in zip(rows, bounds, strict=True):
        assert row["parts"]["queued"] > least - TICK_SECONDS
    assert sum(row["parts"]["queued"] for row in rows) < sum(most + TICK_SECONDS for _, most in bounds)
    instead = by(report["names"], "name")["GET /health"]["instead"][0]
    assert "audit_log" in instead["stack"]
    assert (instead["waited_for"], instead["ran_for"]) == ("event loop", "GET /predict")
    assert report["blocked_loops"][0]["unknown_arrivals"] == 0
    assert not any("Clients waited" in warning for warning in report["warnings"])


def test_where_arrivals_are_unknown_it_says_what_blocked_the_loop(perflat):
    bounds, report = record(perflat, "unix")

    (loop,) = report["blocked_loops"]
    assert loop["unknown_arrivals"] == loop["requests"] == 8
    assert loop["rows"][0]["function"] == "audit_log"
    assert loop["rows"][0]["seconds"] > 0.9 * sum(least for least, _ in bounds)
    assert any("Clients waited longer" in warning and "audit_log" in warning for warning in report["warnings"])
    assert "Blocked by" in perflat.run("requests").stdout
