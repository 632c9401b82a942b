"""Who ended each wait, on recordings made by hand."""

import numpy as np
import pytest

from perflat.analysis.core.profile import State
from perflat.analysis.core.waits import Link, WakerEvidence
from perflat.recording import tables
from perflat.recording.tables import Reason, Source, WaitFlag, WakeContext
from tests.synthetic import MAIN, Synthetic, ns

AS_ROOT = ["switches", "instruction_addresses", "kernel_frames", "missed_samples", "wakers"]
NOBODY = 0
UNKNOWN, TIMED_OUT, OUTSIDE, TIMING, SHARED_OBJECT, RECORDED = WakerEvidence


class Scene(Synthetic):
    """Each thread has a CPU of its own."""

    def process(self, tid, start=0, end=None):
        return self.thread(tid, start, end, pid=tid)

    def work(self, tid, start, end):
        self.run(tid, start, end, cpu=tid - MAIN)

    def wait(self, tid, time, reason=Reason.LOCK, flags=0, peers=(), timeout_ns=0, line="wait", subject=0):
        self.blocked(tid, time, [line], reason, subject)
        group = self._ids.get(peers, 0)
        if peers and not group:
            group = self._ids[peers] = len(self._ids) + 1
            for pid in peers:
                self.add(tables.PEERS, group=group, pid=pid)
        self.add(tables.WAIT_OBJECTS, time_ns=ns(time), tid=tid, flags=flags, peers=group, timeout_ns=timeout_ns)

    def wait_privately(self, tid, time, flags=0, **fields):
        self.wait(tid, time, flags=flags | WaitFlag.PRIVATE_FUTEX, peers=(self._pids[tid],), **fields)

    def wake(self, tid, time, waker=NOBODY, context=WakeContext.THREAD):
        self.add(tables.WAKE_UPS, time_ns=ns(time), tid=tid, waker=waker, context=context)

    def wakers(self, tid=MAIN):
        """The waker and the evidence of each of the thread's waits that ended."""
        profile = self.profile()
        waits, tids = profile.dependencies.waits, np.append(profile.threads.tid, NOBODY)
        is_real = (waits.link != Link.BIRTH) & (waits.end_ns < profile.threads.end_ns[waits.thread])
        waits = waits.take((tids[waits.thread] == tid) & is_real)
        return list(zip(tids[waits.waker].tolist(), map(WakerEvidence, waits.evidence), strict=True))


def woken_at_100(**meta):
    """The main thread waits from 1 ms to 100 ms. The caller says on what."""
    run = Scene(101, **meta)
    run.work(MAIN, 0, 1)
    run.work(MAIN, 100, 101)
    return run


def with_suspect(**meta):
    """Another thread runs for the 2 ms before that, and then sleeps."""
    run = woken_at_100(**meta)
    run.work(run.thread(101), 97.98, 99.98)
    return run


def test_the_kernels_record_beats_timing_and_ends_the_wait():
    run = with_suspect(capabilities=AS_ROOT)
    run.work(run.thread(102), 0, 101)
    run.wait_privately(MAIN, 2)
    run.wake(MAIN, 90, 102)
    assert run.wakers() == [(102, RECORDED)]
    profile = run.profile()
    ready = profile.timeline.take((profile.timeline.state == State.RUNNABLE) & (profile.timeline.thread == 0))
    assert (ready.start_ns.tolist(), ready.end_ns.tolist()) == ([ns(90)], [ns(100)])


@pytest.mark.parametrize(
    ("context", "peers", "flags", "expected"),
    [
        (WakeContext.INTERRUPT, (MAIN,), 0, (NOBODY, OUTSIDE)),
        (WakeContext.SOFT_INTERRUPT, (MAIN,), 0, (101, RECORDED)),
        (WakeContext.SOFT_INTERRUPT, (), WaitFlag.OUTSIDE, (NOBODY, OUTSIDE)),
    ],
)
def test_an_interrupt_is_its_threads_only_on_a_socket_whose_peer_that_is(context, peers, flags, expected):
    run = with_suspect(capabilities=AS_ROOT)
    run.wait(MAIN, 2, Reason.SOCKET, flags, peers)
    run.wake(MAIN, 99.97, 101, context)
    assert run.wakers() == [expected]


@pytest.mark.parametrize(("is_lost", "expected"), [(False, (NOBODY, OUTSIDE)), (True, (101, TIMING))])
def test_no_record_means_no_waker_unless_records_were_lost(is_lost, expected):
    run = with_suspect(capabilities=AS_ROOT)
    run.wait(MAIN, 2, Reason.OTHER, WaitFlag.OUTSIDE | WaitFlag.UNLISTED)
    run.wake(101, 0.5, MAIN)
    if is_lost:
        run.wake(0, 99, context=WakeContext.LOSS_BEGINS)
        run.wake(0, 100.5, context=WakeContext.LOSS_ENDS)
    assert run.wakers() == [expected]


