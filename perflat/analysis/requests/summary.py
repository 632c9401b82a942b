"""The figures that `perflat requests` shows, as plain data. docs/requests.md describes the fields."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, group_rows, lookup, sum_by
from perflat.analysis.core.tree import ROOT
from perflat.analysis.requests.code import OwnCode
from perflat.analysis.requests.contention import CONTESTED
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part
from perflat.analysis.requests.tail import NOTHING_RAN, Extra
from perflat.analysis.requests.times import Role, Times, WindowTimes
from perflat.analysis.requests.whole_run import RunRequests
from perflat.recording.request_events import Outcome

Row = dict[str, Any]
PARTS = [part.name.lower() for part in Part]
STATUSES = [outcome.name.lower() for outcome in Outcome]
_BATCH_ROWS = 1 << 12


def request_rows(run: RunRequests, part_seconds: Floats, rows: Ints) -> Iterator[Row]:
    for first in range(0, len(rows), _BATCH_ROWS):
        batch = rows[first : first + _BATCH_ROWS]
        requests = run.requests.take(batch)
        columns = (
            batch + 1,
            requests.name,
            requests.outcome,
            requests.error,
            lookup(run.threads.pid, requests.thread, 0),
            (requests.start_ns - run.window.start_ns) / 1e9,
            requests.latency_seconds,
            part_seconds[batch],
        )
        values = zip(*(column.tolist() for column in columns), strict=True)
        for number, name, outcome, error, pid, start, latency, parts in values:
            yield {
                "id": number,
                "name": run.texts[name],
                "status": STATUSES[outcome],
                "error": run.texts[error] or None,
                "pid": pid,
                "start_seconds": start,
                "latency_seconds": latency,
                "parts": dict(zip(PARTS, parts, strict=True)),
            }


def name_row(run: RunRequests, part_seconds: Floats, name: str, rows: Ints) -> Row:
    latency = run.latency_seconds[rows]
    counts = np.bincount(run.requests.outcome[rows], minlength=len(Outcome))
    p50, p90, p99 = np.percentile(latency, [50, 90, 99]).tolist()
    return {
        "name": name,
        "count": len(rows),
        "statuses": dict(zip(STATUSES, counts.tolist(), strict=True)),
        "p50_seconds": p50,
        "p90_seconds": p90,
        "p99_seconds": p99,
        "max_seconds": float(latency.max()),
        **averages(run, part_seconds, rows),
    }


def averages(run: RunRequests, part_seconds: Floats, rows: Ints) -> Row:
    return {
        "avg_seconds": float(run.latency_seconds[rows].mean()),
        "parts": dict(zip(PARTS, part_seconds[rows].mean(axis=0).tolist(), strict=True)),
    }


def stack_rows(code: OwnCode, times: Times, request_count: int) -> list[Row]:
    spent = times.take(times.role == Role.SPENT)
    return [
        {"part": PARTS[part], "stack": list(outline), "seconds": seconds}
        for (outline, part), seconds in _by_outline(code, (spent.stack, spent.part), spent.seconds / request_count)
    ]


def instead_rows(code: OwnCode, texts: list[str], times: Times, request_count: int) -> list[Row]:
    held = times.take(times.role == Role.INSTEAD)
    columns = held.holder, held.contested, held.ran_for
    return [
        {
            "waited_for": CONTESTED[contested],
            "stack": [NOTHING_RAN] if outline == code.outline(ROOT) else list(outline),
            "ran_for": None if name < 0 else texts[name],
            "seconds": seconds,
        }
        for (outline, contested, name), seconds in _by_outline(code, columns, held.seconds / request_count)
    ]


def extra_row(code: OwnCode, extra: Extra) -> Row:
    return {
        "function": extra.function.symbol,
        "file": extra.function.file,
        "line": extra.function.line,
        "part": PARTS[extra.part],
        "stack": list(code.outline(extra.stack)) if extra.stack != ROOT else [NOTHING_RAN],
        "extra_seconds": extra.seconds,
        "instead_seconds": extra.instead_seconds,
    }


class Explainer:
    """Says what ran instead of some requests within one window, in seconds per request."""

    def __init__(self, followed: RequestProfile) -> None:
        self._texts, self._times = followed.run.texts, WindowTimes(followed)

    def instead(self, rows: Ints) -> list[Row]:
        return instead_rows(self._times.code, self._texts, self._times.instead(rows), len(rows))


def _by_outline(code: OwnCode, columns: tuple[Ints, ...], seconds: Floats) -> list[tuple[tuple[Any, ...], float]]:
    """Totals, largest first, by the outline of the first column's stack and by the other columns."""
    groups, example = group_rows(*columns)
    totals: defaultdict[tuple[Any, ...], float] = defaultdict(float)
    values = (column[example].tolist() for column in columns)
    for total, stack, *others in zip(sum_by(groups, seconds, len(example)).tolist(), *values, strict=True):
        totals[code.outline(stack), *others] += total
    return sorted((item for item in totals.items() if item[1] > 1e-12), key=lambda item: -item[1])
