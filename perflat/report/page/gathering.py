"""All that the page shows of a recording, gathered in one pass over its windows, in memory that does not grow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perflat.analysis.core.profile import Profile
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.whole_run import RunRequests
from perflat.report.digest import Digest, Question, digest
from perflat.report.page.bars import Bars, LayerBars, LongestBars
from perflat.report.page.calls import CallTables
from perflat.report.page.lanes import MAX_LEGS, ThreadStates
from perflat.report.page.parts import Parts
from perflat.report.page.requests import RequestList
from perflat.report.page.stack_sums import StackSums


class Tables:
    """`first` is the profile of the first window to come."""

    def __init__(self, first: Profile, window_count: int) -> None:
        self.run = first.without_rows()
        if window_count > 1:
            whole = first.dependencies.window
            self.run = replace(self.run, start_ns=whole.start_ns, end_ns=whole.end_ns)
        self._requests = None
        if first.probes.has_requests:
            self._requests = RunRequests(first.recording, first.threads, first.dependencies.window)
        by_name = self._requests.by_name(np.arange(len(self._requests.requests))) if self._requests else {}
        self.parts = Parts(first, window_count, by_name)
        self.requests = self._requests and RequestList(self._requests, len(self.parts))
        self.stacks, self.calls = StackSums(self.run), CallTables(self.parts.regions, self.parts.operators)
        self.states = ThreadStates(self.run, self.stacks.grid)
        self.legs, self.layers = LongestBars(MAX_LEGS), LayerBars()

    def add(self, profile: Profile) -> None:
        followed = RequestProfile(profile, self._requests) if self._requests else None
        charges, legs = self.parts.add(profile, followed)
        if self.requests and followed:
            of_requests, their_legs = self.requests.add(followed)
            charges, legs = charges + of_requests, [*legs, their_legs]
        self.stacks.add(profile, charges)
        del charges, followed
        self.legs.add(Bars.concatenate(legs))
        self.calls.add(profile, self.stacks.grid)
        self.states.add(profile)
        self.layers.add(profile)


@dataclass
class Gathered:
    tables: Tables
    digest: Digest  # The whole run's figures, as in the text.
    parts: list[dict[str, Any]]


def gather(windows: Iterable[Profile], window_count: int) -> Gathered:
    tables: Tables | None = None

    def tabled() -> Iterator[Profile]:
        nonlocal tables
        for profile in windows:
            tables = tables or Tables(profile, window_count)
            tables.add(profile)
            yield profile
            del profile

    run = digest(tabled(), window_count, Question(keys=()))
    assert tables is not None
    return Gathered(tables, run, tables.parts.described(run, tables.requests.warnings if tables.requests else []))
