"""How much recording slows a model, by switching it on and off within one process.

Whole runs differ by more than the cost. Here turns of a quarter of a second alternate. For a turn that is off, the
helper is stopped, its perf events are disabled, and the timer backend's timers are disarmed.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from scripts.benchmarks.profilers import AT_THE_FLOOR, perflat, workload
from scripts.benchmarks.rounds import Figure, Series, interleave, ratios

_TURN_SECONDS = 0.25
_SYS_PIDFD_GETFD = 438
_PERF_EVENT_IOC_ENABLE, _PERF_EVENT_IOC_DISABLE = 0x2400, 0x2401


def _switch_events(helper_pid: int, request: int) -> None:
    pid_fd = os.pidfd_open(helper_pid)
    for link in Path(f"/proc/{helper_pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link) == "anon_inode:[perf_event]":
                fd = ctypes.CDLL(None).syscall(_SYS_PIDFD_GETFD, pid_fd, int(link.name), 0)
                fcntl.ioctl(fd, request, 0)
                os.close(fd)
    os.close(pid_fd)


def slowdown_percent(prefix: list[str], model: str, rounds: int) -> Series:
    command = [*prefix, sys.executable, *workload("in_turns.py", model, _TURN_SECONDS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        assert process.stdin and process.stdout
        requests, answers = process.stdin, process.stdout
        helper_pid = int(answers.readline())

        def take_turn(state: str) -> float:
            _switch_events(helper_pid, _PERF_EVENT_IOC_ENABLE if state == "on" else _PERF_EVENT_IOC_DISABLE)
            os.kill(helper_pid, signal.SIGCONT if state == "on" else signal.SIGSTOP)
            print(state, file=requests)
            return float(answers.readline())

        try:
            seconds = interleave({state: partial(take_turn, state) for state in ("on", "off")}, rounds)
        finally:
            os.kill(helper_pid, signal.SIGCONT)
    return [100 * (ratio - 1) for ratio in ratios(seconds["on"], seconds["off"])]


def _figures(setups: dict[str, list[str]], limit: float | None, rounds: int) -> Iterator[Figure]:
    for model in ("resnet18", "bert"):
        for name, prefix in setups.items():
            yield Figure(f"Slowdown of torch {model}: {name}", slowdown_percent(prefix, model, rounds), "%", limit)


def long_runs(rounds: int) -> Iterator[Figure]:
    setups = {
        "perflat from the third minute": [*AT_THE_FLOOR, *perflat("--backend", "perf")],
        "perflat's timer backend at 250 Hz": perflat("--backend", "timer", "-F", "250"),
    }
    return _figures(setups, 3, rounds)


def full_rate(rounds: int) -> Iterator[Figure]:
    return _figures({"perflat at 618 Hz": perflat("--backend", "perf", "-F", "618")}, None, rounds)
