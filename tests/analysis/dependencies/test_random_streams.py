"""On random streams of up to 256 CPUs, critical time adds up, and matches an experiment on the stream itself."""

from itertools import pairwise

import numpy as np
import pytest

from perflat.analysis.query.regions import narrow_to_region
from perflat.recording.tables import Reason, Switch
from tests.analysis.dependencies.scenes import WORKER, Scene, critical
from tests.synthetic import MAIN

WALL_MS = 40
STACKS = [["a"], ["a", "b", "libx.so!work"], ["a", "libx.so!barrier*"], WORKER, [*WORKER, "job"]]
POOL_STACKS = [["libx.so!work"], ["libx.so!idle*"], ["liby.so!other"]]


def random_scene(rng, cpus):
    """Threads are born, work, wait and are woken at random, whether or not that makes sense."""
    run, tids = Scene(WALL_MS), [MAIN]
    lives = {MAIN: (0, WALL_MS)}
    for tid in range(MAIN + 1, MAIN + cpus):
        start, end = np.sort(rng.uniform(0, WALL_MS, 2)) if rng.random() < 0.3 else (0, WALL_MS)
        lives[tid] = start, end
        run.thread(tid, start, end, pid=tid if tid % 3 == 0 else MAIN, parent=int(rng.choice(tids)))
        tids.append(tid)
    for tid, (born, gone) in lives.items():
        choices = POOL_STACKS if tid % 4 == 1 else STACKS
        edges = [born, *np.sort(rng.uniform(born, gone, rng.integers(1, 12))), gone]
        for number, (start, end) in enumerate(pairwise(edges), tid):
            stack = choices[rng.integers(len(choices))]
            if number % 2:
                run.run(tid, start, end, stack, tid - MAIN, ["a", "b"], then=Switch(1 + (rng.random() < 0.2)))
            else:
                waker = int(rng.choice([0, *tids[:4], rng.choice(tids)]))
                run.wait(tid, start, end, *stack, waker=waker, reason=Reason(rng.choice([1, 2, 5, 6, 7, 7, 8])))
    return run, lives


@pytest.mark.parametrize(("seed", "cpus"), list(enumerate([2, 3, 4, 8] * 6 + [64, 64, 256])))
def test_critical_time_adds_up_to_the_wall_time_and_to_a_regions(seed, cpus):
    rng = np.random.default_rng(seed)
    run, lives = random_scene(rng, cpus)
    region_ms = 0
    for tid in list(lives)[:3]:
        for start, end in np.sort(rng.uniform(*lives[tid], 4)).reshape(2, 2):
            run.region("step", start, end, tid=tid)
            region_ms += end - start
    profile = run.profile()
    for part, expected_ms in ((profile, WALL_MS), (narrow_to_region(profile, "step"), region_ms)):
        assert part.charges.critical_seconds.min() >= -1e-12
        assert part.charges.critical_seconds.sum() * 1e3 == pytest.approx(expected_ms, abs=1e-4)
    assert profile.charges.latency_seconds.sum() * 1e3 == pytest.approx(WALL_MS)


def pipeline(stage_ms, run=None, items=30):
    """Simulates stages that hand items on through queues. The main thread is the last. Returns when it ends."""
    tids = [*range(MAIN + 1, MAIN + len(stage_ms)), MAIN]
    ready = [0] * items
    for number, (tid, length) in enumerate(zip(tids, stage_ms, strict=True)):
        now = 0
        if run and tid != MAIN:
            run.process(tid)
        for item in range(items):
            if run and ready[item] > now:
                run.wait(tid, now, ready[item], "get", waker=tids[number - 1], reason=Reason.PIPE)
            now = max(now, ready[item]) + length
            ready[item] = now
            if run:
                run.work(tid, now - length, now, f"stage_{number}")
    return now


@pytest.mark.parametrize("seed", range(6))
def test_critical_time_is_what_a_faster_stage_saves(seed):
    stage_ms = np.random.default_rng(seed).permutation([2, 3, 5, 7, 9])[:4].tolist()
    run = Scene(pipeline(stage_ms))
    pipeline(stage_ms, run)
    found = critical(run.profile())
    for number in range(len(stage_ms)):
        faster = [length * (0.99 if stage == number else 1) for stage, length in enumerate(stage_ms)]
        assert found[f"stage_{number}"] == pytest.approx(100 * (pipeline(stage_ms) - pipeline(faster)))
