"""replay.py TRACE SCALE [older]: a program that takes as long as the trace, times SCALE, and whose GPU did the same."""

import gzip
import json
import os
import sys
import threading
import time
from collections import Counter
from decimal import Decimal

import torch


def infer(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


def main(path, scale, older=False):
    with gzip.open(path) as file:
        events = json.load(file, parse_float=Decimal)["traceEvents"]
    events = [event for event in events if event["ph"] == "X" and event["cat"] not in ("python_function", "Trace")]
    callers = Counter(event["tid"] for event in events if event["cat"] in ("cpu_op", "cuda_runtime"))
    busiest, *others = [tid for tid, _ in callers.most_common()]
    done, tids = threading.Event(), {busiest: os.getpid()}
    for tid in others:
        (thread := threading.Thread(target=done.wait)).start()
        tids[tid] = thread.native_id
    torch.cuda.init()
    first_us, now_ns, ns_per_us = min(event["ts"] for event in events), time.time_ns(), 1000 * Decimal(scale)
    length_us = max(event["ts"] + event["dur"] for event in events) - first_us
    infer(float(length_us * ns_per_us) / 1e9 + 0.01)
    done.set()
    make = torch.OlderEvent if older else torch.Event
    for event in events:
        start_ns = now_ns + round((event["ts"] - first_us) * ns_per_us)
        torch.events.append(make(event, start_ns, round(event["dur"] * ns_per_us), tids.get))


if __name__ == "__main__":
    main(*sys.argv[1:])