@pytest.mark.parametrize(
    ("flag", "timeout_ns", "expected"),
    [
        (WaitFlag.FOR_DURATION, 99_000_000, (NOBODY, TIMED_OUT)),
        (WaitFlag.UNTIL_DEADLINE, ns(99.99), (NOBODY, TIMED_OUT)),
        (WaitFlag.FOR_DURATION, 100_000_000, (101, TIMING)),
        (WaitFlag.UNTIL_DEADLINE, ns(100.01), (101, TIMING)),
    ],
)
def test_a_wait_that_reached_its_deadline_was_ended_by_nobody(flag, timeout_ns, expected):
    run = with_suspect()
    run.wait_privately(MAIN, 2, flag, timeout_ns=timeout_ns)
    assert run.wakers() == [expected]


def test_an_unread_wait_borrows_the_length_of_the_timeout():
    run = Scene(20)
    run.work(run.thread(101), 0, 20)
    for start, end in [(0, 1), (6, 7), (12, 13), (16, 20)]:
        run.work(MAIN, start, end)
    run.wait_privately(MAIN, 2, WaitFlag.UNTIL_DEADLINE, timeout_ns=ns(5.99))
    assert run.wakers() == [(NOBODY, TIMED_OUT), (NOBODY, TIMED_OUT), (101, TIMING)]


def test_no_thread_ends_a_wait_on_an_outside_socket():
    run = with_suspect()
    run.wait(MAIN, 2, Reason.SOCKET, WaitFlag.OUTSIDE)
    assert run.wakers() == [(NOBODY, OUTSIDE)]


@pytest.mark.parametrize("peers", [(102,), (102, 103)])
def test_only_a_holder_of_the_other_end_ends_a_wait_on_a_pipe(peers):
    run = with_suspect()
    run.work(run.process(102), 0, 101)
    run.work(run.process(103), 0, 0.5)
    run.wait(MAIN, 2, Reason.PIPE, peers=peers)
    assert run.wakers() == [(102, SHARED_OBJECT)]


def test_a_process_forked_during_the_wait_may_hold_the_other_end():
    run = woken_at_100()
    run.work(run.process(101), 0, 50)
    run.work(run.process(102, 49), 50, 101)
    run.wait(MAIN, 2, Reason.PIPE, peers=(101,))
    assert run.wakers() == [(102, TIMING)]


def test_an_untimed_private_wait_was_ended_by_its_process_though_time_was_stolen():
    run = woken_at_100()
    run.work(run.thread(101), 50, 98.5)
    run.work(run.process(102), 99.8, 99.98)
    run.wait_privately(MAIN, 2)
    assert run.wakers() == [(101, SHARED_OBJECT)]


def test_two_threads_that_run_straight_through_leave_it_unknown():
    run = woken_at_100()
    for tid in (101, 102):
        run.work(run.thread(tid), 0, 101)
    run.wait_privately(MAIN, 2)
    assert run.wakers() == [(NOBODY, UNKNOWN)]


@pytest.mark.parametrize("end_ms", [99.99, 101])
@pytest.mark.parametrize(("names", "is_followed"), [(("loader1", "loader2"), True), (("loader", "logger"), False)])
def test_the_path_follows_one_of_two_peers_that_cannot_be_told_apart(names, end_ms, is_followed):
    run = woken_at_100()
    for tid, name in zip((101, 102), names, strict=True):
        run.work(run.thread(tid, name=name), 0, end_ms)
    run.wait_privately(MAIN, 2)
    assert run.wakers() == [(NOBODY, UNKNOWN)]
    charges = run.profile().charges
    assert (charges.critical_seconds[charges.thread != 0].sum() > 0.09) == is_followed


def test_the_path_follows_the_relay_of_one_of_two_workers_in_step():
    run = woken_at_100()
    for pid in (101, 102):
        run.work(run.process(pid), 0, 99)
        run.work(run.thread(pid + 10, pid=pid, parent=pid, start=99), 99, 99.99)
    run.wait(MAIN, 2, Reason.PIPE, peers=(101, 102))
    charges = run.profile().charges
    assert run.wakers() == [(NOBODY, UNKNOWN)] and charges.critical_seconds[charges.thread != 0].sum() > 0.09


def test_a_sites_clear_cases_settle_its_doubtful_ones():
    run = Scene(101)
    run.work(run.thread(101), 0, 101)
    run.work(run.thread(102), 0, 45)
    for start in range(0, 101, 10):
        run.work(MAIN, start, start + 1)
        run.wait_privately(MAIN, start + 2)
    assert run.wakers() == [(101, TIMING)] * 10


