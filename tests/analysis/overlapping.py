"""Programs made by hand in which latency and critical time part. Times are in milliseconds."""

from perflat.recording.tables import Reason
from tests.analysis.dependencies.scenes import Scene
from tests.synthetic import MAIN

LIB = "/lib/python3.12"
GET, PUT = (f"{LIB}/multiprocessing/queues.py|Queue.{name}" for name in ("get", "put"))


def starved():
    """A process needs 20 ms to load what the main thread trains on in 12."""
    run = Scene(512)
    loader = run.process(101, 0, 500)
    run.work(loader, 0, 500, "produce", "load:2")
    for ready in range(20, 501, 20):
        run.wait(MAIN, ready - 8 if ready > 20 else 0, ready, "loop:5", GET, waker=loader, reason=Reason.PIPE)
        run.work(MAIN, ready, ready + 12, "loop:6", "train:3")
    return run


def prefetched(train_waits_for=None, load_ms=12):
    """Training takes 20 ms, and the loader waits for room in the queue."""
    run = Scene(200)
    loader = run.process(101)
    for start in range(0, 200, 20):
        run.work(loader, start, start + load_ms, "produce", "load:2")
        run.wait(loader, start + load_ms, start + 20, "produce", PUT, waker=MAIN)
        if train_waits_for:
            run.work(MAIN, start, start + 0.1, "loop:5", GET)
            run.wait(MAIN, start + 0.1, start + 19.9, "loop:6", "train:3", reason=train_waits_for)
            run.work(MAIN, start + 19.9, start + 20, "loop:5", GET)
        else:
            run.work(MAIN, start, start + 20, "loop:6", "train:3")
    return run


def bystander(train_ms=20, **meta):
    """The main thread trains and sleeps for 10 ms in turn, while a process loads for nobody. Both call `burn`."""
    run = Scene(10 * (train_ms + 10), **meta)
    run.work(run.process(101), 0, 10 * (train_ms + 10), "load:2", "burn:9")
    for start in range(0, 10 * (train_ms + 10), train_ms + 10):
        run.sleep(MAIN, start, start + 10, "main")
        run.work(MAIN, start + 10, start + 10 + train_ms, "main", "train:3", "burn:9")
    return run
