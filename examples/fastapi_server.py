"""A FastAPI app that serves a numpy model from a pool, under a bounded load on loopback.

    pip install fastapi uvicorn
    perflat record -- python examples/fastapi_server.py
    perflat requests

One request in 50 names a model that is not in the cache. docs/requests.md walks through the report.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import os
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The pool below is the parallelism.

import numpy as np
import uvicorn
from fastapi import FastAPI

import perflat

WIDTH = 512
CLIENTS = 8
THINK_SECONDS = 0.08

app = FastAPI()
app.add_middleware(perflat.ASGIMiddleware)
pool = ThreadPoolExecutor(2)
models = {}


def load_model(seed):
    rng = np.random.default_rng(seed)
    rotations, _ = np.linalg.qr(rng.standard_normal((4, WIDTH, WIDTH)))
    return rotations.astype(np.float32)


def tokenize(text):
    return [sum(map(ord, word)) % WIDTH for word in text.split()]


def forward(layers, tokens):
    state = layers[0][tokens]
    for weights in layers[1:]:
        state = np.maximum(state @ weights, 0)
    return int(state.sum(axis=0).argmax())


def classify(model, text):
    if model not in models:
        models[model] = load_model(model)
    return forward(models[model], tokenize(text))


@app.post("/run/{model}")
async def predict(model: int, body: dict):
    return {"label": await asyncio.get_running_loop().run_in_executor(pool, classify, model, body["text"])}


@app.get("/info/{model}")
def describe(model: int):
    time.sleep(0.002)  # Stands for a query to a database.
    return {"loaded": model in models}


def send_requests(port, numbers):
    rng = random.Random(numbers[0])
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    body = json.dumps({"text": "the quick brown fox " * 32})
    for number in numbers:
        model = number if number % 50 == 25 else 0
        connection.request("POST", f"/run/{model}", body, {"Content-Type": "application/json"})
        json.load(connection.getresponse())["label"]
        if number % 5 == 0:
            connection.request("GET", f"/info/{model}")
            json.load(connection.getresponse())["loaded"]
        time.sleep(rng.uniform(0, 2 * THINK_SECONDS))


def generate_load(port, count):
    with ThreadPoolExecutor(CLIENTS) as clients:
        shares = [range(first, count, CLIENTS) for first in range(min(CLIENTS, count))]
        list(clients.map(lambda numbers: send_requests(port, numbers), shares))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=500, help="how many predictions to ask for")
    count = parser.parse_args().requests
    models[0] = load_model(0)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # In a process of its own, the load does not compete for the server's GIL.
    load = multiprocessing.get_context("fork").Process(
        target=generate_load, args=(listener.getsockname()[1], count), daemon=True
    )
    load.start()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))

    def stop_after_load():
        load.join()
        server.should_exit = True

    threading.Thread(target=stop_after_load, daemon=True).start()
    server.run([listener])
    raise SystemExit(load.exitcode)


if __name__ == "__main__":
    main()
