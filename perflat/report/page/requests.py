"""The page's list of requests."""

from typing import Any

import numpy as np

from perflat.analysis.core.columns import Ints, group_rows, sum_by
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part
from perflat.analysis.requests.summary import Explainer
from perflat.recording.request_events import Outcome
from perflat.report.page.bars import Bars, bar_data
from perflat.report.page.packing import thinned
from perflat.report.page.parts import Loans, Parts
from perflat.report.page.slices import Grid
from perflat.text import printable

_MAX_REQUESTS = 30_000
# To find what ran instead of one request costs a pass over the timeline.
_SPANS_TO_PASS_OVER = 30_000_000
_FEWEST_EXPLAINED, _MOST_EXPLAINED = 20, 500
_STACKS_INSTEAD = 8


def listed_requests(followed: RequestProfile | None, detail: float) -> tuple[Ints, Ints]:
    """Their rows, and how many requests each stands for."""
    if followed is None:
        return np.zeros(0, int), np.zeros(0, int)
    return thinned(followed.requests.name, followed.latency_seconds, int(_MAX_REQUESTS * detail) + 1)


def _ran_instead(followed: RequestProfile, rows: Ints) -> dict[str, list[dict[str, Any]]]:
    """By id, for the requests that were kept waiting for longest."""
    most = np.clip(_SPANS_TO_PASS_OVER // (len(followed.profile.timeline) + 1), _FEWEST_EXPLAINED, _MOST_EXPLAINED)
    held_seconds = followed.part_seconds[rows][:, [Part.QUEUED, Part.GIL]].sum(axis=1)
    longest = np.argsort(-held_seconds, kind="stable")[: min(most, np.count_nonzero(held_seconds))]
    explainer = Explainer(followed)
    return {
        str(row + 1): [
            {
                "waited_for": found["waited_for"],
                "ran_for": found["ran_for"] and printable(found["ran_for"]),
                "stack": [printable(name) for name in found["stack"]],
                "time": round(found["seconds"] * 1e6),
            }
            for found in explainer.instead(np.array([row]))[:_STACKS_INSTEAD]
        ]
        for row in rows[longest].tolist()
    }


def _loan_data(loans: Loans, rows: Ints) -> dict[str, Ints]:
    loans = loans.take(np.isin(loans.request, rows))
    groups, example = group_rows(loans.request, loans.part)
    time_us = np.rint(sum_by(groups, loans.seconds, len(example)) * 1e6).astype(int)
    return {"id": loans.request[example] + 1, "part": loans.part[example], "time": time_us}


def request_data(parts: Parts, grid: Grid, detail: float) -> tuple[dict[str, Any] | None, list[str]]:
    """None where there are no requests. Also, what was left out."""
    followed = parts.followed
    if followed is None or not len(followed.requests):
        return None, followed.paths.warnings if followed else []
    rows, stands_for = listed_requests(followed, detail)
    requests = followed.requests.take(rows)
    names, name = np.unique(requests.name, return_inverse=True)
    parts_us = np.rint(followed.part_seconds[rows] * 1e6).astype(int)
    bars = Bars(np.zeros(len(rows), int), requests.start_ns, requests.end_ns, np.arange(len(rows)))
    drawn, undrawn = bar_data("requests", bars.take(np.argsort(bars.start_ns, kind="stable")), grid, detail)
    data = {
        "names": [printable(followed.paths.texts[text]) for text in names],
        "outcomes": [outcome.name.lower() for outcome in Outcome],
        "id": rows + 1,
        "name": name,
        "outcome": requests.outcome,
        "start": grid.offsets_us(requests.start_ns),
        "length": (requests.end_ns - requests.start_ns + 500) // 1000,
        "stands_for": stands_for,
        **{part.name.lower(): parts_us[:, part] for part in Part},
        "bars": drawn,  # A bar's name is its row of this list.
        "first_part": parts.first_request,
        "loans": _loan_data(parts.loans, rows),
        "instead": _ran_instead(followed, rows),
    }
    omissions = [*followed.paths.warnings, *undrawn]
    if len(rows) < len(followed.requests):
        omissions.append(
            f"{len(rows):,} of the {len(followed.requests):,} requests are listed: the slowest, and an even sample "
            "of the rest. The figures by name are estimated from them; `perflat requests` has the exact ones."
        )
    return data, omissions
