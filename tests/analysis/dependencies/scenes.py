"""Recordings made by hand in which the kernel's records say who woke whom."""

from perflat.recording import tables
from perflat.recording.tables import Reason, SampleFlag, Source
from tests.analysis.model.rows import milliseconds
from tests.marked import Marked
from tests.synthetic import MAIN, ns

CAPABILITIES = ["switches", "instruction_addresses", "kernel_frames", "missed_samples", "wakers"]
WORKER = ["/lib/python3.12/threading.py|Thread._bootstrap", "/lib/python3.12/concurrent/futures/thread.py|_worker"]


class Scene(Marked):
    """Each thread has a CPU of its own."""

    def __init__(self, wall_ms, **meta):
        super().__init__(wall_ms, capabilities=CAPABILITIES, **meta)

    def work(self, tid, start, end, *stack, holds_gil=False):
        first = len(self.rows.get(tables.SAMPLES, []))
        self.run(tid, start, end, list(stack), cpu=tid - MAIN)
        if end - start < self.period_ms:
            self.sample(tid, (start + end) / 2, list(stack), Source.TIMER)
        for row in self.rows[tables.SAMPLES][first:]:
            row["flags"] = SampleFlag.HOLDS_GIL * holds_gil

    def wait(self, tid, start, end, *stack, waker=0, reason=Reason.LOCK):
        self.blocked(tid, (start + end) / 2, list(stack), reason)
        context = tables.WakeContext.THREAD if waker else tables.WakeContext.INTERRUPT
        self.add(tables.WAKE_UPS, time_ns=ns(end), tid=tid, waker=waker, context=context)

    def sleep(self, tid, start, end, *stack):
        self.wait(tid, start, end, *stack, reason=Reason.SLEEP)

    def process(self, tid, start=0, end=None, parent=MAIN):
        return self.thread(tid, start, end, pid=tid, parent=parent)


def critical(profile, keys="function", children=False):
    return milliseconds(profile, keys, "critical_seconds", children)


def starved(items=10):
    """A process needs 20 ms to load what the main thread trains on in 12."""
    run = Scene(20 * items + 12)
    loader = run.process(101, 0, 20 * items)
    run.work(loader, 0, 20 * items, "produce", "load")
    for item in range(items):
        ready = 20 * (item + 1)
        run.wait(MAIN, ready - 8 if item else 0, ready, "loop", "get", waker=loader, reason=Reason.PIPE)
        run.work(MAIN, ready, ready + 12, "loop", "train")
    return run
