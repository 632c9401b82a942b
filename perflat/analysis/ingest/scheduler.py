"""What the scheduler counted for each thread, when the helper displaced one, and what a hypervisor stole."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, ratio
from perflat.analysis.core.intervals import differs_from_previous
from perflat.analysis.ingest.observed import Observed
from perflat.recording import tables


@dataclass
class Schedstats(Columns):
    """How much a thread's totals grew since its last reading. Sorted by thread and then time."""

    thread: Ints
    since_ns: Ints  # That reading, or the thread's birth. `time_ns` where neither lies within the recorded time.
    time_ns: Ints
    run_ns: Ints
    queued_ns: Ints


@dataclass
class Displacements(Columns):
    thread: Ints  # Or -1.
    time_ns: Ints
    duration_ns: Ints


@dataclass
class Steals(Columns):
    """Within the recorded time, sorted by CPU and then time."""

    cpu: Ints
    start_ns: Ints
    end_ns: Ints
    stolen_ns: Floats


def read_schedstats(observed: Observed) -> Schedstats:
    records, threads, start_ns = observed.recording.table(tables.SCHEDSTATS), observed.threads, observed.window.start_ns
    time_ns = records["time_ns"].astype(np.int64)
    thread = observed.thread_at(records["tid"], time_ns)
    known = np.flatnonzero(thread >= 0)
    order = known[np.lexsort((time_ns[known], thread[known]))]
    thread, time_ns = thread[order], time_ns[order]
    first = differs_from_previous(thread)
    # A thread that is older than the recording has run and queued for who knows what before its first reading.
    from_birth = threads.is_forked[thread] & (threads.start_ns[thread] > start_ns)

    def growth(field: str) -> Ints:
        total = records[field][order].astype(np.int64)
        grown: Ints = np.maximum(np.where(first, total * from_birth, total - np.roll(total, 1)), 0)
        return grown * (time_ns > start_ns)

    since_ns = np.where(first, np.where(from_birth, threads.start_ns[thread], time_ns), np.roll(time_ns, 1))
    since_ns = np.where(since_ns < start_ns, time_ns, since_ns)
    return Schedstats(thread, since_ns, time_ns, growth("run_ns"), growth("queued_ns"))


def read_displacements(observed: Observed) -> Displacements:
    records = observed.recording.table(tables.DISPLACEMENTS)
    time_ns = records["time_ns"].astype(np.int64)
    return Displacements(observed.thread_at(records["tid"], time_ns), time_ns, records["duration_ns"])


def read_steals(observed: Observed) -> Steals:
    records = observed.recording.table(tables.STEALS)
    records = records[np.lexsort((records["start_ns"], records["cpu"]))]
    start_ns, end_ns = observed.window.clip(records["start_ns"]), observed.window.clip(records["end_ns"])
    inside = ratio(end_ns - start_ns, records["end_ns"].astype(np.float64) - records["start_ns"])
    steals = Steals(records["cpu"].astype(np.int32), start_ns, end_ns, records["stolen_ns"] * inside)
    return steals.take(end_ns > start_ns)
