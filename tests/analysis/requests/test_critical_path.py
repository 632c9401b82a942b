"""The split of a request's latency, exactly, on recordings made by hand."""

import random

import numpy as np
import pytest

from perflat.errors import PerflatError
from perflat.recording.request_events import (
    AWAITED,
    INTERRUPTED,
    REQUEST_EVENTS,
    Leaving,
    Outcome,
    Queue,
    RequestEvent,
)
from perflat.recording.tables import Reason, SampleFlag, Switch
from tests.analysis.requests.scenario import Scenario, explain, narrow_to_requests
from tests.synthetic import MAIN, ns


def stacks_ms(profile):
    totals = {}
    for stack, seconds in zip(profile.charges.stack, profile.charges.latency_seconds, strict=True):
        name = ";".join(frame.symbol for frame in profile.stack_frames(stack))
        totals[name] = totals.get(name, 0) + seconds * 1e3
    return {name: round(time, 6) for name, time in totals.items()}


def test_a_pool_job_has_all_five_parts_and_their_stacks():
    run = Scenario(200)
    worker = run.thread(101)
    run.run(MAIN, 0, 10, ["client"])
    run.run(worker, 0, 30, ["other"], cpu=1)
    run.run(worker, 30, 50, ["job"], cpu=1, then=Switch.OUT_PREEMPTED)
    run.run(worker, 65, 70, ["job"], cpu=1)
    run.blocked(worker, 80, ["job"], Reason.GIL)
    run.run(worker, 82, 90, ["job"], cpu=1)
    run.blocked(worker, 100, ["job", "nap"], Reason.SLEEP)
    run.run(worker, 130, 135, ["job"], cpu=1)
    run.begin(2).through_pool(10, worker, 30, 135)

    assert run.parts_ms() == [{"queued": 20, "running": 46, "gil": 12, "runnable": 15, "waiting": 40}]
    assert stacks_ms(narrow_to_requests(run.profile(), "get")) == {
        "client": 8,
        "client;result;[queued: pool]": 20,
        "job": 38,
        "job;[runnable]": 15,
        "job;[wait: gil]": 12,
        "job;nap;[wait: sleep]": 40,
    }


def test_of_parallel_jobs_only_the_last_counts():
    run = Scenario(100)
    quick, slow = run.thread(101), run.thread(102)
    run.run(quick, 0, 40, ["quick"], cpu=1)
    run.run(slow, 5, 60, ["slow"], cpu=2)
    request = run.begin(0)
    first, second = request.post(0, Queue.POOL), request.post(0, Queue.POOL)
    request.leave(0, Leaving.BLOCKED)
    request.enter(40, request.job(first, quick, 0, 40, wakes=True))
    request.leave(40, Leaving.BLOCKED)
    request.enter(60, request.job(second, slow, 5, 60, wakes=True))
    request.end(60)

    assert stacks_ms(narrow_to_requests(run.profile())) == {"[queued: pool]": 5, "slow": 55}


def test_a_job_that_nobody_waits_for_is_off_the_path():
    run = Scenario(100)
    worker = run.thread(101)
    run.run(worker, 0, 30, ["audit"], cpu=1)
    run.blocked(MAIN, 20, ["handle"], Reason.SLEEP)
    request = run.begin(0)
    request.job(request.post(0, Queue.POOL), worker, 0, 30)
    request.end(50)

    assert stacks_ms(narrow_to_requests(run.profile())) == {"handle;[wait: sleep]": 50}


def test_a_wait_that_another_request_ends_is_not_charged_its_work():
    run = Scenario(100)
    holder = run.thread(101)
    run.run(holder, 0, 40, ["hold"], cpu=1)
    waiter = run.begin(5)
    waiter.leave(5, Leaving.BLOCKED, ["handle", "acquire"])
    waiter.enter(40, waiter.post(40, Queue.WAKE, holder))
    waiter.end(40)
    run.begin(0, "other", holder).end(41)

    assert stacks_ms(narrow_to_requests(run.profile(), "get")) == {"handle;acquire;[wait: lock]": 35}


