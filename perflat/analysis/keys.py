"""The sort keys: each gives every charge, or every stack, a label."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from perflat.analysis.columns import Ints, Labels, lookup
from perflat.analysis.frames import PYTHON_UNREADABLE
from perflat.analysis.intervals import Window
from perflat.analysis.profile import FrameType, Kind, Profile
from perflat.analysis.sources import is_own_code, short_paths
from perflat.errors import PerflatError
from perflat.recording.tables import Reason

NO_PYTHON = "[no Python frame]"
PYTHON_KEYS = ("function", "line")
STACK_KEYS = ("dso", "symbol", "srcline", *PYTHON_KEYS)


def labels_of(values: Iterable[str | int]) -> Labels:
    numbers: dict[str | int, int] = {}
    codes = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int32)
    return Labels(codes, list(numbers))


def python_nodes(profile: Profile) -> Ints:
    """For each stack, its innermost Python node, or the root."""
    is_python = np.array(
        [frame.type == FrameType.PYTHON or frame == PYTHON_UNREADABLE for frame in profile.frames], bool
    )
    return profile.tree.innermost(profile.tree.per_node(is_python))


def own_nodes(profile: Profile) -> Ints:
    """For each stack, its innermost node in the user's own Python code, or the root."""
    return profile.tree.innermost(profile.tree.per_node(np.array([is_own_code(f) for f in profile.frames], bool)))


def frame_lines(profile: Profile) -> list[str]:
    """Per frame: `file:line` for Python, and the symbol for the rest."""
    paths = short_paths(frame.file for frame in profile.frames if frame.type == FrameType.PYTHON)
    return [
        f"{paths[frame.file]}:{frame.line}" if frame.type == FrameType.PYTHON else frame.symbol
        for frame in profile.frames
    ]


def stack_labels(profile: Profile, key: str) -> Labels:
    """A label for each node of the tree, for one of STACK_KEYS."""
    if key in ("line", "srcline"):
        names = frame_lines(profile)
    else:
        names = [frame.dso if key == "dso" else frame.symbol for frame in profile.frames]
    codes, values = labels_of([*names, NO_PYTHON if key in PYTHON_KEYS else "[unknown]"])
    return Labels(codes[profile.tree.frame[python_nodes(profile) if key in PYTHON_KEYS else slice(None)]], values)


def shown_locations(profile: Profile) -> Ints:
    """Per charge whose innermost frame is machine code, that sample's row of LOCATIONS. Otherwise -1."""
    charges = profile.charges
    is_code = np.array([frame.type in (FrameType.NATIVE, FrameType.KERNEL) for frame in profile.frames], bool)
    return np.where(
        profile.tree.per_node(is_code)[charges.stack], lookup(profile.leaf_location, charges.sample, -1), -1
    )


def _source_line(profile: Profile) -> Labels:
    """A sample's own address gives a native line. Its callers' frames are known by function only."""
    codes, values = stack_labels(profile, "srcline")
    codes = codes[profile.charges.stack]
    if not profile.source_lines:
        return Labels(codes, values)
    location, merged = shown_locations(profile), labels_of([*values, *profile.source_lines])
    return Labels(merged.codes[np.where(location >= 0, len(values) + location, codes)], merged.values)


def _comm(profile: Profile) -> Labels:
    names, charges = profile.thread_names, profile.charges
    first = np.searchsorted(names.thread, np.arange(len(profile.threads) + 1))
    codes = names.comm[first[:-1]].astype(np.int32)[charges.thread]
    renamed = np.flatnonzero((np.diff(first) > 1)[charges.thread])
    # Not the profile's own window, which a filter may have narrowed.
    window = Window(int(names.since_ns.min()), max(int(names.since_ns.max()), profile.end_ns))
    row = window.latest(names.thread, names.since_ns, charges.thread[renamed], charges.instant_ns[renamed])
    codes[renamed] = names.comm[row]
    return Labels(codes, profile.comms)


def _per_thread(profile: Profile, column: Ints) -> Labels:
    codes, values = labels_of(column.tolist())
    return Labels(codes[profile.charges.thread], values)


def _small_numbers(column: Ints) -> Labels:
    lowest = int(column.min(initial=0))
    return Labels(column - lowest, range(lowest, int(column.max(initial=0)) + 1))


def _region(profile: Profile) -> Labels:
    from perflat.analysis.regions import region_labels

    return region_labels(profile)


def _operator(profile: Profile) -> Labels:
    from perflat.analysis.operators import operator_labels

    return operator_labels(profile)


_CHARGE_KEYS: dict[str, Callable[[Profile], Labels]] = {
    "comm": _comm,
    "pid": lambda profile: _per_thread(profile, profile.threads.pid),
    "tid": lambda profile: _per_thread(profile, profile.threads.tid),
    "srcline": _source_line,
    "cpu": lambda profile: _small_numbers(profile.charges.cpu),
    "parallelism": lambda profile: _small_numbers(profile.charges.parallelism),
    "kind": lambda profile: Labels(profile.charges.kind, [kind.name.lower() for kind in Kind]),
    "reason": lambda profile: Labels(profile.charges.reason, ["", *(r.name.lower() for r in Reason if r)]),
    "region": _region,
    "op": _operator,
    "rank": lambda profile: Labels(np.zeros(len(profile.charges), np.int8), [profile.recording.meta.get("rank") or 0]),
}
SORT_KEYS = tuple(dict.fromkeys([*STACK_KEYS, *_CHARGE_KEYS]))
DEFAULT_KEYS = ("comm", "dso", "symbol")
_PERF_SPELLINGS = {"sym": "symbol", "tgid": "pid"}
# perf sorts by these columns when they are named among the keys.
ORDER_KEYS = ("latency", "overhead")


def charge_labels(profile: Profile, key: str) -> Labels:
    if key in _CHARGE_KEYS:
        return _CHARGE_KEYS[key](profile)
    codes, values = stack_labels(profile, key)
    return Labels(codes[profile.charges.stack], values)


def checked_keys(names: Sequence[str]) -> list[str]:
    keys = [_PERF_SPELLINGS.get(name.lower(), name.lower()) for name in names]
    for key in keys:
        if key not in (*SORT_KEYS, *ORDER_KEYS):
            raise PerflatError(f"There is no sort key {key!r}. Choose from: {', '.join(SORT_KEYS)}.", 2)
    return list(dict.fromkeys(key for key in keys if key not in ORDER_KEYS))
