"""How much the critical path says about the work that is off it.

The path says what held up the end of the main thread. That is the program's pace only if the main thread follows
its work: a server's is parked, or waits for clients, and its whole work is then off the path.
"""

import re
from collections.abc import Iterable

import numpy as np

from perflat.analysis.advice.margin import notable_share
from perflat.analysis.advice.places import Places
from perflat.analysis.core.columns import Floats, Ints, Mask, lookup, ratio
from perflat.analysis.core.intervals import Coverage, differs_from_previous
from perflat.analysis.core.profile import Kind, Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import SLIGHT_SHARE, Link
from perflat.analysis.query.rows import Measure, has_critical_time
from perflat.analysis.query.stack_keys import marked_nodes, python_nodes
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Reason

# These wait for whoever comes, where a read waits for the answer to the program's own request.
_LISTENS = re.compile(r"(^|[._])(accept4?|select|get_events|epoll_p?wait2?)$")
_FOR_A_DEVICE = [Reason.FILE, Reason.GPU]


def measure_to_act_on(profiles: Iterable[Profile]) -> Measure:
    measures = {PathTrust(profile).measure for profile in profiles}
    return Measure.CRITICAL if measures == {Measure.CRITICAL} else Measure.LATENCY


def all_warnings(profile: Profile) -> list[str]:
    """For whatever shows critical time."""
    return [*profile.warnings, *PathTrust(profile).warnings()]


