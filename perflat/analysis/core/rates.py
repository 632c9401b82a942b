"""Which sampling period held when. By default it is twelve times longer at the end of a long run than at its start."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, ratio
from perflat.recording import tables
from perflat.recording.file import Recording

_LONGEST_NS = 10**12
_SURELY_READ_SCANS = 2.5  # Scans are up to 1.5 intervals apart, and may come late.


@dataclass(frozen=True)
class Rates:
    """Steps in time. The first holds from the beginning."""

    since_ns: Ints
    periods_ns: Ints
    scan_intervals_ns: Ints

    def step(self, time_ns: Ints) -> Ints:
        return np.searchsorted(self.since_ns[1:], time_ns, "right")

    def period_ns(self, time_ns: Ints) -> Ints:
        """The usual period at each moment. The result is read-only."""
        return self._at(self.periods_ns, time_ns)

    def surely_read_ns(self, time_ns: Ints) -> Ints:
        """Scans can miss a shorter wait that begins at each moment, and read every longer one."""
        return self._at((_SURELY_READ_SCANS * self.scan_intervals_ns).astype(np.int64), time_ns)

    def periods_in(self, seconds: Floats, time_ns: Ints) -> Floats:
        """How many samples are due for each of these times on a CPU."""
        return ratio(seconds * 1e9, self.period_ns(time_ns))

    def range_ns(self, start_ns: int, end_ns: int) -> tuple[int, int]:
        """The shortest and the longest period of this stretch."""
        first, last = self.step(np.array([start_ns, max(start_ns, end_ns - 1)]))
        held_ns = self.periods_ns[first : last + 1]
        return int(held_ns.min()), int(held_ns.max())

    def _at(self, values: Ints, time_ns: Ints) -> Ints:
        if not np.ptp(values):  # Most recordings have one rate, and this takes no memory.
            return np.broadcast_to(values[0], np.shape(time_ns))
        return values[self.step(time_ns)]


def read_rates(recording: Recording) -> Rates:
    first_period_ns = int(recording.meta.get("period_ns", 0))
    if not first_period_ns:
        raise recording.damaged("it ends before the first sample")
    rows = np.sort(recording.table(tables.RATES), order="time_ns")
    lengths_ns = np.append(rows["period_ns"], rows["scan_interval_ns"])
    if ((lengths_ns < 1) | (lengths_ns > _LONGEST_NS)).any() or (rows["time_ns"] >= 1 << 62).any():
        raise recording.damaged("it holds an impossible sampling rate")
    return Rates(
        np.append(0, rows["time_ns"].astype(np.int64)),
        np.append(first_period_ns, rows["period_ns"].astype(np.int64)),
        np.append(tables.FIRST_SCAN_INTERVAL_NS, rows["scan_interval_ns"].astype(np.int64)),
    )
