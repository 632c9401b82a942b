"""Verdicts on work that runs beside other work: what a loop waits for, and what delays nothing."""

import re
from collections.abc import Iterator

import numpy as np

from perflat.analysis.advice.places import Places
from perflat.analysis.advice.reading import WORTH_SAYING, Finding, Reading
from perflat.analysis.core.columns import Mask, lookup, sum_by
from perflat.analysis.core.intervals import Coverage, differs_from_previous
from perflat.analysis.core.profile import Frame, Kind, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.core.waits import SLIGHT_SHARE, Link
from perflat.analysis.dependencies.beneath import DISPATCHED_EARLIER
from perflat.recording.tables import Reason

_FEWEST_TURNS = 3
_LINES_LOOKED_AT = 3
_QUEUE_FILE = re.compile(r"/(queues?|connection)\.py$")


def _takes_input(frame: Frame) -> bool:
    name = frame.symbol.rpartition(".")[2]
    return name in ("__next__", "__anext__") or (name in ("get", "recv") and bool(_QUEUE_FILE.search(frame.file)))


def _gives_output(frame: Frame) -> bool:
    return frame.symbol.rpartition(".")[2] in ("put", "send") and bool(_QUEUE_FILE.search(frame.file))


def waiting_loops(reading: Reading) -> Iterator[Finding]:
    """Lines that wait again and again for another thread, whose work then stands beneath them on the path."""
    profile, charges, places = reading.profile, reading.charges, reading.places
    waits, tree = profile.dependencies.waits, profile.tree
    is_turn = (waits.link == Link.HANDED_OVER) & waits.is_own & (waits.site >= 0)
    is_turn &= ~lookup(profile.dependencies.is_pool_thread, waits.awaited, True)
    if not reading.follows_path or is_turn.sum() < _FEWEST_TURNS:
        return
    timeline = profile.timeline  # Unlike the waits, it is narrowed with the profile.
    blocked = timeline.take(timeline.state == State.BLOCKED)
    wait = profile.dependencies.window.latest(waits.thread, waits.start_ns, blocked.thread, blocked.start_ns)
    turns, turn = blocked.take(lookup(is_turn, wait, False)), wait[lookup(is_turn, wait, False)]
    own = tree.innermost(places.is_own)
    line = np.where(own != ROOT, own, places.blamed)[turns.stack]
    turn_seconds = (turns.end_ns - turns.start_ns) / 1e9
    on_path = places.by_frame(np.arange(len(tree)), reading.inclusive(reading.seconds))
    promise = np.minimum(places.by_frame(line, turn_seconds), on_path)
    promise *= places.by_frame(line, differs_from_previous(turn).astype(float)) >= _FEWEST_TURNS

    for frame in np.argsort(-promise, kind="stable")[:_LINES_LOOKED_AT].tolist():
        if promise[frame] < WORTH_SAYING * reading.total_seconds:
            return
        here = tree.frame[line] == frame
        waiter = int(sum_by(turns.thread[here], turn_seconds[here], 0).argmax())
        loop = turns.take(here & (turns.thread == waiter))
        at_line = tree.innermost(tree.frame == frame)
        rows = (at_line != ROOT)[charges.stack] & (charges.owner != waiter) & (reading.seconds > 0)
        rows &= ~np.isin(charges.owner, turns.thread[here])
        if len(np.unique(turn[here & (turns.thread == waiter)])) < _FEWEST_TURNS or reading.share(rows) < WORTH_SAYING:
            continue
        alive = timeline.take(timeline.thread == waiter)
        loop_ns = Coverage(alive.start_ns, alive.end_ns).within(loop.start_ns[:1], loop.end_ns[-1:])[0]
        waited_seconds = float((loop.end_ns - loop.start_ns).sum() / 1e9)
        label = "The loop"
        for name, is_such in (("Output", _gives_output), ("Input", _takes_input)):
            if 2 * places.beneath(is_such)[loop.stack].sum() > len(loop):
                label = f"{name}-bound: the loop"
        # Another program is better known by its name than by a function.
        in_python = (places.blamed > at_line)[charges.stack] & profile.dependencies.runs_python[charges.owner]
        worker = _busiest(reading, rows)
        name = places.name(rows & in_python, reading.seconds) or profile.thread_titles[worker]
        yield Finding(
            waited_seconds / reading.total_seconds,
            f"{label} in {places.title(frame)} waits for {name}, in {_whereabouts(reading, worker, waiter)}, for "
            f"{waited_seconds * 1e9 / loop_ns:.0%} of its time. Speeding that up saves at most "
            f"{min(waited_seconds / reading.total_seconds, 1):.0%} of the wall clock.",
            rows | np.isin(charges.owner, worker) & (reading.seconds > 0),
        )


def _busiest(reading: Reading, rows: Mask) -> int:
    charges = reading.charges
    return int(sum_by(charges.owner[rows], (reading.seconds + charges.latency_seconds)[rows], 0).argmax())


def _whereabouts(reading: Reading, worker: int, other: int) -> str:
    process = reading.profile.threads.process
    if worker == reading.profile.dependencies.main_thread:
        return "the main thread"
    if process[worker] == process[other]:
        return "another thread"
    is_child = lookup(process, reading.profile.threads.creator[process[[worker]]], -1)[0] == process[other]
    return "a worker process" if is_child else "another process"


def harmless_work(reading: Reading, gil_holders: Mask) -> list[Finding]:
    """The busiest function beside the path, if any. `gil_holders` are the threads that delay it from there."""
    return list(_bystander(reading, gil_holders)) or list(_loader_ahead(reading))


