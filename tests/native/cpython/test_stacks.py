"""The reader against stopped threads, with the target's own traceback as the oracle."""

import itertools
from pathlib import Path

import psutil
import pytest

from tests.harness import heavy
from tests.native.cpython.driver import HERE, NO_FRAMES, Reader, until
from tests.native.cpython.interpreters import EVERY_BUILD

CALLS_FORK = 1
CUT = ["", "", 0, 0]


def described(frames):
    return [list(frame[:4]) for frame in frames]


def assert_reads_traceback(reader, message):
    frames = reader.frames(message["tid"])
    assert described(frames) == message["frames"]
    return frames


@pytest.mark.parametrize("python", EVERY_BUILD, indirect=True)
@pytest.mark.parametrize("scene", ["mixed", "mixed_in_thread"])
def test_frames_match_the_traceback(stage, scene):
    target, cold, reader = stage(scene)
    assert reader.interpreter["version"] == cold["hexversion"]
    assert_reads_traceback(reader, cold)
    assert_reads_traceback(reader, target.ask())


def test_names_and_paths_keep_their_characters(stage):
    _, message, reader = stage("names")
    frames = assert_reads_traceback(reader, message)
    assert [frame.name for frame in frames[1:5]] == ["𠀀", "你好", "привет", "café"]


def test_frames_can_be_placed_on_the_c_stack(stage):
    target, message, reader = stage("mixed")
    addresses = [frame.c_stack_address for frame in reader.frames(target.pid)]
    if message["hexversion"] < 0x030A0000:
        assert reader.interpreter["eval_bytes"] > 10_000
        return
    stack = next(line for line in Path(f"/proc/{target.pid}/maps").read_text().splitlines() if "[stack]" in line)
    low, high = (int(bound, 16) for bound in stack.split()[0].split("-"))
    assert addresses == sorted(addresses)
    assert low <= addresses[0] < addresses[-1] < high
    # exec(), next(), sorted() and a class each start a new loop, in every version.
    assert len(set(addresses)) >= 5


def test_a_stack_at_the_limit_is_whole(stage):
    _, message, reader = stage("deep", 1000)
    assert_reads_traceback(reader, message)


def test_a_deeper_stack_loses_its_middle(stage):
    _, message, reader = stage("deep", 1500)
    expected = message["frames"]
    assert described(reader.frames(message["tid"])) == [*expected[:768], CUT, *expected[-255:]]


def test_a_huge_stack_keeps_its_inner_end(stage):
    _, message, reader = stage("deep", 20_000)
    assert described(reader.frames(message["tid"])) == [*message["frames"][:1023], CUT]


def test_a_new_function_at_an_old_address_gets_its_own_name(stage):
    target, message, reader = stage("short_lived_functions")
    for _ in range(29):
        assert_reads_traceback(reader, message)
        message = target.ask()


def test_threads_that_come_and_go_are_found(stage):
    target, message, reader = stage("short_lived_threads")
    for _ in range(19):
        assert_reads_traceback(reader, message)
        ended, message = message["tid"], target.ask()
        assert reader.ask("stack", ended)["result"] == NO_FRAMES


def test_parked_threads_add_no_system_calls(stage):
    target, message, reader = stage("crowd")
    assert all(reader.frames(tid)[-1].name.endswith("_bootstrap") for tid in message["others"])
    assert_reads_traceback(reader, message)
    # The second thread is none of the target's, which is all that the reader can know of a native one.
    for tid in (target.pid, reader.pid):
        assert reader.ask("time", tid, 20_000)["system_calls"] < 2.5


def test_a_forked_child_is_read_under_its_new_ids(stage):
    target, message, reader = stage("forks")
    assert_reads_traceback(reader, message)
    child = target.ask()
    assert not any(frame.flags for frame in reader.frames(target.pid))
    reader.ask("fork", child["tid"])
    frames = assert_reads_traceback(reader, child)
    assert [frame.name for frame in frames if frame.flags == CALLS_FORK] == ["forker"]
    assert_reads_traceback(reader, target.ask())


def test_attaching_to_a_forked_child(stage, converse, reader_program):
    target, _, _ = stage("forks")
    child = target.ask()
    assert_reads_traceback(converse(reader_program, child["tid"], kind=Reader), child)


@pytest.mark.parametrize("python", heavy(["3.9", "3.11", "3.12", "3.13", "3.15", "3.14t"]), indirect=True)
def test_a_subinterpreter_runs_inside_its_caller(stage):
    target, message, reader = stage("subinterpreter")
    assert_reads_traceback(reader, message)
    target.ask()
    expected = ["inside", "<module>", "subinterpreter", "<module>"]
    until(lambda: [frame.name for frame in reader.frames(target.pid)] == expected)
    assert_reads_traceback(reader, target.ask())


@pytest.mark.parametrize("python", heavy(["3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]), indirect=True)
def test_the_gil_has_a_holder_and_a_futex(stage):
    target, message, reader = stage("contention")
    waiter = message["waiter"]
    until(lambda: reader.ask("stack", target.pid)["holds_gil"])
    target.say()

    def waits_for_gil():
        fields = Path(f"/proc/{target.pid}/task/{waiter}/syscall").read_text().split()
        return len(fields) > 3 and reader.ask("futex", int(fields[1], 16))

    until(waits_for_gil)
    assert not reader.ask("stack", waiter)["holds_gil"]
    assert not reader.ask("futex", 4096)


def test_a_blocked_thread_does_not_hold_the_gil(stage):
    target, _, reader = stage("mixed")
    until(lambda: not reader.ask("stack", target.pid)["holds_gil"])


def test_a_running_thread_shows_no_impossible_calls(stage):
    """Case 19 at its hardest: the thread keeps running on another CPU while it is read."""
    target, _, reader = stage("alternation")
    until(lambda: any(callee == "y" for _, callee, _ in reader.ask("tally", target.pid, 20)))
    counts = {(caller, callee): count for caller, callee, count in reader.ask("tally", target.pid, 4000)}
    total = sum(counts.values())
    true_pairs = [
        ("a", "x"),
        ("b", "y"),
        *itertools.product(["alternation"], "ab"),
        ("<module>", "alternation"),
    ]
    unreadable = counts.pop(("", ""), 0)
    assert sum(count for pair, count in counts.items() if pair not in true_pairs) < 0.005 * total
    assert unreadable < 0.02 * total


@pytest.mark.parametrize("python", heavy(["3.9", "3.13"]), indirect=True)
def test_threads_in_another_pid_namespace(python, converse, reader_program):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    wrapper = converse(*unshare, python, "-B", HERE / "scenes.py", "mixed_in_thread")
    message = wrapper.hear()
    (child,) = psutil.Process(wrapper.pid).children()
    (outer_tid,) = {thread.id for thread in child.threads()} - {child.pid}
    assert message["tid"] == 2
    assert_reads_traceback(converse(reader_program, child.pid, kind=Reader), {**message, "tid": outer_tid})
