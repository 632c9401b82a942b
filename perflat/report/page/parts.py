"""The parts of a run that the page can be narrowed to, each weighed by the code that narrows the text's reports.

A page cannot analyse, so each part comes with its own charges. The first is the whole run.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from perflat.analysis.advice.findings import findings
from perflat.analysis.advice.path_trust import all_warnings
from perflat.analysis.core.columns import Ints
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.waits import Legs
from perflat.analysis.marks.call_samples import calls_of_charges, cut_at_edges
from perflat.analysis.marks.census import operator_totals, region_totals
from perflat.analysis.marks.operator_calls import OperatorCalls, read_operators
from perflat.analysis.marks.region_calls import RegionCalls, read_regions
from perflat.analysis.marks.replays import marks_of
from perflat.analysis.query.excerpt import Excerpt
from perflat.analysis.query.regions import narrow_to_region
from perflat.analysis.requests.latency import RequestProfile, profile_of
from perflat.report.digest import Digest
from perflat.report.page.bars import Bars
from perflat.report.page.names import Names, name_tree
from perflat.report.page.stack_sums import PartCharges, in_parts
from perflat.text import printable

# A part with findings and a critical path of its own costs a pass over all charges.
_CHARGES_TO_PASS_OVER = 5_000_000
_FEWEST_ANALYSED, _MOST_ANALYSED = 4, 32
_SIZE_OF_ALL_EXCERPTS = 2  # Beside the whole run's, which is 1.


def _as_bars(part: int, path: Legs) -> Bars:
    return Bars(path.thread, path.start_ns, path.end_ns, np.full(len(path), part, np.int32))


def _notes(findings: list[str], warnings: list[str], excerpt_share: float) -> dict[str, Any]:
    texts = {"findings": list(map(printable, findings)), "warnings": list(map(printable, warnings))}
    return {"is_analysed": True, "excerpt_share": excerpt_share, **texts}


class Parts:
    """The named ones. `first` is the profile of the first window to come."""

    def __init__(self, first: Profile, window_count: int, request_rows: dict[str, Ints]) -> None:
        self.regions, self.operators = Names(region_totals(marks_of(first))), Names(operator_totals(marks_of(first)))
        charge_count = window_count * len(first.charges) + 1
        most = int(np.clip(_CHARGES_TO_PASS_OVER // charge_count, _FEWEST_ANALYSED, _MOST_ANALYSED))
        self._analysed_regions = self.regions.longest_first[:most]
        self._request_rows = dict(list(request_rows.items())[:most])
        keys = [
            ("run", ""),
            *(("region", name) for name in dict.fromkeys([*self._analysed_regions, *self.regions.values])),
            *(("operator", name) for name in self.operators.values),
            *(("requests", name) for name in self._request_rows),
        ]
        self._numbers = {key: number for number, key in enumerate(keys)}
        analysed = [("region", name) for name in self._analysed_regions]
        analysed += [("requests", name) for name in self._request_rows]
        size = min(_SIZE_OF_ALL_EXCERPTS / max(len(analysed), 1), 1)
        self._excerpts = {key: Excerpt(window_count, size) for key in analysed}

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, profile: Profile, followed: RequestProfile | None) -> tuple[list[PartCharges], list[Bars]]:
        """Returns the window's charges, and the legs of its critical paths, each named for its part."""
        charges, legs = [], [Bars.empty()]
        for key, part in self._analysed(profile, followed):
            charges.append(in_parts(part, self._numbers[key], part.charges))
            if part.model == "wall" and key[0] != "requests":
                legs.append(_as_bars(self._numbers[key], part.path))
            if key in self._excerpts:
                self._excerpts[key].add(part)
        if len(self.regions) > len(self._analysed_regions):
            charges += self._within_calls(profile, "region", self.regions, read_regions(profile))
        if len(self.operators):
            charges += self._within_calls(profile, "operator", self.operators, read_operators(profile))
        return charges, legs

    def described(self, run: Digest, request_warnings: list[str]) -> list[dict[str, Any]]:
        """In order of their numbers. Call it once, after the last window: it lets the excerpts go."""
        notes = {("run", ""): _notes(run.findings, run.warnings, run.excerpt_share)}
        while self._excerpts:
            key, excerpt = self._excerpts.popitem()
            part = excerpt.profile()
            warnings = all_warnings(part) + request_warnings * (key[0] == "requests")
            notes[key] = _notes(findings(part) if part.model == "wall" else [], warnings, excerpt.share)
        return [{"sort": sort, "name": printable(name), **notes.get((sort, name), {})} for sort, name in self._numbers]

    def omissions(self) -> list[str]:
        if len(self.regions) == len(self._analysed_regions):
            return []
        return [
            f"The {len(self._analysed_regions)} longest regions have their own findings and critical path. The others "
            "show their share of the run's path, and `perflat report --region` has their own."
        ]

    def _analysed(self, profile: Profile, followed: RequestProfile | None) -> Iterator[tuple[tuple[str, str], Profile]]:
        yield ("run", ""), profile
        for name in self._analysed_regions:
            yield ("region", name), narrow_to_region(profile, name)
        for name, rows in self._request_rows.items():
            assert followed
            yield ("requests", name), profile_of(followed, followed.local(rows))

    def _within_calls(
        self, profile: Profile, sort: str, names: Names, calls: RegionCalls | OperatorCalls
    ) -> Iterator[PartCharges]:
        """For each name that is not analysed, the run's charges that fell within its calls."""
        codes, stretches = names.codes(calls.name), calls.stretches
        number = np.array([self._numbers[sort, name] for name in names.values], np.int32)[codes]
        is_wanted = np.array([(sort, name) not in self._excerpts for name in names.values])[codes]
        tree, node = name_tree(calls.nest, codes)
        counts = tree.first_occurrences(tree.frame + 1)[node] & is_wanted
        cut = cut_at_edges(profile, calls.axis, stretches.start, stretches.end)
        for rows, call in calls.nest.with_ancestors(calls_of_charges(cut, stretches)):
            yield in_parts(cut, number[call[counts[call]]], cut.charges, rows[counts[call]])
