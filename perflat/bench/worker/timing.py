"""The timing loop. It keeps the stopping rule of TFLite's benchmark_model."""

from __future__ import annotations

import base64
import contextlib
import resource
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .devices import synchronised

REPORT_INTERVAL_NS = 250_000_000
_REPORT_RUNS = 50_000  # Keeps the durations of a very short run out of its peak memory.


def take_own_peak_bytes() -> int:
    """The largest resident size since the last call."""
    # getrusage cannot be reset, and starts from the size of the process that launched this one.
    with open("/proc/self/status", "rb") as status:
        sizes = [int(line.split()[1]) for line in status if line.startswith(b"VmHWM:")]
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as control:
        control.write("5")
    return 1024 * (sizes[0] if sizes else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


@dataclass
class Prepared:
    """A target that is ready to be timed."""

    run: Callable[[], Any]
    init_seconds: float
    init_peak_bytes: int
    notes: list[str] = field(default_factory=list)
    # A plain function has run once already, since only calling it shows that it is no set-up.
    first_run_ns: int | None = None
    first_run_cpu_seconds: float = 0.0
    take_peak_bytes: Callable[[], int] = take_own_peak_bytes
    close: Callable[[], object] | None = None
    advice: str = ""  # What to try if a run fails.


@dataclass
class Limits:
    min_runs: int
    min_seconds: float
    max_runs: int
    max_seconds: float


def time_phase(
    phase: str, target: Prepared, limits: Limits, delay_seconds: float, send: Callable[..., None], clock: Any
) -> None:
    """Run until both minimums are met, or one maximum. `clock` is the time module, or a stand-in."""
    durations_ns = array("q")
    cpu_before = cpu_seconds()
    now: Callable[[], int] = clock.monotonic_ns
    start_ns = now_ns = now()
    origin_ns = start_ns
    if phase == "warmup" and target.first_run_ns is not None:
        durations_ns.append(target.first_run_ns)
        origin_ns -= target.first_run_ns
        cpu_before -= target.first_run_cpu_seconds

    def report() -> None:
        send("runs", phase=phase, ns=base64.b64encode(durations_ns.tobytes()).decode())
        del durations_ns[:]

    run = synchronised(target.run)
    count = len(durations_ns)
    enough_ns = origin_ns + limits.min_seconds * 1e9
    deadline_ns = origin_ns + limits.max_seconds * 1e9
    report_ns = start_ns + REPORT_INTERVAL_NS
    while (count < limits.min_runs or now_ns < enough_ns) and count < limits.max_runs:
        if count and now_ns >= deadline_ns:
            break
        before_ns = now()
        run()
        now_ns = now()
        durations_ns.append(now_ns - before_ns)
        count += 1
        if now_ns >= report_ns or count % _REPORT_RUNS == 0:
            report()
            report_ns = now_ns + REPORT_INTERVAL_NS
        if delay_seconds > 0:
            clock.sleep(delay_seconds)
            now_ns = now()
    cpu = cpu_seconds() - cpu_before
    report()
    peak_bytes = target.take_peak_bytes()
    send("phase", phase=phase, start_ns=start_ns, end_ns=now_ns, cpu_seconds=cpu, peak_bytes=peak_bytes)
