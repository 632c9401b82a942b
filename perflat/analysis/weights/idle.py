"""Rule 4: gives each instant without useful work to the stack that holds the program up."""

import numpy as np

from perflat.analysis.core.columns import Ints
from perflat.analysis.core.intervals import overlaps, without_overlap
from perflat.analysis.core.profile import Charges, Profile, State
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.weights.waiting import WaitingTime


def idle_time(observed: Observed, profile: Profile, start_ns: Ints, end_ns: Ints) -> Charges:
    """A caller that spins comes first, and then the critical path."""
    timeline, window, waiting = profile.timeline, observed.window, WaitingTime(observed.stacks, profile)
    spans = np.flatnonzero((timeline.state == State.SPINNING) & observed.is_caller[timeline.thread])
    rows, spin_start, spin_end = without_overlap(timeline.start_ns[spans], timeline.end_ns[spans])
    spun = overlaps(start_ns, end_ns, spin_start, spin_end)
    rest = overlaps(start_ns, end_ns, np.append(window.start_ns, spin_end), np.append(spin_start, window.end_ns))
    path = profile.path.take(np.argsort(profile.path.start_ns))
    found = overlaps(rest.start, rest.end, path.start_ns, path.end_ns)
    legs = path.take(found.target)
    legs.start_ns, legs.end_ns = found.start, found.end
    return Charges.concatenate([waiting.within(spans[rows[spun.target]], spun.start, spun.end), waiting.along(legs)])
