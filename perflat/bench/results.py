"""A point's rounds, summed up into the row that JSON, CSV and the DataFrame share."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from perflat.bench.plan import Point
from perflat.bench.process import Phase, Round
from perflat.text import decode_argument

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]
_STATISTICS = ("first", "last", "min", "max", "avg", "std", "p10", "p50", "p90", "p99")


@dataclass
class PointResult:
    point: Point
    rounds: list[Round] = field(default_factory=list)
    profile: Row | None = None
    operators: "dict[str, DataFrame]" = field(default_factory=dict)  # By view.
    warnings: list[str] = field(default_factory=list)

    @property
    def error(self) -> str | None:
        return next((_valid(item.error) for item in self.rounds if item.error), None)

    @property
    def runs_done(self) -> int:
        return sum(len(item.measured.durations_ns) for item in self.rounds)

    @property
    def seconds_done(self) -> float:
        return sum(item.measured.end_ns - item.measured.start_ns for item in self.rounds) / 1e9

    def row(self) -> Row:
        # The runs before a failure may already have been failing, and would pass for fast ones.
        rounds = [] if self.error else [item for item in self.rounds if item.init_seconds is not None]
        init_seconds = [item.init_seconds or 0.0 for item in rounds]
        notes = [_valid(note) for item in self.rounds for note in item.notes]
        row: Row = {
            "target": self.point.target.label,
            "params": self.point.params,
            "error": self.error,
            "rounds": len(rounds),
            "init_seconds": statistics.median(init_seconds) if rounds else None,
            "init_peak_memory_bytes": _largest([item.init_peak_bytes for item in rounds]),
            **summarise([item.measured for item in rounds]),
            "round_p50_seconds": [summarise([item.measured])["p50_seconds"] for item in rounds],
            "warmup": summarise([item.warmup for item in rounds]),
            "warnings": list(dict.fromkeys([*notes, *self.warnings])),
        }
        if self.profile:
            row["profile"] = self.profile
        if self.operators:
            row["operators"] = {view: rows.to_dict("records") for view, rows in self.operators.items()}
        return row


def _valid(text: str) -> str:
    """A message may quote a path that is not UTF-8."""
    try:
        return decode_argument(text)
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def _largest(sizes: Sequence[int | None]) -> int | None:
    return max(filter(None, sizes), default=None)


def summarise(phases: Sequence[Phase]) -> Row:
    """One phase's statistics, over the runs of all rounds."""
    seconds = np.concatenate([np.empty(0), *(np.asarray(phase.durations_ns) for phase in phases)]) / 1e9
    values: list[float | None] = [None] * len(_STATISTICS)
    if len(seconds):
        spread = seconds.std(ddof=1) if len(seconds) > 1 else 0.0
        extremes = (seconds[0], seconds[-1], seconds.min(), seconds.max())
        values = list(map(float, (*extremes, seconds.mean(), spread, *np.percentile(seconds, [10, 50, 90, 99]))))
    whole = [phase for phase in phases if phase.end_ns]
    whole_runs = sum(len(phase.durations_ns) for phase in whole)
    return {
        "count": len(seconds),
        **{f"{name}_seconds": value for name, value in zip(_STATISTICS, values, strict=True)},
        "cpu_seconds": sum(phase.cpu_seconds for phase in whole) / whole_runs if whole_runs else None,
        "peak_memory_bytes": _largest([phase.peak_bytes for phase in phases]) if len(seconds) else None,
    }


def flatten(rows: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[Row]]:
    """Columns and rows for CSV and pandas: one column a parameter, and prefixes for nested fields."""
    flat_rows = []
    for row in rows:
        fields: Row = {}
        for name, value in row.items():
            if name in ("warmup", "profile"):
                fields.update({f"{name}_{key}": item for key, item in value.items()})
            elif name == "warnings":
                fields[name] = " ".join(value)
            elif name not in ("params", "round_p50_seconds", "operators"):
                fields[name] = value
        params = {(f"param_{name}" if name in fields else name): value for name, value in row["params"].items()}
        flat_rows.append({"target": fields["target"], **params, **fields})
    return list(dict.fromkeys(name for row in flat_rows for name in row)), flat_rows
