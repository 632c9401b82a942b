"""Runs to compare, from profiles that a test has made."""

from perflat.analysis.compare.matching import Mismatch
from perflat.analysis.query.rows import tabulate
from perflat.report.diff_runs import gather_run


def run_of(*windows, keys=("function", "symbol"), children=False, among=()):
    mismatch = Mismatch.among([(profile.interpreters, profile.mapped_files) for profile in among])
    return gather_run(windows, len(windows), keys, children, mismatch)


def variances(profile, keys, children=False):
    return tabulate(run_of(profile, keys=keys, children=children).variances, keys, children).set_index(keys)
