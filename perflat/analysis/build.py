"""Runs the model's steps in order, from a recording to a profile."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from perflat.analysis.advice.caveats import caveats
from perflat.analysis.core.gpu import GpuActivity
from perflat.analysis.core.probe_records import ProbeRecords
from perflat.analysis.core.profile import Charges, FrameType, Profile, Samples, Spans
from perflat.analysis.core.waits import Dependencies, TeamSpans
from perflat.analysis.dependencies.callers import attach_to_callers, attach_to_native_calls
from perflat.analysis.dependencies.native_teams import attach_to_main_threads
from perflat.analysis.dependencies.served import link_pool_waits
from perflat.analysis.dependencies.waits import find_dependencies
from perflat.analysis.dependencies.walk import path_of_run
from perflat.analysis.gpu.awaiting import find_syncs
from perflat.analysis.gpu.events import GpuEvents
from perflat.analysis.gpu.sampled_host import SampledHost
from perflat.analysis.gpu.streams import add_streams
from perflat.analysis.gpu.traced_host import TracedHost
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.programs import read_interpreters, read_mapped_files
from perflat.analysis.spin.verdict import SpinVerdict
from perflat.analysis.timeline.assembly import build_timeline
from perflat.analysis.timeline.causes import name_causes
from perflat.analysis.timeline.lock_on import lock_on_warnings
from perflat.analysis.timeline.thread_clocks import host_stolen_seconds
from perflat.analysis.weights.overhead import without_adapters
from perflat.analysis.weights.perf_rule import weigh_as_perf
from perflat.analysis.weights.wall_clock import weigh
from perflat.recording import tables
from perflat.recording.capabilities import Capability
from perflat.recording.file import Recording
from perflat.recording.gpu_events import GPU_WORK
from perflat.recording.tables import Source

STEP_COUNT = 5


def build_profile(
    recording: Recording,
    model: str = "wall",
    spin_rules: Sequence[str] = (),
    interpreter_frames: bool = False,
    step_done: Callable[[], None] = lambda: None,
) -> Profile:
    observed = Observed(recording, interpreter_frames)
    spin = SpinVerdict(observed, spin_rules)
    step_done()
    is_traced = Capability.EXACT_STACKS in observed.capabilities
    timeline, dependencies, gpu, notes = (
        _traced(observed, step_done) if is_traced else _sampled(observed, spin, step_done)
    )
    step_done()
    samples = observed.samples
    profile = Profile(
        recording=recording,
        capabilities=observed.capabilities,
        start_ns=observed.window.start_ns,
        end_ns=observed.window.end_ns,
        frames=observed.stacks.frames,
        tree=observed.stacks.tree,
        threads=observed.threads,
        thread_names=observed.thread_names,
        comms=observed.comms,
        thread_titles=[],
        timeline=timeline,
        charges=Charges.empty(),
        dependencies=dependencies,
        path=path_of_run(dependencies),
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
        probes=ProbeRecords(recording),
        sample_count=observed.count_of(Source.TIMER, Source.MISSED, Source.POLLED),
        host_stolen_seconds=host_stolen_seconds(observed, timeline),
        model=model,
        notes=[*recording.warnings, *notes],
        gpu=gpu,
        find_caveats=caveats,
    )
    if model == "perf":
        profile.charges = weigh_as_perf(observed, spin, timeline)
    else:
        weigh(observed, profile)
    profile.charges = without_adapters(observed.stacks, timeline, profile.charges)
    step_done()
    profile = observed.stacks.finished(profile)
    profile.thread_titles = _thread_titles(profile)
    step_done()
    return profile


_Tracks = tuple[Spans, Dependencies, GpuActivity, list[str]]  # The last are warnings.


def _sampled(observed: Observed, spin: SpinVerdict, step_done: Callable[[], None]) -> _Tracks:
    timeline = build_timeline(observed, spin)
    step_done()
    dependencies = find_dependencies(observed, timeline)
    notes = list(lock_on_warnings(observed, timeline))
    if Capability.INSTRUCTION_ADDRESSES in observed.capabilities:
        attach_to_callers(observed, timeline, dependencies)
        attach_to_main_threads(observed, timeline)
    if Capability.THREAD_STATES in observed.capabilities:
        attach_to_native_calls(observed, timeline)
    link_pool_waits(observed, timeline, dependencies.waits)
    name_causes(observed, timeline)
    if not len(observed.recording.table(GPU_WORK)):
        return timeline, dependencies, GpuActivity(), notes
    events = GpuEvents(observed)
    host = SampledHost(observed, timeline, events)
    return (
        timeline,
        dependencies,
        add_streams(observed, timeline, dependencies, events, find_syncs(events), host),
        notes,
    )


def _traced(observed: Observed, step_done: Callable[[], None]) -> _Tracks:
    events = GpuEvents(observed)
    syncs = find_syncs(events)
    host = TracedHost(observed, events, syncs[0])
    timeline = host.timeline()
    step_done()
    dependencies = host.dependencies(timeline)
    callers, notes = host.stacks.gpu_callers, host.notes
    del host  # It holds every call.
    return timeline, dependencies, add_streams(observed, timeline, dependencies, events, syncs, callers), notes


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