def test_after_its_wake_up_a_thread_lacks_a_cpu_or_the_gil():
    run = Scenario(100)
    run.blocked(MAIN, 10, ["handle"], Reason.LOCK)
    run.run(MAIN, 23, 24)
    run.run(MAIN, 29, 40, ["handle"])
    request = run.begin(0)
    request.leave(0, Leaving.BLOCKED)
    request.enter(29, request.post(20, Queue.WAKE, tid=0))
    request.end(40)

    assert run.parts_ms() == [{"waiting": 20, "runnable": 3, "gil": 5, "running": 12}]


def sleep_on_loop(request, start, due, resumed):
    request.leave(start, Leaving.SUSPENDED, ["handle", "sleep"])
    request.enter(resumed, request.post(due, Queue.TIMER, tid=0), "timer")
    ticket = request.post(resumed, Queue.LOOP)
    request.leave(resumed)
    request.enter(resumed, ticket)


def test_a_timer_is_queued_from_when_it_was_due():
    run = Scenario(100)
    run.run(MAIN, 0, 5, ["handle"])
    run.run(MAIN, 5, 60, ["hog"])
    request = run.begin(0)
    sleep_on_loop(request, 5, 25, 60)
    request.end(60)

    assert stacks_ms(narrow_to_requests(run.profile())) == {
        "handle": 5,
        "handle;sleep;[wait: await]": 20,
        "handle;sleep;[queued: event loop]": 35,
    }


def test_an_idle_loop_that_oversleeps_a_timer_has_no_queue():
    run = Scenario(100)
    run.blocked(MAIN, 10, ["select"], Reason.SOCKET)
    run.run(MAIN, 26, 30)
    request = run.begin(0)
    sleep_on_loop(request, 0, 25, 26)
    request.end(26)

    assert run.parts_ms() == [{"waiting": 26}]


def test_a_task_is_not_queued_behind_its_own_request():
    run = Scenario(100)
    for start, name in ((0, "first"), (20, "stranger"), (30, "second")):
        run.run(MAIN, start, {0: 20, 20: 30, 30: 55}[start], [name])
    request = run.begin(0)
    first, second = request.post(0, Queue.LOOP), request.post(0, Queue.LOOP)
    request.leave(0, Leaving.SUSPENDED, ["handle"])
    request.enter(0, first, "first")
    request.leave(20)
    request.enter(30, second, "second")
    done = request.post(55, Queue.LOOP)
    request.leave(55)
    request.enter(55, done)
    request.end(55)

    expected = {"first": 20, "handle;[queued: event loop]": 10, "second": 25}
    assert stacks_ms(narrow_to_requests(run.profile())) == expected


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("job_start", "expected"), [(30, {"queued": 30, "running": 20}), (None, {"queued": 50})])
def test_a_wait_that_is_cut_short_goes_to_the_unfinished_job(is_open, job_start, expected):
    run = Scenario(50 if is_open else 100)
    worker = run.thread(101)
    run.run(worker, 0, 50, ["job"], cpu=1)
    request = run.begin(0)
    ticket = request.post(0, Queue.POOL)
    request.leave(0, Leaving.BLOCKED)
    if job_start:
        request.enter(job_start, ticket, "job", worker)
    if not is_open:
        request.enter(50, request.post(50, Queue.WAKE | INTERRUPTED, tid=0))
        request.end(50, Outcome.RAISED, "TimeoutError")

    assert run.parts_ms() == [expected]
    assert run.followed().requests.outcome.tolist() == [Outcome.OPEN if is_open else Outcome.RAISED]


def test_a_handed_over_result_may_come_back_unseen():
    run = Scenario(100)
    worker = run.thread(101)
    run.run(worker, 0, 50, ["batch"], cpu=1)
    request = run.begin(0)
    ticket = request.post(0, Queue.HAND_OVER | AWAITED)
    request.leave(0, Leaving.BLOCKED)
    request.job(ticket, worker, 10, 40)
    request.enter(42, request.post(42, Queue.WAKE, worker))
    request.end(42)

    assert run.parts_ms() == [{"queued": 10, "running": 30, "waiting": 2}]


def test_a_caller_that_sleeps_while_its_native_pool_works_is_running():
    run = Scenario(100)
    helper = run.thread(101)
    run.run(MAIN, 0, 10, ["predict", "libtf.so!run"])
    run.blocked(MAIN, 20, ["predict", "libtf.so!wait"], Reason.LOCK)
    run.run(helper, 10, 40, ["libtf.so!matmul"], cpu=1, caller=["predict"])
    run.begin(0).end(45)

    assert run.parts_ms() == [{"running": 40, "waiting": 5}]


