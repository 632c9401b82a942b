"""A program with marks, started without perflat. It obeys each line of its input, and answers with one."""

import asyncio
import os
import signal
import sys
import threading
import time

import perflat
from perflat.probes import transport

KEPT = perflat.region("kept")


@perflat.region("decorated")
def decorated():
    time.sleep(0.001)


async def app(scope, receive, send):
    with perflat.region("in task"):
        await asyncio.sleep(0.001)


def regions(count):
    for _ in range(count):
        with KEPT:
            decorated()


def requests(count):
    for _ in range(count):
        with perflat.request("predict"):
            time.sleep(0.001)


def web(count, served=perflat.ASGIMiddleware(app)):  # noqa: B008
    for _ in range(count):
        asyncio.run(served({"type": "http", "method": "GET", "path": "/items"}, None, None))


def in_child(count):
    if os.fork() == 0:
        regions(count)
        os._exit(0)
    os.wait()


def notice(_):
    """Marks only a region, of which the one that notices a recorder is lost."""
    time.sleep(0.02)
    with perflat.region("first"):
        pass


def lose_modules(_):
    """As if perflat had been removed from the disk."""
    sys.modules["perflat.probes.requests.threads"] = None


def footprint():
    handlers = [signal.getsignal(number) for number in sorted(signal.valid_signals())]
    return sorted(os.listdir("/proc/self/fd")), os.listdir("/proc/self/task"), threading.active_count(), handlers


def methods():
    return threading.Condition.wait, threading.Thread.start, asyncio.BaseEventLoop.call_soon


first_footprint, first_methods = footprint(), methods()
print("ready", flush=True)
for line in sys.stdin:
    name, count = line.split()
    globals()[name](int(count))
    assert footprint() == first_footprint and (transport.folder or methods() == first_methods)
    print("on" if transport.folder else "off", flush=True)
