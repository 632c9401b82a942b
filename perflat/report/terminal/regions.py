"""`perflat regions`, as text, JSON or CSV."""

import math
from importlib.util import find_spec

import pandas as pd
from rich.console import Console

from perflat.analysis.advice.path_trust import all_warnings
from perflat.analysis.query.regions import ESTIMATED_COLUMNS, HOW_TO_MARK
from perflat.report.call_sums import Backdrop
from perflat.report.terminal.calls import CRITICAL_NOTE, critical_columns
from perflat.report.writing import output, wide_table
from perflat.report.writing.output import format_duration
from perflat.report.writing.wide_table import Column

_FEWEST_SAMPLES = 10
_NAME = [Column("Region", "region", is_name=True)]
_TIMES = [
    Column("Calls", "calls", wide_table.format_count),
    *(Column(title, f"{title.lower()}_seconds", format_duration) for title in ("Total", "Self", "Avg", "CPU")),
    Column("Cores", "cores", wide_table.format_cores),
]
_SPREAD = [Column(title, f"{title.lower()}_seconds", format_duration) for title in ("Min", "p50", "p99", "Max")]
_WORK = [
    Column("GFLOP/s", "flops_per_second", wide_table.format_gflops, is_optional=True),
    Column("~Vector", "vector_ratio", wide_table.format_share, is_optional=True),
    Column(
        "~Width",
        "vector_width_bits",
        lambda bits: f"{bits:.0f} bit" if math.isfinite(bits) else "-",
        is_optional=True,
    ),
]


def write_regions(rows: pd.DataFrame, run: Backdrop, skip_calls: int, limit: int, output_format: str) -> None:
    critical = critical_columns(run, rows)
    warnings = [
        *(all_warnings(run.detail) if critical or output_format != "text" else run.detail.warnings),
        *_caveats(rows, skip_calls),
    ]
    if output_format != "text":
        header = {"wall_seconds": run.wall_seconds, "estimated": ESTIMATED_COLUMNS, "warnings": warnings}
        wide_table.write_rows(rows, output_format, header)
        return
    console = output.make_console()
    if len(rows):
        output.print_text(console, f"Regions of a recording of {format_duration(run.wall_seconds)}", "bold")
        print_regions(console, rows, limit, critical)
        if warnings:
            console.line()
    output.print_warnings(console, warnings)


def print_regions(console: Console, rows: pd.DataFrame, limit: int, critical: list[Column]) -> None:
    shown = rows.iloc[: limit or None].copy()
    shown.loc[shown["samples"] < _FEWEST_SAMPLES, list(ESTIMATED_COLUMNS)] = math.nan
    wide_table.print_columns(console, shown, _NAME, [*_TIMES[:2], *critical, *_TIMES[2:]], _SPREAD, _WORK)
    wide_table.print_left_out(console, len(shown), len(rows))
    note = "Cores is useful CPU time, without spin, over total time." + CRITICAL_NOTE * len(critical)
    if shown["vector_ratio"].notna().any():
        note += (
            " ~Vector and ~Width are estimates from the sampled instructions: the share of the useful work"
            f" that is packed SIMD, and its average width. They need {_FEWEST_SAMPLES} samples."
        )
    console.line()
    output.print_text(console, note, "dim")


def _caveats(rows: pd.DataFrame, skip_calls: int) -> list[str]:
    if not len(rows):
        return [
            f"No region has more than {skip_calls:,} calls. Give a smaller --warmup."
            if skip_calls
            else f"The recording has no regions. {HOW_TO_MARK}"
        ]
    caveats = []
    if unfinished := int(rows["unfinished_calls"].sum()):
        caveats.append(
            f"{unfinished:,} of the calls never ended. Each counts until the end of its thread or of the recording."
        )
    if find_spec("capstone") is None:
        caveats.append("Vector ratios need capstone: pip install 'perflat[vector]'")
    return caveats
