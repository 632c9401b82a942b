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

WAIT_SECONDS = 0.06
peers = {}


def child_answers(name, answer, unused=()):
    """Forks a child that ends the wait, and lives until it is killed."""
    if not (pid := os.fork()):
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
    os.read(source, 1)


def fifo():
    os.mkfifo("fifo")
    source, sink = os.open("fifo", os.O_RDONLY | os.O_NONBLOCK), os.open("fifo", os.O_WRONLY)
    child_answers("fifo", lambda: os.write(sink, b"x"), [lambda: os.close(sink)])
    select.select([source], [], [])


def eventfd():
    counter = os.eventfd(0)
    child_answers("eventfd", lambda: os.eventfd_write(counter, 1))
    os.eventfd_read(counter)


def unix():
    ours, theirs = socket.socketpair()
    child_answers("unix", lambda: theirs.send(b"x"), [theirs.close])
    watched = select.epoll()
    watched.register(ours, select.EPOLLIN)
    watched.poll(30)


def tcp():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ours, (theirs, _) = socket.create_connection(server.getsockname()), server.accept()
    child_answers("tcp", lambda: theirs.send(b"x"), [theirs.close])
    ours.recv(1)


def output():
    child = subprocess.Popen(["sleep", str(3 * WAIT_SECONDS)], stdout=subprocess.PIPE)
    peers["output"] = child.pid
    child.stdout.read()
    child.wait()


def outside():
    select.select([sys.stdin], [], [], WAIT_SECONDS)


def private_lock():
    threading.Event().wait(WAIT_SECONDS)


def shared_lock():
    multiprocessing.get_context("fork").Semaphore(0).acquire(timeout=WAIT_SECONDS)


def sleep():
    time.sleep(WAIT_SECONDS)


for wait in (pipe, fifo, eventfd, unix, tcp, output, outside, private_lock, shared_lock, sleep):
    wait()
    if wait.__name__ in peers and wait is not output:
        os.kill(peers[wait.__name__], 9)
        os.waitpid(peers[wait.__name__], 0)
print(json.dumps({"main": os.getpid(), **peers}))
