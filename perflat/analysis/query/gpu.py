"""Whether the host or the device is the bottleneck, and what each did meanwhile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Columns, Ints, Mask, group_rows, lookup, ratio, sum_by
from perflat.analysis.core.gpu import GpuWork
from perflat.analysis.core.intervals import Coverage, differs_from_previous, overlaps
from perflat.analysis.core.profile import Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.dependencies.awaited import Awaitable, Awaited
from perflat.analysis.dependencies.walk import walk
from perflat.analysis.gpu.awaiting import CLOCK_SLACK_NS, HANDOVER_NS
from perflat.analysis.gpu.streams import LONGEST_LATENCY_NS, NO_LAUNCH
from perflat.analysis.gpu.traced_stacks import OPERATOR_DSO, RANGE_DSO
from perflat.analysis.marks.call_samples import enclosing_calls
from perflat.analysis.marks.operator_calls import read_operators
from perflat.analysis.query.operators import OUTSIDE
from perflat.analysis.query.stack_keys import (
    NO_PYTHON,
    frame_lines,
    marked_nodes,
    own_nodes,
    python_nodes,
    stack_labels,
)
from perflat.recording.capabilities import Capability
from perflat.recording.gpu_events import WorkKind

VIEWS = ("op", "layer", "kernel", "idle", "sync")
HOST_BOUND, DEVICE_BOUND, COMMUNICATION_BOUND = "host-bound", "device-bound", "communication-bound"
HOW_TO_COLLECT = (
    "Record with `perflat record --gpu -- python SCRIPT`, or give a trace that torch.profiler wrote with "
    "ProfilerActivity.CUDA."
)


@dataclass
class _Gaps(Columns):
    """When a device ran nothing, between its first work and its last. Sorted by device and then time."""

    device: Ints
    start_ns: Ints
    launched_ns: Ints  # Up to here, the host had not launched what ran next.
    end_ns: Ints
    launcher: Ints


def verdicts(devices: pd.DataFrame) -> pd.Series:
    """The largest of three parts of the span. The brief gaps between queued kernels are the device's."""
    host = devices["host_idle_seconds"] + devices["launch_latency_seconds"]
    communication = devices["communication_seconds"]
    device = devices["busy_seconds"] - communication + devices["queued_seconds"]
    largest = np.argmax([device, host, communication], axis=0)
    return pd.Series(np.array([DEVICE_BOUND, HOST_BOUND, COMMUNICATION_BOUND], object)[largest], devices.index)


