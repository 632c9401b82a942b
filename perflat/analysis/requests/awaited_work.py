"""Work that a request's thread waited for, which the probes did not see but the threads' dependencies show."""

import numpy as np

from perflat.analysis.core.columns import Ints, lookup
from perflat.analysis.core.intervals import Overlaps
from perflat.analysis.core.profile import Profile, State
from perflat.analysis.core.waits import Link
from perflat.analysis.dependencies.walk import walk
from perflat.analysis.requests.intervals import ThreadIntervals
from perflat.analysis.requests.paths import Paths


def find_awaited_work(
    profile: Profile, timeline: ThreadIntervals, paths: Paths, leg: Ints, start_ns: Ints, end_ns: Ints
) -> Overlaps:
    """Where other threads' spans lie on the paths of these waits. Work for another request is left out."""
    spans, window, waits = profile.timeline, profile.dependencies.window, profile.dependencies.waits
    thread, request = paths.legs.thread[leg], paths.legs.request[leg]
    # Who held the GIL is a matter of what ran instead.
    path = walk(waits.take(waits.link != Link.GIL_PASSING), thread, start_ns, end_ns)
    path = path.take(path.thread != thread[path.path])
    found = timeline.meet(path.thread, path.start_ns, path.end_ns)
    found = found._replace(query=path.path[found.query])
    if not len(found.query):
        return found

    worker, activations = spans.thread[found.target], paths.activations
    busy = ThreadIntervals(window, activations.thread, activations.start_ns, activations.end_ns)
    ran_for = lookup(activations.busy_for, busy.row_at(worker, (found.start + found.end) // 2), -1)
    wait = window.latest(waits.thread, waits.start_ns, worker, found.start)
    is_idle = (spans.state[found.target] == State.BLOCKED) & ~lookup(waits.is_own, wait, False)
    kept = np.flatnonzero(((ran_for < 0) | (ran_for == request[found.query])) & ~is_idle)
    return Overlaps(*(column[kept] for column in found))
