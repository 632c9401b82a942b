"""Nests a trace's Python calls, operators and calls of the GPU into stacks."""

import re
import sys

import numpy as np

from perflat.analysis.core.columns import Ints, lookup
from perflat.analysis.core.profile import Frame, FrameType, Label
from perflat.analysis.core.tree import ROOT, StackTree
from perflat.analysis.gpu.events import GpuEvents, Operators
from perflat.analysis.ingest.frames import MAX_DEPTH, marker
from perflat.analysis.ingest.observed import Observed
from perflat.analysis.marks.nesting import Nest, signed
from perflat.recording.events import OPERATORS, OperatorKind
from perflat.recording.gpu_events import PYTHON_CALLS
from perflat.recording.tables import LabelKind

OPERATOR_DSO, BUILT_IN_DSO, RUNTIME_DSO, RANGE_DSO = "[operator]", "[built-in]", "[gpu runtime]", "[range]"
_MODULE_DSO, _MODULE_PREFIX = "[nn.Module]", "nn.Module: "
_FUNCTION = re.compile(r"(.*)\((\d{1,9})\): (.*)", re.DOTALL)
_INSTANCE = re.compile(r"_\d+(?=\.|$)")


def operator_frame(name: str) -> Frame:
    return Frame(FrameType.NATIVE, name, OPERATOR_DSO)


def _python_frame(name: str) -> Frame:
    if name.startswith(_MODULE_PREFIX):
        return marker(name, _MODULE_DSO)
    if not (match := _FUNCTION.fullmatch(name)):
        return Frame(FrameType.NATIVE, name, BUILT_IN_DSO)
    # torch takes the folders of sys.path off a path, so only its first part tells whose the file is.
    package = match[1].partition("/")[0].removesuffix(".py")
    is_library = package == "torch" or package in sys.stdlib_module_names
    return Frame(FrameType.PYTHON, match[3], "[python]", match[1], int(match[2]), int(match[2]), is_library=is_library)


# Of calls with equal times, one of an earlier sort is the outer.
_FRAME_MAKERS = (
    lambda name: marker(name, RANGE_DSO),
    _python_frame,
    operator_frame,
    lambda name: Frame(FrameType.NATIVE, name, RUNTIME_DSO),
)


class TracedCallers:
    def __init__(self, stack_of_call: Ints) -> None:
        self._stack_of_call = stack_of_call

    def stacks_of_calls(self, calls: Ints, operators: Operators) -> Ints:
        return self._stack_of_call[calls]


class TracedStacks:
    """`stack` is that of each call of `nest`, which lies on the axis that the window's keys make."""

    def __init__(self, observed: Observed, events: GpuEvents) -> None:
        start, end, code = _all_calls(observed, events)
        order = np.lexsort((-end, start))
        start, end, code = start[order], end[order], code[order]
        # The GPU's calls come last.
        first_gpu_call = len(order) - len(events.calls)
        place_of_gpu_call = np.empty(len(events.calls), np.int64)
        place_of_gpu_call[order[order >= first_gpu_call] - first_gpu_call] = np.flatnonzero(order >= first_gpu_call)
        del order
        self.nest = Nest.by_containment(start, end)
        texts, used = events.names.texts, np.unique(code)
        frames = [_FRAME_MAKERS[each // len(texts)](texts[each % len(texts)]) for each in used.tolist()]
        calls = StackTree(
            np.append(0, self.nest.parent + 1).astype(np.int32),
            np.append(-1, np.searchsorted(used, code)).astype(np.int32),
        )
        if calls.depth.max() > MAX_DEPTH:
            raise observed.recording.damaged(f"a stack is deeper than the limit of {MAX_DEPTH:,} frames")
        tree, stack = calls.rebuilt(np.ones(len(calls), bool))
        self.stack: Ints = observed.stacks.adopt(tree, _with_layers(tree, frames))[stack[1:]]
        self.gpu_callers = TracedCallers(observed.stacks.tree.parent[self.stack[place_of_gpu_call]])

    def at(self, position: Ints) -> Ints:
        call = self.nest.still_open(np.searchsorted(self.nest.start, position, "right") - 1, position)
        return lookup(self.stack, call, ROOT)


def _all_calls(observed: Observed, events: GpuEvents) -> tuple[Ints, Ints, Ints]:
    """Their places on the axis, and a code for the sort and the name of each."""
    recording, window, names = observed.recording, observed.window, events.names
    python, operators = recording.table(PYTHON_CALLS), recording.table(OPERATORS)
    # A range begins and ends within Python calls, so the two do not nest.
    is_range = (operators["kind"] == OperatorKind.RANGE) & ~np.isin(operators["tid"], np.unique(python["tid"]))
    parts = []
    chosen = ((operators, is_range), (python, slice(None)), (operators, operators["kind"] == OperatorKind.OPERATOR))
    for sort, (records, rows) in enumerate(chosen):
        start_ns, end_ns = signed(records["start_ns"][rows]), signed(records["end_ns"][rows])
        thread = observed.thread_at(records["tid"][rows], start_ns)
        code = sort * len(names.texts) + names.of(records["name"][rows])
        parts.append((window.key(thread, start_ns), window.key(thread, end_ns), code))
    calls = events.calls
    code = len(chosen) * len(names.texts) + calls.name
    parts.append((window.key(calls.thread, calls.start_ns), window.key(calls.thread, calls.end_ns), code))
    start, end, code = map(np.concatenate, zip(*parts, strict=True))
    return start, end, code


def _with_layers(tree: StackTree, frames: list[Frame]) -> list[Frame]:
    """A trace names a module by its class and a number. Its path is that of the modules that first called it."""
    is_module = tree.per_node(np.array([frame.dso == _MODULE_DSO for frame in frames], bool))
    caller = tree.frame[tree.innermost(is_module)[tree.parent]]
    labelled = list(frames)
    for node in np.flatnonzero(is_module).tolist():
        frame = labelled[tree.frame[node]]
        if frame.label is not None:
            continue
        name, outer = frame.symbol.removeprefix(_MODULE_PREFIX), labelled[caller[node]].label
        if caller[node] < 0 or outer is None:
            label = Label(LabelKind.MODEL, f"({name})", f"({_INSTANCE.sub('', name)})")
        else:
            path = f"{outer.text}.{name}" if outer.kind == LabelKind.LAYER else name
            label = Label(LabelKind.LAYER, path, _INSTANCE.sub("_*", path))
        labelled[tree.frame[node]] = frame._replace(label=label)
    return labelled
