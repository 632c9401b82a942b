"""Which sampling period held when. By default it is twelve times longer at the end of a long run than at its start."""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, ratio
from perflat.analysis.core.intervals import Coverage
from perflat.recording import tables
from perflat.recording.file import Recording

_LONGEST_NS = 10**12
_MOST_PERIODS = 64  # Different ones. The helper uses five.
_SURELY_READ_SCANS = 2.5  # Scans are up to 1.5 intervals apart, and may come late.


@dataclass(frozen=True)
class Rates:
    """Steps in time. The first holds from the beginning."""

    since_ns: Ints
    periods_ns: Ints
    scan_intervals_ns: Ints

    @property
    def first_period_ns(self) -> int:
        """For a threshold that must not move as the rate falls."""
        return int(self.periods_ns[0])

    @property
    def levels_ns(self) -> Ints:
        """The different periods, rising. A level is an index into these."""
        return np.unique(self.periods_ns)

    def step(self, time_ns: Ints) -> Ints:
        return np.searchsorted(self.since_ns[1:], time_ns, "right")

    def level(self, time_ns: Ints) -> Ints:
        return self._at(np.searchsorted(self.levels_ns, self.periods_ns), time_ns)

    def time_at_level_ns(self, level: int, start_ns: Ints, end_ns: Ints) -> Ints:
        """For how much of each stretch that period held."""
        if len(self.levels_ns) == 1:
            return end_ns - start_ns
        is_held, until_ns = self.periods_ns == self.levels_ns[level], np.append(self.since_ns[1:], 1 << 62)
        return Coverage(self.since_ns[is_held], until_ns[is_held]).within(start_ns, end_ns)

    def period_ns(self, time_ns: Ints) -> Ints:
        """The usual period at each moment. The result is read-only."""
        return self._at(self.periods_ns, time_ns)

    def surely_read_ns(self, time_ns: Ints) -> Ints:
        """Scans can miss a shorter wait that begins at each moment, and read every longer one."""
        return self._at((_SURELY_READ_SCANS * self.scan_intervals_ns).astype(np.int64), time_ns)

    def periods_in(self, seconds: Floats, time_ns: Ints) -> Floats:
        """How many samples are due for each of these times on a CPU."""
        return ratio(seconds * 1e9, self.period_ns(time_ns))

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
    is_wild = ((lengths_ns < 1) | (lengths_ns > _LONGEST_NS)).any() or (rows["time_ns"] >= 1 << 62).any()
    if is_wild or len(np.unique(rows["period_ns"])) > _MOST_PERIODS:
        raise recording.damaged("it holds an impossible sampling rate")
    return Rates(
        np.append(0, rows["time_ns"].astype(np.int64)),
        np.append(first_period_ns, rows["period_ns"].astype(np.int64)),
        np.append(tables.FIRST_SCAN_INTERVAL_NS, rows["scan_interval_ns"].astype(np.int64)),
    )
