"""Operators and regions under torch.profiler's names: times in microseconds, memory in bytes."""

import ast
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from perflat.analysis.core.columns import sum_by
from perflat.analysis.core.intervals import overlaps
from perflat.analysis.core.profile import Profile
from perflat.analysis.marks.nesting import per_call
from perflat.analysis.marks.region_calls import read_regions
from perflat.analysis.query.operators import OUTSIDE, OperatorTables
from perflat.analysis.query.regions import region_flops, self_seconds
from perflat.errors import PerflatError
from perflat.report.writing import output
from perflat.report.writing.wide_table import format_bytes, format_count

_SORT_KEYS = (
    "cpu_time_total", "self_cpu_time_total", "cpu_time", "cpu_memory_usage", "self_cpu_memory_usage", "count", "flops",
)  # fmt: skip
_UNLIMITED_COLUMNS = 10_000


@dataclass(frozen=True)
class Average:
    """As in torch, "cpu time" is the wall time on the calling thread."""

    key: str
    count: int
    cpu_time_total: float
    self_cpu_time_total: float
    cpu_memory_usage: int
    self_cpu_memory_usage: int
    flops: int
    input_shapes: Any = ""

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count if self.count else 0.0


class Averages(list[Average]):
    @property
    def self_cpu_time_total(self) -> float:
        return sum(row.self_cpu_time_total for row in self)

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
    ) -> str:
        """The largest first. A negative `row_limit` shows every row."""
        if sort_by is not None and sort_by not in _SORT_KEYS:
            raise PerflatError(f"There is no sort_by={sort_by!r}. Choose from: {', '.join(_SORT_KEYS)}.")
        rows = sorted(self, key=lambda row: -getattr(row, sort_by)) if sort_by else list(self)
        rows, whole = rows[:row_limit] if row_limit >= 0 else rows, self.self_cpu_time_total
        columns = {
            "Name": [_shortened(row.key, max_name_column_width) for row in rows],
            "Self CPU %": [output.format_percent(row.self_cpu_time_total, whole) for row in rows],
            "Self CPU": [_format_micros(row.self_cpu_time_total) for row in rows],
            "CPU total %": [output.format_percent(row.cpu_time_total, whole) for row in rows],
            "CPU total": [_format_micros(row.cpu_time_total) for row in rows],
            "CPU time avg": [_format_micros(row.cpu_time) if row.count else "-" for row in rows],
        }
        if any(row.self_cpu_memory_usage for row in self):
            columns["CPU Mem"] = [format_bytes(row.cpu_memory_usage) for row in rows]
            columns["Self CPU Mem"] = [format_bytes(row.self_cpu_memory_usage) for row in rows]
        columns["# of Calls"] = [format_count(row.count) for row in rows]
        if any(row.input_shapes for row in self):
            columns["Input Shapes"] = [_shortened(str(row.input_shapes), max_shapes_column_width) for row in rows]
        text = io.StringIO()
        console = output.make_console(text)
        console.width = _UNLIMITED_COLUMNS
        names = [index for index, header in enumerate(columns) if header in ("Name", "Input Shapes")]
        output.print_table(console, list(columns), list(zip(*columns.values(), strict=True)), names)
        return f"{text.getvalue()}Self CPU time total: {_format_micros(whole)}\n"

    def __str__(self) -> str:
        return self.table()


def _format_micros(microseconds: float) -> str:
    return output.format_duration(microseconds / 1e6)


def _shortened(text: str, columns: int | None) -> str:
    return text if columns is None or len(text) <= columns else text[: max(columns - 3, 1)] + "..."


def key_averages(profile: Profile, by_shape: bool) -> Averages:
    tables = OperatorTables(profile)
    regions, in_regions_micros, in_regions_bytes = _region_rows(profile, tables)
    averages = Averages(regions)
    for row in tables.view("shape" if by_shape else "name").to_dict("records"):
        total_micros, self_micros = row["total_seconds"] * 1e6, row["self_seconds"] * 1e6
        total_bytes, self_bytes = row["total_bytes"], row["self_bytes"]
        if row["op"] == OUTSIDE:  # Here, the regions have their own share of it.
            total_micros = self_micros = max(self_micros - in_regions_micros, 0)
            total_bytes = self_bytes = int(tables.calls.loose_bytes.sum()) - in_regions_bytes
            if self_micros < 1 and not self_bytes:
                continue
        flops = round(np.nan_to_num(row["flops_per_second"]) * row["total_seconds"])
        shapes = _parsed_shapes(row.get("shapes", ""))
        averages.append(
            Average(row["op"], row["calls"], total_micros, self_micros, total_bytes, self_bytes, flops, shapes)
        )
    return averages


def _parsed_shapes(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, MemoryError, RecursionError):  # None were recorded, or too many to keep.
        return text


def _region_rows(profile: Profile, tables: OperatorTables) -> tuple[list[Average], float, int]:
    """A region's self figures leave out its operators. Also returns its share of the outside row's two."""
    regions, operators = read_regions(profile), tables.calls
    nest, stretches, (codes, names) = regions.nest, regions.stretches, regions.name
    pieces = overlaps(stretches.start, stretches.end, tables.stretches.start, tables.stretches.end)
    is_outside = tables.stretches.call[pieces.target] == tables.outside_call
    seconds = (pieces.end - pieces.start) / 1e9
    own_seconds = self_seconds(nest) - per_call(stretches.call[pieces.query], seconds * ~is_outside, len(nest))
    own_bytes = per_call(stretches.at(operators.loose_position), operators.loose_bytes, len(nest))
    operator_bytes = per_call(stretches.at(operators.nest.start), operators.self_bytes, len(nest))
    per_name = [
        sum_by(codes, values, len(names)).tolist()
        for values in (
            np.ones(len(nest)), nest.seconds * 1e6, np.maximum(own_seconds, 0) * 1e6,
            nest.totals(own_bytes + operator_bytes), own_bytes, region_flops(profile, regions),
        )
    ]  # fmt: skip
    rows = [
        Average(str(name), int(count), total, own, int(total_bytes), int(self_bytes), int(flops))
        for name, count, total, own, total_bytes, self_bytes, flops in zip(names, *per_name, strict=True)
    ]
    return rows, float(seconds[is_outside].sum() * 1e6), int(own_bytes.sum())
