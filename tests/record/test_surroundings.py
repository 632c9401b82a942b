"""The shell's job control and PYTHONPATH are the command's, not perflat's."""

import os
import signal
import subprocess
import sys

import pytest

from tests.record.target import Target, flushed_meta


@pytest.mark.parametrize("number", [signal.SIGTSTP, pytest.param(signal.SIGSTOP, marks=pytest.mark.heavy)])
def test_perflat_stops_and_continues_with_the_command(perflat, number):
    with Target.recorded(perflat) as target:
        front_end = target.process.pid
        flushed_meta(perflat)
        for send, pid in ((os.killpg, front_end), (os.kill, target.pid), (os.kill, front_end)):
            os.kill(target.pid, number)
            assert os.WSTOPSIG(os.waitpid(front_end, os.WUNTRACED)[1]) == number
            send(pid, signal.SIGCONT)
            assert target.ask("work 1") == "None"
            assert os.WIFCONTINUED(os.waitpid(front_end, os.WCONTINUED)[1])
            flushed_meta(perflat)
        os.kill(target.pid, number)
        os.waitpid(front_end, os.WUNTRACED)
        os.kill(target.pid, signal.SIGKILL)
        assert target.process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("start", ["script", pytest.param("module", marks=pytest.mark.heavy)])
def test_the_commands_modules_do_not_shadow_perflats(perflat, start):
    for name in ("click", "numpy", "psutil", "random", "pyarrow"):
        (perflat.folder / f"{name}.py").write_text("raise SystemExit('imported from the command')")
    search_path = f"{perflat.folder}::relative"
    argv = perflat.argv() if start == "script" else [sys.executable, "-m", "perflat"]
    argv += ["run", "--", "printenv", "PYTHONPATH"]
    environment = os.environ | {"PYTHONPATH": search_path}
    result = subprocess.run(argv, cwd=perflat.folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[0] == search_path


def test_perflat_may_itself_be_installed_through_pythonpath():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert b"perflat" in subprocess.check_output([sys.executable, "-S", "-m", "perflat", "--version"], env=environment)
