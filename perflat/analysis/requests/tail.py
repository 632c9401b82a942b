"""What the slowest requests of a name spent that the median ones did not, by function.

Time goes to the point at which the slow requests left the usual path: the outermost function that median
requests do not enter. A helper that both paths call is thus not blamed for the slow path's use of it. Other
time goes to the innermost function of the program's own. A request that was queued, or waited for the GIL,
on the usual path was held up by whatever ran instead, so that gets the time.
"""

from dataclasses import dataclass

import numpy as np

from perflat.analysis.core.columns import Columns, Floats, Ints, Mask, lookup, sum_by
from perflat.analysis.core.profile import Frame, FrameType
from perflat.analysis.core.tree import ROOT
from perflat.analysis.requests.code import OwnCode
from perflat.analysis.requests.contention import Contention
from perflat.analysis.requests.latency import RequestProfile
from perflat.analysis.requests.pieces import Part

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
class TailComparison:
    tail: Ints
    median: Ints
    extras: list[Extra]  # The largest first.


@dataclass
class _Blame(Columns):
    stack: Ints
    part: Ints
    is_instead: Mask
    seconds: Floats


def compare_tail(
    followed: RequestProfile, code: OwnCode, contention: Contention, rows: Ints, percentile: float
) -> TailComparison | None:
    """None if the requests are too few or too alike to have a tail."""
    latency = followed.latency_seconds[rows]
    low, high = np.percentile(latency, _MEDIAN_PERCENTILES, method="nearest")
    tail = followed.tail(rows, percentile)
    median = np.setdiff1d(rows[(low <= latency) & (latency <= high)], tail)
    if len(rows) < FEWEST_REQUESTS or not len(median):
        return None
    shares = followed.shares(median)
    usual_seconds = code.inclusive_seconds(followed.stacks.stack[shares.piece], shares.seconds)
    shares = followed.shares(tail)
    slow_seconds = code.inclusive_seconds(followed.stacks.stack[shares.piece], shares.seconds)
    stray_seconds = _STRAY_SHARE * np.minimum(slow_seconds / len(tail), np.median(latency))
    departure = code.outermost(usual_seconds / len(median) <= stray_seconds)

    slow, usual = (_blame(followed, contention, departure, chosen) for chosen in (tail, median))
    usual.seconds *= -1
    named = np.where(departure != ROOT, departure, code.innermost)
    return TailComparison(tail, median, _extras(code, named, _Blame.concatenate([slow, usual])))


def _blame(followed: RequestProfile, contention: Contention, departure: Ints, rows: Ints) -> _Blame:
    """Seconds per request."""
    stack, part = followed.stacks.stack, followed.pieces.part
    shares, pieces = followed.shares(rows), followed.pieces_of(rows)
    shares = shares.take(~np.isin(part[shares.piece], [Part.QUEUED, Part.GIL]))
    held_up = pieces[np.isin(part[pieces], [Part.QUEUED, Part.GIL])]
    off_path = departure[stack[held_up]] != ROOT
    own = np.concatenate([shares.piece, held_up[off_path]])
    own_seconds = np.concatenate([shares.seconds, followed.pieces.take(held_up[off_path]).length_ns / 1e9])
    held = contention.of(held_up[~off_path])
    holder_stack = lookup(followed.profile.timeline.stack, held.span, ROOT)
    return _Blame(
        np.concatenate([stack[own], holder_stack]),
        np.concatenate([part[own], held.part]),
        np.repeat([False, True], [len(own), len(held)]),
        np.concatenate([own_seconds, held.seconds]) / len(rows),
    )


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
    extras = []
    for number in np.argsort(-extra, kind="stable")[: np.count_nonzero(extra > 1e-9)].tolist():
        stack = int(top_stack[number])
        frame = code.frame(named[stack]) if stack != ROOT else Frame(FrameType.MARKER, NOTHING_RAN)
        behind_others = float(np.clip(instead[number], 0, extra[number]))
        extras.append(Extra(frame, Part(top_part[number]), stack, float(extra[number]), behind_others))
    return extras
