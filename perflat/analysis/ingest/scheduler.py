"""What the scheduler counted for each thread, and when the helper displaced one."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Ints
from perflat.analysis.core.intervals import differs_from_previous
from perflat.analysis.ingest.observed import Observed
from perflat.recording import tables


@dataclass
class Schedstats(Columns):
    """How much a thread's totals grew since its last reading. Sorted by thread and then time."""

    thread: Ints
    time_ns: Ints
    run_ns: Ints
    queued_ns: Ints


@dataclass
class Displacements(Columns):
    thread: Ints  # Or -1.
    time_ns: Ints
    duration_ns: Ints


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

    return Schedstats(thread, time_ns, growth("run_ns"), growth("queued_ns"))


def read_displacements(observed: Observed) -> Displacements:
    records = observed.recording.table(tables.DISPLACEMENTS)
    time_ns = records["time_ns"].astype(np.int64)
    return Displacements(observed.thread_at(records["tid"], time_ns), time_ns, records["duration_ns"])
