"""The observations of one window of a recording, put in the terms that the model's steps share."""

from dataclasses import dataclass, replace

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Kind, Samples, Threads
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.whole_run import WholeRun
from perflat.recording import tables
from perflat.recording.file import Recording
from perflat.recording.tables import NO_CPU, Reason, SampleFlag, Source


@dataclass
class ObservedSamples(Samples):
    """With the columns that only the making of a profile needs."""

    thread: Ints
    stack: Ints
    kind: Ints  # By its stack alone, so never SPIN.
    reason: Ints
    cpu: Ints


class Observed:
    def __init__(self, run: WholeRun, recording: Recording, window: Window) -> None:
        """`recording` has the rows of that time."""
        self.recording, self.capabilities, self.rates = recording, recording.capabilities, run.rates
        self.window, self.run_window = window, run.window
        self.threads, self.thread_names, self.comms = run.threads, run.thread_names, run.comms
        self.thread_at, self.main_thread, self.sites = run.thread_at, run.main_thread, run.sites
        self.stacks = run.stacks.only(recording.table(tables.SAMPLES)["stack"])
        self.samples = self._read_samples()
        known, count = self.samples.thread >= 0, len(self.threads)
        has_python = known & (self.stacks.python_part(self.samples.stack) != ROOT)
        python_samples = np.bincount(self.samples.thread[has_python], minlength=count)
        runs_python = 2 * python_samples > np.bincount(self.samples.thread[known], minlength=count)
        # A pool's thread may spend most of its time in callbacks, but it waits for jobs outside Python.
        waits_natively = known & ~has_python & (self.samples.source == Source.BLOCKED)
        waits_natively &= (self.samples.reason == Reason.LOCK) & self.stacks.in_library(self.samples.stack)
        runs_python[self.samples.thread[waits_natively]] = False
        # Threads that may ask a pool for work, as opposed to the pool's own.
        self.is_caller: Mask = runs_python | (self.threads.pid == self.threads.tid)
        in_python_process = np.isin(self.threads.process, self.threads.process[python_samples > 0])
        self.may_serve_python: Mask = in_python_process & ~self.is_caller
        # The functions that a main thread without Python runs together with its pool, once they are known.
        self.team_frames: Ints = np.zeros(0, np.int32)

    @property
    def lives(self) -> Threads:
        """The threads, with their times cut to the window."""
        threads, window = self.threads, self.window
        return replace(threads, start_ns=window.clip(threads.start_ns), end_ns=window.clip(threads.end_ns))

    @property
    def begins_midway(self) -> bool:
        return self.window.start_ns > self.run_window.start_ns

    @property
    def ends_midway(self) -> bool:
        return self.window.end_ns < self.run_window.end_ns

    def rows_from(self, *sources: Source) -> Ints:
        """The samples of these sources within the window, sorted by thread and then time."""
        samples, window = self.samples, self.window
        wanted = np.isin(samples.source, sources) & (samples.thread >= 0)
        wanted &= samples.time_ns <= window.end_ns - self.ends_midway
        # One read serves a whole wait, which may have begun before the window.
        wanted &= (samples.time_ns >= window.start_ns) | np.isin(samples.source, [Source.BLOCKED, Source.AWAITING])
        rows = np.flatnonzero(wanted).astype(np.int32)
        rows = rows[np.argsort(samples.time_ns[rows], kind="stable")]
        thread = samples.thread[rows].astype(np.min_scalar_type(len(self.threads)))
        return rows[np.argsort(thread, kind="stable")]

    def periods_ns(self, rows: Ints) -> Ints:
        """The period that ended with each of these samples."""
        steps = self.recording.table(tables.SAMPLES)["stretch"][rows].astype(np.int64) + tables.STRETCH_STEPS
        return steps * self.rates.period_ns(self.samples.time_ns[rows]) // tables.STRETCH_STEPS

    def in_native_call(self, rows: Ints) -> Mask:
        """Whether these samples found a Python thread inside a native call: running, or blocked in a library."""
        samples, stack = self.samples, self.samples.stack[rows]
        runs_natively = np.isin(samples.source[rows], [Source.POLLED, Source.TIMER]) & (
            samples.kind[rows] == Kind.NATIVE
        )
        waits_in_library = self.stacks.in_library(stack) & (samples.reason[rows] != Reason.GIL)
        in_call: Mask = (runs_natively | waits_in_library) & (self.stacks.python_part(stack) != ROOT)
        return in_call

    def count_of(self, *sources: Source) -> int:
        time_ns = self.samples.time_ns[np.isin(self.samples.source, sources)]
        is_within = (time_ns >= self.window.start_ns) & (time_ns <= self.window.end_ns - self.ends_midway)
        return int(np.count_nonzero(is_within))

    def _read_samples(self) -> ObservedSamples:
        records = self.recording.table(tables.SAMPLES)
        time_ns = records["time_ns"].view(np.int64)
        stack, kind = self.stacks.shown[records["stack"]], self.stacks.kind[records["stack"]]
        is_blocked = records["source"] == Source.BLOCKED
        stack[is_blocked] = self.stacks.as_blocked(stack[is_blocked])
        unread = (stack == ROOT) & (records["source"] == Source.TIMER)
        stack[unread] = self.stacks.with_frame(stack[unread], marker("[stack unreadable]"))
        # A scan sees no instruction, so a thread that runs without the GIL is taken to be in native code.
        polled = np.flatnonzero(records["source"] == Source.POLLED)
        in_python = (records["flags"][polled] & SampleFlag.HOLDS_GIL != 0) & (
            self.stacks.python_part(stack[polled]) != ROOT
        )
        kind[polled] = np.where(in_python, Kind.PYTHON, Kind.NATIVE)
        return ObservedSamples(
            thread=self.thread_at(records["tid"], time_ns).astype(np.int32),
            time_ns=time_ns,
            source=records["source"],
            stack=stack,
            kind=kind,
            reason=np.where(records["reason"] > max(Reason), Reason.OTHER, records["reason"]).astype(np.int8),
            subject=records["subject"],
            flags=records["flags"],
            cpu=np.where(records["cpu"] == NO_CPU, -1, records["cpu"].astype(np.int32)).astype(np.int16),
            delay_us=records["delay_us"],
            location=self.stacks.location[records["stack"]],
        )
