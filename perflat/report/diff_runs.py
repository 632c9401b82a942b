"""What a comparison needs of each recording, gathered in one pass over its windows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from perflat.analysis.advice.path_trust import PathTrust
from perflat.analysis.build import Analysis
from perflat.analysis.compare.diff import Run
from perflat.analysis.compare.matching import Mismatch
from perflat.analysis.compare.sampling_noise import visit_variances
from perflat.analysis.core.gpu import GpuActivity
from perflat.analysis.core.probe_records import ProbeRecords
from perflat.analysis.core.profile import Profile
from perflat.analysis.ingest.programs import read_interpreters, read_mapped_files
from perflat.analysis.marks.census import region_totals
from perflat.analysis.query.excerpt import Excerpt
from perflat.analysis.query.sums import ChargeSums
from perflat.errors import PerflatError
from perflat.progress import StepDone
from perflat.recording.file import Recording
from perflat.report.narrowing import NarrowedWindows, Narrowing


def gather_runs(
    openers: Sequence[Callable[[], Recording]],
    analyse: Callable[[Recording], Analysis],
    narrowing: Narrowing,
    keys: Sequence[str],
    children: bool,
    step_done: StepDone,
) -> list[Run]:
    recordings = (opener() for opener in openers)
    mismatch = Mismatch.among([(read_interpreters(each), read_mapped_files(each)) for each in recordings])
    return [_run_of(analyse(opener()), narrowing, keys, children, mismatch, step_done) for opener in openers]


def _run_of(
    analysis: Analysis,
    narrowing: Narrowing,
    keys: Sequence[str],
    children: bool,
    mismatch: Mismatch,
    step_done: StepDone,
) -> Run:
    recording = analysis.recording
    if analysis.whole.start_ns == analysis.whole.end_ns:
        raise PerflatError(f"{recording.name} holds no time to compare. Record it again.")

    try:
        windows = NarrowedWindows(analysis, narrowing, keys, step_done)
        run = gather_run(windows, len(windows.plan), keys, children, mismatch)
    except PerflatError as error:
        if str(error).startswith(f"{recording.name} "):
            raise
        raise PerflatError(f"{recording.name}: {error}", error.exit_status) from None
    if narrowing.region is not None:
        return run._replace(divisor=region_totals(analysis.marks)[narrowing.region].calls - narrowing.warmup)
    return run._replace(divisor=recording.meta.get("runs") or 1)  # Set by `perflat bench --profile`.


def gather_run(
    windows: Iterable[Profile], window_count: int, keys: Sequence[str], children: bool, mismatch: Mismatch
) -> Run:
    sums, variances, excerpt, wall_seconds = ChargeSums(keys), ChargeSums(keys), Excerpt(window_count), 0.0
    for profile in windows:
        wall_seconds += profile.wall_seconds
        excerpt.add(profile)
        sums.add(profile)
        # A thread that moves among frames which will be matched as one stays in one row.
        visits = visit_variances(replace(profile, frames=list(map(mismatch.blurred, profile.frames))), keys, children)
        variances.add(replace(profile, charges=visits))
        del profile, visits
    detail = excerpt.profile()
    return Run(
        sums=_detached(sums.profile()),
        variances=_detached(variances.profile()),
        wall_seconds=wall_seconds,
        mean_period_ns=sums.mean_period_ns,
        warnings=detail.warnings,
        measure=PathTrust(detail).measure,
    )


def _detached(summed: Profile) -> Profile:
    """It no longer keeps the recording's file open, or its tables in memory."""
    recording = summed.recording.without_tables()
    return replace(
        summed,
        recording=recording,
        probes=ProbeRecords(recording),
        instructions=np.zeros(0, np.uint8),
        gpu=GpuActivity(),
    )
