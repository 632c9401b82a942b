"""Regions and requests of a program that was running before `record -p` came."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from tests.harness import ROOT, WORKLOADS, Child, Perflat, heavy
from tests.live.targets import eventually, running
from tests.native.cpython.interpreters import find_interpreter

SERVER = WORKLOADS / "marked_server.py"


def serving(perflat, python=sys.executable, prefix=()):
    return running(perflat, *prefix, python, "-B", SERVER, env=os.environ | {"PYTHONPATH": str(ROOT)})


def tell(target, line):
    print(line, file=target.stdin, flush=True)
    return target.stdout.readline().strip()


@contextlib.contextmanager
def attached(perflat, target, output="perflat.data", spool_parent=None):
    environment = os.environ | {"TMPDIR": str(spool_parent or perflat.folder)}
    argv = perflat.argv("record", "-o", output, "-p", target.pid)
    with Child(argv, cwd=perflat.folder, env=environment, stderr=subprocess.PIPE, text=True) as recorder:
        try:
            assert "recording process" in recorder.stderr.readline()
            yield recorder
        finally:
            recorder.send_signal(signal.SIGINT)
            recorder.said = recorder.communicate()[1]


def calls(perflat, *flags):
    rows = perflat.json("regions", *flags)["rows"]
    return {row["region"].rpartition("/")[2]: row["calls"] for row in rows if row["region"] != "first"}


@pytest.mark.parametrize("version", ["own", *heavy(["3.9", "3.13", "3.14t", "3.15"])])
def test_marks_come_on_and_go_off_again(perflat_as_each_user, version):
    perflat = perflat_as_each_user
    with serving(perflat, find_interpreter(version, None)) as target:
        assert tell(target, "regions 3") == "off"
        with attached(perflat, target):
            assert [tell(target, line) for line in ("notice 1", "regions 5", "in_child 2")] == ["on"] * 3
        with attached(perflat, target, "second.data"):  # No mark came between, so it is still on for the first.
            assert [tell(target, line) for line in ("requests 4", "web 3")] == ["on"] * 2
        assert tell(target, "notice 1") == tell(target, "requests 1") == tell(target, "web 1") == "off"
    assert calls(perflat) == {"kept": 7, "decorated": 7}
    requests = perflat.json("requests", "-i", "second.data")["names"]
    assert {row["name"]: row["count"] for row in requests} == {"predict": 4, "GET /items": 3}
    assert sorted(os.listdir(perflat.folder)) == ["perflat.data", "second.data"]


@pytest.mark.heavy
def test_a_second_recorder_takes_nothing_and_a_killed_one_leaves_nothing(perflat):
    with serving(perflat) as target, attached(perflat, target) as first:
        assert tell(target, "notice 1") == "on"
        with attached(perflat, target, "second.data") as second:
            tell(target, "regions 2")
        assert "another perflat was collecting them" in second.said
        eventually(lambda: b"decorated" in (perflat.folder / "perflat.data").read_bytes())
        first.kill()
        eventually(lambda: tell(target, "regions 1") == "off")
        eventually(lambda: not list(perflat.folder.glob("perflat-*")))
        with attached(perflat, target, "third.data"):
            assert tell(target, "notice 1") == tell(target, "regions 6") == "on"
    assert calls(perflat, "-i", "third.data") == {"kept": 6, "decorated": 6}


@pytest.mark.heavy
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
@pytest.mark.parametrize("has_own_tmp", [False, True])
def test_root_gets_the_marks_of_another_user(perflat, has_own_tmp):
    other = Perflat(perflat.folder, "ordinary")
    if has_own_tmp:  # As systemd's PrivateTmp gives. What the test needs of the old one stays in sight.
        hide = f"exec 9<{ROOT}; mount -t tmpfs none /tmp; mkdir -p {ROOT}; mount -c --bind /proc/self/fd/9 {ROOT}"
        other.prefix = ["unshare", "--mount", "sh", "-ec", hide + '; exec "$@" 9<&-', "sh", *other.prefix]
    with serving(other) as target, attached(perflat, target):
        assert tell(target, "notice 1") == tell(target, "regions 5") == "on"
        target.stdin.close()
        assert target.wait() == 0
    assert calls(perflat) == {"kept": 5, "decorated": 5}


@pytest.mark.heavy
def test_a_program_that_cannot_switch_runs_on(perflat):
    with serving(perflat) as target:
        tell(target, "lose_modules 1")
        with attached(perflat, target) as recorder:
            assert tell(target, "requests 2") == tell(target, "regions 2") == "off"
    assert "could not switch its regions and requests on" in recorder.said
