"""Verdicts on what threads and tasks must take in turns: the GIL, and an event loop."""

from collections.abc import Iterator

import numpy as np

from perflat.analysis.advice.reading import Finding, Reading
from perflat.analysis.core.columns import Floats, lookup, sum_by
from perflat.analysis.core.intervals import Coverage
from perflat.analysis.core.profile import Kind
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import SLIGHT_SHARE
from perflat.analysis.query.event_loops import blocked_loops


def gil_held_seconds(reading: Reading) -> Floats:
    """Per thread, for how long the path waited for the GIL while this one held it."""
    charges, dependencies = reading.charges, reading.profile.dependencies
    waits, rows = dependencies.waits, np.flatnonzero((charges.kind == Kind.GIL) & (reading.seconds > 0))
    wait = dependencies.window.latest(waits.thread, waits.start_ns, charges.thread[rows], charges.start_ns[rows])
    holder = lookup(waits.awaited, wait, -1)
    return sum_by(holder + 1, reading.seconds[rows], len(reading.profile.threads) + 1)[1:]


def gil_waits(reading: Reading, held_seconds: Floats) -> Iterator[Finding]:
    charges, places = reading.charges, reading.places
    rows = (charges.kind == Kind.GIL) & (reading.seconds > 0)
    waiter = places.top(rows, reading.seconds)
    if waiter is None:
        return
    here = rows & (reading.profile.tree.frame[places.blamed] == waiter)[charges.stack]

    running = np.flatnonzero((charges.kind == Kind.PYTHON) & (held_seconds > 0)[charges.thread])
    holding_ns = np.zeros(len(charges))
    waiting = Coverage(charges.start_ns[here], charges.end_ns[here])
    holding_ns[running] = waiting.within(charges.start_ns[running], charges.end_ns[running])
    holder = places.top(holding_ns > 0, holding_ns)
    if holder is None:
        held = ""
    elif reading.profile.frames[holder].symbol == reading.profile.frames[waiter].symbol:
        held = ", which other threads hold to run the same function"
    else:
        held = f", which {places.title(holder)} holds"
    share = reading.share(rows)
    yield Finding(
        share,
        f"{places.name(here, reading.seconds)} waits for the GIL{held}. Processes or a free-threaded build would save "
        f"at most the waits for it, which are {share:.0%} of the wall clock.",
        rows,
    )


def pool_callbacks(reading: Reading) -> Iterator[Finding]:
    profile, charges, places = reading.profile, reading.charges, reading.places
    timeline, is_pool_thread = profile.timeline, profile.dependencies.is_pool_thread
    rows = is_pool_thread[charges.thread] & np.isin(charges.kind, [Kind.PYTHON, Kind.GIL])
    callback = places.top(rows, reading.seconds)
    waiting = (timeline.kind == Kind.GIL) & is_pool_thread[timeline.thread]
    waited_seconds = (timeline.end_ns - timeline.start_ns)[waiting].sum() / 1e9
    if callback is None or waited_seconds < SLIGHT_SHARE * reading.seconds[rows].sum():
        return
    pool = profile.tree.innermost(profile.tree.per_node(np.array([f.dso == "[pool]" for f in profile.frames], bool)))
    caller = places.top(rows, reading.seconds, np.where(pool != ROOT, places.blamed[pool], ROOT))
    yield Finding(
        reading.share(rows),
        f"A native pool calls back into Python, so {places.title(callback)} runs on one thread at a time, under the "
        f"GIL, for {reading.share(rows):.0%} of the wall clock"
        + ("." if caller is None else f", beneath {places.title(caller)}.")
        + " More threads will not speed it up.",
        rows,
    )


def blocked_event_loop(reading: Reading) -> Iterator[Finding]:
    charges, counts = reading.charges, reading.threads_that_count()
    # A server's loop is its clients' critical path, even where its thread is not on the run's.
    serves = reading.profile.probes.has_requests or not reading.follows_path
    for loop in [loop for loop in blocked_loops(reading.profile) if serves or counts[loop.thread]][:1]:
        spans = loop.spans
        seconds = sum_by(loop.frame, spans.end_ns - spans.start_ns, 0) / 1e9
        frame = int(seconds.argmax())
        waited_ns = (spans.end_ns - spans.start_ns)[(loop.frame == frame) & (spans.kind == Kind.WAIT)].sum()
        how = "a blocking call" if 2 * waited_ns / 1e9 > seconds[frame] else "long work"
        title = reading.places.title(frame)
        if seconds[frame] > 0.95 * loop.blocked_seconds:
            cause = f", by {how} in {title}."
        else:
            cause = f". The largest part, {seconds[frame] / loop.loop_seconds:.0%}, is {how} in {title}."
        is_blocked = Coverage(spans.start_ns, spans.end_ns).within(charges.instant_ns, charges.instant_ns + 1) > 0
        yield Finding(
            loop.blocked_seconds / max(reading.profile.wall_seconds, 1e-9),
            f"The event loop was blocked for {loop.blocked_seconds / loop.loop_seconds:.0%} of its time{cause} "
            "No other task runs meanwhile: await it, or move it to a thread or a process.",
            is_blocked & (charges.owner == loop.thread),
        )