def test_a_broadcast_is_not_put_down_to_the_first_thread_that_it_woke():
    run = woken_at_100()
    run.work(run.thread(101), 0, 101)
    run.work(run.thread(102), 0, 1)
    run.work(102, 99.96, 101)
    for tid in (MAIN, 102):
        run.wait_privately(tid, 2)
    assert run.wakers() == [(101, TIMING)]


def test_a_wait_for_a_child_is_ended_by_its_last_thread():
    run = with_suspect()
    run.work(run.process(102, 0, 80), 0, 80)
    run.work(run.thread(103, 1, 90, pid=102, parent=102), 1, 90)
    run.wait(MAIN, 2, Reason.CHILD, subject=102)
    assert run.wakers() == [(103, SHARED_OBJECT)]


def test_an_exit_wakes_all_the_threads_that_it_kills():
    run = Scene(101)
    run.work(run.process(101, 0, 100), 0, 100)
    for number, tid in enumerate(range(102, 122)):
        start = 100 + number / 50
        run.work(run.thread(tid, 0, start + 0.015, pid=101, parent=101), 0, 1)
        run.wait_privately(tid, 2, line=f"parked_{number}")
        run.work(tid, start, start + 0.015)
    assert run.wakers(121) == [(101, TIMING)]


@pytest.mark.parametrize(("reason", "expected"), [(Reason.LOCK, (101, TIMING)), (Reason.SLEEP, (NOBODY, TIMED_OUT))])
def test_a_recording_without_objects_goes_by_reason_and_timing(reason, expected):
    run = with_suspect()
    run.blocked(MAIN, 2, ["wait"], reason)
    assert run.wakers() == [expected]


def test_threads_that_take_turns_every_few_microseconds_wake_each_other():
    run = Scene(1)
    run.process(101)
    for turn in range(200):
        run.run(MAIN + turn % 2, turn / 200, (turn + 0.8) / 200)
    assert [waker for waker, _ in run.wakers()] == [101] * 99


def test_polling_shows_a_relay_by_its_new_wait():
    run = Scene(30, backend="poll")
    worker = run.process(101)
    feeder = run.thread(102, pid=worker, parent=worker)
    for time in range(30):
        run.sample(worker, time, ["load"], Source.POLLED)
    run.wait(MAIN, 0, Reason.PIPE, peers=(worker,))
    run.wait_privately(feeder, 0)
    run.wait_privately(feeder, 20)
    run.sample(MAIN, 20, ["train"], Source.POLLED)
    assert [waker for tid in (MAIN, feeder) for waker, _ in run.wakers(tid)] == [feeder, worker]


def polled_until_20(timeout_ns, birth):
    """The main thread is found awake at 20 ms, and its child process is found at `birth`."""
    run = Scene(30, backend="poll")
    child = run.process(101, birth)
    run.wait(MAIN, 0, flags=WaitFlag.UNTIL_DEADLINE, timeout_ns=timeout_ns)
    for time in range(20, 30):
        run.sample(MAIN, time, ["train"], Source.POLLED)
    for time in np.arange(birth, 30):
        run.sample(child, time, ["load"], Source.POLLED)
    return run


@pytest.mark.parametrize(("deadline", "expected"), [(21, (NOBODY, TIMED_OUT)), (25, (101, TIMING))])
def test_a_scan_cannot_show_that_a_wait_ended_just_before_its_deadline(deadline, expected):
    assert polled_until_20(ns(deadline), birth=19).wakers() == [expected]


def test_a_thread_ends_no_wait_before_its_birth():
    assert polled_until_20(ns(1000), birth=20.2).wakers() == [(NOBODY, UNKNOWN)]


def test_a_relay_is_found_among_254_busy_threads():
    run = Scene(201)
    for tid in range(102, 356):
        run.work(run.thread(tid), 0, 201)
    run.thread(101)
    for start in range(0, 201, 10):
        run.work(MAIN, start, start + 1)
        run.wait_privately(MAIN, start + 2)
        if start:
            run.work(101, start - 0.15, start - 0.02)
    assert run.wakers() == [(101, TIMING)] * 20


def test_each_of_128_consumers_is_woken_by_its_own_busy_producer():
    run = Scene(51)
    for consumer in range(101, 357, 2):
        run.work(run.process(consumer + 1), 0, 51)
        run.process(consumer)
        for start in range(0, 51, 10):
            run.work(consumer, start, start + 1)
            run.wait(consumer, start + 2, Reason.PIPE, peers=(consumer + 1,))
    profile = run.profile()
    waits = profile.dependencies.waits
    waits = waits.take((waits.reason == Reason.PIPE) & (waits.end_ns < profile.end_ns))
    assert len(waits) == 128 * 5
    assert (profile.threads.tid[waits.waker] == profile.threads.tid[waits.thread] + 1).all()
