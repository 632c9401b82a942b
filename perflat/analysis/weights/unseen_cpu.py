"""CPU time that the kernel counted for the program, and that lies outside its timeline. It earns no latency."""

import numpy as np

from perflat.analysis.core.columns import Ints, sum_by
from perflat.analysis.core.intervals import differs_from_previous
from perflat.analysis.core.profile import Charges, Kind, Spans, State
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.stacks import UNSAMPLED
from perflat.analysis.timeline.thread_clocks import ThreadClocks
from perflat.analysis.weights.waiting import idle_charges
from perflat.recording.capabilities import Capability

CONTEXT_SWITCH = marker("[context switch]", "[kernel]")
_NOTABLE_SHARE = 0.02  # Of all CPU time.


def context_switches(observed: Observed, timeline: Spans) -> list[Charges]:
    """What the threads' clocks have more of than their on-CPU intervals, beneath the stacks that waited."""
    # After a loss of records, that need not be switches.
    if Capability.SWITCHES not in observed.capabilities or observed.recording.meta.get("lost_switches"):
        return []
    clocks, count = ThreadClocks(observed, timeline), len(observed.threads)
    lacking = np.maximum(-clocks.thread_excess_seconds, 0)
    if not lacking.any():
        return []
    on_cpu = timeline.state <= State.SPINNING
    waits = np.flatnonzero(~on_cpu[:-1] & on_cpu[1:] & ~differs_from_previous(timeline.thread)[1:])
    thread = timeline.thread[waits]
    is_timed = clocks.stretch_at(thread, timeline.end_ns[waits]) >= 0
    timed_count = sum_by(thread, is_timed, count)
    # A switch outside its thread's readings costs what the others did.
    usual_seconds = lacking[timed_count > 0].sum() / max(timed_count.sum(), 1)
    seconds = np.where(is_timed, (lacking / np.maximum(timed_count, 1))[thread], usual_seconds)
    if seconds.sum() <= _NOTABLE_SHARE * timeline.cpu_seconds.sum():
        return []
    # There may be millions. As with samples, one stands for a period's worth.
    kept_count = min(int(observed.rates.periods_in(seconds, timeline.end_ns[waits]).sum()) + 1, len(waits))
    each_seconds = seconds.sum() / kept_count
    waits = waits[np.searchsorted(np.cumsum(seconds), (np.arange(kept_count) + 0.5) * each_seconds)]
    stack = observed.stacks.with_frame(observed.stacks.tree.parent[timeline.stack[waits]], CONTEXT_SWITCH)
    resumed = timeline.take(waits + 1)
    charges = _charges(resumed.thread, resumed.start_ns, resumed.end_ns, stack, Kind.KERNEL, each_seconds)
    charges.cpu = resumed.cpu
    return [charges]


def rest_of_rusage(observed: Observed, seen_seconds: float) -> list[Charges]:
    """What getrusage has besides: the command's exec, the end of each exit, and whatever was too brief for a scan."""
    total_seconds = observed.recording.meta.get("rusage_cpu_seconds", 0)
    seconds = total_seconds - seen_seconds
    if seconds <= _NOTABLE_SHARE * total_seconds or observed.window.end_ns == observed.window.start_ns:
        return []
    first = np.zeros(1, np.int32)
    start_ns, end_ns = np.full(1, observed.window.start_ns), np.full(1, observed.window.end_ns)
    charges = _charges(first, start_ns, end_ns, observed.stacks.with_frame(first, UNSAMPLED), Kind.UNKNOWN, seconds)
    charges.instant_ns = end_ns  # So that it is part of no region.
    return [charges]


def _charges(thread: Ints, start_ns: Ints, end_ns: Ints, stack: Ints, kind: Kind, each_seconds: float) -> Charges:
    charges = idle_charges(thread, start_ns, end_ns, stack, np.full(len(thread), kind, np.int8))
    charges.latency_seconds, charges.cpu_seconds = np.zeros(len(thread)), np.full(len(thread), each_seconds)
    charges.instant_ns = start_ns
    return charges