def test_a_job_that_began_long_before_the_wait_for_it_is_on_the_path_throughout():
    run = Scenario(100)
    worker = run.thread(101)
    run.run(MAIN, 0, 89, ["meanwhile"])
    run.run(worker, 0, 90, ["job"], cpu=1)
    request = run.begin(0)
    ticket = request.post(0, Queue.POOL)
    request.leave(89, Leaving.BLOCKED)
    request.enter(90, request.job(ticket, worker, 0, 90, wakes=True))
    request.end(90)

    assert stacks_ms(narrow_to_requests(run.profile())) == {"job": 90}


def test_a_timeout_finds_the_unfinished_job_behind_many_finished_ones():
    run = Scenario(1000)
    slow, quick = run.thread(101), run.thread(102)
    run.run(slow, 0, 1000, ["stuck"], cpu=1)
    request = run.begin(0)
    request.enter(0, request.post(0, Queue.POOL), "stuck", slow)
    for time in range(300):
        request.job(request.post(time, Queue.POOL), quick, time, time + 0.5)
    request.leave(400, Leaving.BLOCKED)
    request.enter(900, request.post(900, Queue.WAKE | INTERRUPTED, tid=0))
    request.end(900)

    assert stacks_ms(narrow_to_requests(run.profile())) == {"stuck": 900}


def test_a_result_that_comes_back_unseen_through_a_callback_leads_to_its_job():
    run = Scenario(100)
    worker = run.thread(101)
    run.run(worker, 0, 50, ["job"], cpu=1)
    request = run.begin(0)
    ticket = request.post(0, Queue.PROCESS_POOL | AWAITED)
    request.leave(0, Leaving.SUSPENDED, ["gather"])
    request.job(ticket, worker, 10, 40)
    request.enter(45, request.post(42, Queue.LOOP, tid=0), "callback")
    ticket = request.post(45, Queue.LOOP)
    request.leave(45)
    request.enter(45, ticket)
    request.end(45)

    assert stacks_ms(narrow_to_requests(run.profile(), "get")) == {
        "gather;[queued: pool]": 10,
        "job": 30,
        "gather;[wait: await]": 2,
        "gather;[queued: event loop]": 3,
    }


@pytest.mark.parametrize(("is_for_another", "beneath"), [(False, ";convert"), (True, "")])
def test_work_that_only_the_threads_table_knows_stands_beneath_the_wait(is_for_another, beneath):
    run = Scenario(100)
    child = run.thread(200, pid=200, start=10, end=60)
    run.run(MAIN, 0, 10, ["handle"])
    run.run(child, 10, 60, ["convert"], cpu=1)
    run.blocked(MAIN, 20, ["handle"], Reason.CHILD, subject=child)
    run.run(MAIN, 60, 100, ["handle"])
    run.begin(0).end(70)
    if is_for_another:
        run.begin(10, "other", child).end(60)

    assert run.parts_ms()[0] == {"running": 20, "waiting": 50}
    assert stacks_ms(narrow_to_requests(run.profile(), "get")) == {"handle": 20, f"handle;[wait: child]{beneath}": 50}


@pytest.mark.parametrize(("queue", "marker"), [(Queue.LOOP, "event loop"), (Queue.SERVER, "server")])
def test_a_request_is_queued_from_its_arrival(queue, marker):
    run = Scenario(100)
    run.run(MAIN, 0, 60, ["hog"])
    run.run(MAIN, 60, 70, ["handle"])
    request = run.begin(60)
    run.event(RequestEvent.ARRIVED, 60, MAIN, request.id, ns(15), detail=queue)
    request.end(70)

    assert stacks_ms(narrow_to_requests(run.profile())) == {f"[queued: {marker}]": 45, "handle": 10}


def test_requests_read_in_batches_keep_their_own_legs(monkeypatch):
    monkeypatch.setattr("perflat.analysis.requests.following._BATCH_EVENTS", 20)
    run = Scenario(400)
    worker = run.thread(101)
    run.run(worker, 0, 400, ["job"], cpu=1)
    for index in range(1, 10):
        run.begin(40 * index).through_pool(40 * index, worker, 41 * index, 41 * index + 20)

    assert run.parts_ms() == [{"queued": index, "running": 20} for index in range(1, 10)]


