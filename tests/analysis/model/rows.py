"""Reads a profile's rows in milliseconds, the unit of tests/synthetic.py."""

import pytest

from perflat.analysis.query.rows import tabulate


def milliseconds(profile, keys, field="latency_seconds", children=False):
    keys = keys.split(",")
    rows = tabulate(profile, keys, children).to_dict("records")
    found = {",".join(str(row[key]) for key in keys): row[field] * 1e3 for row in rows}
    return {name: value for name, value in found.items() if value > 1e-9}


def exactly(expected):
    return pytest.approx(expected, abs=1e-5)


def stacks(profile):
    """Latency by whole stack, its symbols joined with semicolons."""
    found = {}
    for stack, seconds in zip(profile.charges.stack, profile.charges.latency_seconds, strict=True):
        name = ";".join(frame.symbol for frame in profile.stack_frames(stack))
        found[name] = found.get(name, 0) + seconds * 1e3
    return {name: value for name, value in found.items() if value > 1e-9}
