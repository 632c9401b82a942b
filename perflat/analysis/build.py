"""Makes profiles of a recording, one for each window of time. docs/long-recordings.md says how windows work."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from perflat.analysis.advice.caveats import caveats
from perflat.analysis.core.cutting import clipped
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.probe_records import ProbeRecords
from perflat.analysis.core.profile import Charges, FrameType, Profile, Samples
from perflat.analysis.core.waits import Legs, TeamSpans, Waits
from perflat.analysis.dependencies.look_ahead import last_turn_ns
from perflat.analysis.dependencies.run_path import paths_of_windows
from perflat.analysis.dependencies.waits import waits_to_pass_back
from perflat.analysis.ingest.programs import read_interpreters, read_mapped_files
from perflat.analysis.ingest.whole_run import WholeRun
from perflat.analysis.marks.marked_rows import MarkedRows
from perflat.analysis.marks.replays import Marks
from perflat.analysis.spin.verdict import SpinningStacks
from perflat.analysis.timeline.thread_clocks import host_stolen_seconds
from perflat.analysis.tracks import Tracks, find_tracks
from perflat.analysis.weights.overhead import without_adapters
from perflat.analysis.weights.perf_rule import weigh_as_perf
from perflat.analysis.weights.unseen_cpu import context_switches, rest_of_rusage
from perflat.analysis.weights.wall_clock import weigh
from perflat.progress import StepDone, unwatched
from perflat.recording import tables, windows
from perflat.recording.capabilities import Capability
from perflat.recording.file import Recording
from perflat.recording.gpu_events import GPU_WORK
from perflat.recording.origins import with_own_ids_and_times
from perflat.recording.tables import Source, Table
from perflat.recording.window_reader import WindowReader
from perflat.recording.windows import HELPERS_TABLES, Planner, TimeWindow

STEP_COUNT = 3
_LONGEST_CHAIN_AHEAD = 4
_PERIODS_UNTIL_SEEN = 4


def build_profile(
    recording: Recording,
    model: str = "wall",
    spin_rules: Sequence[str] = (),
    interpreter_frames: bool = False,
    step_done: StepDone = unwatched,
) -> Profile:
    """The whole recording as one window."""
    analysis = Analysis(recording, model, spin_rules, interpreter_frames)
    (profile,) = analysis.profiles([analysis.whole], step_done)
    return profile


class Analysis:
    def __init__(
        self,
        recording: Recording,
        model: str = "wall",
        spin_rules: Sequence[str] = (),
        interpreter_frames: bool = False,
    ) -> None:
        self.recording = recording = with_own_ids_and_times(recording)
        # Where a sample is no time, it says nothing of the time around it.
        self._model = model if recording.meta.get("counts_time", True) else "perf"
        self.run, self._spinning = WholeRun(recording, interpreter_frames), SpinningStacks(recording, spin_rules)
        start_ns, end_ns = self.run.window.start_ns, self.run.window.end_ns
        self.whole = TimeWindow(start_ns, start_ns, end_ns, end_ns)
        self.marks = Marks(MarkedRows(recording, self.run.threads, self.run.window), self.run.window)

    def plan(
        self, ranges_ns: Iterable[tuple[int, int]] | None = None, marks: Collection[Table] = ()
    ) -> list[TimeWindow]:
        """Windows that cover these sorted ranges, or all. They have room for the rows of the probes' `marks` too."""
        recording, planner = self.recording, self._planner(marks)
        # A GPU's work and other tools' files have been read whole already.
        is_in_memory = recording.row_count(GPU_WORK) or Capability.EXACT_STACKS in recording.capabilities
        if planner.fits_in_one or is_in_memory or recording.meta.get("origin") == "perf.data":
            return [self.whole]
        ranges_ns = planner.joined_where_near(ranges_ns or [(self.whole.start_ns, self.whole.end_ns)])
        return [window for start_ns, end_ns in ranges_ns for window in planner.windows(start_ns, end_ns)]

    def profiles(self, plan: Sequence[TimeWindow], step_done: StepDone = unwatched) -> Iterator[Profile]:
        """One for each window, the latest first. Their sums are the whole run's."""
        step_done()
        series = [[plan[0]]]
        for window in plan[1:]:
            if window.start_ns > series[-1][-1].end_ns:
                series.append([])
            series[-1].append(window)
        is_whole = len(series) == 1 and (plan[0].start_ns, plan[-1].end_ns) == (self.whole.start_ns, self.whole.end_ns)
        cpu_seconds = 0.0
        for wanted in reversed(series):
            for window, tracks, path in self._walked(wanted):
                step_done(1 / len(plan))
                profile = self._weighed(window, tracks, path)
                cpu_seconds += profile.charges.cpu_seconds.sum()
                if is_whole and window is plan[0] and self._model == "wall":
                    profile.charges.extend(rest_of_rusage(tracks.observed, cpu_seconds))
                profile.charges = without_adapters(tracks.observed.stacks, profile.timeline, profile.charges)
                profile = tracks.observed.stacks.finished(profile)
                profile.thread_titles = _thread_titles(profile)
                del tracks
                step_done(1 / len(plan))
                yield profile
                del profile

    def _planner(self, marks: Collection[Table] = ()) -> Planner:
        counted = [*HELPERS_TABLES, *marks]
        return Planner(self.recording, self.whole.start_ns, self.whole.end_ns, counted, windows.most_rows())

    def _walked(self, wanted: Sequence[TimeWindow]) -> Iterator[tuple[TimeWindow, Tracks, Legs]]:
        """The walk goes on into the time before the wanted windows for as long as that can change their legs."""
        is_first = wanted[0].start_ns == self.whole.start_ns
        every = [*([] if is_first else self._planner().leading_up_to(wanted[0].start_ns)), *wanted]
        reader = WindowReader(self.recording, self.whole, every)
        later = {len(every) - 1: self._waits_ahead(wanted[-1])}
        recent: dict[int, Tracks] = {}

        def tracks_of(number: int) -> Tracks:
            if number not in recent:
                for other in [other for other in recent if abs(other - number) > 1]:
                    del recent[other]
                recent[number] = find_tracks(self.run, self._spinning, reader, every[number], later[number])
            if number and number - 1 not in later:
                observed, waits = recent[number].observed, recent[number].dependencies.waits
                later[number - 1] = waits_to_pass_back(observed, waits, every[number - 1].last_ns)
            return recent[number]

        cores = [Window(window.start_ns, window.end_ns) for window in every]
        for number, path in paths_of_windows(cores, lambda number: tracks_of(number).dependencies):
            tracks_of(number)
            del later[number]
            yield every[number], recent.pop(number), path
            if every[number] is wanted[0]:
                return

    def _waits_ahead(self, window: TimeWindow) -> Waits:
        """How the main thread's wait ends if it outlasts the window, then that of whom it awaits, and so on."""
        thread, found = self.run.main_thread, dict[int, Waits]()
        while window.last_ns < self.whole.end_ns and thread >= 0 and thread not in found:
            if len(found) == _LONGEST_CHAIN_AHEAD or not (turn := last_turn_ns(self.run, thread, window.last_ns)):
                break
            read_ns, seen_ns = turn
            before_ns = seen_ns - _PERIODS_UNTIL_SEEN * int(self.run.rates.period_ns(np.array([seen_ns]))[0])
            ending = self._planner().windows(max(before_ns, self.whole.start_ns), seen_ns)[-1]
            reader = WindowReader(self.recording, self.whole, [ending])
            waits = find_tracks(self.run, self._spinning, reader, ending, Waits.empty()).dependencies.waits
            rows = np.flatnonzero((waits.thread == thread) & (waits.start_ns <= read_ns) & (waits.site >= 0))[-1:]
            if not len(rows):
                break
            found[thread] = replace(waits.take(rows), start_ns=np.array([window.end_ns]))
            thread = int(waits.awaited[rows[0]])
        return Waits.concatenate([found[thread] for thread in sorted(found)] or [Waits.empty()])

    def _weighed(self, window: TimeWindow, tracks: Tracks, path: Legs) -> Profile:
        observed, timeline, recording = tracks.observed, tracks.timeline, self.recording
        switching = context_switches(observed, timeline) if self._model == "wall" else []
        if window != self.whole:
            observed.window, own = Window(window.start_ns, window.end_ns), np.array([window[1:3]]).T
            tracks.timeline = timeline = clipped(timeline, *own)
            switching = [clipped(charges, *own) for charges in switching]
        samples = observed.samples
        profile = Profile(
            recording=recording,
            capabilities=observed.capabilities,
            start_ns=window.start_ns,
            end_ns=window.end_ns,
            frames=observed.stacks.frames,
            tree=observed.stacks.tree,
            threads=observed.threads,
            thread_names=observed.thread_names,
            comms=observed.comms,
            thread_titles=[],
            timeline=timeline,
            charges=Charges.empty(),
            dependencies=tracks.dependencies,
            path=path,
            teams=TeamSpans.empty(),
            samples=Samples(
                samples.thread,
                samples.time_ns,
                samples.source,
                samples.flags,
                samples.subject,
                samples.delay_us,
                samples.location,
            ),
            rates=observed.rates,
            instructions=recording.table(tables.LOCATIONS)["instruction"],
            mapped_files=read_mapped_files(recording),
            interpreters=read_interpreters(recording),
            probes=ProbeRecords(recording, self.marks.part(Window(window.start_ns, window.end_ns))),
            sample_count=observed.count_of(Source.TIMER, Source.MISSED, Source.POLLED),
            host_stolen_seconds=host_stolen_seconds(observed, timeline),
            model=self._model,
            notes=[*recording.warnings, *tracks.notes],
            gpu=tracks.gpu,
            find_caveats=caveats,
        )
        if self._model == "perf":
            profile.charges = weigh_as_perf(observed, tracks.spin, timeline)
        else:
            weigh(observed, profile, switching)
        return profile


def _thread_titles(profile: Profile) -> list[str]:
    """Before 3.14, Python gives all its threads one name, so add the function that each was made to run."""
    names, tree, timeline = profile.thread_names, profile.tree, profile.timeline
    titles = dict(zip(names.thread.tolist(), (profile.comms[comm] for comm in names.comm), strict=True))
    is_own_code = tree.per_node(
        np.array(
            [
                frame.type == FrameType.PYTHON and os.path.basename(frame.file) != "threading.py"
                for frame in profile.frames
            ],
            bool,
        )
    )
    target = tree.outermost(is_own_code)
    rows = np.flatnonzero((target[timeline.stack] != 0) & (timeline.owner == timeline.thread))
    node = np.zeros(len(profile.threads), np.int32)
    node[timeline.thread[rows]] = target[timeline.stack[rows]]
    for thread in np.flatnonzero((node != 0) & (profile.threads.pid != profile.threads.tid)).tolist():
        titles[thread] += f" ({profile.frames[tree.frame[node[thread]]].symbol})"
    return [titles[thread] for thread in range(len(profile.threads))]
