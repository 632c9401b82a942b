"""The library depends on the helper for nothing but being read."""

import signal
import subprocess
import time

import psutil
import pytest

from tests.harness import Child

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("delay_seconds", [0, 0.01, 0.07, 0.3])
def test_a_storm_of_processes_goes_on_without_the_helper(perflat, built, how, delay_seconds):
    """The delay only varies the moment. The storm runs until it is told that the helper is gone, and then once more."""
    storm = f"{built('processes.c')} process_storm"
    script = f"echo $$; until [ -e gone ]; do {storm} || exit; done; {storm}; echo over"
    argv = perflat.argv("record", "-q", "--backend", "timer", "--", "sh", "-c", script)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with Child(argv, cwd=perflat.folder, text=True, **pipes) as recorder:
        shell = psutil.Process(int(recorder.stdout.readline()))
        helper = shell.parent()
        assert any("perflat-timer.so" in mapping.path for mapping in shell.memory_maps())
        time.sleep(delay_seconds)
        helper.send_signal(how)
        (perflat.folder / "gone").touch()
        lines = []
        while (line := recorder.stdout.readline()) not in ("over\n", ""):
            lines.append(line)
        if how == signal.SIGSTOP:
            helper.send_signal(signal.SIGCONT)
        errors = recorder.stderr.read()
    assert recorder.returncode == 0 and set(lines) == {"failures: 0\n", "done\n"}
    assert "ld.so" not in errors and "Traceback" not in errors
