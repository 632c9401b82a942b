"""Writes text tables, JSON and CSV. Every name passes through here, so that it stays text."""

import csv
import json
import math
import re
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from perflat.text import csv_cell, printable

PIPE_COLUMNS = 80
_GAP_COLUMNS = 2
_NARROWEST_NAME = 8
_JSON_BATCH_ROWS = 4096
_GLUE = "\0"  # Printable text has none.


def make_console(file: TextIO | None = None, plain: bool = False) -> Console:
    """A console that uses the terminal's width and colours, and is plain and 80 wide in a pipe."""
    file = file or sys.stdout
    is_terminal = file.isatty()
    return Console(
        file=file,
        width=None if is_terminal else PIPE_COLUMNS,
        force_terminal=is_terminal and not plain,
        force_jupyter=False,  # Else rich would send each line to the notebook as an output of its own.
        markup=False,
        emoji=False,
        highlight=False,
    )


def print_text(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    """A paragraph, wrapped to the console."""
    if _is_pipe(console):
        _write_lines(console, _wrapped(printable(text), " " * indent))
    else:
        _print_trimmed(console, Padding.indent(Text(printable(text), style), indent))


def print_title(console: Console, text: str, style: str = "bold") -> None:
    """A line that is mostly a name or a command. In a pipe it stays one line."""
    if _is_pipe(console):
        _write_lines(console, [printable(text)])
    else:
        print_text(console, text, style)


def print_heading(console: Console, text: str) -> None:
    console.line()
    print_title(console, text)


def print_items(console: Console, label: str, items: Iterable[str], style: str = "", names: Iterable[str] = ()) -> None:
    """Paragraphs that each hang from a label, such as "Warning:" or a bullet. In a pipe, `names` stay whole."""
    if _is_pipe(console):
        spaced = [printable(name) for name in names if " " in name]
        for item in items:
            _write_lines(console, _wrapped(printable(item), f"{label} ", spaced))
        return
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True, style=style)
    grid.add_column(overflow="fold")
    for item in items:
        grid.add_row(Text(label), Text(printable(item)))
    if grid.row_count:
        _print_trimmed(console, grid)


def _is_pipe(console: Console) -> bool:
    """There people grep and paste, so a line grows rather than break or shorten a name."""
    return not console.file.isatty()


def _wrapped(text: str, label: str, names: Sequence[str] = ()) -> list[str]:
    """Breaks only at spaces, and at none within a name or a `command`."""
    for name in sorted({*re.findall("`[^`]*`", text), *(name for name in names if name in text)}, key=len)[::-1]:
        text = text.replace(name, name.replace(" ", _GLUE))
    lines = textwrap.wrap(
        text, PIPE_COLUMNS, initial_indent=label, subsequent_indent=" " * len(label),
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip
    return [line.replace(_GLUE, " ") for line in lines]


def print_warnings(console: Console, warnings: Iterable[str], names: Iterable[str] = ()) -> None:
    print_items(console, "Warning:", warnings, "yellow", names)


def print_table(
    console: Console,
    headers: Sequence[str],
    rows: Sequence[Sequence[str]],
    name_columns: Sequence[int] = (-1,),
    row_styles: Sequence[str] = (),
) -> None:
    """Numbers go right and are never cut. On a terminal the last name column wraps, and the others are shortened."""
    names = sorted(index % len(headers) for index in name_columns)
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(cell_len(row[index]) for row in [headers, *cells]) for index in range(len(headers))]
    if _is_pipe(console):
        titles = list(map(printable, headers))
        _write_lines(console, (_aligned(row, widths, names) for row in [titles, *cells]))
        return
    spare = console.width - _GAP_COLUMNS * (len(headers) - 1) - sum(widths)
    while spare < 0 and names:
        # The last name is the most telling, so it may be half as wide again as the others.
        widest = max(names, key=lambda index: (widths[index] - _NARROWEST_NAME) / (1 + (index == names[-1]) / 2))
        if widths[widest] <= _NARROWEST_NAME:
            break
        widths[widest] -= 1
        spare += 1
    table = Table(box=None, padding=(0, _GAP_COLUMNS, 0, 0), pad_edge=False, header_style="bold dim")
    for index, header in enumerate(headers):
        table.add_column(
            Text(printable(header)),
            justify="left" if index in names else "right",
            max_width=widths[index],
            no_wrap=index not in names[-1:],
            overflow="fold" if index in names[-1:] else "ellipsis",
        )
    for number, row in enumerate(cells):
        table.add_row(*map(_indented, row), style=row_styles[number] if row_styles else None)
    _print_trimmed(console, table)


def _aligned(row: Sequence[str], widths: Sequence[int], left_columns: Sequence[int]) -> str:
    pads = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
    cells = (row[index] + pad if index in left_columns else pad + row[index] for index, pad in enumerate(pads))
    return (" " * _GAP_COLUMNS).join(cells)


def _indented(cell: str) -> Text | Padding:
    """Keeps a wrapped name within its level of a tree."""
    name = cell.lstrip(" ")
    return Text(cell) if name == cell else Padding(Text(name), (0, 0, 0, len(cell) - len(name)))


def _print_trimmed(console: Console, renderable: Padding | Table) -> None:
    with console.capture() as capture:
        console.print(renderable)
    _write_lines(console, capture.get().splitlines())


def _write_lines(console: Console, lines: Iterable[str]) -> None:
    console.file.write("".join(line.rstrip(" ") + "\n" for line in lines))


def format_duration(seconds: float) -> str:
    """Three significant digits, in the unit that suits."""
    if not math.isfinite(seconds):
        return "-"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        value = seconds / size
        if abs(value) >= 0.9995 or unit == "us":
            decimals = 0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
            break
    return f"{value:.{decimals}f} {unit}" if seconds else "0"


def format_percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%" if whole > 0 else "-"


def _plain(value: Any) -> Any:
    """JSON has no NaN, and knows nothing of numpy's scalars."""
    if type(value) in (str, int, float):  # Most are, and the next test is slow.
        return None if isinstance(value, float) and not math.isfinite(value) else value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "item"):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(document: Mapping[str, Any], file: TextIO | None = None) -> None:
    (file or sys.stdout).write(json.dumps(_plain(document)) + "\n")


def write_json_with_rows(document: Mapping[str, Any], rows: Iterable[Mapping[str, Any]]) -> None:
    """`rows` is its last field, and is written as it comes. Their values are Python's own, and finite."""
    sys.stdout.write(json.dumps(_plain({**document, "rows": []})).removesuffix("]}"))
    rows, separator = iter(rows), ""
    while batch := list(islice(rows, _JSON_BATCH_ROWS)):
        sys.stdout.write(separator + json.dumps(batch)[1:-1])
        separator = ", "
    sys.stdout.write("]}\n")


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[Any, Any]], file: TextIO | None = None) -> None:
    writer = csv.writer(file or sys.stdout, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    for row in rows:
        values = (_plain(row.get(column)) for column in columns)
        writer.writerow(csv_cell(value) if isinstance(value, str) else value for value in values)
