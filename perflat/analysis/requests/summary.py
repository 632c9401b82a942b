"""The figures that `perflat requests` shows, as plain data. docs/requests.md describes the fields."""

from collections import defaultdict
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, group_rows, lookup, sum_by
from perflat.analysis.core.tree import ROOT
from perflat.analysis.requests.code import OwnCode
from perflat.analysis.requests.contention import CONTESTED, Contention
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part
from perflat.analysis.requests.tail import NOTHING_RAN, compare_tail
from perflat.recording.request_events import Outcome

Row = dict[str, Any]
PARTS = [part.name.lower() for part in Part]
STATUSES = [outcome.name.lower() for outcome in Outcome]


def request_rows(followed: RequestProfile, rows: Ints) -> list[Row]:
    requests, texts, profile = followed.requests.take(rows), followed.paths.texts, followed.profile
    columns = (
        rows + 1,
        requests.name,
        requests.outcome,
        requests.error,
        lookup(profile.threads.pid, requests.thread, 0),
        (requests.start_ns - profile.start_ns) / 1e9,
        followed.latency_seconds[rows],
        followed.part_seconds[rows],
    )
    return [
        {
            "id": number,
            "name": texts[name],
            "status": STATUSES[outcome],
            "error": texts[error] or None,
            "pid": pid,
            "start_seconds": start,
            "latency_seconds": latency,
            "parts": dict(zip(PARTS, parts, strict=True)),
        }
        for number, name, outcome, error, pid, start, latency, parts in zip(
            *(column.tolist() for column in columns), strict=True
        )
    ]


def name_row(followed: RequestProfile, name: str, rows: Ints) -> Row:
    latency = followed.latency_seconds[rows]
    counts = np.bincount(followed.requests.outcome[rows], minlength=len(Outcome))
    p50, p90, p99 = np.percentile(latency, [50, 90, 99]).tolist()
    return {
        "name": name,
        "count": len(rows),
        "statuses": dict(zip(STATUSES, counts.tolist(), strict=True)),
        "p50_seconds": p50,
        "p90_seconds": p90,
        "p99_seconds": p99,
        "max_seconds": float(latency.max()),
        **_averages(followed, rows),
    }


def _averages(followed: RequestProfile, rows: Ints) -> Row:
    return {
        "avg_seconds": float(followed.latency_seconds[rows].mean()),
        "parts": dict(zip(PARTS, followed.part_seconds[rows].mean(axis=0).tolist(), strict=True)),
    }


class Explainer:
    """Says which code is behind the time of a set of requests. All seconds are per request."""

    def __init__(self, followed: RequestProfile) -> None:
        self._followed = followed
        self._code = OwnCode(followed.profile)
        self._contention = Contention(followed)

    def stacks(self, rows: Ints) -> list[Row]:
        followed = self._followed
        shares = followed.shares(rows)
        columns = (followed.stacks.stack[shares.piece], followed.pieces.part[shares.piece])
        return [
            {"part": PARTS[part], "stack": list(outline), "seconds": seconds}
            for (outline, part), seconds in self._by_outline(columns, shares.seconds / len(rows))
        ]

    def instead(self, rows: Ints) -> list[Row]:
        followed = self._followed
        held = self._contention.of(followed.pieces_of(rows))
        columns = (
            lookup(followed.profile.timeline.stack, held.span, ROOT),
            held.contested,
            lookup(followed.requests.name, held.request, -1),
        )
        return [
            {
                "waited_for": CONTESTED[contested],
                "stack": [NOTHING_RAN] if outline == self._code.outline(ROOT) else list(outline),
                "ran_for": None if name < 0 else followed.paths.texts[name],
                "seconds": seconds,
            }
            for (outline, contested, name), seconds in self._by_outline(columns, held.seconds / len(rows))
        ]

    def tail(self, rows: Ints, percentile: float) -> Row | None:
        comparison = compare_tail(self._followed, self._code, self._contention, rows, percentile)
        if comparison is None:
            return None
        return {
            "percentile": percentile,
            "slowest": {"count": len(comparison.tail), **_averages(self._followed, comparison.tail)},
            "median": {"count": len(comparison.median), **_averages(self._followed, comparison.median)},
            "rows": [
                {
                    "function": extra.function.symbol,
                    "file": extra.function.file,
                    "line": extra.function.line,
                    "part": PARTS[extra.part],
                    "stack": list(self._code.outline(extra.stack)) if extra.stack != ROOT else [NOTHING_RAN],
                    "extra_seconds": extra.seconds,
                    "instead_seconds": extra.instead_seconds,
                }
                for extra in comparison.extras
            ],
        }

    def _by_outline(self, columns: tuple[Ints, ...], seconds: Floats) -> list[tuple[tuple[Any, ...], float]]:
        """Totals, largest first, by the outline of the first column's stack and by the other columns."""
        groups, example = group_rows(*columns)
        totals: defaultdict[tuple[Any, ...], float] = defaultdict(float)
        values = (column[example].tolist() for column in columns)
        for total, stack, *others in zip(sum_by(groups, seconds, len(example)).tolist(), *values, strict=True):
            totals[self._code.outline(stack), *others] += total
        return sorted((item for item in totals.items() if item[1] > 1e-12), key=lambda item: -item[1])
