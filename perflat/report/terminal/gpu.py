"""`perflat gpu`, as text, JSON or CSV."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from rich.console import Console

from perflat.analysis.advice.gpu import totals_of, verdict_text
from perflat.analysis.build import Analysis
from perflat.analysis.core.gpu import short_kernel_name
from perflat.analysis.core.profile import FrameType
from perflat.analysis.query.gpu import HOW_TO_COLLECT, VIEWS, GpuTables, merged
from perflat.progress import StepDone
from perflat.recording.capabilities import Capability
from perflat.recording.gpu_events import GPU_WORK
from perflat.report.writing import output, wide_table
from perflat.report.writing.output import format_duration
from perflat.report.writing.wide_table import Column, format_count, format_share

_DEFAULT_LIMIT = 10
_JSON_KEYS = {"layer": "layers", "kernel": "kernels", "idle": "idle", "sync": "syncs"}
_SHARE = Column("%", "share", format_share)
_GPU_TIMES = [_SHARE, Column("GPU time", "gpu_seconds", format_duration)]
_KERNELS = Column("Kernels", "kernels", format_count)
_CALLS = Column("Calls", "calls", format_count)
_OP = Column("Operator", "op", is_name=True, is_optional=True)
_PLACE = [_OP, Column("Function", "function", is_name=True), Column("Line", "line", is_name=True, is_optional=True)]
_LAYOUTS = {
    "idle": (
        "What the host did while the GPU waited for it",
        _PLACE,
        [_SHARE, Column("Idle", "idle_seconds", format_duration)],
    ),
    "sync": (
        "Synchronisations: how long the host was blocked, and the GPU then starved",
        _PLACE,
        [
            Column("Blocked", "blocked_seconds", format_duration),
            Column("Starved", "starved_seconds", format_duration),
            _CALLS,
        ],
    ),
    "op": ("GPU time by operator", [_OP], [*_GPU_TIMES, _CALLS, _KERNELS]),
    "layer": ("GPU time by layer", [Column("Layer", "layer", is_name=True)], [*_GPU_TIMES, _KERNELS]),
    "kernel": (
        "GPU time by kernel",
        [Column("Kernel", "kernel", short_kernel_name, is_name=True)],
        [*_GPU_TIMES, _KERNELS],
    ),
}
_PARTS = {
    "busy_seconds": "Busy",
    "communication_seconds": "  only communicating",
    "copy_seconds": "  only copying",
    "idle_seconds": "Idle",
    "host_idle_seconds": "  until the host launched more",
    "launch_latency_seconds": "  launch latency",
    "queued_seconds": "  between queued kernels",
    "unexplained_seconds": "  with work queued, for an unseen cause",
    "span_seconds": "First to last GPU event",
}


class GpuDigest:
    """All that is shown of one recording."""

    def __init__(self, analysis: Analysis, step_done: StepDone) -> None:
        has_work = analysis.recording.row_count(GPU_WORK) > 0
        # Without any work the tables are empty, and one window of a long recording gives those as well as all.
        (profile,) = analysis.profiles([analysis.whole] if has_work else analysis.plan()[-1:], step_done)
        tables = GpuTables(profile)
        self.recording = analysis.recording.without_tables()
        self.devices, self.views = tables.devices, {name: tables.view(name) for name in VIEWS}
        self.wall_seconds = (analysis.whole.end_ns - analysis.whole.start_ns) / 1e9
        self.warnings = profile.warnings if has_work else analysis.recording.warnings
        self.is_traced = Capability.EXACT_STACKS in profile.capabilities
        self.has_python = any(frame.type == FrameType.PYTHON for frame in profile.frames)


def write_gpu(digests: Sequence[GpuDigest], view: str | None, limit: int | None, output_format: str) -> None:
    devices = pd.concat(
        [each.devices.assign(rank=each.recording.meta.get("rank", 0)) for each in digests], ignore_index=True
    )
    views = {name: merged(name, [each.views[name] for each in digests]) for name in VIEWS}
    totals, is_traced = totals_of(devices), all(each.is_traced for each in digests)
    warnings = list(dict.fromkeys(warning for each in digests for warning in each.warnings))
    if not len(devices):
        warnings.append(f"The recording has no GPU work. {HOW_TO_COLLECT}")
    elif is_traced and not any(each.has_python for each in digests):
        warnings.append("The trace has no Python frames. For lines and layers, give torch.profiler `with_stack=True`.")
    if output_format != "text":
        others = {key: views[name].to_dict("records") for name, key in _JSON_KEYS.items()}
        wall_seconds = sum(each.wall_seconds for each in digests)
        header = {**totals, "wall_seconds": wall_seconds, "warnings": warnings, "devices": devices.to_dict("records")}
        wide_table.write_rows(views[view or "op"], output_format, {**header, **others})
        return
    console = output.make_console()
    if len(devices):
        output.print_text(console, verdict_text(totals, views["idle"], views["op"]), "bold")
        _print_totals(console, totals, devices)
        has_layers = views["layer"]["layer"].map(lambda layer: not layer.startswith("[")).any()
        for name in [view] if view else [name for name in _LAYOUTS if name != "layer" or has_layers]:
            _print_view(console, name, views[name], limit)
        console.line()
        output.print_text(console, _explanation(is_traced), "dim")
    output.print_warnings(console, warnings)


def _print_totals(console: Console, totals: dict[str, Any], devices: pd.DataFrame) -> None:
    console.line()
    rows = [
        [output.format_percent(totals[key], totals["span_seconds"]), format_duration(totals[key]), title]
        for key, title in _PARTS.items()
        if totals[key] or not title.startswith(" ")
    ]
    output.print_table(console, ["%", "Time", "The GPU" if len(devices) == 1 else "The GPUs, summed"], rows)
    if len(devices) > 1:
        times = {"Span": "span", "Busy": "busy", "Communicating": "communication", "Starved": "host_idle"}
        columns = [Column("Rank", "rank"), Column("Process", "pid"), Column("GPU", "device")]
        columns += [Column(header, f"{field}_seconds", format_duration) for header, field in times.items()]
        wide_table.print_columns(console, devices, [Column("Verdict", "verdict", is_name=True)], columns)


def _print_view(console: Console, view: str, rows: pd.DataFrame, limit: int | None) -> None:
    if not len(rows):
        return
    title, names, figures = _LAYOUTS[view]
    shown = rows.head(_DEFAULT_LIMIT if limit is None else limit or len(rows))
    output.print_heading(console, title)
    wide_table.print_columns(console, shown, names, figures)
    wide_table.print_left_out(console, len(shown), len(rows))


def _explanation(is_traced: bool) -> str:
    lines = (
        "A trace gives each function's first line. Tracing slows the host, above all with Python frames."
        if is_traced
        else "The GPU's times are exact. Lines and layers are estimates from the samples."
    )
    return f"{lines} `perflat report --critical-path` shows what holds the run up."