class GpuTables:
    def __init__(self, profile: Profile) -> None:
        self.profile, self._gpu, self._window = profile, profile.gpu, profile.dependencies.window
        self._work: GpuWork = profile.gpu.work
        self._device = profile.gpu.streams.device[self._work.stream]
        self._device_count = int(self._device.max(initial=-1)) + 1

    def view(self, view: str) -> pd.DataFrame:
        """One of VIEWS, largest first."""
        if view == "idle":
            return self._idle()
        return self._syncs() if view == "sync" else self._work_by(view)

    @cached_property
    def devices(self) -> pd.DataFrame:
        """Busy time and the four sorts of idle time add up to the span."""
        work, gaps, count, streams = self._work, self._gaps, self._device_count, self._gpu.streams
        first_ns, last_ns = np.full(count, self._window.end_ns), np.full(count, self._window.start_ns)
        np.minimum.at(first_ns, self._device, work.start_ns)
        np.maximum.at(last_ns, self._device, work.end_ns)
        busy_ns = self._busy_ns(np.ones(len(work), bool))
        delay_ns = gaps.end_ns - gaps.launched_ns
        is_latency = (gaps.launched_ns > gaps.start_ns) & (delay_ns <= LONGEST_LATENCY_NS)
        is_unknown = ~is_latency & (delay_ns > HANDOVER_NS)
        stream = np.unique(streams.device, return_index=True)[1]
        rows = pd.DataFrame(
            {
                "pid": self.profile.threads.pid[streams.thread[stream]],
                "device": streams.device_id[stream],
                "streams": np.bincount(streams.device, minlength=count),
                "span_seconds": (last_ns - first_ns) / 1e9,
                "busy_seconds": busy_ns / 1e9,
                "communication_seconds": (busy_ns - self._busy_ns(~work.is_communication)) / 1e9,
                "copy_seconds": (busy_ns - self._busy_ns(work.kind == WorkKind.KERNEL)) / 1e9,
                "idle_seconds": (last_ns - first_ns - busy_ns) / 1e9,
                "host_idle_seconds": sum_by(gaps.device, gaps.launched_ns - gaps.start_ns, count) / 1e9,
                "launch_latency_seconds": sum_by(gaps.device, delay_ns * is_latency, count) / 1e9,
                "queued_seconds": sum_by(gaps.device, delay_ns * (~is_latency & ~is_unknown), count) / 1e9,
                "unexplained_seconds": sum_by(gaps.device, delay_ns * is_unknown, count) / 1e9,
            }
        )
        rows.insert(2, "verdict", verdicts(rows))
        return rows

    def _busy_ns(self, rows: Mask) -> Ints:
        work, window, device = self._work, self._window, self._device[rows]
        busy = Coverage(window.key(device, work.start_ns[rows]), window.key(device, work.end_ns[rows]))
        first = np.arange(self._device_count) * window.stride
        return busy.within(first, first + window.stride)

    @cached_property
    def _gaps(self) -> _Gaps:
        work, window = self._work, self._window
        order = np.lexsort((work.launched_ns, work.start_ns, self._device))
        work, device = work.take(order), self._device[order]
        free_ns = np.roll(np.maximum.accumulate(window.key(device, work.end_ns)) % window.stride + window.start_ns, 1)
        launched_ns = np.minimum(np.maximum(work.launched_ns, free_ns), work.start_ns)
        gaps = _Gaps(device, free_ns, launched_ns, work.start_ns, work.launcher)
        return gaps.take(~differs_from_previous(device) & (work.start_ns > free_ns))

    def _work_by(self, view: str) -> pd.DataFrame:
        work, names = self._work, self._gpu.names
        if view == "layer":
            codes, values = stack_labels(self.profile, "layer")
            code, texts = codes[work.stack], [*values, NO_LAUNCH.symbol]
        else:
            code, texts = (work.name if view == "kernel" else work.op), [*names, OUTSIDE, NO_LAUNCH.symbol]
            code = np.where(code < 0, len(names), code)
        if view != "kernel":
            code = np.where(work.launcher < 0, len(texts) - 1, code)
        group, example = group_rows(code)
        # An operator's call counts once, however many kernels it launched.
        call = np.where((work.op_call >= 0) & (view == "op"), work.op_call, -1 - np.arange(len(work)))
        seconds = sum_by(group, work.end_ns - work.start_ns, len(example)) / 1e9
        rows = pd.DataFrame(
            {
                view: _texts(texts, code[example]),
                "calls": np.bincount(group[group_rows(group, call)[1]], minlength=len(example)),
                "gpu_seconds": seconds,
                "kernels": np.bincount(group, minlength=len(example)),
            }
        )
        return _largest_first(rows if view == "op" else rows.drop(columns="calls"), "gpu_seconds")

    def _idle(self) -> pd.DataFrame:
        """Each gap goes to what the next launch waited for: the path that ends in it."""
        profile, window, timeline = self.profile, self._window, self.profile.timeline
        gaps = self._gaps.take(self._gaps.launched_ns > self._gaps.start_ns)
        # A launch by a thread that is not known is most likely for the main one.
        launcher = np.where(gaps.launcher >= 0, gaps.launcher, profile.dependencies.main_thread)
        legs = walk(profile.dependencies.waits, launcher, gaps.start_ns, gaps.launched_ns)
        found = overlaps(
            *(window.key(table.thread, edge) for table in (legs, timeline) for edge in (table.start_ns, table.end_ns))
        )
        spans = timeline.take(found.target)
        if Capability.EXACT_STACKS in profile.capabilities:
            tree = profile.tree
            node = tree.innermost(marked_nodes(profile, lambda frame: frame.dso == OPERATOR_DSO))[spans.stack]
            op = _texts([*(frame.symbol for frame in profile.frames), ""], tree.frame[node])
        else:
            operators = read_operators(profile)
            call = next(enclosing_calls(profile, operators.nest.stretches(), spans))[1]
            op = _texts([*operators.name.values, ""], lookup(operators.name.codes, call, -1))
        rows = self._places(spans.thread, found.start % window.stride + window.start_ns, spans.stack)
        rows["op"], rows["idle_seconds"] = op, (found.end - found.start) / 1e9
        return _largest_first(_summed(rows), "idle_seconds")

    def _syncs(self) -> pd.DataFrame:
        syncs = self._gpu.syncs
        is_next = ~differs_from_previous(syncs.thread)
        is_inner = is_next & (syncs.start_ns < np.roll(syncs.end_ns, 1))
        rows = self._places(syncs.thread, syncs.start_ns, syncs.stack)
        # `.item()` makes a copy, and then waits for the stream.
        is_same = is_next & (syncs.op_call >= 0) & (syncs.op_call == np.roll(syncs.op_call, 1))
        rows["op"] = _texts(self._gpu.names, np.where(syncs.op >= 0, syncs.op, syncs.name))
        rows["calls"] = (~is_same & ~is_inner).astype(np.int64)
        rows["blocked_seconds"] = (syncs.end_ns - syncs.start_ns) * ~is_inner / 1e9
        rows["starved_seconds"] = self._starved_ns() / 1e9
        rows = _summed(rows)
        order = np.argsort(-(rows["blocked_seconds"] + rows["starved_seconds"]).to_numpy(), kind="stable")
        return rows.iloc[order].reset_index(drop=True)

    def _starved_ns(self) -> Ints:
        """From each call's return until the next launch, if the device had run dry. The next such call takes over."""
        syncs, gaps, window, streams = self._gpu.syncs, self._gaps, self._window, self._gpu.streams
        process = self.profile.threads.process
        usual_device = np.full(len(process), -1)
        usual_device[process[streams.thread[::-1]]] = streams.device[::-1]
        is_known = self._work.launcher >= 0
        usual_device = usual_device[process]
        usual_device[self._work.launcher[is_known]] = self._device[is_known]
        device = np.where(syncs.awaited >= 0, lookup(self._device, syncs.awaited, 0), usual_device[syncs.thread])
        slack_ns = CLOCK_SLACK_NS * (syncs.awaited >= 0)
        gap = window.latest(gaps.device, gaps.start_ns, device, syncs.end_ns + slack_ns)
        order = np.lexsort((syncs.end_ns, gap))
        gap, end_ns = gap[order], syncs.end_ns[order]
        until_ns = lookup(gaps.launched_ns, gap, 0)
        is_followed = np.append(gap[1:] == gap[:-1], False)[: len(gap)]
        until_ns = np.where(is_followed, np.minimum(until_ns, np.roll(end_ns, -1)), until_ns)
        starved_ns = np.zeros(len(syncs), np.int64)
        starved_ns[order] = np.maximum(until_ns - np.maximum(end_ns, lookup(gaps.start_ns, gap, 0)), 0)
        return starved_ns

    def _places(self, thread: Ints, time_ns: Ints, stack: Ints) -> pd.DataFrame:
        """The innermost line of the user's code, or else of Python, or else the innermost range.

        A thread without any, as in the backward pass, has that of the thread that waits for it.
        """
        profile, tree = self.profile, self.profile.tree
        node = tree.innermost(marked_nodes(profile, lambda frame: frame.dso == RANGE_DSO))
        for better in (python_nodes(profile), own_nodes(profile)):
            node = np.where(better != ROOT, better, node)
        place = node[stack]
        bare = np.flatnonzero(place == ROOT)
        moments = Awaitable(bare, thread[bare], time_ns[bare], time_ns[bare] + 1, bare)
        moments = Awaited(profile.dependencies, profile.threads).by_whom(moments)
        place[moments.row] = node[lookup(profile.dependencies.waits.stack, moments.wait, ROOT)]
        frame = tree.frame[place]
        lines = [
            "" if each.dso == RANGE_DSO else line
            for each, line in zip(profile.frames, frame_lines(profile), strict=True)
        ]
        symbols = [each.symbol for each in profile.frames]
        return pd.DataFrame({"function": _texts([*symbols, NO_PYTHON], frame), "line": _texts([*lines, ""], frame)})


def merged(view: str, tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The sums of several ranks' rows."""
    if len(tables) == 1:
        return tables[0]
    rows = _summed(pd.concat(tables, ignore_index=True))
    if view == "sync":
        return rows.sort_values("blocked_seconds", ascending=False, kind="stable", ignore_index=True)
    return _largest_first(rows, "idle_seconds" if view == "idle" else "gpu_seconds")


def _texts(values: Sequence[str | int], codes: Ints) -> pd.Series:
    return pd.Series(np.array(values, object)[codes], dtype=object)


def _summed(rows: pd.DataFrame) -> pd.DataFrame:
    keys = [name for name in rows.columns if not pd.api.types.is_numeric_dtype(rows[name])]
    return rows.groupby(keys, sort=False, as_index=False).sum()


def _largest_first(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    rows["share"] = ratio(rows[column].to_numpy(), np.full(len(rows), rows[column].sum()))
    return rows.sort_values(column, ascending=False, kind="stable", ignore_index=True)
