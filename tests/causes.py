"""How the named causes are held against what the profiled run itself measured."""

import re
from collections import Counter

from perflat.loading import load_profile
from perflat.recording.tables import Source
from tests.harness import USERS

# So that both users are tried.
USER_OF_BACKEND = {"perf": "ordinary", "timer": USERS[0]}
_IMPORT_TIME = re.compile(r"^import time: +(\d+) \| +\d+ \| +(\w+)", re.MULTILINE)


def assert_not_polled(perflat):
    source = load_profile(perflat.folder / "perflat.data").samples.source
    assert (source == Source.TIMER).sum() > (source == Source.POLLED).sum()


def seconds_by(perflat, key, *flags):
    return {row[key]: row["latency_seconds"] for row in perflat.json("report", "--sort", key, *flags)["rows"]}


def collecting_seconds(perflat):
    """Beneath `main` of gc_pauses.py, where its callback is installed."""
    rows = {row["node"]: row for row in perflat.json("report", "--tree")["rows"]}

    def callers(row):
        return [rows[row["parent"]]["symbol"], *callers(rows[row["parent"]])] if row["parent"] else []

    return sum(row["latency_seconds"] for row in rows.values() if row["symbol"] == "[gc]" and "main" in callers(row))


def import_errors(perflat, importtime_output):
    """By package, in points of all the time in imports."""
    truth = Counter()
    for microseconds, package in _IMPORT_TIME.findall(importtime_output):
        truth[package] += int(microseconds) / 1e6
    seconds = seconds_by(perflat, "import")
    del seconds["[no import]"]
    return {name: 100 * (seconds.get(name, 0) - truth[name]) / truth.total() for name in {*truth, *seconds}}


def layer_errors(perflat, truth):
    """By path, with all that a layer calls, in points of the model's time."""
    seconds = seconds_by(perflat, "layer", "--children")
    seconds[""] = max(value for name, value in seconds.items() if name.startswith("("))
    return {path: 100 * (seconds.get(path, 0) - expected) / truth[""] for path, expected in truth.items()}
