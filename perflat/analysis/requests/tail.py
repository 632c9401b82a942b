"""What the slowest requests of a name spent that the median ones did not, by function.

Time goes to the point at which the slow requests left the usual path: the outermost function that median
requests do not enter. A helper that both paths call is thus not blamed for the slow path's use of it. Other
time goes to the innermost function of the program's own. A request that was queued, or waited for the GIL,
on the usual path was held up by whatever ran instead, so that gets the time.
"""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, sum_by
from perflat.analysis.core.profile import Frame, FrameType
from perflat.analysis.core.tree import ROOT
from perflat.analysis.requests.code import OwnCode
from perflat.analysis.requests.pieces import Part
from perflat.analysis.requests.times import Role, Times
from perflat.analysis.requests.whole_run import RunRequests

FEWEST_REQUESTS = 10
NOTHING_RAN = "[nothing seen running]"
_MEDIAN_PERCENTILES = (25, 75)  # A narrower band would hold few samples of short requests.
_STRAY_SHARE = 0.01  # A stack that was read late can land in the wrong request.


@dataclass
class Extra:
    """Seconds are per request: the tail's average less the median requests' average."""

    function: Frame
    part: Part  # The one with most of the extra time.
    stack: int  # Likewise.
    seconds: float
    instead_seconds: float  # How much of that the function ran for others, while these requests waited.


@dataclass
class Comparison:
    tail: Ints
    median: Ints
    p50_seconds: float


@dataclass
class _Blame(Columns):
    stack: Ints
    part: Ints
    is_instead: Mask
    seconds: Floats


def compared_requests(run: RunRequests, rows: Ints, percentile: float) -> Comparison | None:
    """None if the requests are too few or too alike to have a tail."""
    latency = run.latency_seconds[rows]
    low, high = np.percentile(latency, _MEDIAN_PERCENTILES, method="nearest")
    tail = run.tail(rows, percentile)
    median = np.setdiff1d(rows[(low <= latency) & (latency <= high)], tail, assume_unique=True)
    if len(rows) < FEWEST_REQUESTS or not len(median):
        return None
    return Comparison(tail, median, float(np.median(latency)))


def extras(code: OwnCode, compared: Comparison, slow: Times, usual: Times) -> list[Extra]:
    """The largest first."""
    groups = (slow, len(compared.tail)), (usual, len(compared.median))
    slow_seconds, usual_seconds = (
        code.inclusive_seconds(times.stack, times.seconds * (times.role == Role.SPENT)) / count
        for times, count in groups
    )
    departure = code.outermost(usual_seconds <= _STRAY_SHARE * np.minimum(slow_seconds, compared.p50_seconds))
    more, less = (_blame(times, departure, count) for times, count in groups)
    less.seconds *= -1
    return _extras(code, np.where(departure != ROOT, departure, code.innermost), _Blame.concatenate([more, less]))


def _blame(times: Times, departure: Ints, request_count: int) -> _Blame:
    """Seconds per request."""
    held_up_role = np.where(departure[times.stack] != ROOT, Role.HELD_UP, Role.INSTEAD)
    times = times.take(times.role == np.where(np.isin(times.part, [Part.QUEUED, Part.GIL]), held_up_role, Role.SPENT))
    is_instead = times.role == Role.INSTEAD
    stack = np.where(is_instead, times.holder, times.stack)
    return _Blame(stack, times.part, is_instead, times.seconds / request_count)


def _extras(code: OwnCode, named: Ints, blame: _Blame) -> list[Extra]:
    function, count = code.function[named[blame.stack]], code.function_count
    extra = sum_by(function, blame.seconds, count)
    instead = sum_by(function, blame.seconds * blame.is_instead, count)
    by_part = sum_by(function * len(Part) + blame.part, blame.seconds, count * len(Part))
    top_part = by_part.reshape(count, -1).argmax(axis=1)
    in_top_part = blame.seconds * (blame.part == top_part[function])
    stacks = np.argsort(sum_by(blame.stack, in_top_part, len(named)), kind="stable")
    top_stack = np.zeros(count, np.int64)
    top_stack[code.function[named[stacks]]] = stacks  # The last one assigned stays.
    found = []
    for number in np.argsort(-extra, kind="stable")[: np.count_nonzero(extra > 1e-9)].tolist():
        stack = int(top_stack[number])
        frame = code.frame(named[stack]) if stack != ROOT else Frame(FrameType.MARKER, NOTHING_RAN)
        behind_others = float(np.clip(instead[number], 0, extra[number]))
        found.append(Extra(frame, Part(top_part[number]), stack, float(extra[number]), behind_others))
    return found