def test_short_requests_pool_their_stacks_by_name_and_take_none_of_their_neighbours():
    run = Scenario(400, period_ms=4)
    run.run(MAIN, 0, 400)
    for index in range(400):
        name = "ab"[index % 2]
        run.begin(index + 0.1, name).end(index + 0.9)
        if index % 5 == 0:
            run.sample(MAIN, index + 0.5, [f"work_{name}"])
    profile = run.profile()

    assert stacks_ms(narrow_to_requests(profile, "a")) == {"work_a": 160}
    assert stacks_ms(narrow_to_requests(profile, request_id=2)) == {"work_b": 0.8}


def test_a_short_request_takes_no_stack_from_a_long_one():
    run = Scenario(100, period_ms=4)
    run.run(MAIN, 0, 100, ["slow_path"])
    run.begin(0).end(80)
    run.begin(80.2).end(80.7)

    assert stacks_ms(narrow_to_requests(run.profile(), request_id=2)) == {"[too short to sample]": 0.5}


def test_a_stack_that_was_read_after_the_request_ended_is_not_its_own():
    run = Scenario(10, period_ms=4)
    run.run(MAIN, 0, 4)
    run.sample(MAIN, 1.5, ["next_request"], flags=SampleFlag.LATE, delay_us=800)
    run.begin(1).end(2)

    assert stacks_ms(narrow_to_requests(run.profile())) == {"[too short to sample]": 1}


def test_an_open_request_ends_with_its_process():
    run = Scenario(100)
    child = run.thread(200, pid=200, end=60)
    run.run(child, 0, 60, ["stuck"], cpu=1)
    run.begin(10, tid=child)

    assert run.parts_ms() == [{"running": 50}]


def test_a_request_that_began_before_the_recording_is_left_out_with_a_warning():
    run = Scenario(100)
    run.begin(-20).end(-10)
    run.begin(-5).end(10)
    run.begin(20).end(30)
    followed = run.followed()

    assert followed.latency_seconds.tolist() == [0.01]
    assert "before the recording did: 1 of" in explain(run)["warnings"][-1]


def test_a_request_that_ends_where_it_was_not_followed_to_gives_a_warning():
    run = Scenario(100)
    run.run(MAIN, 0, 50, ["scheduler"])
    request = run.begin(0)
    request.leave(10, Leaving.SUSPENDED)
    request.end(30)

    assert run.parts_ms() == [{"running": 10, "waiting": 20}]
    assert "lost track of 1 of" in explain(run)["warnings"][-1]


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"name": "put"}, "no request named 'put'. Choose from 'get'"),
        ({"request_id": 3}, "ids run from 1 to 2"),
        ({"request_id": 1, "tail": 99}, "does not pass the other"),
    ],
)
def test_a_filter_that_matches_nothing_says_what_would(filters, message):
    run = Scenario(100)
    run.begin(0).end(10)
    run.begin(20).end(50)
    with pytest.raises(PerflatError, match=message):
        narrow_to_requests(run.profile(), **filters)


@pytest.mark.parametrize("seed", range(30))
def test_parts_and_stacks_add_up_whatever_the_events(seed):
    rng = random.Random(seed)
    run = Scenario(100)
    run.run(MAIN, 0, 50, ["a"])
    run.run(run.thread(101), 30, 90, ["b"], cpu=1)
    requests = [run.begin(rng.randrange(10)) for _ in range(3)]
    for _ in range(150):
        run.add(
            REQUEST_EVENTS,
            time_ns=run.meta["start_ns"] + rng.randrange(10, 110) * 10**6,
            request=rng.choice(requests).id,
            first=rng.randrange(4),
            second=rng.randrange(4),
            tid=rng.choice([0, MAIN, 101, 999]),
            detail=rng.choice([rng.randrange(3), rng.randrange(64)]),
            kind=rng.choices(range(1, 10), [1, 0.3, 10, 10, 10, 1, 1, 1, 1])[0],
        )
    followed = run.followed()

    assert len(followed.requests) == 3
    assert (followed.part_seconds >= 0).all()
    np.testing.assert_allclose(followed.part_seconds.sum(axis=1), followed.latency_seconds)
    charged = narrow_to_requests(run.profile()).charges.latency_seconds.sum()
    assert charged == pytest.approx(followed.latency_seconds.sum())
