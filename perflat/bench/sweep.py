"""Runs the points of a sweep in interleaved rounds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from perflat.bench import plan
from perflat.bench.params import THREADS
from perflat.bench.plan import Point, Settings
from perflat.bench.process import Round, run_round
from perflat.bench.progress import Bar, progress_bar
from perflat.bench.results import PointResult, Row

_CLOCK_MATTERS_SECONDS = 4e-6


@dataclass
class Sweep:
    results: list[PointResult]
    scaling: list[Row] = field(default_factory=list)
    interrupted: bool = False


def run_sweep(points: Sequence[Point], settings: Settings) -> Sweep:
    """Time every point, and then profile it if asked. Ctrl-C ends the sweep with what it has."""
    sweep = Sweep([PointResult(point) for point in points])
    rounds = settings.round_count(len(points))
    passes = rounds + bool(settings.profile_dir) + settings.op_profiling
    if settings.profile_dir:
        os.makedirs(settings.profile_dir, exist_ok=True)
    try:
        with progress_bar(passes * len(points), visible=not settings.show_output) as bar:
            for round_index in range(rounds):
                for index in plan.round_order(len(points), round_index):
                    _time_round(sweep.results[index], settings, rounds, round_index, bar)
                    bar.finish_step()
            if passes > rounds:
                from perflat.bench.profiles import profile_points  # Loads pandas.

                sweep.scaling = profile_points(sweep.results, settings, bar)
    except KeyboardInterrupt:
        sweep.interrupted = True
    for result in sweep.results:
        if sweep.interrupted and not result.runs_done and not result.error:
            result.rounds.append(Round(error="Interrupted before its first measured run."))
        if not result.error:
            result.warnings += _caveats(result, settings, sweep.interrupted)
    return sweep


def _time_round(result: PointResult, settings: Settings, rounds: int, round_index: int, bar: Bar) -> None:
    if result.error or result.seconds_done >= settings.max_secs:
        return
    limits = plan.measured_limits(settings, rounds - round_index, result.runs_done, result.seconds_done)
    job = result.point.job(settings, plan.warmup_limits(settings, rounds), limits)
    result.rounds.append(current := Round())
    run_round(result.point, job, settings, current, partial(bar.show, result.point.title, current, limits))


def _caveats(result: PointResult, settings: Settings, interrupted: bool) -> list[str]:
    point, caveats = result.point, []
    if result.runs_done < settings.num_runs:
        cause = "It was interrupted" if interrupted else f"The maximum time of {settings.max_secs:g} s ran out"
        caveats.append(f"{cause} after {result.runs_done:,} of {settings.num_runs:,} runs.")
    if 0 < result.seconds_done < result.runs_done * _CLOCK_MATTERS_SECONDS and not interrupted:
        caveats.append("A run is so short that reading the clock is a part of it. Do more work in each call.")
    if point.threads and point.threads > (cpus := len(os.sched_getaffinity(0))):
        caveats.append(f"{point.threads} threads had to share {cpus} CPUs.")
    if point.target.kind == "command":
        unused = sorted(set(point.values) - point.target.placeholders - {THREADS})
        caveats += [f"The command has no {{{name}}}, so --param {name} changes nothing." for name in unused]
    return caveats
