"""Filters, which only leave charges out, and the ranges of `--time`."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.intervals import Window, without_overlap
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.keys import charge_labels
from perflat.analysis.query.narrowing import narrow_to_times
from perflat.errors import PerflatError

_NUMBER = r"\d+(?:\.\d*)?|\.\d+"
_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600}
_TIME = rf"({_NUMBER})({'|'.join(_SECONDS_PER_UNIT)})?"
_MOST_CPUS = 32_767


def only(profile: Profile, rows: Mask) -> Profile:
    return replace(profile, charges=profile.charges.take(rows))


def having(profile: Profile, key: str, wanted: Collection[str | int]) -> Profile:
    """The charges whose label for a sort key is one of these."""
    codes, values = charge_labels(profile, key)
    return only(profile, np.array([value in wanted for value in values], bool)[codes])


def during(profile: Profile, ranges: str) -> Profile:
    """The part of a profile that `--time` names."""
    return narrow_to_times(profile, *time_ranges_ns(ranges, Window(profile.start_ns, profile.end_ns)))


def time_ranges_ns(ranges: str, run: Window) -> tuple[Ints, Ints]:
    """The starts and ends that `--time` names, sorted and apart."""
    _, starts, ends = without_overlap(*run.clip(np.array(_time_ranges(ranges, run), np.int64)).T)
    if not len(starts):
        seconds = (run.end_ns - run.start_ns) / 1e9
        raise PerflatError(f"--time {ranges} is outside the recording, which is {seconds:.3f} s long.", 2)
    return starts, ends


def _time_ranges(text: str, run: Window) -> list[tuple[int, int]]:
    """perf's forms: `START,STOP` in seconds or with units, `10%/2` for the second tenth, and `0%-10%`."""
    length_ns = run.end_ns - run.start_ns
    ranges = []
    tidied = re.sub(r"\s+(?=[,a-zµ])|(?<=,)\s+(?=[^\s,]+(?:\s|$))", "", text.strip())
    for item in re.split(r"[,\s]+" if "%" in text else r"\s+", tidied):
        if match := re.fullmatch(rf"({_NUMBER})%(?:/(\d+))?", item):
            size, number = float(match[1]) / 100 * length_ns, int(match[2] or 1)
            low, high = size * (number - 1), size * number
        elif match := re.fullmatch(rf"({_NUMBER})%-({_NUMBER})%", item):
            low, high = (float(percent) / 100 * length_ns for percent in match.groups())
        elif item and (match := re.fullmatch(rf"(?:{_TIME})?(?:,(?:{_TIME})?)?", item)):
            first, first_unit, last, last_unit = match.groups()
            # In 100,200ms the unit is that of both.
            low = float(first or 0) * _SECONDS_PER_UNIT[first_unit or last_unit or "s"] * 1e9
            high = float(last or 0) * _SECONDS_PER_UNIT[last_unit or first_unit or "s"] * 1e9
            # As in perf, a timestamp. One too small for that counts from the recording's start.
            origin_ns = run.start_ns if max(low, high) > max(run.start_ns, length_ns) else 0
            low = low - origin_ns if first else 0
            high = high - origin_ns if last else max(length_ns, low + 1)
        else:
            low = high = 0
        if low >= high:
            raise PerflatError(
                f"--time cannot use {item!r}. Give START,STOP (1.5,3 in seconds, 100ms,200ms or 1.5,) "
                "or shares (0%-10% or 10%/2).",
                2,
            )
        ranges.append((run.start_ns + round(min(low, length_ns)), run.start_ns + round(min(high, length_ns))))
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
