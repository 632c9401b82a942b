"""`perflat dump` on real processes."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.harness import WORKLOADS
from tests.live.targets import eventually, running
from tests.native.cpython.interpreters import EVERY_VERSION, find_interpreter

SCRIPT = WORKLOADS / "standstills.py"


def line_of(comment):
    return next(number for number, line in enumerate(SCRIPT.read_text().splitlines(), 1) if line.endswith(comment))


def own_lines(stack):
    return [frame["line"] for frame in stack if frame["file"] == str(SCRIPT)]


def wait_until_asleep(pid):
    def statuses():
        family = [psutil.Process(pid), *psutil.Process(pid).children()]
        return [[(psutil.Process(t.id).status(), psutil.Process(t.id).num_ctx_switches()) for t in p.threads()]
                for p in family]  # fmt: skip

    eventually(lambda: (statuses(), statuses()), lambda pair: pair[0] == pair[1] and "running" not in str(pair))
    return statuses


@pytest.mark.parametrize("version", EVERY_VERSION)
def test_a_deadlock_shows_both_lines_and_is_not_disturbed(perflat_as_each_user, version):
    perflat = perflat_as_each_user
    with running(perflat, find_interpreter(version, None), SCRIPT, "deadlock") as target:
        statuses = wait_until_asleep(target.pid)
        before = statuses()
        dump, text = perflat.json("dump", "-p", target.pid), perflat.run("dump", target.pid).stdout
        assert statuses() == before  # Stopping a thread would have switched it.
    main, *stuck = dump["rows"]
    assert (main["name"], main["tid"], main["state"]) == ("MainThread", target.pid, "waiting")
    assert main["timeout_seconds"] + main["waited_seconds"] == pytest.approx(1000, abs=60)
    assert [row["name"] for row in stuck] == ["checkpointer", "métrics\x1b[2J"]
    for row in stuck:
        assert own_lines(row["stack"]) == [line_of("# deadlock")]
        assert "libc" in row["stack"][-1]["file"] and row["waits_for"] == "lock" and not row["holds_gil"]
    assert dump["progress"] == "stuck"
    assert "making no progress" in text and "with second:  # deadlock" in text and "\x1b" not in text


@pytest.mark.parametrize("version", EVERY_VERSION)
def test_tasks_and_children_are_shown(perflat, version):
    with running(perflat, find_interpreter(version, None), SCRIPT, "tasks_and_child") as target:
        wait_until_asleep(target.pid)
        parent, child = perflat.json("dump", "-p", target.pid)["rows"]
    tasks = {task["name"]: own_lines(task["stack"]) for task in parent["tasks"]}
    numbered = "Task-2" if "Task-2" in tasks else "Task-3"  # Before 3.13, a task with a name uses up a number too.
    assert tasks.keys() == {"Task-1", "named", numbered}
    assert tasks["named"] == tasks[numbered] == [line_of("# fetching")]
    assert child["pid"] != parent["pid"] and own_lines(child["stack"])[-1] == line_of("# child")
    assert child["waits_for"] == "sleep"


def test_an_idle_server_is_not_called_hung(perflat):
    with running(perflat, sys.executable, SCRIPT, "idle_server") as target:
        wait_until_asleep(target.pid)
        dump = perflat.json("dump", "-p", target.pid)
        target.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, target.pid, os.WSTOPPED)
        assert perflat.json("dump", "-p", target.pid)["progress"] == "stopped"
    assert dump["progress"] == "idle" and len(dump["findings"]) == 1 and "socket" in dump["findings"][0]


def test_the_gils_holder_is_named(perflat):
    with running(perflat, sys.executable, SCRIPT, "holds_gil") as target:
        dump = eventually(lambda: perflat.json("dump", "-p", target.pid), lambda d: d["rows"][1]["waits_for"] == "gil")
    assert [(row["name"], row["holds_gil"]) for row in dump["rows"]] == [("MainThread", True), ("starved", False)]
    assert dump["progress"] == "stuck" and "holding the GIL" in dump["findings"][1]


def test_a_running_thread_has_its_native_stack_where_perf_events_are_allowed(perflat_as_each_user):
    perflat = perflat_as_each_user
    with running(perflat, sys.executable, SCRIPT, "hashing") as target:
        # Beside a busy loop, it may get no CPU for as long as a dump waits.
        dump = eventually(lambda: perflat.json("dump", "-p", target.pid), lambda d: "libcrypto" in str(d["rows"]))
        denied = subprocess.check_output(
            [perflat.compile("deny_perf.c"), *perflat.argv("dump", "-p", target.pid, "--format", "json")]
        )
    (row,), (bare,) = dump["rows"], json.loads(denied)["rows"]
    assert dump["progress"] == row["state"] == bare["state"] == "running" and not dump["warnings"]
    assert own_lines(row["stack"])[-1] == bare["stack"][-1]["line"] == line_of("# hashing")
    assert "PKCS5_PBKDF2_HMAC" in [frame["symbol"] for frame in row["stack"]]
    assert not bare["has_native_stack"] and "perf events" in json.loads(denied)["warnings"][0]


def test_a_dump_imports_nothing_slow(perflat):
    with running(perflat, "sh", "-c", "echo ready; read line") as target:
        result = perflat.run("dump", "-p", target.pid, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported and not imported & {"numpy", "pandas", "rich", "elftools"}
    assert "waiting for a pipe" in result.stdout


def test_bad_targets_are_refused(perflat):
    assert "no such process" in perflat.refusal("dump", "-p", 2**22 + 1)
    assert "Name one process" in perflat.refusal("dump")
