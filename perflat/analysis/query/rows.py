"""Adds charges up into the rows of a report."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Labels, group_rows, ratio, sum_by
from perflat.analysis.core.profile import Charges, Kind, Profile
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.query.keys import charge_labels
from perflat.analysis.query.stack_keys import STACK_KEYS, deciding_nodes, stack_labels

WEIGHTS = ("latency_seconds", "cpu_seconds", "spin_seconds", "critical_seconds")


class Measure(StrEnum):
    """Each is the name of a column."""

    LATENCY = "latency_seconds"
    CPU = "cpu_seconds"
    CRITICAL = "critical_seconds"

    def of(self, charges: Charges) -> Floats:
        seconds: Floats = getattr(charges, self.value)
        return seconds


class Totals(NamedTuple):
    latency_seconds: float
    cpu_seconds: float
    spin_seconds: float
    critical_seconds: float


def has_critical_time(profile: Profile) -> bool:
    """perf's rule knows nothing of waits."""
    return profile.model == "wall"


def weights_of(profile: Profile) -> dict[str, Floats]:
    charges = profile.charges
    spin_seconds = charges.cpu_seconds * (charges.kind == Kind.SPIN)
    columns = charges.latency_seconds, charges.cpu_seconds, spin_seconds, charges.critical_seconds
    return dict(zip(WEIGHTS, columns, strict=True))


def totals_of(profiles: Sequence[Profile]) -> Totals:
    sums = [[column.sum() for column in weights_of(profile).values()] for profile in profiles]
    return Totals(*np.sum(sums, axis=0).tolist())


def tabulate(profiles: Profile | Sequence[Profile], keys: Sequence[str], children: bool = False) -> pd.DataFrame:
    """A row for each combination of the keys' values, the largest latency first.

    The columns are the keys, WEIGHTS and `cores`. With `children`, a row includes all that its frames called,
    and a `self_` column for each measure holds the rest.
    """
    profiles = [profiles] if isinstance(profiles, Profile) else profiles
    tables = [_inclusive(profile, keys) if children else _exclusive(profile, keys) for profile in profiles]
    rows = pd.concat(tables, ignore_index=True)
    if len(tables) > 1:
        rows = rows.groupby(list(keys), sort=False, as_index=False).sum()
    return sorted_rows(finished_rows(rows, profiles[0]), Measure.LATENCY)


def finished_rows(rows: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """The rows that have any time, with their cores."""
    return with_critical_last(with_cores(rows[(rows[list(Measure)] > 0).any(axis=1)]), profile)


def with_critical_last(rows: pd.DataFrame, profile: Profile) -> pd.DataFrame:
    """Readers of CSV may count columns. Critical time that a profile does not have is NaN, not 0."""
    names = [name for name in rows.columns if name.endswith(Measure.CRITICAL)]
    columns = {name: rows[name] if has_critical_time(profile) else np.nan for name in names}
    return rows.drop(columns=names).assign(**columns)


def with_cores(rows: pd.DataFrame) -> pd.DataFrame:
    """Useful cores: the CPU time that was not spin, over the latency."""
    useful_seconds = np.maximum((rows["cpu_seconds"] - rows["spin_seconds"]).to_numpy(), 0)
    return rows.assign(cores=ratio(useful_seconds, rows["latency_seconds"].to_numpy()))


def sorted_rows(rows: pd.DataFrame, first: Measure) -> pd.DataFrame:
    order = [measure.value for measure in dict.fromkeys([first, Measure.LATENCY, Measure.CPU])]
    return rows.sort_values(order, ascending=False, kind="stable", ignore_index=True)


def _summed(labels: dict[str, Labels], weights: dict[str, Floats]) -> pd.DataFrame:
    groups, example = group_rows(*(label.codes for label in labels.values()))
    columns = {
        key: pd.Series(np.array(values, object)[codes[example]], dtype=object)
        for key, (codes, values) in labels.items()
    }
    return pd.DataFrame(columns | {name: sum_by(groups, column, len(example)) for name, column in weights.items()})


def _exclusive(profile: Profile, keys: Sequence[str]) -> pd.DataFrame:
    return _summed({key: charge_labels(profile, key) for key in keys}, weights_of(profile))


def _inclusive(profile: Profile, keys: Sequence[str]) -> pd.DataFrame:
    stack_keys = [key for key in keys if key in STACK_KEYS]
    if not stack_keys or not len(profile.charges):
        rows = _exclusive(profile, keys)
        return rows.assign(**{f"self_{name}": rows[name] for name in Measure})
    others = {key: charge_labels(profile, key) for key in keys if key not in STACK_KEYS}
    forest, stack, original, charge = _tree_per_group(profile, [label.codes for label in others.values()])
    labels = {}
    for key in keys:
        codes, values = others.get(key) or stack_labels(profile, key)
        labels[key] = Labels(codes[charge if key in others else original], values)

    own = {name: sum_by(stack, column, len(forest)) for name, column in weights_of(profile).items()}
    is_first = forest.first_occurrences(
        np.where(original == ROOT, 0, 1 + group_rows(*(c for c, _ in labels.values()))[0])
    )
    # These nodes are no frame that called anything, so they have only their own weight.
    is_nothing = np.all([deciding_nodes(profile, key)[original] == ROOT for key in stack_keys], axis=0)
    weights = {
        name: np.where(is_nothing, column, forest.subtree_sums(column) * is_first) for name, column in own.items()
    }
    return _summed(labels, weights | {f"self_{name}": own[name] for name in Measure})


def _tree_per_group(profile: Profile, columns: list[Ints]) -> tuple[StackTree, Ints, Ints, Ints]:
    """A copy of the tree for each combination of the columns' values.

    Returns it, each charge's stack in it, and for each of its nodes the original node and a charge of its group.
    """
    tree, stack = profile.tree, profile.charges.stack
    if not columns:
        return tree, stack, np.arange(len(tree)), np.zeros(len(tree), np.intp)
    groups, example = group_rows(*columns)
    numbered = StackTree(tree.parent, np.arange(len(tree)))
    rooted, roots = numbered.extended(np.zeros(len(example), np.int32), len(tree) + np.arange(len(example)))
    forest, stack = rooted.grafted(roots[groups], stack)
    is_root = forest.frame >= len(tree)
    group = np.maximum(forest.frame[forest.innermost(is_root)] - len(tree), 0)
    return forest, stack, np.where(is_root, ROOT, forest.frame), example[group]
