import compileall
import os
import signal

import pytest

from tests.harness import ROOT, USERS, Perflat, heavy

pytest_plugins = ["tests.scheduling"]
collect_ignore = ["hosts"]  # `make test-hosts` names it.


def pytest_sessionstart():
    # Under PYTHONDONTWRITEBYTECODE, or as a user who may not write here, each command would compile what has changed.
    compileall.compile_dir(ROOT / "perflat", quiet=1)
    # A run in the background, or under nohup, ignores these, and so would all its children. A handler is not inherited.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def perflat(tmp_path):
    """The installed command, run in an empty folder by the user who runs the tests."""
    return Perflat(tmp_path, USERS[0])


@pytest.fixture(params=[*heavy(USERS[:-1]), "ordinary"])
def perflat_as_each_user(request, tmp_path):
    """The same, as root and as an ordinary user. Only root can be both, and its own run is a heavy test."""
    return Perflat(tmp_path, request.param)


@pytest.fixture
def two_cpus():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cpus)[:2])
    yield
    os.sched_setaffinity(0, cpus)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI must run every test, and this one was skipped: {report.longrepr}"
    return report
