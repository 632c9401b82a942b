"""Runs the model's steps on one window, up to the table of dependencies."""

from dataclasses import dataclass, field

from perflat.analysis.core.gpu import GpuActivity
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Spans
from perflat.analysis.core.waits import Dependencies, Waits
from perflat.analysis.dependencies.callers import attach_to_callers, attach_to_native_calls
from perflat.analysis.dependencies.native_teams import attach_to_main_threads
from perflat.analysis.dependencies.served import link_pool_waits
from perflat.analysis.dependencies.waits import find_dependencies
from perflat.analysis.gpu.awaiting import find_syncs
from perflat.analysis.gpu.events import GpuEvents
from perflat.analysis.gpu.sampled_host import SampledHost
from perflat.analysis.gpu.streams import add_streams
from perflat.analysis.gpu.traced_host import TracedHost
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.whole_run import WholeRun
from perflat.analysis.spin.verdict import SpinningStacks, SpinVerdict
from perflat.analysis.timeline.assembly import build_timeline
from perflat.analysis.timeline.causes import name_causes
from perflat.analysis.timeline.lock_on import lock_on_warnings
from perflat.recording.capabilities import Capability
from perflat.recording.gpu_events import GPU_WORK
from perflat.recording.window_reader import WindowReader
from perflat.recording.windows import TimeWindow


@dataclass
class Tracks:
    """They cover the window's margins too."""

    observed: Observed
    spin: SpinVerdict
    timeline: Spans
    dependencies: Dependencies
    notes: list[str]
    gpu: GpuActivity = field(default_factory=GpuActivity)


def find_tracks(
    run: WholeRun, spinning: SpinningStacks, reader: WindowReader, window: TimeWindow, later: Waits
) -> Tracks:
    observed = Observed(run, reader.read(window), Window(window.first_ns, window.last_ns))
    spin = SpinVerdict(observed, spinning)
    return (
        _traced(observed, spin) if Capability.EXACT_STACKS in observed.capabilities else _sampled(observed, spin, later)
    )


def _sampled(observed: Observed, spin: SpinVerdict, later: Waits) -> Tracks:
    timeline = build_timeline(observed, spin)
    dependencies = find_dependencies(observed, timeline, later)
    tracks = Tracks(observed, spin, timeline, dependencies, lock_on_warnings(observed, timeline))
    if Capability.INSTRUCTION_ADDRESSES in observed.capabilities:
        attach_to_callers(observed, timeline, dependencies)
        attach_to_main_threads(observed, timeline)
    if Capability.THREAD_STATES in observed.capabilities:
        attach_to_native_calls(observed, timeline)
    link_pool_waits(observed, timeline, dependencies.waits)
    name_causes(observed, timeline)
    if len(observed.recording.table(GPU_WORK)):
        events = GpuEvents(observed)
        host = SampledHost(observed, timeline, events)
        tracks.gpu = add_streams(observed, timeline, dependencies, events, find_syncs(events), host)
    return tracks


def _traced(observed: Observed, spin: SpinVerdict) -> Tracks:
    events = GpuEvents(observed)
    syncs = find_syncs(events)
    host = TracedHost(observed, events, syncs[0])
    timeline = host.timeline()
    dependencies = host.dependencies(timeline)
    callers, notes = host.stacks.gpu_callers, host.notes
    del host  # It holds every call of the trace.
    gpu = add_streams(observed, timeline, dependencies, events, syncs, callers)
    return Tracks(observed, spin, timeline, dependencies, notes, gpu)
