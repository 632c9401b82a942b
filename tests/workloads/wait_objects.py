"""Waits on one object after another, each in a function of its own, and prints who holds the other end."""

import json
import multiprocessing
import os
import select
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

WAIT_SECONDS = 0.1
peers, times_ns = {}, {}


def rehearse(wait, *arguments):
    wait(*arguments)


def twice(wait, *arguments):
    """One look may cost only so much, and on a slow machine the search for the peers then ends in the second wait."""
    rehearse(wait, *arguments)
    wait(*arguments)


def child_answers(name, answer, unused=()):
    """Forks a child that ends two waits, and lives until it is killed."""
    if not (pid := os.fork()):
        for _ in range(2):
            while Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(") ")[2][0] != "S":
                time.sleep(0.001)
            time.sleep(WAIT_SECONDS)
            answer()
        time.sleep(60)
        os._exit(0)
    peers[name] = pid
    for close in unused:
        close()


def pipe():
    source, sink = os.pipe()
    child_answers("pipe", lambda: os.write(sink, b"x"), [lambda: os.close(sink)])
    twice(os.read, source, 1)


def fifo():
    os.mkfifo("fifo")
    source, sink = os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), os.open("fifo", os.O_WRONLY)
    child_answers("fifo", lambda: os.write(sink, b"x"), [lambda: os.close(sink)])
    twice(lambda: (select.select([source], [], []), os.read(source, 1)))


def eventfd():
    counter = os.eventfd(0)
    child_answers("eventfd", lambda: os.eventfd_write(counter, 1))
    twice(os.eventfd_read, counter)


def unix():
    ours, theirs = socket.socketpair()
    child_answers("unix", lambda: theirs.send(b"x"), [theirs.close])
    watched = select.epoll()
    watched.register(ours, select.EPOLLIN)
    twice(lambda: (watched.poll(30), ours.recv(1)))


def tcp():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ours, (theirs, _) = socket.create_connection(server.getsockname()), server.accept()
    child_answers("tcp", lambda: theirs.send(b"x"), [theirs.close])
    twice(ours.recv, 1)


def output():
    code = f"import os, time\nfor _ in 1, 2: time.sleep({3 * WAIT_SECONDS}); os.write(1, b'x')\ntime.sleep(60)"
    child = subprocess.Popen([sys.executable, "-S", "-c", code], stdout=subprocess.PIPE)
    peers["output"] = child.pid
    twice(child.stdout.read, 1)


def outside():
    twice(select.select, [sys.stdin], [], [], WAIT_SECONDS)


def private_lock():
    threading.Event().wait(WAIT_SECONDS)


def shared_lock():
    multiprocessing.get_context("fork").Semaphore(0).acquire(timeout=WAIT_SECONDS)


def sleep():
    time.sleep(WAIT_SECONDS)


for wait in (pipe, fifo, eventfd, unix, tcp, output, outside, private_lock, shared_lock, sleep):
    start_ns = time.monotonic_ns()
    wait()
    times_ns[wait.__name__] = start_ns, time.monotonic_ns()
    if wait.__name__ in peers:
        os.kill(peers[wait.__name__], 9)
        os.waitpid(peers[wait.__name__], 0)
print(json.dumps([{"main": os.getpid(), **peers}, times_ns]))
