"""A health check arrives while another route blocks the loop. Usage: blocked_server.py tcp|unix

It prints the least and the most that each health check can have taken.
"""

import json
import os
import socket
import sys
import threading
import time

import uvicorn

import perflat

BLOCK_SECONDS = 0.1
is_blocking, may_go_on = threading.Semaphore(0), threading.Semaphore(0)


def audit_log():
    is_blocking.release()
    may_go_on.acquire()


async def app(scope, receive, send):
    if scope["path"] == "/predict":
        audit_log()
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})


def ask(path):
    connection = socket.socket(listener.family)
    connection.connect(listener.getsockname())
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
    return connection


def clients():
    bounds = []
    for _ in range(4):
        with ask("/predict") as slow:
            is_blocking.acquire()
            before = time.perf_counter()
            with ask("/health") as health:
                sent = time.perf_counter()
                time.sleep(BLOCK_SECONDS)
                least = time.perf_counter() - sent
                may_go_on.release()
                health.recv(1000)
                bounds.append((least, time.perf_counter() - before))
            slow.recv(1000)
    print(json.dumps(bounds))
    server.should_exit = True


listener = socket.socket(socket.AF_INET if sys.argv[1] == "tcp" else socket.AF_UNIX)
listener.bind(("127.0.0.1", 0) if sys.argv[1] == "tcp" else os.path.abspath("server.sock"))
listener.listen()
server = uvicorn.Server(uvicorn.Config(perflat.ASGIMiddleware(app), log_level="error", lifespan="off"))
threading.Thread(target=clients).start()
server.run([listener])
