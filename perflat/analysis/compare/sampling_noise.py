"""How far sampling alone can put each row of a profile off.

Samples come at a steady rate, so a function that runs for a second without a break is known to within a
period, not to within the square root of its sample count. The error arises where a thread enters a row. So
each such visit adds the square of one sample's weight. For functions that alternate faster than the period,
that is the binomial variance.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, group_rows, ratio, sum_by
from perflat.analysis.core.intervals import differs_from_previous
from perflat.analysis.core.profile import Charges, Profile
from perflat.analysis.core.tree import StackTree
from perflat.analysis.query.keys import charge_labels
from perflat.analysis.query.stack_keys import STACK_KEYS, stack_labels


def visit_variances(profile: Profile, keys: Sequence[str], children: bool) -> Charges:
    """A charge for each visit to a row of these keys, with variances in place of the measures."""
    charges = profile.charges
    # A thread's stretches on the CPU share their samples across the waits between them. A wait's latency and its
    # critical time are separate charges.
    stream = charges.thread.astype(np.int64) * 3 + np.where(charges.cpu_seconds > 0, 2, charges.critical_seconds > 0)
    order = np.lexsort((charges.start_ns, stream))
    begins = differs_from_previous(stream[order])
    for column in _places(profile, keys, children):
        begins |= differs_from_previous(column[order])
    visit, first = np.cumsum(begins) - 1, order[begins]

    def per_visit(values: Floats) -> Floats:
        return sum_by(visit, values[order], len(first))

    latency, cpu = per_visit(charges.latency_seconds), per_visit(charges.cpu_seconds)
    critical = per_visit(charges.critical_seconds)
    length = per_visit((charges.end_ns - charges.start_ns) / 1e9)
    period_seconds = profile.rates.period_ns(charges.start_ns[first]) / 1e9
    # A shorter wait may have borrowed its stack from one that the scan found.
    short_seconds = profile.rates.surely_read_ns(charges.start_ns[first]) / 1e9
    is_short_wait = (cpu == 0) & (length < short_seconds * np.bincount(visit, minlength=len(first)))
    resolution = np.where(is_short_wait, np.maximum(period_seconds, short_seconds), period_seconds)
    return replace(
        charges.take(first),
        latency_seconds=np.minimum(latency, resolution * ratio(latency, length)) ** 2,
        critical_seconds=np.minimum(critical, resolution * ratio(critical, length)) ** 2,
        cpu_seconds=np.minimum(cpu, period_seconds) ** 2,
    )


def _places(profile: Profile, keys: Sequence[str], children: bool) -> list[Ints]:
    """Columns over the charges, of which one changes wherever a thread may enter a row."""
    columns = [charge_labels(profile, key).codes for key in keys]
    stack_keys = [key for key in keys if key in STACK_KEYS]
    if children and stack_keys:
        # Any change of the call path counts for every caller, so an inclusive row's noise is an upper bound.
        label, _ = group_rows(*(stack_labels(profile, key).codes for key in stack_keys))
        _, path = StackTree(profile.tree.parent, label).rebuilt(label != label[profile.tree.parent])
        columns.append(path[profile.charges.stack])
    return columns
