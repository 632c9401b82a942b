"""Whatever the windows, a comparison finds the whole runs' changes."""

import numpy as np
import pytest

from perflat.analysis.build import Analysis
from perflat.analysis.compare.diff import compare
from tests.analysis.compare.runs import run_of
from tests.analysis.windows.comparing import random_windows
from tests.analysis.windows.test_equal_results import random_pipeline


@pytest.mark.parametrize(
    ("keys", "children"), [(["function", "symbol"], False), (["tid", "function"], True), (["srcline"], False)]
)
def test_random_pipelines(keys, children):
    rng = np.random.default_rng(len(keys) + children)
    whole, windowed = [], []
    for _ in range(2):
        run = random_pipeline(rng)
        analysis = Analysis(run.recording())
        whole.append([run_of(run.profile(), keys=keys, children=children)])
        windows = analysis.profiles(random_windows(rng, analysis, 3, most=5))
        windowed.append([run_of(*windows, keys=keys, children=children)])
    expected, found = (compare(*sides, keys, children) for sides in (whole, windowed))
    assert (found.total, found.leading) == (pytest.approx(expected.total), expected.leading)
    expected, found = (each.rows.set_index(keys).sort_index() for each in (expected, found))
    assert found.index.equals(expected.index)
    for column in expected.filter(regex="^(before|after)_"):
        assert found[column].tolist() == pytest.approx(expected[column].tolist(), abs=1e-8)
    # A visit that an edge cuts counts twice, which errs on the side of caution.
    for column in expected.filter(like="uncertainty"):
        assert (found[column] / expected[column]).between(1 - 1e-9, 2).all()
