"""Measures what marking and following a request costs: python scripts/benchmarks/request_cost.py

Each case runs in a fresh process, with and without a spool to write to, in interleaved rounds. No sampler
runs, so the difference is the probes' alone. The figures are CPU time of all threads, on one CPU.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import perflat

ROUNDS = 9
REPEATS = 3000


def mark() -> None:
    for _ in range(REPEATS):
        with perflat.request("name"):
            pass


async def mark_in_task() -> None:
    mark()


def pool_job() -> None:
    with ThreadPoolExecutor(1) as pool, perflat.request("name"):
        for _ in range(REPEATS):
            pool.submit(int).result()


async def task_step() -> None:
    with perflat.request("name"):
        for _ in range(REPEATS):
            await asyncio.sleep(0)


async def through_middleware() -> None:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    async def send(message: Any) -> None:
        pass

    marked = perflat.ASGIMiddleware(app)
    for _ in range(REPEATS):
        await marked({"type": "http", "method": "GET", "path": "/health"}, None, send)


CASES: dict[str, Callable[[], None]] = {
    "mark a request": mark,
    "mark a request in a task": lambda: asyncio.run(mark_in_task()),
    "ASGI middleware": lambda: asyncio.run(through_middleware()),
    "pool job and the wait for it": pool_job,
    "task step": lambda: asyncio.run(task_step()),
}


def measure_us() -> dict[str, float]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    costs = {}
    for name, case in CASES.items():
        case()
        start = time.process_time()
        case()
        costs[name] = (time.process_time() - start) / REPEATS * 1e6
    return costs


def main() -> None:
    from perflat.record.spool import Spool

    def run(variables: dict[str, str]) -> Any:
        command = [sys.executable, __file__, "--measure"]
        return json.loads(subprocess.check_output(command, env={**os.environ, **variables}))

    rounds = []
    for _ in range(ROUNDS):
        with Spool() as spool:
            rounds.append((run({}), run(spool.environment())))
    print(f"{'microseconds, median':30}{'not recording':>15}{'recording':>11}{'added':>7}  range")
    for name in CASES:
        off, on = (statistics.median(pair[side][name] for pair in rounds) for side in (0, 1))
        added = [pair[1][name] - pair[0][name] for pair in rounds]
        spread = f"{min(added):.2f} to {max(added):.2f}"
        print(f"{name:30}{off:15.2f}{on:11.2f}{statistics.median(added):7.2f}  {spread}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--measure"]:
        print(json.dumps(measure_us()))
    else:
        main()
