"""Whatever the events, latency adds up to the wall time and CPU time to the time on a CPU."""

from itertools import pairwise

import numpy as np
import pytest

from perflat.analysis.advice.findings import findings
from perflat.analysis.query.call_tree import call_tree
from perflat.analysis.query.rows import tabulate
from perflat.analysis.query.thread_times import STATE_COLUMNS, thread_rows
from perflat.recording import tables
from perflat.recording.tables import Reason, Source, Switch
from tests.synthetic import MAIN, Synthetic, ns

WALL_MS = 60
PYTHON_STACKS = [
    ["a"],
    ["a", "b", "libx.so!work"],
    ["a", "b", "libx.so!barrier*"],
    ["c", "[kernel]!copy"],
    [],
]
POOL_STACKS = [["libx.so!work"], ["libx.so!idle*"], ["liby.so!other"]]


def random_program(rng):
    """Threads that take turns on a few CPUs. Also returns their time on them."""
    run = Synthetic(WALL_MS, kernel_samples=bool(rng.integers(2)))
    tids = [MAIN, *(run.thread(MAIN + n, pid=MAIN + n * (n % 3 == 0)) for n in range(1, rng.integers(1, 7)))]
    cpus, on_cpu_ns = int(rng.integers(1, 4)), 0
    edges = np.sort(np.round(rng.uniform(0, WALL_MS, rng.integers(2, 40)), 3))
    for start, end in pairwise(edges):
        working = rng.permutation(tids)[: rng.integers(cpus + 1)].tolist()
        for cpu, tid in enumerate(working):
            choices = POOL_STACKS if tid % 2 else PYTHON_STACKS
            stack = choices[rng.integers(len(choices))] if rng.random() < 0.8 else None
            caller = ["a", "b"] if tid % 2 else None
            run.run(tid, start, end, stack, cpu, caller, then=Switch(rng.integers(1, 3)))
            on_cpu_ns += ns(end) - ns(start)
        for tid in set(tids) - set(working):
            if rng.random() < 0.5:
                stack, reason = ["a", "d", "libx.so!wait"], Reason(rng.integers(1, 10))
                run.blocked(tid, (start + end) / 2, stack, reason, int(rng.choice([0, *tids])))
    return run, on_cpu_ns / 1e9


def assert_latency_adds_up(profile):
    assert profile.charges.latency_seconds.min(initial=0) >= -1e-12
    assert profile.charges.latency_seconds.sum() == pytest.approx(profile.wall_seconds, rel=1e-9)
    assert (
        tabulate(profile, ["symbol", "tid"], children=True)["latency_seconds"].max() <= profile.wall_seconds * 1.000001
    )
    tree = call_tree([profile], inverted=True)
    assert tree["latency_seconds"][tree["parent"] == 0].sum() == pytest.approx(profile.wall_seconds)
    lives = ((profile.threads.end_ns - profile.threads.start_ns) / 1e9).tolist()
    accounted = thread_rows(profile)[list(STATE_COLUMNS)].sum(axis=1)
    assert accounted.reindex(range(len(lives)), fill_value=0).tolist() == pytest.approx(lives)
    assert len(findings(profile)) <= 3


@pytest.mark.parametrize("seed", range(60))
def test_both_invariants(seed):
    run, on_cpu_seconds = random_program(np.random.default_rng(seed))
    profile = run.profile()
    assert_latency_adds_up(profile)
    assert profile.charges.cpu_seconds.sum() == pytest.approx(on_cpu_seconds, abs=1e-8)


@pytest.mark.parametrize("backend", ["perf", "poll"])
@pytest.mark.parametrize("seed", range(40))
def test_latency_adds_up_when_records_are_missing_or_make_no_sense(seed, backend):
    rng = np.random.default_rng(seed)
    run, _ = random_program(rng)
    run.meta["backend"] = backend
    for table in (tables.SWITCHES, tables.SAMPLES, tables.TASKS):
        run.rows[table] = [row for row in run.rows.get(table, []) if rng.random() < 0.8]
    for _ in range(30):
        tid, time = int(rng.integers(MAIN, MAIN + 8)), rng.uniform(-5, WALL_MS + 5)
        run.sample(tid, time, PYTHON_STACKS[rng.integers(5)], Source(rng.integers(6)), subject=MAIN + 1)
        run.switch(tid, time + rng.random(), Switch(rng.integers(4)), int(rng.integers(3)))
        run.add(tables.DISPLACEMENTS, time_ns=ns(time), tid=tid, duration_ns=int(rng.integers(3e6)))
        spent = {"run_ns": int(rng.integers(5e7)), "queued_ns": int(rng.integers(5e7))}
        run.add(tables.SCHEDSTATS, time_ns=ns(time), tid=tid, **spent)
        if rng.random() < 0.2:
            run.add(tables.TASKS, time_ns=ns(time), pid=MAIN, tid=tid, parent_tid=MAIN, event=int(rng.integers(5)))
    assert_latency_adds_up(run.profile())
