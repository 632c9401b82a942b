"""How far sampling alone may have moved a profile's shares, and so which other errors are worth a word."""

import numpy as np

from perflat.analysis.core.profile import Profile

SMALLEST_NOTABLE_SHARE = 0.02  # A long run has a tiny margin, but nobody acts on less than this.


def margin_points(profile: Profile) -> float:
    """The most that sampling is likely (95%) to have moved any row's share of the wall clock.

    Samples taken at the same time on several CPUs tell of one instant, so they count as one.
    """
    charges = profile.charges
    total_seconds, period_seconds = charges.latency_seconds.sum(), profile.period_ns / 1e9
    instants = max(charges.latency_seconds[charges.cpu_seconds > 0].sum() / period_seconds, 1)
    return min(float(98 * np.sqrt(instants) * period_seconds / total_seconds), 100) if total_seconds > 0 else 100


def notable_share(profile: Profile) -> float:
    """An error in a row's share of the wall clock gets a warning only above this."""
    return max(margin_points(profile) / 100, SMALLEST_NOTABLE_SHARE)
