"""The main thread waits 100 ms for a server that is not recorded. A timer thread runs just before each answer."""

import socket
import sys
import threading
import time

from stopwatch import timed


def housekeeping(due):
    time.sleep(max(due - time.monotonic(), 0))
    end = time.monotonic() + 0.002
    while time.monotonic() < end:
        pass


def ask(connection):
    connection.sendall(b"?")
    connection.recv(1)


with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    for _ in range(10):
        threading.Thread(target=housekeeping, args=[time.monotonic() + 0.098]).start()
        timed("ask", ask, server)
