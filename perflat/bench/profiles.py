"""Records each point in a process of its own, apart from the timed runs, to say where its time went."""

import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from perflat.analysis.advice.path_trust import PathTrust
from perflat.analysis.core.profile import Kind, Profile
from perflat.analysis.query.operators import OperatorTables, cut_at_operators
from perflat.bench.params import THREADS
from perflat.bench.plan import MAX_RUNS, Settings, warmup_limits
from perflat.bench.process import Round, run_round
from perflat.bench.progress import Bar
from perflat.bench.results import PointResult, Row
from perflat.bench.scaling import scaling_rows
from perflat.bench.worker.timing import Limits
from perflat.errors import PerflatError
from perflat.loading import load_profile
from perflat.recording import chunks
from perflat.text import decode_argument

_PARTS = {
    "python": (Kind.PYTHON,),
    "native": (Kind.NATIVE, Kind.KERNEL),
    "waiting": (Kind.WAIT, Kind.GIL, Kind.RUNNABLE, Kind.SPIN),
    "unknown": (Kind.UNKNOWN,),
}
_PROFILED_RUNS = 10
_PROFILED_SECONDS = 1.0
_MOST_TRACED_RUNS = 100  # The frameworks keep each operator's events in memory.
_LONGEST_NAME = 120


def profile_points(results: Sequence[PointResult], settings: Settings, bar: Bar) -> list[Row]:
    """Add each point's profile and operators to it, and return the rows of the thread sweeps."""
    families: defaultdict[tuple[object, ...], list[tuple[PointResult, Profile]]] = defaultdict(list)
    for result, name in zip(results, _file_names(results), strict=True):
        profile = None
        if settings.profile_dir:
            path = os.path.join(settings.profile_dir, name)
            if profile := _record(result, settings, path, bar, with_operators=False):
                result.profile = _split(profile, path)
                result.warnings += [f"In its profile: {text}" for text in profile.warnings]
        if settings.op_profiling:  # Apart again, since tracing operators slows them.
            with tempfile.TemporaryDirectory(prefix="perflat-bench-") as folder:
                traced = _record(result, settings, os.path.join(folder, name), bar, with_operators=True)
            if traced:
                _add_operators(result, traced)
            if profile and traced and result.operators:
                profile = cut_at_operators(traced)
        texts = result.point.texts
        if profile and texts.pop(THREADS, None):
            families[result.point.target, *texts.values()].append((result, profile))
    return [row for family in families.values() if len(family) > 1 for row in scaling_rows(family)]


def _add_operators(result: PointResult, profile: Profile) -> None:
    tables = OperatorTables(profile)
    if tables.is_empty:
        result.warnings += ["No operators were seen in its runs.", *profile.warnings]
    else:
        result.operators = {view: tables.view(view) for view in ("order", "top", "type")}


def _file_names(results: Sequence[PointResult]) -> list[str]:
    names: dict[str, None] = {}
    for result in results:
        stem = re.sub(r"[^\w.=]+", "-", result.point.title, flags=re.ASCII)[-_LONGEST_NAME:].strip("-.") or "point"
        name, copy = f"{stem}.data", 1
        while name in names:
            copy += 1
            name = f"{stem}-{copy}.data"
        names[name] = None
    return list(names)


def _record(result: PointResult, settings: Settings, path: str, bar: Bar, with_operators: bool) -> Profile | None:
    """A failure here is a warning: the point's timings still stand."""
    try:
        if result.error:
            return None
        warmup = warmup_limits(settings, rounds=1)
        runs = max(1, min(settings.num_runs, _PROFILED_RUNS))
        measured = Limits(runs, max(settings.min_secs, _PROFILED_SECONDS), MAX_RUNS, settings.max_secs)
        if with_operators:
            warmup.max_runs = max(_PROFILED_RUNS, settings.warmup_runs)
            measured = Limits(runs, settings.min_secs, _MOST_TRACED_RUNS, settings.max_secs)
        recorder = [
            sys.executable,
            "-P",
            "-m",
            "perflat",
            "record",
            "-o",
            path,
            *["--force"] * settings.force,
            *["--ops"] * with_operators,
            "--",
        ]
        # Sleeps between the runs would pass for the target's own waiting.
        job = {**result.point.job(settings, warmup, measured), "delay_seconds": 0}
        recorded = Round()
        show = partial(bar.show, f"Profiling {result.point.title}", recorded, measured)
        run_round(result.point, job, settings, recorded, show, recorder)
        if recorded.error:
            raise PerflatError(recorded.error)
        _narrow_to_measured_runs(path, recorded, result.point.title)
        return load_profile(path)
    except (PerflatError, OSError) as error:
        result.warnings.append(f"It could not be profiled. {error}")
        return None
    finally:
        bar.finish_step()


def _narrow_to_measured_runs(path: str, recorded: Round, title: str) -> None:
    """Later metadata overrides earlier, so every reader of the file leaves out set-up and warm-up."""
    phase = recorded.measured
    window = {"start_ns": phase.start_ns, "end_ns": phase.end_ns, "runs": len(phase.durations_ns)}
    fd = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        chunks.append_document(fd, chunks.META_TAG, {**window, "command": ["perflat", "bench", title]})
    finally:
        os.close(fd)


def _split(profile: Profile, path: str) -> Row:
    """The time of one run, by what held it up."""
    runs, charges = profile.recording.meta["runs"], profile.charges
    held_seconds = PathTrust(profile).measure.of(charges)
    seconds = {
        f"{part}_seconds": float(held_seconds[np.isin(charges.kind, kinds)].sum()) / runs
        for part, kinds in _PARTS.items()
    }
    return {"recording": decode_argument(path), "runs": runs, **seconds}
