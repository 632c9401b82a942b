"""Compares the wakers that the analysis infers with the kernel's own records of the same run."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from perflat.analysis.build import build_profile
from perflat.analysis.core.waits import Link
from perflat.recording import tables
from perflat.recording.tables import TaskEvent, WakeContext

EXIT_NS = 100_000_000


class Agreement(NamedTuple):
    seconds: float
    agreeing_percent: float
    wrong_percent: float


def _waits(recording):
    profile = build_profile(recording)
    waits, tids = profile.dependencies.waits, np.append(profile.threads.tid, 0)
    waits = waits.take((waits.link != Link.BIRTH) & (waits.reason != 0))
    columns = {"tid": tids[waits.thread], "start_ns": waits.start_ns, "end_ns": waits.end_ns, "reason": waits.reason}
    return pd.DataFrame({**columns, "named": tids[waits.waker], "evidence": waits.evidence}), tids


def paired_waits(recording):
    """A row for each wait that the kernel's records settle: the true `waker` and the `inferred` one, or 0 for none."""
    wake_ups = recording.table(tables.WAKE_UPS).copy()
    exact, tids = _waits(recording)
    recording.add_records(tables.WAKE_UPS, wake_ups[:0])
    inferred, _ = _waits(recording)
    recording.add_records(tables.WAKE_UPS, wake_ups)

    tasks = recording.table(tables.TASKS)
    exits_ns = np.sort(tasks["time_ns"][tasks["event"] == TaskEvent.EXIT].astype(np.int64))
    kernel = pd.DataFrame(wake_ups).astype(np.int64).sort_values("time_ns")
    waits = pd.merge_asof(exact.sort_values("end_ns"), kernel, left_on="end_ns", right_on="time_ns", by="tid")
    is_reported = waits.time_ns > waits.start_ns - 5_000
    # No record means no waker, except that a thread reports nothing once it has begun to exit.
    exits_before = (
        np.searchsorted(exits_ns, waits.end_ns + 1_000_000),
        np.searchsorted(exits_ns, waits.end_ns - EXIT_NS),
    )
    waits = waits.assign(waker=waits.waker.where(is_reported, 0), context=waits.context.where(is_reported, 0))
    waits = waits[is_reported | (exits_before[0] == exits_before[1]) & (waits.end_ns < recording.meta["end_ns"])]
    # Of a soft interrupt, the kernel says only who had the CPU.
    waker = waits.waker.where(waits.context != WakeContext.SOFT_INTERRUPT, waits.named)
    waits = waits.assign(waker=waker.where(waker.isin(tids), 0), seconds=(waits.end_ns - waits.start_ns) / 1e9)
    inferred = inferred.rename(columns={"named": "inferred"})
    return waits.merge(inferred, "left", ["tid", "start_ns"], suffixes=("", "_inferred")).fillna({"inferred": 0})


def _agreement(waits):
    seconds, agrees = waits.seconds.sum(), waits.inferred == waits.waker
    parts = (waits.seconds[agrees], waits.seconds[~agrees & (waits.inferred != 0)])
    return Agreement(seconds, *(100 * part.sum() / seconds if seconds else np.nan for part in parts))


def compare_wakers(recording):
    """For all waits, and for those that a recorded thread ended."""
    waits = paired_waits(recording)
    return _agreement(waits), _agreement(waits[waits.waker != 0])
