"""Rule 3: decides which time on a CPU is spin. docs/spin.md gives the rules.

A sample is judged by its own stack alone, as a pool's phases can be shorter than the sampling period. Time
without a sample is judged by the samples beside it. Without instruction addresses, a pool is judged by its callers.
"""

from collections.abc import Sequence

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.intervals import Coverage, differs_from_previous, nearest_in_group
from perflat.analysis.core.profile import Kind, Spans
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.spin.stack_evidence import gather_evidence
from perflat.recording.file import Recording, Records
from perflat.recording.tables import SAMPLES, SampleFlag, Source

_RUNNING_SOURCES = (Source.TIMER, Source.MISSED, Source.POLLED)


class SpinningStacks:
    def __init__(self, recording: Recording, rules: Sequence[str] = ()) -> None:
        evidence = gather_evidence(recording, rules)
        parent = evidence.parent
        decider = _first_towards_root(parent, evidence.waits | ~evidence.is_quiet)
        is_spin = evidence.waits[decider]
        if evidence.waits_with_callees.any():
            is_spin |= _first_towards_root(parent, evidence.waits_with_callees) != 0
        if evidence.is_gpu_copy.any():
            copy, leaf = (_first_towards_root(parent, marked) for marked in (evidence.is_gpu_copy, ~evidence.is_kernel))
            is_spin |= (copy != 0) & ~evidence.is_work_of_copy[copy] & ~evidence.is_work_of_copy[leaf]
        if evidence.waits_in_python.any():
            is_spin |= evidence.waits_in_python[_first_towards_root(parent, evidence.is_python)]
        self._is_spin, self._is_yield = is_spin, evidence.yields[decider]

    def of_samples(self, samples: Records) -> tuple[Mask, Mask]:
        """For each row of SAMPLES: whether it is spin, and whether that spin goes through sched_yield."""
        is_running = np.isin(np.arange(256), _RUNNING_SOURCES)[samples["source"]]
        stack = np.where(is_running & (samples["stack"] < len(self._is_spin)), samples["stack"], 0)
        return self._is_spin[stack], self._is_yield[stack]


def _first_towards_root(parent: Ints, is_wanted: Mask) -> Ints:
    """For each node, itself or its nearest ancestor that is wanted, else 0. Each pass doubles the reach."""
    found = np.where(is_wanted, np.arange(len(parent), dtype=parent.dtype), parent)
    searching = np.flatnonzero(~is_wanted)
    while len(searching := searching[(found[searching] != 0) & ~is_wanted[found[searching]]]):
        found[searching] = found[found[searching]]
    return found


class SpinVerdict:
    def __init__(self, observed: Observed, stacks: SpinningStacks) -> None:
        self._observed = observed
        self._is_spin, self._is_yield = stacks.of_samples(observed.recording.table(SAMPLES))

    def kind_of(self, rows: Ints) -> Ints:
        """The Kind of these samples."""
        return np.where(self._is_spin[rows], np.int8(Kind.SPIN), self._observed.samples.kind[rows])

    def among(self, rows: Ints) -> "UnsampledSpin":
        """`rows` are the samples on a CPU, taken or missed, in order of thread and time."""
        return UnsampledSpin(self._observed, rows, self._is_spin[rows], self._is_yield[rows])

    def idle_pool_spans(self, spans: Spans) -> Ints:
        """Of spans without addresses, those in which a pool runs while no Python thread is in a native call."""
        observed = self._observed
        window, process = observed.window, observed.threads.process
        pool = np.flatnonzero((spans.kind == Kind.NATIVE) & observed.may_serve_python[spans.thread])
        calls = spans.take(observed.is_caller[spans.thread] & observed.in_native_call(spans.sample))
        called = Coverage(*(window.key(process[calls.thread], edge) for edge in (calls.start_ns, calls.end_ns)))
        instant = window.key(process[spans.thread[pool]], spans.instant_ns[pool])
        idle: Ints = pool[called.within(instant, instant + 1) == 0]
        return idle


class UnsampledSpin:
    """Judges the time between samples. A place is an index into `rows`, or -1 for none."""

    def __init__(self, observed: Observed, rows: Ints, is_spin: Mask, is_yield: Mask) -> None:
        self._observed, self._rows, self._is_yield = observed, rows, is_yield
        is_taken = observed.samples.source[rows] == Source.TIMER
        self._is_spin = is_spin & is_taken
        # An unbroken series of spin samples of which one is at a sched_yield.
        self._in_yield_loop = np.zeros(len(rows), bool)
        if is_yield.any():
            thread = observed.samples.thread[rows[is_taken]]
            series = np.cumsum(differs_from_previous(is_spin[is_taken]) | differs_from_previous(thread))
            self._in_yield_loop[is_taken] = np.isin(series, series[is_yield[is_taken]])

    def between(self, before: Ints, after: Ints) -> Ints:
        """For time between two samples of a thread, the place of the one that makes it spin."""
        spins_before, spins_after = lookup(self._is_spin, before, False), lookup(self._is_spin, after, False)
        enclosed = (spins_before | (before < 0)) & (spins_after | (after < 0))
        # A sched_yield loop is mostly in the kernel, so one of its samples vouches for the time beside it.
        from_before = enclosed & spins_before | lookup(self._in_yield_loop, before, False)
        from_after = enclosed & spins_after | lookup(self._in_yield_loop, after, False)
        return np.where(from_before, before, np.where(from_after, after, -1))

    def at_missed(self, missed: Ints, before: Ints, after: Ints) -> Ints:
        """The same for missed samples. A short wait between two jobs may give no sample at all."""
        beside = self.between(before, after)
        return np.where(beside >= 0, beside, self._yield_while_idle(missed))

    def _yield_while_idle(self, missed: Ints) -> Ints:
        """If a pool's thread had no caller at these places, its nearest yield."""
        samples, rows = self._observed.samples, self._rows
        yields = np.flatnonzero(self._is_yield)
        thread, time_ns = samples.thread[rows[missed]], samples.time_ns[rows[missed]]
        nearest = lookup(yields, nearest_in_group(samples.thread[rows[yields]], yields, thread, missed), -1)
        if (nearest < 0).all():
            return nearest
        reads = np.flatnonzero(samples.source == Source.CALLER)
        in_python, read_ns = samples.flags[reads] & SampleFlag.HOLDS_GIL != 0, samples.time_ns[reads]
        is_idle = np.isin(time_ns, read_ns[in_python]) & ~np.isin(time_ns, read_ns[~in_python])
        return np.where(is_idle & self._observed.may_serve_python[thread], nearest, -1)
