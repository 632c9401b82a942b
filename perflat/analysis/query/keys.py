"""The sort keys: each gives every charge a label."""

from collections.abc import Callable, Sequence

import numpy as np

from perflat.analysis.core.columns import Ints, Labels
from perflat.analysis.core.intervals import Window
from perflat.analysis.core.profile import Kind, Profile, SummedCharges
from perflat.analysis.query.operators import operator_labels
from perflat.analysis.query.regions import region_labels
from perflat.analysis.query.stack_keys import STACK_KEYS, labels_of, shown_locations, stack_labels
from perflat.errors import PerflatError
from perflat.recording.tables import Reason


def _native_line(profile: Profile) -> Labels:
    """A sample's own address gives a native line. It is empty for other charges."""
    if isinstance(profile.charges, SummedCharges):
        return _summed_labels(profile, profile.charges, "srcline")
    codes, values = labels_of([*profile.source_lines, ""])
    return Labels(
        codes[shown_locations(profile) if profile.source_lines else np.full(len(profile.charges), -1)], values
    )


def _source_line(profile: Profile) -> Labels:
    """The callers of native code are known by function only."""
    of_stack, native = stack_labels(profile, "srcline"), _native_line(profile)
    has_line = np.array([bool(line) for line in native.values], bool)[native.codes]
    code = np.where(has_line, len(of_stack.values) + native.codes, of_stack.codes[profile.charges.stack])
    merged = labels_of([*of_stack.values, *native.values])
    return Labels(merged.codes[code], merged.values)


def _summed_labels(profile: Profile, charges: SummedCharges, key: str) -> Labels:
    codes, values = profile.group_labels[key]
    return Labels(codes[charges.group], values)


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


_CHARGE_KEYS: dict[str, Callable[[Profile], Labels]] = {
    "comm": _comm,
    "pid": lambda profile: _per_thread(profile, profile.threads.pid),
    "tid": lambda profile: _per_thread(profile, profile.threads.tid),
    "srcline": _source_line,
    "cpu": lambda profile: _small_numbers(profile.charges.cpu),
    "parallelism": lambda profile: _small_numbers(profile.charges.parallelism),
    "kind": lambda profile: Labels(profile.charges.kind, [kind.name.lower() for kind in Kind]),
    "reason": lambda profile: Labels(profile.charges.reason, ["", *(r.name.lower() for r in Reason if r)]),
    "region": region_labels,
    "op": operator_labels,
    "rank": lambda profile: Labels(np.zeros(len(profile.charges), np.int8), [profile.recording.meta.get("rank") or 0]),
}
SORT_KEYS = tuple(dict.fromkeys([*STACK_KEYS, *_CHARGE_KEYS]))
DEFAULT_KEYS = ("comm", "dso", "symbol")
_PERF_SPELLINGS = {"sym": "symbol", "tgid": "pid"}
# perf sorts by these columns when they are named among the keys.
ORDER_KEYS = ("latency", "overhead", "critical")


def depends_on_time(key: str) -> bool:
    """Whether charges that agree in stack, kind and reason can differ in it."""
    return key in _CHARGE_KEYS and key not in ("kind", "reason", "rank")


def labels_to_sum(profile: Profile, key: str) -> Labels:
    """What sums must keep for a key that depends on time. A Python line is named later, when all files are known."""
    return _native_line(profile) if key == "srcline" else charge_labels(profile, key)


def charge_labels(profile: Profile, key: str) -> Labels:
    if isinstance(profile.charges, SummedCharges) and depends_on_time(key) and key != "srcline":
        return _summed_labels(profile, profile.charges, key)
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
