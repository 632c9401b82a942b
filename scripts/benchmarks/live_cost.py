"""What it costs to look at a live process: a dump's wall time, and top's memory and CPU time."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

from scripts.benchmarks.profilers import PERFLAT, workload
from scripts.benchmarks.rounds import Figure

_WARM_UP_SECONDS = 8
_READINGS = 20
_PARKED = "import threading\nfor _ in range(500): threading.Thread(target=threading.Event().wait).start()"


@contextlib.contextmanager
def _running(*arguments: str, warm_up_seconds: float = _WARM_UP_SECONDS) -> Iterator[str]:
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as target:
        try:
            time.sleep(warm_up_seconds)
            yield str(target.pid)
        finally:
            target.kill()


def dump_time(rounds: int) -> Iterator[Figure]:
    targets = {
        "500 blocked threads": _running("-c", _PARKED, warm_up_seconds=1),
        "torch ResNet-18, busy on every core": _running(*workload("model_infer.py", "resnet18", 600)),
    }
    for label, target in targets.items():
        seconds = []
        with target as pid:
            for _ in range(rounds):
                start = time.perf_counter()
                subprocess.run([PERFLAT, "dump", "-p", pid], stdout=subprocess.DEVNULL, check=True)
                seconds.append(time.perf_counter() - start)
        yield Figure(f"perflat dump, {label}", seconds, "s", 0.3)


def top_footprint(rounds: int, seconds: float = 120) -> Iterator[Figure]:
    peaks, growths, cores = [], [], []
    for _ in range(rounds):
        with (
            _running(*workload("model_infer.py", "resnet18", 2 * seconds)) as pid,
            psutil.Popen([PERFLAT, "top", "-p", pid], stdout=subprocess.DEVNULL) as top,
        ):
            resident_mb = []
            for _ in range(_READINGS):
                time.sleep(seconds / _READINGS)
                resident_mb.append(sum(each.memory_info().rss for each in [top, *top.children()]) / 1e6)
            cores.append(sum(top.cpu_times()[:2]) / seconds)
            top.terminate()
        peaks.append(max(resident_mb))
        growths.append(max(resident_mb[_READINGS // 2 :]) - max(resident_mb[: _READINGS // 2]))
    yield Figure(f"perflat top's peak memory, with its helper's, over {seconds:g} s of torch", peaks, "MB")
    yield Figure("By how much the second half's peak is above the first's", growths, "MB")
    yield Figure("Its CPU time, without the helper's", cores, "cores")
