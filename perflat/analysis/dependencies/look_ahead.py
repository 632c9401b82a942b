"""Finds where to look for the end of a wait that outlasts the part of a recording that was asked for."""

import numpy as np

from perflat.analysis.core.waits import SLIGHT_SHARE
from perflat.analysis.ingest.whole_run import WholeRun
from perflat.recording.tables import SAMPLES, Source


def last_turn_ns(run: WholeRun, thread: int, time_ns: int) -> tuple[int, int] | None:
    """If the thread is blocked then: its last read in that wait or polling loop, and when it is next seen."""
    tid, born_ns, gone_ns = (
        int(column[thread]) for column in (run.threads.tid, run.threads.start_ns, run.threads.end_ns)
    )
    # A thread's first read may be older than the recording.
    batches = run.recording.batches(SAMPLES, born_ns * (born_ns > run.window.start_ns), gone_ns)
    rows = np.concatenate([np.zeros(0, SAMPLES.dtype), *(rows[rows["tid"] == tid] for rows in batches)])
    rows = rows[np.isin(rows["source"], [Source.TIMER, Source.MISSED, Source.POLLED, Source.BLOCKED])]
    rows = rows[np.argsort(rows["time_ns"], kind="stable")]
    last = int(np.searchsorted(rows["time_ns"], time_ns, "right")) - 1
    if last < 0 or rows["source"][last] != Source.BLOCKED or gone_ns <= time_ns:
        return None
    seen_ns, is_read = rows["time_ns"][last:].astype(np.int64), rows["source"][last:] == Source.BLOCKED
    worked_ns = np.cumsum(run.rates.period_ns(seen_ns) * ~is_read)
    goes_on = (~is_read | (rows["stack"][last:] == rows["stack"][last])) & (
        worked_ns <= SLIGHT_SHARE * (seen_ns - seen_ns[0])
    )
    turn = int(np.flatnonzero(np.logical_and.accumulate(goes_on) & is_read)[-1])
    return int(seen_ns[turn]), min(int(np.append(seen_ns, gone_ns)[turn + 1]), run.window.end_ns)
