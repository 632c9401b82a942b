"""The HTML pages. These modules make a page's data, and the scripts in static/ draw it."""

from __future__ import annotations

import os
import sys
import webbrowser
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from perflat.report.page.diff_data import diff_data
from perflat.report.page.document import render_within_limit
from perflat.report.page.gathering import gather
from perflat.report.page.profile_data import profile_data
from perflat.text import decode_argument, printable

if TYPE_CHECKING:
    from perflat.analysis.compare.diff import Comparison
    from perflat.analysis.core.profile import Profile


def profile_page(windows: Iterable[Profile], window_count: int = 1, with_source: bool = True) -> bytes:
    """`windows` are those of a whole recording, the latest first."""
    gathered = gather(windows, window_count)
    return render_within_limit(lambda detail: profile_data(gathered, detail, with_source))


def diff_page(comparison: Comparison) -> bytes:
    return render_within_limit(lambda detail: diff_data(comparison, detail))


def show_page(path: str | os.PathLike[str], open_browser: bool = True) -> None:
    """Say where the page is, and open it if somebody is there to look."""
    if path == "-":
        return
    print(f"Wrote {printable(decode_argument(os.fspath(path)))}.", file=sys.stderr)
    # Without a display, webbrowser would start a text browser, which cannot show the page.
    has_browser = any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
    if open_browser and has_browser and sys.stderr.isatty():
        webbrowser.open(Path(path).resolve().as_uri())
