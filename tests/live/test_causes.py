"""Causes that need a real process: its files, its kernel, its compiler."""

import sys

import pytest

from tests.causes import USER_OF_BACKEND, layer_errors, seconds_by
from tests.harness import USERS, WORKLOADS, Perflat

STUB = """#!/usr/bin/python3
import re
import sys
from tool.cli import main
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\\.pyw|\\.exe)?$', '', sys.argv[0])
    sys.exit(main())
"""
NUMBA_PROGRAM = """
import numba, time
@numba.njit
def crunch(n):
    x = 0.0
    for i in range(n):
        x = (x + i) ** 0.5
    return x
crunch(1)
end = time.thread_time() + 0.3
while time.thread_time() < end:
    crunch(1_000_000)
"""


def own_lines(perflat):
    return perflat.run("report").stdout.partition("Your own lines")[2].partition("Top Python lines")[0]


@pytest.mark.parametrize(("listed", "is_own"), [("tool/cli.py", False), ("tool.pth", True)], ids=["wheel", "editable"])
def test_what_an_installer_put_on_the_path_is_not_the_users(perflat, listed, is_own):
    files = {
        "bin/tool": STUB,
        "vendor/tool/__init__.py": "",
        "vendor/tool/cli.py": "import app, threading\ndef main():\n    threading.Event().wait(0.1)\n    app.work()\n",
        "vendor/tool-1.dist-info/RECORD": f"{listed},sha256=x,1\n",
        "vendor/app.py": "import threading\ndef work():\n    threading.Event().wait(0.1)\n",
    }
    for name, text in files.items():
        (perflat.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (perflat.folder / name).write_text(text)
    perflat.run("record", "--", sys.executable, "-B", "bin/tool", env={"PYTHONPATH": str(perflat.folder / "vendor")})
    lines = own_lines(perflat)
    assert "app.py:3" in lines
    assert ("cli.py:3" in lines) == is_own
    assert "tool:" not in lines


def test_start_up_and_shutdown_surround_the_program(perflat):
    perflat.run("record", "--", sys.executable, "-c", "kept = [[] for _ in range(500_000)]")
    seconds = seconds_by(perflat, "function")
    assert min(seconds["[interpreter start-up]"], seconds["[interpreter shutdown]"]) > 0
    assert "[interpreter shutdown]" not in seconds_by(perflat, "function", "--no-imports")


@pytest.mark.heavy
@pytest.mark.parametrize(("backend", "user"), sorted({("perf", USERS[0]), *USER_OF_BACKEND.items()}))
def test_page_faults_are_beneath_the_line_that_touches_fresh_memory(tmp_path, backend, user):
    perflat = Perflat(tmp_path, user)
    perflat.record_timed(sys.executable, WORKLOADS / "page_faults.py", flags=["--backend", backend])
    rows = perflat.json("report", "--sort", "function,symbol")["rows"]

    def cpu_seconds(function, symbol=None):
        return sum(
            row["cpu_seconds"] for row in rows if row["function"] == function and symbol in (None, row["symbol"])
        )

    assert cpu_seconds("fresh", "[page faults]") > 0.5 * (cpu_seconds("fresh") - cpu_seconds("reused"))
    assert cpu_seconds("reused", "[page faults]") < 0.2 * cpu_seconds("reused")


@pytest.mark.heavy
def test_a_server_without_clients_is_called_idle(perflat):
    perflat.run("record", "--", sys.executable, WORKLOADS / "cause_cases.py", "idle_server")
    findings = " ".join(perflat.json("report")["findings"])
    assert "The server is idle" in findings
    assert "Waiting for locks" not in findings


@pytest.mark.heavy
def test_numba_functions_have_their_names(perflat):
    perflat.run("record", "--", sys.executable, "-c", NUMBA_PROGRAM)
    assert next(iter(seconds_by(perflat, "symbol", "--latency", "--dsos", "[jit]"))) == "crunch"


@pytest.mark.heavy
@pytest.mark.exclusive
def test_the_layers_of_a_torch_model_match_its_hooks(perflat):
    errors = layer_errors(perflat, perflat.record_timed(sys.executable, WORKLOADS / "model_layers.py", "resnet18", 3))
    assert max(map(abs, errors.values())) <= 3, errors
