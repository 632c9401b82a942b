"""Runs the installed command as a user would, and finds the tools that `make test-all` sets up."""

import atexit
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fork_server import COMMANDS, ForkServer

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "tests" / "workloads"
TOOLS = Path(os.environ.get("PERFLAT_TOOLS", ROOT / ".cache"))
PERFLAT = Path(sys.executable).with_name("perflat")
USERS = ["root", "ordinary"] if os.geteuid() == 0 else ["ordinary"]
NOBODY = 65534

# The checkout and the interpreter may lie in root's home, so this user may read files. That right has no
# bearing on perf events, locked memory, or reading other processes.
_DROP_ROOT = [
    "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
    "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
]  # fmt: skip


def heavy(values):
    """Parameters that only `make test-all` runs."""
    return [pytest.param(value, marks=pytest.mark.heavy) for value in values]


class Child(subprocess.Popen):
    """A failure in its `with` block kills it, where `Popen` would wait for it without end."""

    def __exit__(self, failure, *details):
        if failure:
            self.kill()
        super().__exit__(failure, *details)


def tool(relative_path):
    path = TOOLS / relative_path
    assert path.exists(), f"{path} is missing: `make tools` installs it"
    return path


def _startup_environment():
    """What Python reads only as it starts."""
    return {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LANG", "LC_", "LD_"))}


_FIRST_ENVIRONMENT = _startup_environment()
_fork_servers = {}


def _run_in_fork(prefix, arguments, folder):
    server = _fork_servers.pop(prefix, None) or ForkServer(prefix)
    try:
        result = server.run([str(PERFLAT), *map(str, arguments)], folder)
    except BaseException:  # After a timeout it is still busy.
        server.close()
        raise
    _fork_servers.setdefault(prefix, server)
    return result


@atexit.register
def _close_fork_servers():
    for server in _fork_servers.values():
        server.close()


class Perflat:
    def __init__(self, folder, user):
        self.folder = folder
        self.user = user
        self.prefix = []
        if user == "ordinary" and os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            # access(2) ignores capabilities, and pytest makes these folders private.
            for parent in list(folder.parents)[:3]:
                if parent.name.startswith(("pytest-", "popen-")):
                    parent.chmod(0o711)
            self.prefix = _DROP_ROOT

    def argv(self, *arguments):
        return [*self.prefix, str(PERFLAT), *map(str, arguments)]

    def run(self, *arguments, check=True, env=None, **options):
        """Give `env={}` for a new interpreter even where a fork would do."""
        is_plain = env is None and not options and self.prefix in ([], _DROP_ROOT)
        if is_plain and arguments and arguments[0] in COMMANDS and _startup_environment() == _FIRST_ENVIRONMENT:
            result = _run_in_fork(tuple(self.prefix), arguments, self.folder)
        else:
            environment = {**os.environ, **(env or {})}
            result = subprocess.run(
                self.argv(*arguments), cwd=self.folder, env=environment, capture_output=True, text=True, **options
            )
        assert not check or result.returncode == 0, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--format", "json").stdout)

    def refusal(self, *arguments, **options):
        """The message of a call that must fail cleanly."""
        result = self.run(*arguments, check=False, **options)
        assert result.returncode != 0
        assert "Traceback" not in result.stderr, result.stderr
        return result.stderr

    def record_timed(self, *command, flags=(), env=None):
        """Record a workload that uses stopwatch.py, and return its own timings."""
        truth = self.folder / "truth.json"
        self.run("record", *flags, "--", *command, env={"TRUTH": str(truth), **(env or {})})
        return json.loads(truth.read_text())

    def compile(self, source, *flags, output=None):
        """Build a C file of tests/workloads into the folder."""
        target = self.folder / (output or Path(source).stem)
        subprocess.run(["cc", "-O2", "-pthread", "-o", target, WORKLOADS / source, *flags], check=True)
        return target
