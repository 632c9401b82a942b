"""What perflat costs in disk, memory and the user's own waiting."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

from perflat.recording import tables
from perflat.recording.file import read_recording
from scripts.benchmarks.profilers import (
    DEFAULT_PERIOD,
    PERF,
    PERFLAT,
    perf,
    perflat,
    printed_values,
    workload,
)
from scripts.benchmarks.rounds import Figure, ratios


def _inference(seconds: float) -> list[str]:
    return [sys.executable, *workload("model_infer.py", "resnet18", seconds)]


def _run(argv: list[str]) -> bytes:
    return subprocess.run(argv, capture_output=True, check=True).stdout


def recording_size(rounds: int, seconds: float = 60) -> Iterator[Figure]:
    ours, theirs = [], []
    for _ in range(rounds):
        _run([*perflat(), *_inference(seconds)])
        sources = read_recording("perflat.data").table(tables.SAMPLES)["source"]
        ours.append(os.path.getsize("perflat.data") / int((sources == tables.Source.TIMER).sum()))
        _run([*perf(*DEFAULT_PERIOD, "--call-graph", "dwarf"), *_inference(seconds)])
        theirs.append(
            os.path.getsize("perf.data") / _run([PERF, "script", "-i", "perf.data", "-F", "tid", "-G"]).count(b"\n")
        )
        os.unlink("perf.data")
    yield Figure("Recording size per sample, torch ResNet-18", ours, "bytes")
    yield Figure("The same over perf's with DWARF", [100 * ratio for ratio in ratios(ours, theirs)], "%", 1)


def exit_to_report(rounds: int) -> Iterator[Figure]:
    stamping = ["sh", "-c", r'"$@"; date "+{\"exited\": %s.%N}"', "sh"]
    waits = []
    for _ in range(rounds):
        (exited,) = printed_values([PERFLAT, "run", "--", *stamping, *_inference(5)], "exited")
        waits.append(time.time() - exited)
    yield Figure("From the command's exit to the printed report, with torch", waits, "s", 2)


def helper_memory(rounds: int, seconds: float = 600) -> Iterator[Figure]:
    peaks, growths = [], []
    for _ in range(rounds):
        resident_mb = []
        with psutil.Popen([*perflat(), *_inference(seconds)], stderr=subprocess.DEVNULL) as recorder:
            for _ in range(20):
                time.sleep(seconds / 20)
                resident_mb.append(recorder.children()[0].memory_info().rss / 1e6)
        peaks.append(max(resident_mb))
        growths.append(resident_mb[-1] - resident_mb[9])
    yield Figure(f"The helper's peak memory over {seconds:g} s of torch", peaks, "MB", 100)
    yield Figure("Its growth in the second half", growths, "MB")


def help_time(rounds: int) -> Iterator[Figure]:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        _run([PERFLAT, "--help"])
        seconds.append(time.perf_counter() - start)
    yield Figure("perflat --help", seconds, "s", 0.15)
