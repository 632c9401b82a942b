"""A recording says what it missed, and perflat leaves nothing of its own behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.record.target import Target, attached, awaiting_exit, flushed_meta, recording_of

ONEDNN_MAP = "7f00 40 jit_avx2_conv_fwd_kernel_f32.0\n"


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("backend", ["perf", "poll"])
def test_descendants_that_go_on_are_named(perflat, backend):
    reader, writer = os.pipe()
    daemon = f"(setsid cat <&{reader} >/dev/null 2>&1 &)"
    errors = perflat.run("record", "--backend", backend, "--", "bash", "-c", daemon, pass_fds=[reader]).stderr
    os.close(reader)
    os.close(writer)
    assert "descendants that still ran" in errors
    assert any("descendants that still ran" in warning for warning in recording_of(perflat).warnings)


@pytest.mark.heavy
def test_ended_descendants_and_the_shells_own_jobs_are_not(perflat):
    reader, writer = os.pipe()
    argv = ["bash", "-c", f'cat <&{reader} >/dev/null 2>&1 & exec "$@"', "bash"]
    argv += perflat.argv("record", "-q", "--", "sh", "-c", "true & wait")
    result = subprocess.run(argv, cwd=perflat.folder, pass_fds=[reader], capture_output=True, text=True)
    os.close(reader)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.heavy
def test_the_descendants_of_an_attached_process_are_named_too(perflat):
    shell = Target(["bash", "-c", "sleep 600 & echo $$; read"], perflat.folder)
    with shell, attached(perflat, shell.pid) as recorder:
        shell.process.stdin.close()
        recorder.wait()
    assert any("still ran: sleep" in warning for warning in recording_of(perflat).warnings)


@pytest.mark.heavy
@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_killed_perflat_leaves_a_warning_and_no_spool(perflat_as_each_user, kill):
    perflat = perflat_as_each_user
    with Target.recorded(perflat, env=os.environ | {"TMPDIR": str(perflat.folder)}) as target:
        flushed_meta(perflat)
        (spool,) = perflat.folder.glob("perflat-*")
        (next(spool.iterdir()) / "segment").touch()
        with awaiting_exit(target.helper.pid):
            kill(target.process.pid, signal.SIGKILL)
        wait_until(lambda: not spool.exists())
    assert any("lacks the end" in warning for warning in perflat.json("report")["warnings"])


@pytest.mark.heavy
def test_a_program_killed_within_a_profile_leaves_no_folder(tmp_path):
    script = "import os, perflat\nwith perflat.profile(): print(*os.listdir(), flush=True); os.kill(os.getpid(), 9)"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert b"perflat-" in result.stdout
    wait_until(lambda: not os.listdir(tmp_path))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("content", "environment", "stays"),
    [
        (ONEDNN_MAP, {}, False),
        (ONEDNN_MAP, {"ONEDNN_JIT_PROFILE": "2"}, True),
        (ONEDNN_MAP + "7f40 8 py::main:/app/train.py\n", {}, True),
    ],
)
def test_only_the_jit_maps_that_perflat_caused_are_removed(perflat, content, environment, stays):
    script = """sh -c 'printf %s "$MAP" > /tmp/perf-$$.map; echo $$'; true"""
    pid = int(perflat.run("record", "--", "sh", "-c", script, env={"MAP": content, **environment}).stdout)
    path = Path(f"/tmp/perf-{pid}.map")
    assert path.exists() == stays
    path.unlink(missing_ok=True)
