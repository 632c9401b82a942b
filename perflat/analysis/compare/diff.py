"""Compares recordings from before and after a change, row by row, against their noise."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perflat.analysis.compare.matching import match_ids, match_profiles
from perflat.analysis.compare.significance import margins, share_allowance
from perflat.analysis.core.columns import Floats, sum_by
from perflat.analysis.core.profile import Frame, Profile
from perflat.analysis.query.rows import Measure, has_critical_time, tabulate

DEFAULT_KEYS = ("function", "symbol")
FALSE_ALARM_RATE = 0.05
# What is put into the names of each measure's fields.
PREFIXES = {Measure.LATENCY: "", Measure.CPU: "cpu_", Measure.CRITICAL: "critical_"}
_NOTABLE_SHARE = 0.02  # Of the wall time, for critical time to differ from latency.
SAMPLING_NOISE_ONLY = (
    "With one recording a side, the uncertainty is the sampling noise alone. Runs also differ from each "
    "other, often by more: give three or more recordings a side to bring that in."
)


class Run(NamedTuple):
    sums: Profile
    variances: Profile  # From sampling, in place of the measures. It has the frames of `sums`.
    wall_seconds: float
    mean_period_ns: int
    warnings: list[str]
    measure: Measure  # The one to act on.
    divisor: float = 1  # Of its seconds: the runs that it holds, or a region's calls.

    @property
    def name(self) -> str:
        return self.sums.recording.name

    def with_frames(self, frames: list[Frame]) -> "Run":
        return self._replace(sums=replace(self.sums, frames=frames), variances=replace(self.variances, frames=frames))


@dataclass(frozen=True)
class Comparison:
    before: list[Run]  # Matched: a function has the same name and file in all of them.
    after: list[Run]
    keys: list[str]
    unit: str
    rows: pd.DataFrame  # Significant rows first, and then by the size of the change in `leading`.
    total: dict[str, Any]
    warnings: list[str]
    leading: Measure  # Critical time where it differs from latency and can be acted on, and otherwise latency.
    children: bool  # Whether a row includes what it calls.

    @property
    def knows_run_noise(self) -> bool:
        return len(self.before) + len(self.after) > 2


def compare(
    before: Sequence[Run],
    after: Sequence[Run],
    keys: Sequence[str] = DEFAULT_KEYS,
    children: bool = False,
    region: str | None = None,
) -> Comparison:
    """The runs were gathered for these `keys` and `children`. With `region`, the divisors count its calls."""
    given = [*before, *after]
    profiles = match_profiles([run.sums for run in given])
    runs = [run.with_frames(profile.frames) for profile, run in zip(profiles, given, strict=True)]
    values = [tabulate(profile, keys, children) for profile in profiles]
    variances = [tabulate(run.variances, keys, children) for run in runs]
    for key in {"pid", "tid"}.intersection(keys):
        for profile, table in zip(profiles * 2, (*values, *variances), strict=True):
            table[key] = table[key].map(match_ids(profile, profiles[-1], key))
    numbers: dict[tuple[Any, ...], int] = {}
    places = [
        np.array([numbers.setdefault(label, len(numbers)) for label in _labels(table, keys)], np.intp)
        for table in (*values, *variances)
    ]

    spreads = {
        measure: np.array(
            [
                sum_by(rows, table[measure].to_numpy(), len(numbers))
                for rows, table in zip(places, (*values, *variances), strict=True)
            ]
        )
        for measure in PREFIXES
    }
    latency, critical = (spreads[measure][: len(runs)] for measure in (Measure.LATENCY, Measure.CRITICAL))
    walls = np.array([[run.wall_seconds] for run in runs])
    differs = bool((np.abs(critical - latency) > _NOTABLE_SHARE * walls).any())
    # The measures share the allowance, so that it bounds the chance of any mark in the table. Where critical time is
    # latency over again, it is no further test.
    rate = FALSE_ALARM_RATE / (2 + differs)

    columns: dict[str, Any] = {}
    total: dict[str, Any] = {}
    for measure, prefix in PREFIXES.items():
        seconds, variance = spreads[measure][: len(runs)], spreads[measure][len(runs) :]
        sums = np.array([[measure.of(profile.charges).sum()] for profile in profiles])
        if measure == Measure.CRITICAL and not has_critical_time(profiles[0]):
            sums[:] = np.nan
        columns |= _test(runs, len(before), seconds, variance, rate, prefix, bool(region))
        fields = _test(runs, len(before), sums, np.zeros_like(sums), FALSE_ALARM_RATE, prefix, bool(region))
        total |= {name: column.item() for name, column in fields.items()}

    rows = pd.DataFrame(list(numbers), columns=list(keys), dtype=object).assign(**columns)
    leading = Measure.CRITICAL if differs and all(run.measure == Measure.CRITICAL for run in runs) else Measure.LATENCY
    change, is_significant = rows[f"change_{PREFIXES[leading]}seconds"], rows[f"{PREFIXES[leading]}significant"]
    order = np.lexsort((-rows["change_cpu_seconds"].abs(), -change.abs(), ~is_significant))
    return Comparison(
        before=runs[: len(before)],
        after=runs[len(before) :],
        keys=list(keys),
        unit=f"call of {region}" if region else "run",
        rows=rows.iloc[order].reset_index(drop=True),
        total=total,
        warnings=_warnings(runs),
        leading=leading,
        children=children,
    )


def _labels(table: pd.DataFrame, keys: Sequence[str]) -> list[tuple[Any, ...]]:
    return list(zip(*(table[key].tolist() for key in keys), strict=True))


def _test(
    runs: Sequence[Run],
    split: int,
    seconds: Floats,
    variance: Floats,
    rate: float,
    prefix: str,
    is_region: bool,
) -> dict[str, Any]:
    """The fields of one measure. `seconds` and its sampling `variance` have a row for each recording."""
    divisors = np.array([[run.divisor] for run in runs])
    periods = np.array([[run.mean_period_ns / 1e9] for run in runs])
    # A row that got no sample may still have run for a period.
    variance = variance + periods**2
    if is_region:  # Each call enters its rows anew, which the region's own charges cannot show.
        variance += np.minimum(seconds, divisors * periods) * periods
    seconds, variance = seconds / divisors, variance / divisors**2

    before, after = seconds[:split], seconds[split:]
    sampling = variance[:split].mean(axis=0) / len(before) + variance[split:].mean(axis=0) / len(after)
    margin = margins(before, after, sampling, share_allowance(rate, seconds.mean(axis=0)))
    change = after.mean(axis=0) - before.mean(axis=0)
    return {
        f"before_{prefix}seconds": before.mean(axis=0),
        f"after_{prefix}seconds": after.mean(axis=0),
        f"change_{prefix}seconds": change,
        f"uncertainty_{prefix}seconds": margin,
        f"{prefix}significant": np.abs(change) > margin,
    }


def _warnings(runs: Sequence[Run]) -> list[str]:
    profiles = [run.sums for run in runs]
    warnings = [SAMPLING_NOISE_ONLY] if len(profiles) == 2 else []
    setups: dict[str, set[object]] = {
        "backends": {profile.backend for profile in profiles},
        "hosts": {profile.recording.meta.get("host") for profile in profiles},
        "numbers of usable CPUs": {profile.recording.meta.get("usable_cpus") for profile in profiles},
    }
    for what, found in setups.items():
        if len(found := found - {None}) > 1:
            listed = ", ".join(sorted(map(str, found)))
            warnings.append(f"The recordings come from different {what} ({listed}), which may explain a change.")
    alike: defaultdict[str, dict[str, str]] = defaultdict(dict)  # The same sentence, but for its figures.
    for run in runs:
        texts = list(run.warnings)
        if status := run.sums.recording.meta.get("exit_status"):
            texts.append(f"The command ended with status {status}, so it may not have done all its work.")
        for text in texts:
            alike[re.sub(r"\d[\d.,]*", "", text)][run.name] = text
    for texts_by_name in alike.values():
        (name, text), *others = texts_by_name.items()
        warnings.append(f"{name}{f' (and {len(others)} more like it)' if others else ''}: {text}")
    return warnings
