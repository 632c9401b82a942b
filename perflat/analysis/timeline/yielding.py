"""Finds the samples of sched_yield loops, which are mostly in the kernel and so give an ordinary user few samples.

`on_cpu` are rows of the samples, in order of thread and time.
"""

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.intervals import differs_from_previous, nearest_in_group
from perflat.analysis.core.profile import Kind
from perflat.analysis.ingest.observed import Observed
from perflat.recording.tables import SampleFlag, Source


def in_yield_loop(observed: Observed, on_cpu: Ints) -> Mask:
    """The samples of each unbroken series of spin samples of which one is at a sched_yield."""
    samples = observed.samples
    in_loop = np.zeros(len(on_cpu), bool)
    if samples.is_yield.any():
        is_real = samples.source[on_cpu] == Source.TIMER
        rows = on_cpu[is_real]
        is_spin = samples.kind[rows] == Kind.SPIN
        series = np.cumsum(differs_from_previous(is_spin) | differs_from_previous(samples.thread[rows]))
        in_loop[is_real] = np.isin(series, series[samples.is_yield[rows]])
    return in_loop


def yield_while_idle(observed: Observed, on_cpu: Ints, missed: Ints) -> Ints:
    """For these places in `on_cpu`: if a pool's thread had no caller then, its nearest yield. Else -1.

    A short wait between two jobs may give no sample at all.
    """
    samples = observed.samples
    yields = np.flatnonzero(samples.is_yield[on_cpu])
    thread, time_ns = samples.thread[on_cpu[missed]], samples.time_ns[on_cpu[missed]]
    nearest = lookup(yields, nearest_in_group(samples.thread[on_cpu[yields]], yields, thread, missed), -1)
    if (nearest < 0).all():
        return nearest
    reads = np.flatnonzero(samples.source == Source.CALLER)
    in_python, read_ns = samples.flags[reads] & SampleFlag.HOLDS_GIL != 0, samples.time_ns[reads]
    is_idle = np.isin(time_ns, read_ns[in_python]) & ~np.isin(time_ns, read_ns[~in_python])
    return np.where(is_idle & observed.may_serve_python[thread], nearest, -1)
