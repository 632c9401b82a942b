"""Says which functions of a thread sweep got faster with more threads, and which stayed serial."""

from collections.abc import Sequence

import pandas as pd

from perflat.analysis.advice.path_trust import measure_to_act_on
from perflat.analysis.compare.matching import match_profiles
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.waits import SLIGHT_SHARE
from perflat.analysis.query.filters import having
from perflat.analysis.query.rows import Measure, tabulate
from perflat.bench.params import THREADS
from perflat.bench.results import PointResult, Row

_SMALLEST_SHARE = 0.01
_DOMINANT_SHARE = 0.9
_STARVED_SHARE = 0.25
_SERIAL_CORES = 1.15
_IDLE_CORES = 0.5


def scaling_rows(family: Sequence[tuple[PointResult, Profile]]) -> list[Row]:
    """Rows for points that differ only in their thread count, the slowest at the most threads first."""
    ordered = sorted(family, key=lambda member: member[0].point.threads or 0)
    point = ordered[0][0].point
    counts = [result.point.threads or 0 for result, _ in ordered]
    profiles = match_profiles([profile for _, profile in ordered])
    key = "op" if all(result.operators for result, _ in ordered) else _telling_key(profiles[0])
    starved = tabulate(having(profiles[-1], "kind", {"runnable"}), [key]).set_index(key)["latency_seconds"]
    tables = [tabulate(profile, [key]).set_index(key) for profile in profiles]
    latencies = [
        (table["latency_seconds"] / profile.recording.meta["runs"]).to_dict()
        for table, profile in zip(tables, profiles, strict=True)
    ]
    totals = [sum(column.values()) for column in latencies]
    cpus = profiles[-1].recording.meta.get("usable_cpus") or counts[-1]
    best_speedup = min(counts[-1], cpus) / min(counts[0], cpus)
    follows_path = measure_to_act_on(profiles) == Measure.CRITICAL

    rows = []
    for name in dict.fromkeys([*latencies[-1], *latencies[0]]):
        seconds = [column.get(name, 0.0) for column in latencies]
        if all(part < _SMALLEST_SHARE * total for part, total in zip(seconds, totals, strict=True)):
            continue
        speedup = seconds[0] / seconds[-1] if seconds[0] and seconds[-1] else None
        cores = float(tables[-1]["cores"].get(name, 0.0))
        is_starved = starved.get(name, 0.0) > _STARVED_SHARE * tables[-1]["latency_seconds"].get(name, 0.0)
        verdict = "lacks a CPU" if is_starved else _verdict(seconds, cores, best_speedup)
        if follows_path and all(_is_off_path(table, name) for table in tables):
            verdict = "delays nothing"
        rows.append(
            {
                "target": point.target.label,
                "params": {param: value for param, value in point.params.items() if param != THREADS},
                "function": name,
                "threads": counts,
                "latency_seconds": seconds,
                "speedup": speedup,
                "cores": cores,
                "verdict": verdict,
            }
        )
    return rows


def _is_off_path(table: pd.DataFrame, name: str) -> bool:
    return bool(table[Measure.CRITICAL].get(name, 0.0) <= SLIGHT_SHARE * table[Measure.LATENCY].get(name, 0.0))


def _telling_key(profile: Profile) -> str:
    """A model is one Python call, and only its native functions tell its parts apart."""
    largest_seconds = tabulate(profile, ["function"])["latency_seconds"].max()
    return "symbol" if largest_seconds > _DOMINANT_SHARE * profile.wall_seconds else "function"


def _verdict(seconds: Sequence[float], cores: float, best_speedup: float) -> str:
    """The cores at work decide what is serial, since a speed-up between two processes is noisier."""
    if not seconds[-1]:
        return "gone"
    if cores < _SERIAL_CORES:
        return "waits" if cores < _IDLE_CORES else "serial"
    if not seconds[0]:
        return "new"
    return "scales" if seconds[0] / seconds[-1] > (1 + best_speedup) / 2 else "scales poorly"
