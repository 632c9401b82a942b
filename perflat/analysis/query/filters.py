"""Narrows a profile. Weights stay as they are: a filter only leaves charges out."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from perflat.analysis.core.columns import Mask
from perflat.analysis.core.cutting import Rows, pieces_of
from perflat.analysis.core.intervals import Window, overlaps, without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.keys import charge_labels
from perflat.errors import PerflatError

_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_MOST_CPUS = 32_767


def only(profile: Profile, rows: Mask) -> Profile:
    return replace(profile, charges=profile.charges.take(rows))


def having(profile: Profile, key: str, wanted: Collection[str | int]) -> Profile:
    """The charges whose label for a sort key is one of these."""
    codes, values = charge_labels(profile, key)
    return only(profile, np.array([value in wanted for value in values], bool)[codes])


def during(profile: Profile, ranges: str) -> Profile:
    """The part of a profile that `--time` names."""
    bounds = np.array(_time_ranges(ranges, profile), np.int64)
    _, starts, ends = without_overlap(*Window(profile.start_ns, profile.end_ns).clip(bounds).T)
    if not len(starts):
        raise PerflatError(f"--time {ranges} is outside the recording, which is {profile.wall_seconds:.3f} s long.", 2)

    def clipped(table: Rows) -> Rows:
        rows, _, start_ns, end_ns = overlaps(table.start_ns, table.end_ns, starts, ends)
        return pieces_of(table, rows, start_ns, end_ns)

    charges, timeline = clipped(profile.charges), clipped(profile.timeline)
    return replace(profile, charges=charges, timeline=timeline, start_ns=int(starts[0]), end_ns=int(ends[-1]))


def _time_ranges(text: str, profile: Profile) -> list[tuple[int, int]]:
    """perf's forms: `START,STOP` in seconds, `10%/2` for the second tenth, and `0%-10%`."""
    length_ns = profile.end_ns - profile.start_ns
    ranges = []
    for item in re.split(r"[,\s]+" if "%" in text else r"\s+", text.strip()):
        if match := re.fullmatch(rf"({_NUMBER})%(?:/(\d+))?", item):
            size, number = float(match[1]) / 100 * length_ns, int(match[2] or 1)
            low, high = size * (number - 1), size * number
        elif match := re.fullmatch(rf"({_NUMBER})%-({_NUMBER})%", item):
            low, high = (float(percent) / 100 * length_ns for percent in match.groups())
        elif item and (match := re.fullmatch(rf"({_NUMBER})?(?:,({_NUMBER})?)?", item)):
            given = [float(seconds) * 1e9 for seconds in match.groups() if seconds]
            # As in perf, a timestamp. One too small for that counts from the recording's start.
            origin_ns = profile.start_ns if max(given, default=0) > max(profile.start_ns, length_ns) else 0
            low = float(match[1]) * 1e9 - origin_ns if match[1] else 0
            high = float(match[2]) * 1e9 - origin_ns if match[2] else max(length_ns, low + 1)
        else:
            low = high = 0
        if low >= high:
            raise PerflatError(
                f"--time cannot use {item!r}. Give START,STOP in seconds (1.5,3 or 1.5,) or shares (0%-10% or 10%/2).",
                2,
            )
        ranges.append((profile.start_ns + round(min(low, length_ns)), profile.start_ns + round(min(high, length_ns))))
    return ranges


def number_list(text: str, flag: str, lowest: int) -> set[int]:
    """The numbers in a list such as `1,64-128`."""
    numbers: set[int] = set()
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", item)
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not lowest <= low <= high <= _MOST_CPUS:
            raise PerflatError(
                f"{flag} cannot use {item!r}. Give numbers from {lowest} to {_MOST_CPUS}, as in 1 or 1,64-128.",
                2,
            )
        numbers.update(range(low, high + 1))
    return numbers
