"""perflat in IPython and Jupyter: the names and source of cells, the page inline, and `%%perflat`."""

import html
import linecache
import sys
from collections.abc import Mapping
from typing import Any

import pandas as pd

from perflat.analysis.core.profile import Profile
from perflat.recording import chunks, tables
from perflat.recording.cells import CELLS_TAG, Cell
from perflat.recording.file import parse_recording
from perflat.report.page import profile_page

_FRAME_HEIGHT_PIXELS = 720
_SHOWN_ROWS = 15


def add_cells(path: str) -> None:
    """Append the name and source of each cell that the recording has frames of. They exist only in this process."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        return
    with open(path, "ab+", buffering=0) as file:
        with open(path, "rb") as reading:
            recording = parse_recording(reading, path)
        files = {recording.text(code["file"]) for code in recording.table(tables.CODES)}
        cells = {
            name: Cell(f"Cell In[{number}]", "".join(linecache.getlines(name)))
            for name in files
            if (number := cell_number(shell, name)) is not None
        }
        chunks.append_document(file.fileno(), CELLS_TAG, cells)


def cell_number(shell: Any, file_name: str) -> int | None:
    number: int | None = getattr(shell.compile, "_filename_map", {}).get(file_name)
    return number


def inline_html(profile: Profile, report: str, tables_by_title: Mapping[str, pd.DataFrame]) -> str:
    """The page runs in a sandbox. The report is what stays where frames are not shown, as in an untrusted notebook."""
    parts = [f"<details open><summary>Report</summary><pre>{html.escape(report)}</pre>"]
    for title, rows in tables_by_title.items():
        if len(rows):
            table = rows.head(_SHOWN_ROWS).to_html(index=False, na_rep="", float_format="{:.4g}".format)
            parts.append(f"<h4>{title}</h4>{table}")
    page = html.escape(profile_page([profile]).decode())
    style = f"width: 100%; height: {_FRAME_HEIGHT_PIXELS}px; border: 0"
    parts.append(f'</details><iframe title="perflat" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>')
    return "".join(parts)
