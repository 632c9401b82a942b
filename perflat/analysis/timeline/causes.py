"""Names the causes that a stack does not show by itself: by a sample's flags, by fault counts, and by the time."""

import re

import numpy as np

from perflat.analysis.core.columns import Ints, Mask, lookup
from perflat.analysis.core.profile import Kind, Spans, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.causes import GC, PAGE_FAULTS, SHUTDOWN, START_UP
from perflat.analysis.ingest.frames import NATIVE_GAP
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.ingest.stacks import RUNNABLE, UNSAMPLED_KERNEL
from perflat.recording import tables
from perflat.recording.tables import Reason, SampleFlag, Source, TaskEvent

# A fault on a page of 4 KiB takes 0.3 to 3 µs, the more under a hypervisor. With fewer, the kernel did something else.
_MOST_NS_PER_FAULT = 6000
_PREPARES_INTERPRETER = re.compile(r"<frozen (?!runpy)|.*/python[\d.]+t?/(site|codecs|encodings/\w+)\.py$")
_LONGEST_SHUTDOWN_NS = 10_000_000_000
_LOADER = re.compile(r"ld-")


def name_causes(observed: Observed, spans: Spans) -> None:
    if observed.stacks.names_causes:
        _name_collections(observed, spans)
        _name_page_faults(observed, spans)
        if observed.stacks.has_python_program:
            _name_start_up_and_shutdown(observed, spans)


def _name_collections(observed: Observed, spans: Spans) -> None:
    """Where a sample has no native frames that could show the collector, its flag decides."""
    samples, stacks = observed.samples, observed.stacks
    is_flagged = lookup(samples.flags & SampleFlag.COLLECTING != 0, spans.sample, False)
    rows = np.flatnonzero(
        is_flagged & np.isin(spans.state, [State.RUNNING, State.RUNNABLE]) & (spans.owner == spans.thread)
    )
    if not len(rows):
        return
    stack, line = spans.stack[rows], stacks.python_part(spans.stack[rows])
    has_gap = stacks.tree.depth[stacks.tree.innermost(stacks.nodes_of(NATIVE_GAP))[stack]] > stacks.tree.depth[line]
    is_unseen = (samples.source[spans.sample[rows]] != Source.TIMER) | has_gap
    is_unseen &= (stacks.tree.innermost(stacks.nodes_of(GC))[stack] == ROOT) & (line != ROOT)
    spans.stack[rows[is_unseen]] = stacks.with_frame(line[is_unseen], GC)
    for leaf in (UNSAMPLED_KERNEL, RUNNABLE):
        had_leaf = rows[is_unseen & stacks.nodes_of(leaf)[stack]]
        spans.stack[had_leaf] = stacks.with_frame(spans.stack[had_leaf], leaf)


def _name_page_faults(observed: Observed, spans: Spans) -> None:
    """Without kernel frames, time in the kernel goes to faults where there were enough of them to fill it."""
    samples, stacks, faults = observed.samples, observed.stacks, observed.recording.table(tables.PAGE_FAULTS)
    faults = faults[faults["kernel_ns"] <= faults["count"].astype(np.uint64) * _MOST_NS_PER_FAULT]
    if not len(faults):
        return
    taken, time_ns = observed.rows_from(Source.TIMER, Source.MISSED), faults["time_ns"].astype(np.int64)
    thread = observed.thread_at(faults["tid"], time_ns)
    sample = lookup(taken, observed.window.latest(samples.thread[taken], samples.time_ns[taken], thread, time_ns), -1)
    is_found = (sample >= 0) & (samples.time_ns[sample] == time_ns)
    sample, kernel_ns = sample[is_found], faults["kernel_ns"][is_found].astype(np.int64)
    is_faulting = np.zeros(len(samples), bool)
    is_faulting[sample] = 2 * kernel_ns > observed.periods_ns(sample)
    rows = np.flatnonzero(lookup(is_faulting, spans.sample, False) & (spans.state == State.RUNNING))
    stack = spans.stack[rows]
    stack = np.where(stacks.nodes_of(UNSAMPLED_KERNEL)[stack], stacks.tree.parent[stack], stack)
    spans.stack[rows], spans.kind[rows] = stacks.with_frame(stack, PAGE_FAULTS), Kind.KERNEL


