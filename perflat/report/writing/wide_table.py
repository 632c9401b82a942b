"""Tables with more columns than a terminal has room for, and the formats that regions and operators share."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd
from rich.cells import cell_len
from rich.console import Console

from perflat.report.writing import output

_GAP_COLUMNS = 2
_LEAST_NAME_COLUMNS = 28


class Column(NamedTuple):
    header: str
    field: str
    format: Callable[[Any], str] = str
    is_name: bool = False
    is_optional: bool = False  # Left out where no row has a value.


def print_columns(console: Console, rows: pd.DataFrame, names: Sequence[Column], *parts: Sequence[Column]) -> None:
    """As many parts side by side as fit, and the rest in further tables. The rows' names are in each."""
    cells = {
        column: [column.format(value) for value in rows[column.field]] for part in (names, *parts) for column in part
    }

    def shown(columns: Sequence[Column]) -> list[Column]:
        return [c for c in columns if not c.is_optional or any(cell not in ("", "-", "0") for cell in cells[c])]

    def width(column: Column) -> int:
        widest = max(map(cell_len, [column.header, *cells[column]]))
        return _GAP_COLUMNS + (min(widest, _LEAST_NAME_COLUMNS) if column.is_name else widest)

    tables: list[list[Column]] = []
    for part in filter(None, map(shown, parts)):
        if tables and sum(map(width, [*tables[-1], *part, *shown(names)])) <= console.width + _GAP_COLUMNS:
            tables[-1] += part
        else:
            tables.append(part)
    for part in tables:
        columns = [c for c in part if not c.is_name] + shown(names) + [c for c in part if c.is_name]
        console.line()
        output.print_table(
            console,
            [column.header for column in columns],
            list(zip(*(cells[column] for column in columns), strict=True)),
            [index for index, column in enumerate(columns) if column.is_name],
        )


def print_left_out(console: Console, shown: int, total: int) -> None:
    if total > shown:
        output.print_text(console, f"{total - shown:,} more rows. --limit 0 shows them all.", "dim")


def write_rows(rows: pd.DataFrame, output_format: str, header: dict[str, Any]) -> None:
    """JSON or CSV. CSV has no place for warnings, so they go to standard error."""
    records = rows.to_dict("records")
    if output_format == "json":
        output.write_json({**header, "rows": records})
    else:
        output.write_csv(list(rows.columns), records)
        output.print_warnings(output.make_console(sys.stderr), header["warnings"])


def format_count(count: int) -> str:
    return f"{count:,}" if count else "-"


def format_share(share: float) -> str:
    return output.format_percent(share, 1) if math.isfinite(share) else "-"


def format_cores(cores: float) -> str:
    return f"{cores:.2f}" if math.isfinite(cores) else "-"


def format_gflops(flops_per_second: float) -> str:
    if not math.isfinite(flops_per_second):
        return "-"
    return f"{flops_per_second / 1e9:,.{0 if flops_per_second >= 1e11 else 1 if flops_per_second >= 1e9 else 3}f}"


def format_bytes(size: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(size) >= scale:
            return f"{size / scale:.{0 if abs(size) >= 100 * scale else 1}f} {unit}"
    return f"{size:.0f} B" if size else "0"
