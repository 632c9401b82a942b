"""The requests that touch a window, and the legs of their critical paths within it."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.intervals import Window
from perflat.analysis.requests.following import BusyIntervals
from perflat.analysis.requests.legs import Legs
from perflat.analysis.requests.table import Requests, numbered
from perflat.analysis.requests.whole_run import RunRequests


@dataclass
class Paths:
    rows: Ints  # The whole run's row of each request.
    requests: Requests
    legs: Legs  # By request. A thread is a row of Threads, or -1, and a site an index into `texts`.
    uncut_start_ns: Ints  # Per leg, as is the next.
    uncut_end_ns: Ints
    activations: BusyIntervals  # All activations of each request, whether on its critical path or not.
    texts: list[str]  # The whole run's, and then the sites.
    is_lost: Mask  # Per request: it ends in this window, and where it was not followed to.


def read_paths(run: RunRequests, window: Window) -> Paths:
    rows, trails = run.touching(window), run.trails(window)
    requests, legs, activations = run.requests.take(rows), trails.legs, trails.activations
    legs.reorder(np.lexsort((legs.start_ns, legs.request)))
    legs.request, activations.busy_for = (np.searchsorted(rows, row) for row in (legs.request, activations.busy_for))
    activations.reorder(np.argsort(activations.busy_for, kind="stable"))
    uncut_ns = legs.start_ns, legs.end_ns
    legs.start_ns, legs.end_ns = map(window.clip, uncut_ns)
    numbers = {text: number for number, text in enumerate(run.texts)}
    legs.site = numbered(legs.site, run.recorded_texts, numbers)
    is_later = (requests.end_ns > window.start_ns) | (window.start_ns == run.window.start_ns)
    is_lost = np.isin(rows, trails.lost) & is_later & (requests.end_ns <= window.end_ns)
    return Paths(rows, requests, legs, *uncut_ns, activations, list(numbers), is_lost)
