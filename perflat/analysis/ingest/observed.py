"""A recording's observations, checked and put in the terms that the model's steps share."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Kind, Samples
from perflat.analysis.core.rates import read_rates
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.frames import marker
from perflat.analysis.ingest.stacks import Stacks
from perflat.analysis.ingest.threads import ThreadFinder, read_threads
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
    def __init__(self, recording: Recording, interpreter_frames: bool) -> None:
        self.recording = recording
        self.capabilities = recording.capabilities
        self.window = _window(recording)
        self.rates = read_rates(recording)
        self.threads, self.thread_names, self.comms = read_threads(recording, self.window)
        self.thread_at = ThreadFinder(self.threads, self.window).rows
        self.stacks = Stacks(recording, interpreter_frames)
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

    def rows_from(self, *sources: Source) -> Ints:
        """The samples of these sources within the window, sorted by thread and then time."""
        samples, window = self.samples, self.window
        wanted = np.isin(samples.source, sources) & (samples.time_ns <= window.end_ns) & (samples.thread >= 0)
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
        return int(np.count_nonzero((time_ns >= self.window.start_ns) & (time_ns <= self.window.end_ns)))

    def _read_samples(self) -> ObservedSamples:
        records = self.recording.table(tables.SAMPLES)
        if records["stack"].max(initial=0) >= len(self.stacks.shown):
            raise self.recording.damaged("a sample refers to a stack that it does not have")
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


def _window(recording: Recording) -> Window:
    times = [recording.table(table)["time_ns"] for table in (tables.SAMPLES, tables.SWITCHES, tables.TASKS)]
    times = [column for column in times if len(column)]
    if not times and "start_ns" not in recording.meta:
        raise recording.damaged("it ends before the first sample")
    last_ns = max((int(column.max()) for column in times), default=0)
    if last_ns >= 1 << 62:
        raise recording.damaged("it holds an impossible time")
    start_ns = recording.meta.get("start_ns", min((int(column.min()) for column in times), default=0))
    return Window(start_ns, max(start_ns, recording.meta.get("end_ns", last_ns)))
