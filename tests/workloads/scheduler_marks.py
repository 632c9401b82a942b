"""Regions and requests among greenlets or trio tasks. Usage: scheduler_marks.py gevent|eventlet|trio

It prints the stopwatch time of each call of the region "query".
"""

import json
import sys
import time

import perflat

NAP_SECONDS = 0.05
library, query_seconds = sys.argv[1], []


def burn():
    end = time.thread_time() + NAP_SECONDS
    while time.thread_time() < end:
        pass


def stranger():
    burn()


def far_side():
    burn()


def with_greenlets(sleep, spawn, join):
    def query():
        for _ in range(3):
            start = time.perf_counter()
            with perflat.region("query"):
                sleep(NAP_SECONDS)
            query_seconds.append(time.perf_counter() - start)

    with perflat.region("before the hub"):
        for greenlet in [spawn(query) for _ in range(4)]:
            join(greenlet)
    other = spawn(stranger)
    with perflat.region("parent"), perflat.request("joins"):
        join(spawn(far_side))
    join(other)
    with perflat.request("forgets"):
        spawn(stranger)
        sleep(4 * NAP_SECONDS)


async def with_trio():
    async def query():
        for _ in range(3):
            start = time.perf_counter()
            with perflat.region("query"):
                await trio.sleep(NAP_SECONDS)
            query_seconds.append(time.perf_counter() - start)

    async def call(function):
        function()

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(query)
    async with trio.open_nursery() as outer:
        outer.start_soon(call, stranger)
        with perflat.region("parent"), perflat.request("joins"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(call, far_side)
    with perflat.request("to_thread"):
        await trio.to_thread.run_sync(far_side)


if library == "trio":
    import trio

    with perflat.region("before the hub"):
        trio.run(with_trio)
else:
    package = __import__(library)
    with_greenlets(package.sleep, package.spawn, lambda g: g.join() if library == "gevent" else g.wait())
print(json.dumps(query_seconds))
