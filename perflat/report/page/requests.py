"""The page's list of requests."""

from typing import Any

import numpy as np

from perflat.analysis.core.columns import Floats, Ints
from perflat.analysis.core.profile import Profile
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part
from perflat.recording.request_events import Outcome
from perflat.report.page.slices import Grid
from perflat.text import printable

_MAX_REQUESTS = 30_000


def _thinned(name: Ints, latency_seconds: Floats, most: int) -> tuple[Ints, Ints]:
    """The rows to list, and how many requests each stands for: the slowest, and every nth of each name."""
    stands_for = np.ones(len(name), int)
    if len(name) > most:
        rest = np.sort(np.argsort(latency_seconds, kind="stable")[: -(most // 10 + 1)])
        rest = rest[np.argsort(name[rest], kind="stable")]
        place_in_name = np.arange(len(rest)) - np.searchsorted(name[rest], name[rest])
        listed = np.flatnonzero(place_in_name % -(-len(rest) // (most - most // 10)) == 0)
        stands_for[rest] = 0
        stands_for[rest[listed]] = np.diff(listed, append=len(rest))
    rows = np.flatnonzero(stands_for)
    return rows, stands_for[rows]


def request_data(profile: Profile, grid: Grid, detail: float) -> tuple[dict[str, Any] | None, list[str]]:
    """None where there are no requests. Also, what was left out."""
    if not len(profile.probes.requests):
        return None, []
    followed = RequestProfile(profile)
    if not len(followed.requests):
        return None, followed.paths.warnings
    rows, stands_for = _thinned(followed.requests.name, followed.latency_seconds, int(_MAX_REQUESTS * detail) + 1)
    requests = followed.requests.take(rows)
    names, name = np.unique(requests.name, return_inverse=True)
    parts_us = np.rint(followed.part_seconds[rows] * 1e6).astype(int)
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
    }
    omissions = list(followed.paths.warnings)
    if len(rows) < len(followed.requests):
        omissions.append(
            f"{len(rows):,} of the {len(followed.requests):,} requests are listed: the slowest, and an even sample "
            "of the rest. The figures by name are estimated from them; `perflat requests` has the exact ones."
        )
    return data, omissions
