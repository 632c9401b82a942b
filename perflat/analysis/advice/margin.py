"""How far sampling alone may have moved a profile's shares, and so which other errors are worth a word."""

import numpy as np

from perflat.analysis.core.columns import Floats, dot, lookup, sum_by
from perflat.analysis.core.profile import Profile, State
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Source

SMALLEST_NOTABLE_SHARE = 0.02  # A long run has a tiny margin, but nobody acts on less than this.


def margin_points(profile: Profile) -> float:
    """The most that sampling is likely (95%) to have moved any row's share of the wall clock."""
    return _points(profile, sampling_variance(profile))


def sampling_variance(profile: Profile) -> float:
    """The sum of each instant's squared weight, in seconds. That of a run is the sum of its windows'.

    A sample may move all the time that took its stack. Samples taken at the same time on several CPUs share one
    instant, so they count as one.
    """
    charges, samples = profile.charges, profile.samples
    period_seconds, lent_seconds = _period_seconds(profile), _lent_seconds(profile.whole)
    is_read = np.isin(samples.source, [Source.BLOCKED, Source.AWAITING])
    # A read is exact for its own wait. A sample on a CPU stands for at least a period, also in a narrowed profile.
    by_sample = np.where(lookup(is_read, charges.sample, False), 0, lookup(lent_seconds, charges.sample, 0))
    variance = dot(charges.latency_seconds, np.maximum(by_sample, period_seconds * (charges.cpu_seconds > 0)))
    seconds = sum_by(charges.sample + 1, charges.latency_seconds * (charges.cpu_seconds == 0), len(samples) + 1)[1:]
    variance += dot(np.minimum(seconds, lent_seconds)[is_read], lent_seconds[is_read])
    return variance


def _period_seconds(profile: Profile) -> Floats:
    return profile.rates.period_ns(profile.charges.instant_ns) / 1e9


def _points(profile: Profile, variance: float) -> float:
    return points_of(variance, profile.charges.latency_seconds.sum(), profile.period_range_ns[0], profile.capabilities)


def points_of(variance: float, total_seconds: float, period_ns: int, capabilities: Capability) -> float:
    """The row that is least sure has half of all the time. There is at least one instant."""
    if not total_seconds > 0:
        return 100
    if Capability.EXACT_STACKS in capabilities:
        return 0
    return min(float(98 * max(np.sqrt(variance), period_ns / 1e9) / total_seconds), 100)


def _lent_seconds(profile: Profile) -> Floats:
    """For each sample, how long its stack stands in the timeline, but for the wait in which it was read."""
    spans, samples = profile.timeline, profile.samples
    read_ns = np.maximum(lookup(samples.time_ns, spans.sample, 0), profile.start_ns)
    is_lent = (spans.state == State.BLOCKED) & ((read_ns < spans.start_ns) | (read_ns > spans.end_ns))
    is_on_cpu = ~np.isin(samples.source, [Source.BLOCKED, Source.AWAITING])
    is_lent |= lookup(is_on_cpu, spans.sample, False)  # With its time in the run queue.
    return sum_by(spans.sample + 1, (spans.end_ns - spans.start_ns) * is_lent, len(samples) + 1)[1:] / 1e9


def notable_share(profile: Profile) -> float:
    """An error in a row's share of the wall clock gets a warning only above this.

    It is the margin that the periods alone give. The full one grows with lost samples and with waits for a CPU, and
    would silence their warnings.
    """
    charges = profile.charges
    variance = dot(charges.latency_seconds, _period_seconds(profile) * (charges.cpu_seconds > 0))
    return max(_points(profile, variance) / 100, SMALLEST_NOTABLE_SHARE)
