"""Runs a model in turns. Usage: in_turns.py resnet18|bert SECONDS

It prints its parent's id when it is warm. Each line of input, `on` or `off`, then switches this process's POSIX timers
so, and asks for a turn of about SECONDS. The answer is the mean time of a pass.
"""

import ctypes
import os
import re
import sys
import time
from pathlib import Path

from fixed_work import torch_pass

SYS_TIMER_SETTIME = {"x86_64": 223, "aarch64": 110}[os.uname().machine]
TimerSetting = ctypes.c_long * 4
syscall = ctypes.CDLL(None).syscall
stopped_timers = {}


def switch_timers(is_on):
    while is_on and stopped_timers:
        timer, setting = stopped_timers.popitem()
        if any(setting):
            syscall(SYS_TIMER_SETTIME, timer, 0, setting, None)
    if is_on or stopped_timers:
        return
    for timer in map(int, re.findall(r"^ID: (\d+)", Path("/proc/self/timers").read_text(), re.MULTILINE)):
        stopped_timers[timer] = TimerSetting()
        syscall(SYS_TIMER_SETTIME, timer, 0, TimerSetting(), stopped_timers[timer])


def mean_seconds(run_pass, count):
    start = time.perf_counter()
    for _ in range(count):
        run_pass()
    return (time.perf_counter() - start) / count


def main():
    run_pass = torch_pass(sys.argv[1])
    warm_at = time.perf_counter() + 2
    while time.perf_counter() < warm_at:
        seconds = mean_seconds(run_pass, 2)
    count = max(round(float(sys.argv[2]) / seconds), 1)
    print(os.getppid(), flush=True)
    for line in sys.stdin:
        switch_timers(line.strip() == "on")
        run_pass()  # It wakes the pool, and the helper catches up meanwhile.
        print(mean_seconds(run_pass, count), flush=True)


main()
