"""The pass over a recording's windows that gives the table of its regions or of its operators."""

from collections.abc import Callable
from typing import NamedTuple

from perflat.analysis.build import Analysis
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.marked_rows import MARKS_TABLES
from perflat.analysis.query.excerpt import Excerpt
from perflat.progress import StepDone


class Backdrop(NamedTuple):
    """What is said of the run beside such a table."""

    wall_seconds: float
    detail: Profile  # For warnings. Of a long recording it is an excerpt.


def sum_calls(analysis: Analysis, add: Callable[[Profile], None], step_done: StepDone) -> Backdrop:
    plan = analysis.plan(marks=MARKS_TABLES)
    excerpt = Excerpt(len(plan))
    for profile in analysis.profiles(plan, step_done):
        excerpt.add(profile)
        add(profile)
        del profile
    return Backdrop((analysis.whole.end_ns - analysis.whole.start_ns) / 1e9, excerpt.profile())
