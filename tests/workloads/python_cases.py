"""Small programs that are hard on a reader of Python stacks. Usage: python_cases.py CASE"""

import asyncio
import socket
import sys
import threading
import time

from stopwatch import _seconds, timed


def burn(seconds):
    """Counts CPU time, so that a busy machine gives no fewer samples."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(20_000):
            pass


async def pause():
    await asyncio.sleep(0.5)


async def receive():
    ours, theirs = socket.socketpair()
    threading.Timer(0.5, theirs.send, [b"!"]).start()
    reader, _writer = await asyncio.open_connection(sock=ours)
    await reader.read(1)


async def bystander():
    await asyncio.Event().wait()


async def handler():
    other = asyncio.ensure_future(bystander())
    for wait in (pause, receive):
        start = time.perf_counter()
        await wait()
        _seconds[wait.__name__] = time.perf_counter() - start
        timed("burn", burn, 0.25)
    other.cancel()


def awaits():
    asyncio.run(handler())


def two_threads():
    threads = [threading.Thread(target=burn, args=[0.5]) for _ in range(2)]
    start, start_cpu = time.perf_counter(), time.process_time()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    _seconds.update(wall=time.perf_counter() - start, cpu=time.process_time() - start_cpu)


def names():
    source = "def привет(): 你好()\ndef 你好(): 𠀀()\ndef 𠀀():\n    burn(0.1)\nпривет()"
    exec(compile(source, "/ж 𠀀;\udcff.py", "exec"), {"burn": burn})


def x():
    for _ in range(100):
        pass


def y():
    for _ in range(100):
        pass


def a():
    x()


def b():
    y()


def alternation():
    while time.thread_time() < 1.5:
        for _ in range(1000):
            a()
            b()


def descend(depth):
    return descend(depth - 1) if depth else burn(0.3)


def recursion():
    sys.setrecursionlimit(6000)
    timed("descend", descend, 5000)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
