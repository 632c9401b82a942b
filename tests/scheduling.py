"""A pytest plug-in that runs tests side by side, and then those marked `exclusive` one at a time."""

import fcntl
import os
from pathlib import Path

import pytest

# Each worker imports everything and builds its own fixtures, so more would gain little.
MAX_WORKERS = 8


def _is_exclusive(item):
    return item.get_closest_marker("exclusive") is not None


def pytest_configure(config):
    config.addinivalue_line("markers", "exclusive: judges a live profile's times, so no other test runs beside it")


def pytest_xdist_auto_num_workers():
    return min(len(os.sched_getaffinity(0)), MAX_WORKERS)


@pytest.hookimpl(trylast=True)  # After pytest has grouped them by fixture.
def pytest_collection_modifyitems(items):
    items.sort(key=_is_exclusive)


# Outermost, so that the wait for the lock is no part of a test's time limit.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    if not hasattr(item.config, "workerinput"):
        return (yield)
    with (Path(item.config.option.basetemp).parent / "machine.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if _is_exclusive(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # A fork that is still alive would keep it past the close.