def _programs(observed: Observed, spans: Spans, rows: Ints) -> tuple[Ints, Mask]:
    """Numbers these spans by the program that their thread ran, and says which programs began with an exec."""
    window, threads, tasks = observed.window, observed.threads, observed.recording.table(tables.TASKS)
    execs = tasks[tasks["event"] == TaskEvent.EXEC]
    execs = execs[execs["time_ns"] <= window.end_ns]
    exec_ns = execs["time_ns"].astype(np.int64)
    births = window.key(np.arange(len(threads)), np.full(len(threads), window.start_ns))
    starts = np.concatenate([births, window.key(observed.thread_at(execs["tid"], exec_ns), exec_ns)])
    order = np.argsort(starts, kind="stable")
    is_new = np.concatenate([~threads.is_forked | (threads.creator < 0), np.ones(len(execs), bool)])
    is_new = (is_new & ~(observed.begins_midway & (np.append(threads.start_ns, exec_ns) < window.start_ns)))[order]
    middle = window.key(spans.thread[rows], (spans.start_ns[rows] + spans.end_ns[rows]) // 2)
    return np.searchsorted(starts[order], middle, "right") - 1, is_new


def _name_start_up_and_shutdown(observed: Observed, spans: Spans) -> None:
    """They are what a main thread does before its program's outermost function, and outside Python after it."""
    stacks, threads = observed.stacks, observed.threads
    tree, frames = stacks.tree, stacks.frames
    rows = np.flatnonzero((threads.pid == threads.tid)[spans.thread])
    rows = rows[np.lexsort((spans.start_ns[rows], spans.thread[rows]))]
    stack, (program, is_new) = spans.stack[rows], _programs(observed, spans, rows)
    root = tree.outermost(stacks.python_nodes())[stack]
    prepares = tree.per_node(np.array([bool(_PREPARES_INTERPRETER.match(frame.file)) for frame in frames], bool))
    functions: dict[tuple[str, str], int] = {}
    function = tree.per_node(np.array([functions.setdefault((f.file, f.symbol), len(functions)) for f in frames]), -1)

    first, last = np.full(len(is_new), len(rows)), np.full(len(is_new), len(rows))
    read_ns = lookup(observed.samples.time_ns, spans.sample[rows], -1)  # A wait that was not read borrows its stack.
    was_read = (spans.start_ns[rows] <= read_ns) & (read_ns <= spans.end_ns[rows])
    in_program = np.flatnonzero((root != ROOT) & ~prepares[root] & was_read)
    np.minimum.at(first, program[in_program], in_program)
    in_main = in_program[function[root[in_program]] == function[root[first[program[in_program]]]]]
    last[program[in_main]] = 0
    np.maximum.at(last, program[in_main], in_main)

    # A program that embeds Python has work of its own there.
    is_host = np.zeros(len(frames), bool)
    is_host[[frame for frame in stacks.library_frames.tolist() if not _LOADER.match(frames[frame].dso)]] = True
    fits = tree.innermost(tree.per_node(is_host) & (tree.parent == ROOT))[stack] == ROOT
    fits &= np.isin(program, program[root != ROOT])
    fits &= (spans.state[rows] != State.BLOCKED) | (spans.reason[rows] == Reason.FILE)
    position = np.arange(len(rows))
    goes_on = observed.ends_midway & (threads.end_ns > observed.window.end_ns + _LONGEST_SHUTDOWN_NS)
    for phase, is_within in (
        (START_UP, (position < first[program]) & is_new[program] & ((root == ROOT) | prepares[root])),
        (SHUTDOWN, (position > last[program]) & (root == ROOT) & ~goes_on[spans.thread[rows]]),
    ):
        within = rows[fits & is_within]
        if len(within):
            spans.stack[within] = stacks.beneath(stacks.with_frame(within * 0, phase), spans.stack[within])
