"""The window that `perflat top` analyses, on a synthetic stream."""

import json

import numpy as np
from pytest import approx

from perflat.analysis.build import build_profile
from perflat.analysis.query.rows import tabulate
from perflat.analysis.query.thread_waits import thread_waits
from perflat.live import recent
from perflat.recording import chunks, tables
from perflat.recording.tables import Reason
from tests.synthetic import MAIN, Synthetic, ns

SECONDS = 30


def feed(rows, run):
    """Gives `rows` the run second by second, as the helper would write it, and yields after each."""
    recording, node_count = run.recording(), 0

    def add(tag, payload):
        rows.add(chunks.Chunk(tag, 0, payload, 0))

    for table in (tables.TEXT, tables.CODES):
        add(table.tag, recording.table(table).tobytes())
    for second in range(SECONDS):
        for table in (tables.TASKS, tables.SWITCHES, tables.SAMPLES):
            records = recording.table(table)
            records = records[(records["time_ns"] - ns(0)) // 10**9 == second]
            add(table.tag, records.tobytes())
        earlier, node_count = node_count, max(node_count, int(np.max(records["stack"])))
        add(tables.NODES.tag, recording.table(tables.NODES)[earlier:node_count].tobytes())
        add(chunks.META_TAG, json.dumps(run.meta | {"end_ns": ns(1000 * second + 1050)}).encode())
        yield


def test_only_the_window_is_kept_and_it_is_exact(monkeypatch):
    monkeypatch.setattr(recent, "_KEPT_NODES", 30)
    monkeypatch.setattr(recent, "_MOST_NODES", 40)
    run = Synthetic(1000 * SECONDS, period_ms=10)
    run.thread(101)
    run.blocked(101, 1, ["worker", "stuck:9"], Reason.LOCK)
    for second in range(SECONDS):
        start = 1000 * second
        run.thread(200 + second, start, start + 1)
        for tenth in range(10):  # Each has a stack that no other has.
            function = "new" if second == SECONDS - 1 else "old"
            run.run(MAIN, start + 100 * tenth, start + 100 * tenth + 100, ["main", f"{function}:{10 * second + tenth}"])

    rows = recent.RecentRows(window_seconds=4)
    counts = [rows.row_count for _ in feed(rows, run)]
    assert counts[-1] == counts[SECONDS // 2]
    profile = build_profile(rows.recording())
    assert profile.wall_seconds == approx(4)
    latency = tabulate(profile, ["function"], children=True).set_index("function")["latency_seconds"]
    assert latency.to_dict() == approx({"main": 4, "old": 3, "new": 1})
    (wait,) = thread_waits(profile, [101])
    assert wait.waiting_seconds == approx(4) and [frame.symbol for frame in wait.stack[:2]] == ["worker", "stuck"]
    assert len(profile.threads) <= 2 + 5
