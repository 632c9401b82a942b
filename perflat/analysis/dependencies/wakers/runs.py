"""The unbroken stretches in which each thread was on a CPU, and so could wake another."""

import numpy as np

from perflat.analysis.core.columns import Floats, Ints, Mask, lookup
from perflat.analysis.core.intervals import differs_from_next, differs_from_previous
from perflat.analysis.core.profile import Spans, State
from perflat.analysis.core.waits import Waits, WakerEvidence
from perflat.analysis.ingest.observed import Observed
from perflat.recording.capabilities import Capability

_LAST_STEPS_NS = 300_000  # What a thread takes from handing its work over to its own next wait.
_SWITCHING_NS = 20_000
_MIXER = 0x1E3779B97F4A7C15  # Hashes an address together with a thread.


class Runs:
    """Sorted by thread and then time.

    Polled states are known only at scans. There a run may have begun an interval before it was seen, and a thread
    that is found in a new wait has run in between, unseen.
    """

    def __init__(self, observed: Observed, timeline: Spans) -> None:
        self.window, threads = observed.window, observed.threads
        self.is_polled = is_polled = Capability.THREAD_STATES in observed.capabilities
        self._rates = rates = observed.rates
        # A source without switches looks at each running thread once a period, by a scan or by a sample.
        self._resolutions_ns = rates.periods_ns * is_polled
        is_blocked = timeline.state == State.BLOCKED
        is_on = ~is_blocked if is_polled else timeline.state <= State.SPINNING
        is_first, is_last = differs_from_previous(timeline.thread), differs_from_next(timeline.thread)
        begins, ends = is_on & (is_first | ~np.roll(is_on, 1)), is_on & (is_last | ~np.roll(is_on, -1))
        is_unseen = is_blocked & (is_last | np.roll(is_blocked, -1)) & is_polled
        is_unseen &= timeline.end_ns < self.window.end_ns
        first, last = np.flatnonzero(begins | is_unseen), np.flatnonzero(ends | is_unseen)

        self.thread, self.end_ns = timeline.thread[first], timeline.end_ns[last]
        self.seen_ns = np.where(is_unseen[first], self.end_ns, timeline.start_ns[first])
        resolution_ns = self.resolution_ns(self.seen_ns)
        self.start_ns = self.seen_ns - resolution_ns
        earliest_ns = np.where(differs_from_previous(self.thread), self.window.start_ns, np.roll(self.end_ns, 1))
        self.start_ns = np.minimum(np.maximum(self.start_ns, earliest_ns), self.seen_ns)
        is_exit = is_last[last] & (self.end_ns < self.window.end_ns)
        is_voluntary = is_exit | ~is_last[last] & np.roll(is_blocked, -1)[last]
        # A run's tail is its part in the thread's last steps before a wait, which preemptions may break up.
        self._cpu_before_ns = np.append(0, np.cumsum(self.end_ns - self.start_ns))
        stops = np.flatnonzero(is_voluntary | differs_from_next(self.thread))
        stop = stops[np.searchsorted(stops, np.arange(len(first)))]
        tail_ns = np.maximum(_LAST_STEPS_NS, resolution_ns) - (self._cpu_before_ns[stop + 1] - self._cpu_before_ns[1:])
        self.tail_ns = np.clip(tail_ns, 0, self.end_ns - self.start_ns) * is_voluntary[stop]

        by_end = np.argsort(threads.end_ns, kind="stable")
        self.last_thread = np.arange(len(threads))  # Per process.
        self.last_thread[threads.process[by_end]] = by_end
        self.ends_process = is_exit & (self.last_thread[threads.process[self.thread]] == self.thread)

        # Whether it got its CPU straight from a run that gave it up, or from one that it preempted.
        cpu = timeline.cpu[last].astype(np.int64)
        self.follows_on, self.preempts = np.zeros(len(first), bool), np.zeros(len(first), bool)
        order = np.argsort(self.window.key(cpu, self.start_ns), kind="stable")
        earlier, later = order[:-1], order[1:]
        is_next = (cpu[earlier] == cpu[later]) & (self.start_ns[later] - self.end_ns[earlier] < _SWITCHING_NS)
        is_next &= cpu[later] >= 0
        self.follows_on[later], self.preempts[later] = is_next & is_voluntary[earlier], is_next & ~is_voluntary[earlier]

        self._key = self.window.key(self.thread, self.start_ns)
        self._tails_before_ns = np.append(0, np.cumsum(self.tail_ns))

    def __len__(self) -> int:
        return len(self.thread)

    def resolution_ns(self, time_ns: Ints) -> Ints:
        """How late an edge at each moment may have been seen. 0 where switches are recorded."""
        return self._resolutions_ns[self._rates.step(time_ns)]

    def note_waits(self, waits: Waits, kin: Ints, futex: Ints) -> None:
        """Says of each run which wait it last came from. Waits of equal `kin` can be ended by one event."""
        wait = self.window.latest(waits.thread, waits.end_ns, self.thread, self.seen_ns)
        self.woken_ns, self.woken_kin, self.kin = lookup(waits.end_ns, wait, 0), kin[wait], kin
        self.futex, self.woken_futex = futex, lookup(futex, wait, 0)
        self._futex_users = np.unique((futex * _MIXER + waits.thread)[futex != 0])
        follows_timer = lookup(waits.evidence, wait, WakerEvidence.UNKNOWN) == WakerEvidence.TIMED_OUT
        # It comes from a timer, and its thread's next wait is at the same place.
        self.is_beat = follows_timer & (waits.site[wait] == np.append(waits.site, -1)[wait + 1])

    def waits_on(self, run: Ints, futex: Ints) -> Mask:
        """Whether each run's thread is ever seen to wait on that shared futex."""
        return np.asarray(np.isin(futex * _MIXER + self.thread[run], self._futex_users) & (futex != 0))

    def resumption(self, thread: Ints, woken_ns: Ints) -> Ints:
        """When each thread next had a CPU."""
        if self.is_polled:
            return woken_ns
        run = np.searchsorted(self._key, self.window.key(thread, woken_ns))
        run[run == len(self)] = -1
        return np.where(lookup(self.thread, run, -1) == thread, lookup(self.start_ns, run, 0), woken_ns)

    def latest(self, thread: Ints, time_ns: Ints) -> Ints:
        """Each thread's last run to begin before then, or -1."""
        run = np.searchsorted(self._key, self.window.key(thread, time_ns)) - 1
        return np.where(lookup(self.thread, run, -1) == thread, run, -1)

    def shares(self, run: Ints, since_ns: Ints, until_ns: Ints) -> tuple[Floats, Floats]:
        """How much of that time its thread was on a CPU, and in tails, up to and with this run."""
        thread = self.thread[run]
        first = np.minimum(np.searchsorted(self._key, self.window.key(thread, since_ns)), run)
        earlier = np.where(self.thread[first - 1] == thread, first - 1, -1)
        cpu_ns = self._cpu_before_ns[run] - self._cpu_before_ns[first]
        cpu_ns += np.maximum(lookup(self.end_ns, earlier, 0) - since_ns, 0)
        cpu_ns += np.maximum(np.minimum(self.end_ns[run], until_ns) - np.maximum(self.start_ns[run], since_ns), 1)
        tails_ns = self._tails_before_ns[run + 1] - self._tails_before_ns[first]
        return cpu_ns / (until_ns - since_ns), np.maximum(tails_ns, 1) / (until_ns - since_ns)
