"""`perflat ops`, as text, JSON or CSV."""

from collections.abc import Sequence

import pandas as pd
from rich.console import Console

from perflat.analysis.query.operators import HOW_TO_COLLECT, OUTSIDE, OperatorSums
from perflat.recording.capabilities import Capability
from perflat.report.call_sums import Backdrop
from perflat.report.terminal.calls import CRITICAL_NOTE, critical_columns
from perflat.report.writing import output, wide_table
from perflat.report.writing.output import format_duration
from perflat.report.writing.wide_table import Column, format_bytes, format_share

_OP = Column("Operator", "op", is_name=True)
_NODE = Column("Node", "node", is_name=True, is_optional=True)
_SHAPES = Column("Input shapes", "shapes", is_name=True, is_optional=True)
_CALLS = Column("Calls", "calls", wide_table.format_count)
_AVERAGE = Column("Avg", "avg_seconds", format_duration)
_SHARES = [Column("%", "share", format_share), Column("Cum.%", "cumulative_share", format_share)]
_TOTAL = Column("Total", "total_seconds", format_duration)
_NESTED_TIMES = [
    Column("Self%", "share", format_share),
    Column("Self", "self_seconds", format_duration),
    _TOTAL,
    _AVERAGE,
    _CALLS,
]
_NODE_TIMES = [
    Column("Start", "start_seconds", format_duration),
    Column("First", "first_seconds", format_duration),
    _AVERAGE,
    *_SHARES,
]
_TYPE_TIMES = [
    Column("Nodes", "nodes", wide_table.format_count),
    Column("Per run", "seconds_per_run", lambda seconds: format_duration(seconds) if seconds else "-"),
    _TOTAL,
    *_SHARES,
    _CALLS,
]
_GFLOPS = Column("GFLOP/s", "flops_per_second", wide_table.format_gflops, is_optional=True)
_MEMORY = Column("Memory", "total_bytes", format_bytes, is_optional=True)
_SELF_MEMORY = Column("Self mem", "self_bytes", format_bytes, is_optional=True)
_SAMPLED = [
    Column("Cores", "cores", wide_table.format_cores),
    Column("Spin", "spin_seconds", format_duration),
    Column("Top native kernel", "kernel", is_name=True, is_optional=True),
]
_NESTED_PARTS = (_NESTED_TIMES, [_SELF_MEMORY, _MEMORY, _GFLOPS], _SAMPLED)
_NODE_PARTS = (_NODE_TIMES, [_CALLS, _MEMORY, _GFLOPS, _SHAPES], _SAMPLED)
_LAYOUTS: dict[str, tuple[str, list[Column], Sequence[list[Column]]]] = {
    "name": ("Operators by name", [_OP], _NESTED_PARTS),
    "shape": ("Operators by input shape", [_OP, _SHAPES], _NESTED_PARTS),
    "order": ("Operators in run order", [_OP, _NODE], _NODE_PARTS),
    "top": ("Top operators by time", [_OP, _NODE], _NODE_PARTS),
    "type": ("Operators by type", [_OP], (_TYPE_TIMES, [_MEMORY, _GFLOPS], _SAMPLED)),
}
_DEFAULT_LIMITS = {"name": 15, "shape": 15, "order": 200, "top": 10, "type": 30}


def write_operators(sums: OperatorSums, run: Backdrop, limit: int | None, output_format: str) -> None:
    rows, view, warnings = sums.table(), sums.view, list(run.detail.warnings)
    if sums.is_empty:
        warnings.append(
            f"No operator ran within the region {sums.within}."
            if sums.has_operators
            else f"The recording has no operators. {HOW_TO_COLLECT}"
        )
    if output_format != "text":
        header = {"view": view, "wall_seconds": run.wall_seconds, "warnings": warnings}
        wide_table.write_rows(rows, output_format, header)
        return
    console = output.make_console()
    if not sums.is_empty:
        critical = critical_columns(run, rows)
        print_operators(
            console,
            rows,
            view,
            limit,
            critical=critical,
            is_sampled=Capability.EXACT_STACKS not in run.detail.capabilities,
        )
        console.line()
        output.print_text(console, _explanation(sums, run, rows) + CRITICAL_NOTE * len(critical), "dim")
    output.print_warnings(console, warnings)


def print_operators(
    console: Console,
    rows: pd.DataFrame,
    view: str,
    limit: int | None = None,
    times_only: bool = False,
    critical: Sequence[Column] = (),
    is_sampled: bool = True,
) -> None:
    """A view's title and tables. The row for the time outside operators is shown whatever the limit."""
    title, names, parts = _LAYOUTS[view]
    limit = _DEFAULT_LIMITS[view] if limit is None else limit or len(rows)
    is_outside = rows["op"] == OUTSIDE
    shown = rows[is_outside | ((~is_outside).cumsum() <= limit)]
    output.print_text(console, title, "bold")
    wide_table.print_columns(
        console, shown, names, [*parts[0], *critical], *([] if times_only else parts[1 : 2 + is_sampled])
    )
    wide_table.print_left_out(console, len(shown), len(rows))


def _explanation(sums: OperatorSums, run: Backdrop, rows: pd.DataFrame) -> str:
    text = (
        f"The rows add up to {format_duration(rows['self_seconds'].sum())}, in a recording of "
        f"{format_duration(run.wall_seconds)}: the operators, and the rest of the time "
        f"{sums.outside_words}."
    )
    if Capability.EXACT_STACKS not in run.detail.capabilities:
        text += " Cores, spin and kernels are estimates from the samples."
    if sums.is_placed:
        text += " A delegate reports durations only, so its operators' starts are inferred from their order."
    return text
