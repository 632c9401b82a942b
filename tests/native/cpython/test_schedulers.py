"""Which greenlet or trio task a wait is charged to."""

import sys
from pathlib import Path

import pytest

from tests.harness import WORKLOADS, tool
from tests.native.cpython.driver import as_frames, until
from tests.native.cpython.interpreters import VERSIONS

pytestmark = pytest.mark.heavy
SECOND_NS = 10**9
LIBRARIES = ["gevent", "eventlet", "trio"]
# gevent has no wheel for a free-threaded interpreter.
every_python = pytest.mark.parametrize(
    ("python", "library"),
    [
        *(("own", library) for library in LIBRARIES),
        *((version, "gevent") for version in VERSIONS if not version.endswith("t")),
        *((version, "trio") for version in VERSIONS),
    ],
    indirect=["python"],
)
own_python = pytest.mark.parametrize("python", ["own"], indirect=True)


@pytest.fixture
def waiting(stage, python, request, monkeypatch):
    def start(scene, library, sleepers=3):
        if (version := request.node.callspec.params["python"]) != "own":
            monkeypatch.setenv("PYTHONPATH", str(tool(f"pythons/{version}/schedulers")))
        target, message, reader = stage(scene, library, str(sleepers), script="scheduler_scenes.py")
        note_tasks(target, reader)
        return target, message["now_ns"], reader

    return start


def note_tasks(target, reader):
    until(lambda: "poll" in Path(f"/proc/{target.pid}/wchan").read_text())
    assert reader.ask("await", target.pid)["in_loop"]


def resume(reader, time_ns):
    """The scene's tasks in the chosen stack, from the root, and whether a timer ended the wait."""
    answer = reader.ask("resume", time_ns)
    frames = reversed(as_frames(answer["frames"]))
    names = [frame.name.rpartition(".")[2] for frame in frames if frame.file.endswith("scheduler_scenes.py")]
    return " ".join(names), bool(answer["is_timer"])


def expected(library, task):
    if library == "trio":
        return f"<module> with_trio family {task}"
    return {"early": "early <lambda>", "reader": "reader wait_read" if library == "eventlet" else task}.get(task, task)


@every_python
def test_the_wait_goes_to_the_one_that_resumes_next(waiting, library):
    target, now_ns, reader = waiting("sockets", library)
    assert resume(reader, now_ns + 1500 * SECOND_NS) == (expected(library, "early"), True)
    for _ in range(3):
        note_tasks(target, reader)
        assert resume(reader, target.ask()["now_ns"]) == (expected(library, "reader"), False)


@own_python
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_timer_finds_its_task_among_more_than_can_be_looked_at(waiting, library):
    _, now_ns, reader = waiting("sockets", library, sleepers=3000)
    assert resume(reader, now_ns + 1500 * SECOND_NS) == (expected(library, "early"), True)


@own_python
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_loop_keeps_a_wait_that_nothing_decides(waiting, library):
    _, now_ns, reader = waiting("sockets", library)
    assert not reader.ask("resume", now_ns)["found"]


@own_python
@pytest.mark.parametrize("library", ["gevent", "trio"])
def test_a_wait_for_the_thread_pool_is_its_callers(waiting, library):
    _, _, reader = waiting("pool", library)
    assert resume(reader, 0) == (expected(library, "in_pool"), False)


@pytest.mark.exclusive
@pytest.mark.parametrize(
    ("command", "sleeper", "loop"),
    [(["gevent_waits.py"], "fetch_user", "Hub.run"), (["anyio_to_thread.py", "trio"], "call_service", "get_events")],
)
def test_each_function_has_its_stopwatch_time(perflat_as_each_user, command, sleeper, loop):
    perflat = perflat_as_each_user
    truth = perflat.record_timed(sys.executable, WORKLOADS / command[0], *command[1:])
    rows = perflat.json("report", "--children", "--sort", "symbol")["rows"]
    seconds = {row["symbol"].removeprefix("EpollIOManager."): row["latency_seconds"] for row in rows}
    tolerance = 0.03 * sum(truth.values())

    assert {name: seconds[name] for name in truth} == pytest.approx(truth, abs=tolerance)
    assert seconds["[wait: sleep]"] > truth[sleeper] / 2
    assert seconds.get(loop, 0) < tolerance
