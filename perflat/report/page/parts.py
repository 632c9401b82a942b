"""The parts of a run that the page can be narrowed to, each weighed by the code that narrows the text's reports.

A page cannot analyse, so each part comes with its own charges. The first is the whole run.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perflat.analysis.advice.findings import findings
from perflat.analysis.advice.path_trust import all_warnings
from perflat.analysis.core.columns import Columns, Floats, Ints, Labels, ratio, sum_by
from perflat.analysis.core.common_tree import common_tree
from perflat.analysis.core.profile import Charges, Profile
from perflat.analysis.core.waits import Legs
from perflat.analysis.marks.call_samples import calls_of_charges, cut_at_edges
from perflat.analysis.marks.nesting import Axis, Nest, Stretches
from perflat.analysis.marks.operator_calls import read_operators
from perflat.analysis.marks.region_calls import read_regions
from perflat.analysis.query.regions import narrow_to_region
from perflat.analysis.requests.latency import RequestProfile, Shares, charges_of, profile_of
from perflat.analysis.requests.legs import Leg
from perflat.report.page.names import fewer_names, name_tree
from perflat.text import printable

# A part with findings and a critical path of its own costs a pass over all charges.
_CHARGES_TO_PASS_OVER = 5_000_000
_FEWEST_ANALYSED, _MOST_ANALYSED = 4, 32


@dataclass
class PartCharges(Columns):
    part: Ints
    start_ns: Ints
    end_ns: Ints
    stack: Ints
    kind: Ints
    latency: Floats  # In seconds, as are the next two.
    cpu: Floats
    critical: Floats


@dataclass
class Loans(Columns):
    """A request's time that has no sample of its own, and the part whose stacks stand in for it."""

    request: Ints
    part: Ints
    seconds: Floats


def _in_parts(part: Ints | int, charges: Charges) -> PartCharges:
    seconds = charges.latency_seconds, charges.cpu_seconds, charges.critical_seconds
    parts = np.full(len(charges), part, np.int32)
    return PartCharges(parts, charges.start_ns, charges.end_ns, charges.stack, charges.kind, *seconds)


class Parts:
    """After the named parts come the pools of samples that single requests borrow from, and then those requests."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.regions, self.operators = read_regions(profile), read_operators(profile)
        self.followed = RequestProfile(profile) if profile.probes.has_requests else None
        self.named: list[dict[str, Any]] = []
        self.omissions: list[str] = []
        self._most_analysed = int(
            np.clip(_CHARGES_TO_PASS_OVER // (len(profile.charges) + 1), _FEWEST_ANALYSED, _MOST_ANALYSED)
        )
        self._charges: list[tuple[Profile, PartCharges]] = []
        self._paths: list[Legs] = []
        self.loans = Loans.empty()

        self._add_analysed("run", "", profile)
        self._add_regions()
        operators = self.operators
        self._add_calls("operator", operators.axis, operators.nest, operators.nest.stretches(), operators.name, set())
        self.first_request = len(self.named)
        if self.followed:
            self._add_requests(self.followed)

        profiles = list({id(part.tree): part for part, _ in self._charges}.values())
        self.tree, self.frames, nodes = common_tree(profiles)
        node_of = {id(part.tree): node for part, node in zip(profiles, nodes, strict=True)}
        self.charges = PartCharges.concatenate(
            [replace(rows, stack=node_of[id(part.tree)][rows.stack]) for part, rows in self._charges]
        )
        self.paths = Legs.concatenate(self._paths)  # Each leg's `path` is its part.
        self._charges.clear()

    def _add_analysed(self, sort: str, name: str, part: Profile) -> None:
        number, has_path = len(self.named), part.model == "wall" and sort != "requests"
        self._charges.append((part, _in_parts(number, part.charges)))
        self._paths.append(
            replace(part.path, path=np.full(len(part.path), number)).take(slice(None if has_path else 0))
        )
        notes = {"findings": findings(part) if part.model == "wall" else [], "warnings": all_warnings(part)}
        texts = {title: [printable(text) for text in found] for title, found in notes.items()}
        self.named.append({"sort": sort, "name": printable(name), "is_analysed": True, **texts})

    def _add_regions(self) -> None:
        regions = self.regions
        codes, names = regions.name
        longest = np.argsort(-sum_by(codes, regions.nest.seconds, len(names)), kind="stable")[: self._most_analysed]
        analysed = [str(names[code]) for code in longest]
        for name in analysed:
            self._add_analysed("region", name, narrow_to_region(self.profile, name))
        if len(names) > len(analysed):
            self._add_calls("region", regions.axis, regions.nest, regions.stretches, regions.name, set(analysed))
            self.omissions.append(
                f"The {len(analysed)} longest regions have their own findings and critical path. The others show their "
                "share of the run's path, and `perflat report --region` has their own."
            )

    def _add_calls(self, sort: str, axis: Axis, nest: Nest, stretches: Stretches, name: Labels, done: set[str]) -> None:
        """A part for each name, with the run's charges that fell within its calls."""
        if not len(nest):
            return
        codes, names = fewer_names(name, nest.seconds)
        is_wanted = np.array([value not in done for value in names])
        number = len(self.named) + np.cumsum(is_wanted) - 1
        self.named += [{"sort": sort, "name": printable(str(value))} for value in names if value not in done]
        tree, node = name_tree(nest, codes)
        counts = tree.first_occurrences(tree.frame + 1)[node] & is_wanted[codes]
        cut = cut_at_edges(self.profile, axis, stretches.start, stretches.end)
        for rows, call in nest.with_ancestors(calls_of_charges(cut, stretches)):
            charges = cut.charges.take(rows[counts[call]])
            self._charges.append((cut, _in_parts(number[codes[call[counts[call]]]], charges)))

    def _add_requests(self, followed: RequestProfile) -> None:
        """Single requests are as `RequestProfile.shares` has them, with what they borrow kept once for all."""
        everyone = np.arange(len(followed.requests))
        for name, rows in list(followed.by_name(everyone).items())[: self._most_analysed]:
            self._add_analysed("requests", name, profile_of(followed, rows))
        pieces, legs, weight = followed.pieces, followed.paths.legs, followed.stacks.pool_weight
        pools, pool = np.unique(followed.pool, return_inverse=True)
        first_pool, self.first_request = len(self.named), len(self.named) + len(pools)
        offered = sum_by(pool, weight, len(pools))[pool]
        borrows, request = followed.stacks.needs_pool & (offered > 0), legs.request[pieces.leg]
        seconds = pieces.length_ns / 1e9
        self.loans = Loans(request, first_pool + pool, seconds).take(borrows)
        for part, shares, is_counted in (
            (first_pool + pool, ratio(weight, offered), weight > 0),
            (self.first_request + request, seconds, ~borrows),
        ):
            rows = np.flatnonzero(is_counted)
            charges = _in_parts(part[rows], charges_of(followed, Shares(rows, shares[rows])))
            charges.start_ns = charges.end_ns = np.full(len(rows), self.profile.start_ns)  # No range cuts them.
            self._charges.append((followed.profile, charges))
        path = Legs(self.first_request + legs.request, legs.thread, legs.start_ns, legs.end_ns)
        self._paths.append(path.take((legs.leg <= Leg.WAKING) & (legs.thread >= 0)))
