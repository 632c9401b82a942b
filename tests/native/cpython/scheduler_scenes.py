"""Greenlets and trio tasks that wait in known places. Usage: scheduler_scenes.py SCENE LIBRARY [COUNT]

It says when it is about to wait. For each line of input it feeds one reader, and answers once that has read.
"""

import json
import os
import socket
import sys
import threading
import time

scene, library, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
fed, unfed = socket.socketpair(), [socket.socketpair() for _ in range(2)]
has_read, never = threading.Semaphore(0), threading.Event()


def say():
    print(json.dumps({"now_ns": time.monotonic_ns()}), flush=True)


def feed():
    while sys.stdin.readline():
        now_ns = time.monotonic_ns()
        fed[1].send(b"x")
        has_read.acquire()
        print(json.dumps({"now_ns": now_ns}), flush=True)
    os._exit(0)


def with_greenlets():
    if library == "gevent":
        from gevent import get_hub, sleep, spawn
        from gevent.socket import wait_read
    else:
        from eventlet import sleep, spawn
        from eventlet.hubs import trampoline

        def wait_read(descriptor):
            trampoline(descriptor, read=True)

    def early():
        list(map(lambda seconds: sleep(seconds), [1000]))  # noqa: C417 - C code between two frames.

    def late():
        sleep(2000)

    def idle(pair):
        wait_read(pair[0].fileno())

    def reader():
        turn = 0
        while True:
            wait_read(fed[0].fileno())
            fed[0].recv(1)
            turn += library == "eventlet"  # Under gevent it need not look any different.
            has_read.release()

    def in_pool():
        get_hub().threadpool.apply(never.wait)

    tasks = [spawn(late) for _ in range(count)] + [spawn(early)]
    if scene == "pool":
        tasks.append(spawn(in_pool))
    else:
        tasks += [spawn(idle, unfed[0]), spawn(reader), spawn(idle, unfed[1])]
    sleep(0.01)
    say()
    sleep(3000)


def with_trio():
    import trio

    async def early():
        await trio.sleep(1000)

    async def late():
        await trio.sleep(2000)

    async def idle(pair):
        await trio.lowlevel.wait_readable(pair[0])

    async def reader():
        while True:
            await trio.lowlevel.wait_readable(fed[0])
            fed[0].recv(1)
            has_read.release()

    async def in_pool():
        await trio.to_thread.run_sync(never.wait)

    async def announce():
        await trio.testing.wait_all_tasks_blocked()
        say()

    async def family():
        async with trio.open_nursery() as nursery:
            others = [(in_pool,)] if scene == "pool" else [(idle, unfed[0]), (reader,), (idle, unfed[1])]
            for task in [(late,)] * count + [(early,), *others, (announce,)]:
                nursery.start_soon(*task)

    import trio.testing

    trio.run(family)


threading.Thread(target=feed, daemon=True).start()
with_trio() if library == "trio" else with_greenlets()