class PathTrust:
    def __init__(self, profile: Profile) -> None:
        self._profile, charges = profile, profile.charges
        is_off_path = (charges.parallelism > 0) & (charges.critical_seconds == 0) & has_critical_time(profile)
        self._off_seconds = charges.latency_seconds * is_off_path
        self._least_seconds = notable_share(profile) * profile.wall_seconds
        self._is_notable = bool(self._off_seconds.sum() > self._least_seconds)
        self._idle, open_to_anyone, self._doubtful = self._waits_on_path()
        self._beside_idle, self._beside_open = self._beside(self._idle), self._beside(open_to_anyone)

    @property
    def says_little(self) -> bool:
        """Then advice goes by latency."""
        return self._is_notable and (self._lacks_waits or self._serves_requests or self._is_parked(slice(None)))

    @property
    def measure(self) -> Measure:
        """The one to act on."""
        return Measure.CRITICAL if has_critical_time(self._profile) and not self.says_little else Measure.LATENCY

    def parked(self) -> Mask:
        """The charges in which a main thread only idles beside the work."""
        stack = self._profile.charges.stack
        return np.isin(stack, stack[self._idle] if self.says_little and self._is_parked(slice(None)) else [])

    def shows_harmless(self, rows: Mask) -> bool:
        """Whether the path can tell that these charges, which are off it, delay nothing."""
        is_open = self._beside_open[rows].sum() > SLIGHT_SHARE * self._off_seconds[rows].sum()
        return not (self.says_little or is_open or self._is_parked(rows))

    def warnings(self) -> list[str]:
        return [*self._about_the_program(), *self._about_polling()]

    def _about_polling(self) -> list[str]:
        profile, charges = self._profile, self._profile.charges
        if (
            profile.capabilities & (Capability.SWITCHES | Capability.EXACT_STACKS)
            or self._lacks_waits
            or len(profile.threads) < 2
        ):
            return []
        for_threads = (charges.kind == Kind.WAIT) & np.isin(charges.reason, [Reason.LOCK, Reason.PIPE])
        if not self._is_notable and charges.critical_seconds[for_threads].sum() <= self._least_seconds:
            return []
        return [
            "Without switch records, critical time follows only the waits that a scan saw, and only where it can infer "
            "who ended them. Other waits, such as those shorter than a period, stay with the waiter."
        ]

    def _about_the_program(self) -> list[str]:
        profile, critical_seconds = self._profile, self._profile.charges.critical_seconds
        if not self._is_notable:
            return []
        if self._lacks_waits:
            return ["The recording shows no waits, so critical time is only the main thread's. Go by latency."]
        if self._serves_requests:
            return [
                "This program serves requests, so what holds up its end (critical time) says little. "
                "Go by latency, or by `perflat requests`."
            ]
        if self.says_little:
            places = Places(profile)
            frame = places.top(self._idle, critical_seconds)
            return [
                f"The program waits{'' if frame is None else ' in ' + places.title(frame)}, but not visibly for its "
                "other threads, which do the work, as in a server or a run that was cut short. "
                "So critical time says little about that work. Go by latency."
            ]
        if self._beside(self._doubtful).sum() > self._least_seconds:
            share = critical_seconds[self._doubtful].sum() / profile.wall_seconds
            return [
                f"For {share:.0%} of the critical path it is not known who ended a wait. That time stays with the "
                "waiter, so other threads may hold the run up for longer than they show."
                + " A recording by root names who wakes whom."
                * (Capability.WAKERS not in profile.capabilities)
            ]
        return []

    @property
    def _lacks_waits(self) -> bool:
        return not self._profile.capabilities & (
            Capability.SWITCHES | Capability.THREAD_STATES | Capability.EXACT_STACKS
        )

    @property
    def _serves_requests(self) -> bool:
        return self._profile.probes.has_requests

    def _is_parked(self, rows: Mask | slice) -> bool:
        seconds = self._off_seconds[rows].sum()
        is_idle = self._beside_idle[rows].sum() > (1 - SLIGHT_SHARE) * seconds
        return bool(is_idle or 2 * self._beside_open[rows].sum() > seconds)

    def _waits_on_path(self) -> tuple[Mask, Mask, Mask]:
        """The path's waits that may be mere idling; those of them that are open to anyone; and those in doubt."""
        profile = self._profile
        charges, waits, window = profile.charges, profile.dependencies.waits, profile.dependencies.window
        idle, open_to_anyone, doubtful = np.zeros((3, len(charges)), bool)
        if not self._is_notable:
            return idle, open_to_anyone, doubtful
        rows = np.flatnonzero((charges.kind == Kind.WAIT) & (charges.critical_seconds > 0))
        wait = window.latest(waits.thread, waits.start_ns, charges.thread[rows], charges.start_ns[rows])
        is_blocked = (charges.start_ns[rows] < lookup(waits.end_ns, wait, 0)) & (lookup(waits.site, wait, -1) >= 0)
        rows, wait = rows[is_blocked], wait[is_blocked]
        is_idle = ~np.isin(waits.reason[wait], _FOR_A_DEVICE) & (waits.link[wait] != Link.SERVED)
        is_idle &= ~self._paces_others(wait)
        listeners = profile.tree.innermost(marked_nodes(profile, lambda frame: _LISTENS.search(frame.symbol)))
        listens = (listeners != ROOT) & (listeners >= python_nodes(profile))
        is_doubtful = waits.link[wait] == Link.IN_DOUBT
        is_open = is_doubtful | listens[waits.stack[wait]] | (waits.end_ns[wait] >= window.end_ns)
        idle[rows], open_to_anyone[rows], doubtful[rows] = is_idle, is_idle & is_open, is_doubtful
        return idle, open_to_anyone, doubtful

    def _paces_others(self, wait: Ints) -> Mask:
        """A thread that wakes another between two of its sleeps is not parked: the sleep is a stage of the work."""
        waits, window = self._profile.dependencies.waits, self._profile.dependencies.window
        woken = (waits.waker >= 0) & (waits.reason != Reason.GIL) & (waits.link != Link.BIRTH)
        wakes = np.sort(window.key(waits.waker[woken], waits.woken_ns[woken]))
        sleeps = np.unique(wait[waits.reason[wait] == Reason.SLEEP])
        wakes_before = np.searchsorted(wakes, window.key(waits.thread[sleeps], waits.start_ns[sleeps]), "right")
        return np.isin(wait, sleeps[differs_from_previous(wakes_before) & ~differs_from_previous(waits.site[sleeps])])

    def _beside(self, waits: Mask) -> Floats:
        """Per charge off the path, its latency while the path was in one of these."""
        charges, seconds = self._profile.charges, np.zeros(len(waits))
        if waits.any():
            rows = np.flatnonzero(self._off_seconds)
            start_ns, end_ns = charges.start_ns[rows], charges.end_ns[rows]
            beside_ns = Coverage(charges.start_ns[waits], charges.end_ns[waits]).within(start_ns, end_ns)
            seconds[rows] = self._off_seconds[rows] * ratio(beside_ns, end_ns - start_ns)
        return seconds
