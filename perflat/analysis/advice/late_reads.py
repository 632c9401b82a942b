"""How far the Python stacks that were read late have moved a profile's rows.

Most late reads are harmless: the thread is still on its line, or time moves between lines in both directions.
So each is held against the same thread's nearest punctual sample in the same library. The library comes from the
interrupted instruction, which is never late.
"""

from typing import NamedTuple

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, group_rows, lookup, sum_by
from perflat.analysis.core.intervals import Coverage, Window, nearest_in_group
from perflat.analysis.core.profile import Profile, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.query.stack_keys import python_nodes, stack_labels
from perflat.recording.tables import SampleFlag, Source

_NEARBY_PERIODS = 50  # Further off, a punctual sample may be of another phase of the program.


class Excess(NamedTuple):
    share: float  # Of the wall clock.
    line: str  # The `file:line` that has it.


def largest_excess(profile: Profile, least_share: float) -> Excess | None:
    """The row that has likely gained the most from late reads, if that is more than this share."""
    charges, samples = profile.charges, profile.samples
    least_seconds = least_share * charges.latency_seconds.sum()
    is_late_sample = (samples.flags & SampleFlag.LATE != 0) & (samples.source == Source.TIMER)
    is_late = lookup(is_late_sample, charges.sample, False)
    if charges.latency_seconds[is_late].sum() <= least_seconds:
        return None
    rows = np.flatnonzero(
        (charges.cpu_seconds > 0) & (charges.sample >= 0) & (python_nodes(profile) != ROOT)[charges.stack]
    )
    if not is_late[rows].any():
        return None
    sample, first, number = np.unique(charges.sample[rows], return_index=True, return_inverse=True)
    seconds = sum_by(number, charges.latency_seconds[rows], len(sample))
    thread, stack = charges.thread[rows[first]], charges.stack[rows[first]]
    lines, library = stack_labels(profile, "line"), stack_labels(profile, "dso").codes[stack]
    row, example = group_rows(lines.codes[stack], library)

    late = np.flatnonzero(is_late_sample[sample])
    witness = _witnesses(profile, group_rows(thread, library)[0], sample, is_late_sample[sample])
    # With no witness, a read is suspect if it found the thread asleep: such reads all land on the waiting line.
    is_doubted = np.where(witness >= 0, row[witness] != row[late], _fell_asleep(profile, thread[late], sample[late]))
    late, witness = late[is_doubted], witness[is_doubted]
    moved = np.append(row[late], row[witness[witness >= 0]])
    gains = np.append(seconds[late], -seconds[late[witness >= 0]])
    # A witness is one draw, so neighbours differ by chance too. Take off one standard deviation of that.
    excess = sum_by(moved, gains, len(example)) - np.sqrt(sum_by(moved, gains**2, len(example)))
    top = int(excess.argmax())
    if excess[top] <= least_seconds:
        return None
    return Excess(
        float(excess[top] / charges.latency_seconds.sum()), str(lines.values[lines.codes[stack[example[top]]]])
    )


def _witnesses(profile: Profile, group: Ints, sample: Ints, is_late: Mask) -> Ints:
    """For each late sample, the nearest punctual one of its group, or -1."""
    window = Window(profile.whole.start_ns, profile.whole.end_ns)
    position = window.key(group, profile.samples.time_ns[sample])
    punctual = np.flatnonzero(~is_late)
    punctual = punctual[np.argsort(position[punctual])]
    nearest = nearest_in_group(group[punctual], position[punctual], group[is_late], position[is_late])
    witness = lookup(punctual, nearest, -1)
    nearby_ns = _NEARBY_PERIODS * profile.rates.period_ns(profile.samples.time_ns[sample[is_late]])
    return np.where(np.abs(position[witness] - position[is_late]) <= nearby_ns, witness, -1)


def _fell_asleep(profile: Profile, thread: Ints, sample: Ints) -> Mask:
    whole = profile.whole
    window, waits = Window(whole.start_ns, whole.end_ns), whole.timeline.take(whole.timeline.state == State.BLOCKED)
    asleep = Coverage(window.key(waits.thread, waits.start_ns), window.key(waits.thread, waits.end_ns))
    time_ns = profile.samples.time_ns[sample]
    read_ns = time_ns + 1000 * profile.samples.delay_us[sample].astype(np.int64)
    return asleep.within(window.key(thread, time_ns), window.key(thread, read_ns)) > 0
