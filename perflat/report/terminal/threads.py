"""Prints each process and thread, with how it spent its time."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich.console import Console

from perflat.analysis.query.thread_times import STATE_COLUMNS
from perflat.report.writing.output import print_table, print_text

_COLUMNS = ["latency_seconds", *STATE_COLUMNS[:2], "imbalance_seconds", *STATE_COLUMNS[2:]]
_HEADERS = ["Latency", "Run", "Spin", "Imbal.", "GIL", "Wait", "Runnable", "Thread"]
_MOST_LISTED = 40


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
