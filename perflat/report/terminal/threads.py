"""Prints each process and thread, with how it spent its time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from rich.console import Console

from perflat.analysis.core.profile import FrameType
from perflat.analysis.core.sources import short_paths
from perflat.analysis.query.thread_times import STATE_COLUMNS
from perflat.analysis.query.thread_waits import ThreadWait
from perflat.report.writing.output import format_duration, print_heading, print_table, print_text, print_title

_COLUMNS = ["latency_seconds", *STATE_COLUMNS[:2], "imbalance_seconds", *STATE_COLUMNS[2:]]
_HEADERS = ["Latency", "Run", "Spin", "Imbal.", "GIL", "Wait", "Runnable", "Thread"]
_MOST_LISTED = 40
_MOST_WAITS = 3


def print_threads(console: Console, rows: pd.DataFrame, show_all: bool, with_critical: bool) -> None:
    """`rows` come sorted. A process stands where its first thread does."""
    columns, headers = ["critical_seconds"] * with_critical + _COLUMNS, ["Critical"] * with_critical + _HEADERS
    largest_seconds = rows[columns].to_numpy().max(initial=0)
    decimals = 5 if largest_seconds < 0.02 else 3 if largest_seconds < 1 else 2

    def cells(row: Mapping[Any, Any], name: str) -> list[str]:
        return [*(f"{row[column]:.{decimals}f}" for column in columns), name]

    listed = rows if show_all else rows.head(_MOST_LISTED)
    by_process = [column for column in ("rank", "pid") if column in rows]
    processes = rows.groupby(by_process, sort=False)
    lines, styles = [], []
    for key, threads in listed.groupby(by_process, sort=False):
        every = processes.get_group(key)
        pid, name = every["pid"].iloc[0], every.sort_values("tid")["comm"].iloc[0]
        title = f"{pid} {name}" + (f", rank {key[0]}" if len(by_process) > 1 else "")
        lines.append(cells(every[columns].sum().to_dict(), title))
        styles.append("bold")
        if len(every) > 1:
            lines += [cells(row, f"  {row['tid']} {row['comm']}") for row in threads.to_dict("records")]
            styles += [""] * len(threads)
    print_table(console, headers, lines, row_styles=styles)
    if len(listed) < len(rows):
        print_text(console, f"{len(rows) - len(listed):,} more threads (--percent-limit 0 shows all).", "dim")
    print_text(
        console,
        "In seconds. A process has the sum of its threads. Imbalance is the part of a caller's spin in which a "
        "worker was still busy. Runnable is ready but without a CPU.",
        "dim",
    )


def print_waits(console: Console, waits: Sequence[ThreadWait], show_all: bool) -> None:
    """`waits` come sorted. Each thread's longest are shown, with their whole stacks."""
    paths = short_paths(frame.file for wait in waits for frame in wait.stack if frame.type == FrameType.PYTHON)
    counts: Counter[int] = Counter()
    for wait in waits:
        counts[wait.tid] += 1
        if show_all or counts[wait.tid] <= _MOST_WAITS:
            print_heading(console, f"{wait.tid} {wait.comm} waited {format_duration(wait.waiting_seconds)} in")
            for frame in wait.stack:
                place = f"  {paths[frame.file]}:{frame.line}" if frame.type == FrameType.PYTHON else ""
                print_title(console, f"  {frame.symbol}{place}", style="")
    if not show_all and (omitted := sum(max(count - _MOST_WAITS, 0) for count in counts.values())):
        print_text(console, f"Shorter waits, at {omitted:,} more stacks: --percent-limit 0 shows all.", "dim")


def wait_record(wait: ThreadWait) -> dict[str, Any]:
    stack = [{"symbol": frame.symbol, "file": frame.file, "line": frame.line or None} for frame in wait.stack]
    return wait._asdict() | {"stack": stack}
