"""Analyses a recording in windows of a test's choosing."""

from itertools import pairwise

import numpy as np
import pytest

from perflat.analysis.build import Analysis
from perflat.analysis.query.rows import Measure, tabulate
from perflat.analysis.query.sums import ChargeSums
from perflat.recording.windows import TimeWindow


def random_windows(rng, analysis, margin_ms, most=12, start_ns=None, end_ns=None):
    whole, margin_ns = analysis.whole, round(margin_ms * 1e6)
    start_ns, end_ns = start_ns or whole.start_ns, end_ns or whole.end_ns
    cuts_ns = rng.integers(start_ns, end_ns, rng.integers(1, most))
    cuts_ns[::3] -= (cuts_ns[::3] - start_ns) % 500_000  # These fall on events.
    return [
        TimeWindow(max(start - margin_ns, whole.start_ns), start, end, min(end + margin_ns, whole.end_ns))
        for start, end in pairwise(sorted({start_ns, *cuts_ns.tolist(), end_ns}))
    ]


def summed(profiles, keys):
    sums = ChargeSums(keys)
    for profile in profiles:
        sums.add(profile)
    return sums.profile()


def table(profile, keys, children=False):
    """Milliseconds, by the keys' values and the measure."""
    rows = tabulate(profile, keys, children).set_index(keys)[list(Measure)].stack() * 1e3
    return rows[rows > 1e-6].to_dict()


def assert_same_in_random_windows(run, rng, keys, margin_ms=3, children=False, **options):
    analysis = Analysis(run.recording(), **options)
    found = summed(analysis.profiles(random_windows(rng, analysis, margin_ms)), keys)
    assert table(found, keys, children) == pytest.approx(table(run.profile(**options), keys, children), abs=1e-5)


def read_at_once(run, tid, start, end, *stack, **how):
    """A wait that a scan reads as it begins."""
    run.wait(tid, start, end, *stack, **how)
    sample = next(rows for table, rows in run.rows.items() if table.tag == b"SAMP")[-1]
    sample["time_ns"] -= int(np.round((end - start) / 2 * 1e6))