def _bystander(reading: Reading, gil_holders: Mask) -> Iterator[Finding]:
    profile, charges, places = reading.profile, reading.charges, reading.places
    rows = reading.is_bystander & (charges.kind != Kind.SPIN) & ~gil_holders[charges.owner]
    if reading.cpu_share(rows) < WORTH_SAYING:
        return
    function = places.function[places.blamed[charges.stack]]
    in_function = function == sum_by(function[rows] + 1, charges.cpu_seconds[rows], 0).argmax() - 1
    rows &= in_function
    if reading.seconds[in_function].sum() > SLIGHT_SHARE * charges.latency_seconds[rows].sum():
        return
    frame = places.top(rows, charges.cpu_seconds)
    if frame is None or reading.cpu_share(rows) < WORTH_SAYING or not reading.trust.shows_harmless(rows):
        return
    worker, on_path = _busiest(reading, rows), _busiest(reading, reading.seconds > 0)
    name = places.title(frame) if profile.dependencies.runs_python[worker] else profile.thread_titles[worker]
    where = f", in {_whereabouts(reading, worker, on_path)}," * (worker != on_path)
    text = f"{name}{where} uses {reading.cpu_share(rows):.0%} of the CPU and delays nothing"
    if reading.share(charges.kind == Kind.RUNNABLE) >= WORTH_SAYING:
        text += ", except by taking a CPU"
    if _feeds_a_loop(reading, worker) and 2 * reading.share(charges.kind == Kind.WAIT) < 1:
        text = f"Compute-bound: the loop's input is ready in time. {text}"
    yield Finding(reading.cpu_share(rows), f"{text}.")


def _feeds_a_loop(reading: Reading, worker: int) -> bool:
    """Whether a thread has waited for this one's work as for input, or this one for room in a queue."""
    charges, waits, places = reading.charges, reading.profile.dependencies.waits, reading.places
    threads = reading.profile.threads
    taken = places.beneath(_takes_input)[charges.stack] & (charges.owner == worker) & (charges.kind != Kind.WAIT)
    held_back = (waits.thread == worker) & (waits.reason != Reason.GIL) & places.beneath(_gives_output)[waits.stack]
    is_waiting = places.beneath(_takes_input)[waits.stack] & (waits.thread != worker)
    was_awaited = lookup(threads.process, waits.awaited[is_waiting], -1) == threads.process[worker]
    return bool(held_back.any() or (taken.any() and was_awaited.any()))


def _loader_ahead(reading: Reading) -> Iterator[Finding]:
    """A region holds only the work that it waits for, so a loader that keeps ahead of it is found in the whole run."""
    profile, whole, dependencies = reading.profile, reading.profile.whole, reading.profile.dependencies
    if not (profile.scope and profile.scope.region and reading.follows_path):
        return
    waits, timeline, process = dependencies.waits, profile.timeline, profile.threads.process
    blocked = timeline.take((timeline.kind == Kind.WAIT) & reading.places.beneath(_takes_input)[timeline.stack])
    wait = dependencies.window.latest(waits.thread, waits.start_ns, blocked.thread, blocked.start_ns)
    is_own = lookup(waits.is_own, wait, False)
    blocked, awaited = blocked.take(is_own), waits.awaited[wait[is_own]]
    awaited, waited_share = (
        awaited[awaited >= 0],
        (blocked.end_ns - blocked.start_ns).sum() / 1e9 / reading.total_seconds,
    )
    if not len(awaited) or waited_share >= WORTH_SAYING or 2 * reading.share(reading.charges.kind == Kind.WAIT) > 1:
        return
    waiter, charges = int(blocked.thread[0]), whole.charges
    is_loader = np.isin(dependencies.peer_group, dependencies.peer_group[awaited])
    is_loader |= np.isin(process, process[awaited]) & (process != process[waiter])
    own = timeline.take(timeline.thread == waiter)
    rows = is_loader[charges.owner] & (charges.kind != Kind.SPIN)
    rows &= Coverage(own.start_ns, own.end_ns).within(charges.instant_ns, charges.instant_ns + 1) > 0
    if (share := charges.cpu_seconds[rows].sum() / reading.total_seconds) >= WORTH_SAYING:
        worker = int(sum_by(charges.owner[rows], charges.cpu_seconds[rows], 0).argmax())
        name = Places(whole).name(rows, charges.cpu_seconds) or profile.thread_titles[worker]
        yield Finding(
            share,
            f"Compute-bound: the loop waits for its input for only {waited_share:.0%} of its time. {name}, in "
            f"{_whereabouts(reading, worker, waiter)}, keeps ahead of it, so speeding that up saves at most this wait.",
        )


def earlier_work(reading: Reading) -> Iterator[Finding]:
    """A line that waits for a pool's work which it did not start."""
    tree, charges, places = reading.profile.tree, reading.charges, reading.places
    if DISPATCHED_EARLIER not in reading.profile.frames:
        return
    marker = tree.innermost(tree.frame == reading.profile.frames.index(DISPATCHED_EARLIER))
    frame = places.top((marker != ROOT)[charges.stack], reading.seconds, places.blamed[marker])
    if frame is None:
        return
    rows = (tree.innermost(tree.frame == frame) != ROOT)[charges.stack]
    rows &= reading.profile.dependencies.is_pool_thread[charges.thread] | (marker != ROOT)[charges.stack]
    if reading.share(rows & (marker != ROOT)[charges.stack]) >= SLIGHT_SHARE * reading.share(rows):
        yield Finding(
            reading.share(rows),
            f"{places.title(frame)} only waits for work that was dispatched earlier, which is "
            f"{reading.share(rows):.0%} of the wall clock. Look at the calls before it, which return before their "
            "work is done.",
            rows,
        )
