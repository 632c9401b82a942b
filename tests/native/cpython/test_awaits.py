"""Which task an event loop's wait is charged to."""

import pytest

from tests.harness import heavy
from tests.native.cpython.driver import as_frames, until, wait_until_blocked
from tests.native.cpython.interpreters import VERSIONS

SECOND_NS = 10**9
OTHER_LOOPS = [
    *((version, "asyncio") for version in [*VERSIONS, "3.14.0"]),
    *((version, "pure") for version in ["3.9", "3.11", "3.12", "3.13"]),
    ("own", "uvloop"),
]
every_loop = pytest.mark.parametrize(
    ("python", "flavour"),
    [("own", "asyncio"), *(pytest.param(*pair, marks=pytest.mark.heavy) for pair in OTHER_LOOPS)],
    indirect=["python"],
)
own_python = pytest.mark.parametrize("python", ["own"], indirect=True)


@pytest.fixture
def waiting(stage):
    """Starts a scene, and has the reader note its tasks once its loop is blocked."""

    def start(scene, flavour="asyncio"):
        target, message, reader = stage(scene, flavour, script="async_scenes.py")
        wait_until_blocked(target.pid)
        return target, message.get("now_ns"), reader, reader.ask("await", target.pid)

    return start


def resume(reader, time_ns):
    """The scene's functions in the chosen chain, from the root, and whether a timer ended the wait."""
    answer = reader.ask("resume", time_ns)
    frames = reversed(as_frames(answer["frames"]))
    names = [frame.name.rpartition(".")[2] for frame in frames if frame.file.endswith("async_scenes.py")]
    return " ".join(names).removeprefix("<module> run main "), bool(answer["is_timer"])


@every_loop
def test_the_chain_passes_through_generators_and_wrappers(waiting, flavour):
    _, now_ns, reader, _ = waiting("chain", flavour)
    assert resume(reader, now_ns) == ("chain __await__ inner lines read_line", False)


@every_loop
def test_the_timer_that_fell_due_gets_the_wait(waiting, flavour):
    target, now_ns, reader, _ = waiting("timers", flavour)
    assert resume(reader, now_ns + 1000 * SECOND_NS) == ("timers early nap", True)
    reader.ask("await", target.pid)
    assert resume(reader, now_ns + 999 * SECOND_NS) == ("timers never", False)


@every_loop
def test_a_task_appears_under_those_that_wait_for_it(waiting, flavour):
    _, now_ns, reader, _ = waiting("family", flavour)
    assert resume(reader, now_ns + 1000 * SECOND_NS) == ("family with_wait with_timeout early nap", True)


@pytest.mark.parametrize("python", ["own", *heavy(["3.13", "3.15"])], indirect=True)
def test_a_task_appears_under_its_group(waiting):
    _, now_ns, reader, _ = waiting("group")
    assert resume(reader, now_ns + 1000 * SECOND_NS) == ("group early nap", True)


@every_loop
def test_the_task_that_moved_gets_the_wait_and_not_the_one_that_it_woke(waiting, flavour):
    target, _, reader, _ = waiting("pipeline", flavour)
    assert resume(reader, target.ask()["now_ns"]) == ("pipeline producer read_line", False)


@own_python
@pytest.mark.parametrize("scene", ["pipeline", "idle_server"])
def test_the_loop_keeps_a_wait_that_nothing_decides(waiting, scene):
    _, now_ns, reader, _ = waiting(scene)
    assert not reader.ask("resume", now_ns)["found"]


@own_python
def test_the_chain_starts_where_the_loop_was_entered(waiting):
    _, now_ns, reader, _ = waiting("early")
    names = [frame.name for frame in as_frames(reader.ask("resume", now_ns)["frames"])]
    loop = ["BaseEventLoop.run_forever", "BaseEventLoop.run_until_complete"]
    assert names == ["sleep", "nap", "early", "main", *loop, "run", "<module>"]


@every_loop
def test_a_task_that_blocks_the_loop_keeps_its_own_stack(waiting, flavour):
    assert not waiting("blocking_call", flavour)[3]["in_loop"]


@pytest.mark.parametrize("python", ["own", *heavy(["3.14"])], indirect=True)
def test_too_many_tasks_are_counted_and_left(waiting):
    answer = waiting("multitude")[3]
    assert (answer["in_loop"], answer["over_limit"]) == (0, 1)


@own_python
def test_hundreds_of_tasks_are_read_but_not_at_every_wait(waiting):
    target, now_ns, reader, _ = waiting("hundreds")
    assert resume(reader, now_ns + 1000 * SECOND_NS) == ("hundreds early nap", True)
    until(lambda: reader.ask("await", target.pid)["over_limit"])
