"""Programs for `perflat dump` to look at. Each prints "ready" once its threads are on their way, and never ends."""

import asyncio
import ctypes
import hashlib
import os
import queue
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor


def take_both(first, second, both_hold_one):
    with first:
        both_hold_one.wait()
        with second:  # deadlock
            pass


def start_deadlock():
    a, b, both_hold_one = threading.Lock(), threading.Lock(), threading.Barrier(2)
    threading.Thread(target=take_both, args=(a, b, both_hold_one), name="checkpointer").start()
    threading.Thread(target=take_both, args=(b, a, both_hold_one), name="métrics\x1b[2J").start()


def ready():
    print("ready", flush=True)


def deadlock():
    start_deadlock()
    ready()
    queue.Queue().get(timeout=1000)


def idle_server():
    ThreadPoolExecutor(1).submit(int).result()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")
        listener.listen()
        ready()
        listener.accept()


def holds_gil():
    threading.Thread(target=lambda: [time.sleep(0.001) for _ in iter(int, 1)], name="starved").start()
    ready()
    ctypes.PyDLL(None).read(os.pipe()[0], ctypes.create_string_buffer(1), 1)


def hashing():
    ready()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # hashing


def tasks_and_child():
    async def fetch():
        await asyncio.Event().wait()  # fetching

    async def serve():
        tasks = [asyncio.create_task(fetch(), name="named"), asyncio.create_task(fetch())]
        await asyncio.sleep(0)
        ready()
        await asyncio.gather(*tasks)

    if os.fork() == 0:
        time.sleep(1000)  # child
    asyncio.run(serve())


globals()[sys.argv[1]]()
