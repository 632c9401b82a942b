"""Puts awaited work beneath the line that waits for it."""

import numpy as np

from perflat.analysis.core.columns import Ints, Mask
from perflat.analysis.core.cutting import pieces_of
from perflat.analysis.core.profile import Charges, Kind, Threads
from perflat.analysis.core.waits import Dependencies
from perflat.analysis.dependencies.awaited import LONGEST_CHAIN, Awaitable, Awaited
from perflat.analysis.dependencies.choice import POOL_THREAD
from perflat.analysis.ingest.editing import StackEditor
from perflat.analysis.ingest.frames import marker

DISPATCHED_EARLIER = marker("[dispatched earlier]", "[pool]")


def put_beneath_waiters(stacks: StackEditor, dependencies: Dependencies, threads: Threads, charges: Charges) -> None:
    """Work goes by the moment of its sample. A wait has none, so it is cut wherever its waiter changes."""
    awaited, window, waits = Awaited(dependencies, threads), dependencies.window, dependencies.waits
    is_idle_spin = (charges.kind == Kind.SPIN) & dependencies.is_pool_thread[charges.owner]
    rows: Ints = np.flatnonzero(awaited.can_be_awaited()[charges.owner] & ~is_idle_spin)
    if not len(rows):
        return
    is_wait = (charges.cpu_seconds == 0) & (charges.parallelism == 0) & (charges.end_ns > charges.start_ns)
    is_wait &= charges.kind != Kind.GPU
    instant_ns = np.clip(charges.instant_ns[rows], window.start_ns, window.end_ns - 1)
    start_ns = np.where(is_wait[rows], charges.start_ns[rows], instant_ns)
    end_ns = np.where(is_wait[rows], charges.end_ns[rows], instant_ns + 1)
    level = Awaitable(np.arange(len(rows)), charges.owner[rows], start_ns, end_ns, np.full(len(rows), -1))
    stack, reason = charges.stack[rows], charges.reason[rows]
    is_tool_wait = (charges.kind[rows] == Kind.WAIT) & ~dependencies.runs_python[level.thread]
    settled: list[tuple[Ints, ...]] = []
    for depth in range(LONGEST_CHAIN + 1):
        level = awaited.by_whom(level)
        stays = (level.wait < 0) | (depth == LONGEST_CHAIN)
        here = level.row[stays]
        settled.append((rows[here], level.start_ns[stays], level.end_ns[stays], stack[here], reason[here]))
        level = level.take(~stays)
        if not len(level):
            break
        rows, stack, reason, is_tool_wait = (column[level.row] for column in (rows, stack, reason, is_tool_wait))
        waiter = waits.thread[level.wait]
        # A row names why its Python line waited, and not what the tool that it started was doing.
        renamed = is_tool_wait & dependencies.runs_python[waiter]
        reason[renamed], is_tool_wait[renamed] = waits.reason[level.wait[renamed]], False
        stack[renamed] = stacks.with_wait(stacks.tree.parent[stack[renamed]], reason[renamed])
        stack = stacks.beneath(_waiting_stacks(stacks, dependencies, threads, level), stack)
        level.row, level.thread = np.arange(len(level)), waiter
    _apply(charges, is_wait, *map(np.concatenate, zip(*settled, strict=True)))


def _waiting_stacks(stacks: StackEditor, dependencies: Dependencies, threads: Threads, found: Awaitable) -> Ints:
    waits = dependencies.waits
    outer = waits.stack[found.wait]
    in_pool = dependencies.is_pool_thread[found.thread]
    in_pool &= threads.process[found.thread] == threads.process[waits.thread[found.wait]]
    is_early = found.end_ns <= waits.start_ns[found.wait]
    outer[in_pool | is_early] = stacks.python_part(outer[in_pool | is_early])
    outer[is_early] = stacks.with_frame(outer[is_early], DISPATCHED_EARLIER)
    outer[in_pool] = stacks.with_frame(outer[in_pool], POOL_THREAD)
    return outer


def _apply(charges: Charges, is_wait: Mask, *settled: Ints) -> None:
    row, start_ns, end_ns, stack, reason = settled
    is_cut = is_wait[row] & (end_ns - start_ns < charges.end_ns[row] - charges.start_ns[row])
    pieces = pieces_of(charges, row[is_cut], start_ns[is_cut], end_ns[is_cut])
    pieces.stack, pieces.reason = stack[is_cut], reason[is_cut]
    pieces.instant_ns = (pieces.start_ns + pieces.end_ns) // 2
    charges.stack[row], charges.reason[row] = stack, reason
    if len(pieces):
        charges.reorder(np.delete(np.arange(len(charges)), row[is_cut]))
        charges.extend([pieces])
