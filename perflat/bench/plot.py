"""Draws latency against a parameter."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from perflat.bench.results import Row
from perflat.errors import PerflatError
from perflat.files.kinds import PLOT, PLOT_CREATOR
from perflat.files.writing import OutputFile
from perflat.text import decode_argument, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")
_LOG_SCALE_RATIO = 16
_MAX_TICKS = 16
_MARKERS = "osD^vP"
_LINE_STYLES = ("-", "--", ":", "-.")


def check_plot_path(path: str, force: bool = False) -> None:
    """Refuse now what would otherwise fail after the whole sweep."""
    name = decode_argument(path)
    if not path.lower().endswith(_FORMATS):
        raise PerflatError(f"Cannot tell a format from {name}. End the plot's name in .png, .svg or .pdf.")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise PerflatError(f"The folder of {name} does not exist. Make it first.")
    if not find_spec("matplotlib"):
        raise PerflatError("--plot needs matplotlib. Install it with: pip install 'perflat[plot]'")
    OutputFile(path, PLOT, force).check()


def _text(text: object) -> str:
    return printable(str(text)).replace("$", r"\$")  # A dollar would start a formula.


def draw(rows: Sequence[Row]) -> "Figure":
    """The first parameter that varies is the x axis. Each target and other setting gets a line."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    varying = [name for name in rows[0]["params"] if len({row["params"][name] for row in rows}) > 1]
    axis_name = varying[0] if varying else None
    values = list(dict.fromkeys(row["params"][axis_name] if axis_name else row["target"] for row in rows))
    is_numeric = all(type(value) in (int, float) for value in values)
    positions = {value: value if is_numeric else index for index, value in enumerate(values)}

    timed = [row for row in rows if row["count"]]
    slowest, fastest = max(row["p90_seconds"] for row in timed), min(row["p10_seconds"] for row in timed)
    unit, unit_seconds = ("s", 1.0) if slowest >= 10 else ("ms", 1e-3) if slowest >= 1e-3 else ("µs", 1e-6)
    lines: defaultdict[tuple[str, str], dict[float, Row]] = defaultdict(dict)
    for row in timed:
        setting = "".join(f", {name}={row['params'][name]}" for name in varying[1:])
        lines[row["target"], setting][positions[row["params"][axis_name] if axis_name else row["target"]]] = row
    targets, settings = (list(dict.fromkeys(key[part] for key in lines)) for part in (0, 1))

    figure = Figure(figsize=(7.2, 4.4), dpi=130, layout="constrained")
    axes = figure.subplots()
    handles = []
    for (target, setting), points in lines.items():
        x = sorted(points)
        low, middle, high = ([points[at][f"p{p}_seconds"] / unit_seconds for at in x] for p in (10, 50, 90))
        bars = [
            [m - lo for m, lo in zip(middle, low, strict=True)],
            [hi - m for m, hi in zip(middle, high, strict=True)],
        ]
        colour = targets.index(target) if len(targets) > 1 else settings.index(setting)
        style: dict[str, Any] = {
            "color": f"C{colour}",
            "marker": _MARKERS[colour % len(_MARKERS)],
            "linestyle": _LINE_STYLES[settings.index(setting) % len(_LINE_STYLES)],
        }
        handles.append(axes.errorbar(x, middle, bars, markersize=4, capsize=3, linewidth=1.4, **style))

    if is_numeric and min(values) > 0 and max(values) >= _LOG_SCALE_RATIO * min(values):
        axes.set_xscale("log")
    if len(values) <= _MAX_TICKS or not is_numeric:
        axes.set_xticks(list(positions.values()), [_text(value) if axis_name else "" for value in values])
        axes.set_xticks([], minor=True)
    if slowest >= _LOG_SCALE_RATIO * fastest:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if slowest < 1000 * fastest else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.set_xlabel(_text(axis_name or "target"))
    axes.set_ylabel(f"latency ({unit})")
    axes.set_title("Median, with bars from the 10th to the 90th percentile", fontsize="medium", loc="left")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(handles, [_text(target + setting) for target, setting in lines], frameon=False, fontsize="small")
    return figure


def save_plot(rows: Sequence[Row], path: str, force: bool = False) -> None:
    image_format = path.lower().rpartition(".")[2]
    signature = {"Software" if image_format == "png" else "Creator": PLOT_CREATOR}
    with warnings.catch_warnings(), OutputFile(path, PLOT, force).open() as file:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw(rows).savefig(file, format=image_format, metadata=signature)
