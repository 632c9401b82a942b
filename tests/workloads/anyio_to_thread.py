"""One request at a time blocks in a thread, computes in one, and awaits. The argument may be `trio`."""

import sys
import time

import anyio
import stopwatch
from stopwatch import timed


def query_db():
    time.sleep(0.030)


def serialise():
    end = time.perf_counter() + 0.015
    while time.perf_counter() < end:
        sum(range(500))


async def call_service():
    start = time.perf_counter()
    await anyio.sleep(0.015)
    stopwatch._seconds["call_service"] = stopwatch._seconds.get("call_service", 0) + time.perf_counter() - start


async def main():
    for _ in range(50):
        await anyio.to_thread.run_sync(timed, "query_db", query_db)
        await anyio.to_thread.run_sync(timed, "serialise", serialise)
        await call_service()


anyio.run(main, backend=sys.argv[1] if sys.argv[1:] else "asyncio")
