"""The target's memory may be garbage. Set PERFLAT_FUZZ_ROUNDS for a longer run."""

import json
import os
import subprocess

import pytest

from tests.native.cpython.driver import build, wait_until_blocked
from tests.native.unwind.drivers import SANITIZE

pytestmark = pytest.mark.heavy
ROUNDS = os.environ.get("PERFLAT_FUZZ_ROUNDS", "150")


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    return build("fuzz_reader.c", tmp_path_factory.mktemp("fuzzer"), [*SANITIZE, "-O0"])


@pytest.mark.parametrize("python", ["3.9", "3.10", "3.11", "3.12", "3.14t", "3.15"], indirect=True)
@pytest.mark.parametrize(("script", "scene"), [("scenes.py", "mixed"), ("async_scenes.py", "everything")])
def test_damaged_memory_does_the_reader_no_harm(fuzzer, stage, script, scene):
    target, _, _ = stage(scene, script=script)
    wait_until_blocked(target.pid)
    outcomes = json.loads(subprocess.check_output([fuzzer, str(target.pid), "1", ROUNDS]))
    assert min(outcomes["frames"], outcomes["no_frames"], outcomes["unreadable"]) > 0
    assert (outcomes["chains"] > 0) == (scene == "everything")


@pytest.mark.parametrize("python", ["own"], indirect=True)
@pytest.mark.parametrize("library", ["gevent", "eventlet", "trio"])
def test_damaged_schedulers_do_the_reader_no_harm(fuzzer, stage, library):
    target, _, _ = stage("sockets", library, "3", script="scheduler_scenes.py")
    wait_until_blocked(target.pid)
    assert json.loads(subprocess.check_output([fuzzer, str(target.pid), "1", ROUNDS]))["chains"] > 0
