"""How each thread spent its life."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, sum_by
from perflat.analysis.core.intervals import Coverage, Window
from perflat.analysis.core.profile import Kind, Profile, State, runs_on_gpu
from perflat.analysis.query.rows import with_critical_last

STATE_COLUMNS = ("running_seconds", "spinning_seconds", "gil_seconds", "waiting_seconds", "runnable_seconds")


def imbalance_seconds(profile: Profile) -> Floats:
    """Per thread, its spin while a pool thread was still busy on its behalf."""
    timeline, window = profile.timeline, Window(profile.start_ns, profile.end_ns)
    helping = np.flatnonzero((timeline.owner != timeline.thread) & (timeline.state == State.RUNNING))
    owner = timeline.owner[helping]
    helped = Coverage(window.key(owner, timeline.start_ns[helping]), window.key(owner, timeline.end_ns[helping]))
    spin = np.flatnonzero((timeline.state == State.SPINNING) & np.isin(timeline.thread, np.unique(owner)))
    thread = timeline.thread[spin]
    spun_ns = helped.within(window.key(thread, timeline.start_ns[spin]), window.key(thread, timeline.end_ns[spin]))
    return sum_by(thread, spun_ns, len(profile.threads)) / 1e9


def thread_rows(profile: Profile) -> pd.DataFrame:
    """STATE_COLUMNS add up to each thread's life. `imbalance_seconds` is a part of its spinning."""
    timeline, charges, count = profile.timeline, profile.charges, len(profile.threads)
    seconds = (timeline.end_ns - timeline.start_ns) / 1e9
    on_gpu = runs_on_gpu(timeline)
    states = (
        (timeline.state == State.RUNNING) | on_gpu,
        timeline.state == State.SPINNING,
        timeline.kind == Kind.GIL,
        (timeline.state == State.BLOCKED) & (timeline.kind != Kind.GIL) & ~on_gpu,
        timeline.state == State.RUNNABLE,
    )
    rows = pd.DataFrame(
        {
            "pid": profile.threads.pid,
            "tid": profile.threads.tid,
            "comm": pd.Series(profile.thread_titles, dtype=object),
            "latency_seconds": sum_by(charges.thread, charges.latency_seconds, count),
            "cpu_seconds": sum_by(charges.thread, charges.cpu_seconds, count),
            **{
                name: sum_by(timeline.thread, seconds * state, count)
                for name, state in zip(STATE_COLUMNS, states, strict=True)
            },
            "imbalance_seconds": imbalance_seconds(profile),
            "critical_seconds": sum_by(charges.thread, charges.critical_seconds, count),
        }
    )
    is_listed = (np.bincount(timeline.thread, minlength=count) > 0) | (rows["critical_seconds"] > 0)
    return with_critical_last(rows[is_listed], profile)


def summed_thread_rows(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Of several windows. A thread's title is the fullest that any gives it."""
    rows = pd.concat([table for table in tables if len(table.columns)])
    threads = rows.iloc[np.argsort(rows["comm"].map(len).to_numpy(), kind="stable")].groupby(level=0)
    return threads.sum(numeric_only=True, min_count=1).assign(**threads[["pid", "tid", "comm"]].last())[rows.columns]
