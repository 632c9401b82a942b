"""A worker process parses batches of log lines ahead of a loop that summarises each one and uploads the result.

CPU time, latency and critical time each tell a different story about it:

    perflat run -- python examples/pipeline.py
"""

import json
import multiprocessing
import time
from collections import Counter
from multiprocessing.queues import Queue

BATCHES = 80
LINES = [json.dumps({"path": f"/item/{number % 97}", "bytes": number}) for number in range(10_000)]


def parse() -> list[str]:
    return [json.loads(line)["path"] for line in LINES]


def read_ahead(batches: "Queue[str]") -> None:
    for _ in range(BATCHES):
        batches.put(" ".join(parse()))


def summarise(paths: str) -> Counter[str]:
    return Counter(part for path in paths.split() for part in path.split("/"))


def upload(summary: Counter[str]) -> None:
    time.sleep(0.035)  # Stands for a round trip to a server.


def main() -> None:
    batches: Queue[str] = multiprocessing.Queue(2)
    worker = multiprocessing.Process(target=read_ahead, args=(batches,))
    worker.start()
    for _ in range(BATCHES):
        upload(summarise(batches.get()))
    worker.join()


if __name__ == "__main__":
    main()
