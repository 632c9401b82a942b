"""`perflat requests`, as text, JSON and CSV."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rich.console import Console

from perflat.analysis.build import Analysis
from perflat.analysis.core.columns import Ints
from perflat.analysis.query.excerpt import Excerpt
from perflat.analysis.requests.blocked_loops import LoopSums
from perflat.analysis.requests.digest import RequestDigest
from perflat.analysis.requests.summary import PARTS, STATUSES, Row
from perflat.analysis.requests.tail import FEWEST_REQUESTS
from perflat.analysis.requests.whole_run import HOW_TO_MARK, RunRequests
from perflat.progress import StepDone, unwatched
from perflat.recording.request_events import REQUEST_EVENTS
from perflat.report.request_windows import plan_around, requests_of
from perflat.report.writing import output
from perflat.report.writing.output import format_duration, format_percent, print_heading, print_table, print_text

_NAMES_LISTED = 20
_NAMES_EXPLAINED = 3
_ROWS_SHOWN = 5
_STACKS_PER_PART = 3
_FRAMES_SHOWN = 4
_SMALLEST_SHARE = 0.01
_PART_TITLES = ["GIL" if part == "gil" else part.capitalize() for part in PARTS]
_CSV_COLUMNS = ["id", "name", "status", "error", "pid", "start_seconds", "latency_seconds"]


class Gathered(NamedTuple):
    run: RunRequests
    rows: Ints  # The chosen ones.
    digest: RequestDigest
    loops: list[Row]
    warnings: list[str]


def gather_requests(
    analysis: Analysis,
    name: str | None,
    request_id: int | None,
    tail: float,
    output_format: str,
    step_done: StepDone = unwatched,
) -> Gathered:
    """As much as that format shows."""
    run, is_csv = requests_of(analysis), output_format == "csv"
    if not len(run.requests) and name is None and request_id is None:
        rows: Ints = np.zeros(0, np.int64)
        warning = f"The recording holds no requests. {HOW_TO_MARK}"
        warnings = [*analysis.recording.warnings, *run.warnings(0), warning]
        return Gathered(run, rows, RequestDigest(run, rows, tail), [], warnings)
    rows = run.select(name, request_id, None)
    if is_csv or request_id is not None:
        plan = plan_around(analysis, run.requests.start_ns[rows], run.requests.end_ns[rows])
    else:  # A loop that is blocked between requests delays those that arrive.
        plan = analysis.plan(marks=[REQUEST_EVENTS])
    digest = RequestDigest(run, rows, tail, {"csv": 0, "json": None}.get(output_format, _NAMES_EXPLAINED))
    loops, excerpt = LoopSums(), Excerpt(len(plan))
    for profile in analysis.profiles(plan, step_done):
        digest.add(profile)
        if not is_csv:
            loops.add(profile)
            excerpt.add(profile)
        del profile
    warnings = [] if is_csv else [*excerpt.profile().warnings, *digest.warnings]
    return Gathered(run, rows, digest, loops.rows(run, rows), warnings)


def write_requests(gathered: Gathered, output_format: str) -> None:
    rows, loops = gathered.digest.request_rows(gathered.rows), gathered.loops
    if output_format == "csv":
        columns = [f"{part}_seconds" for part in PARTS]
        flat = (row | dict(zip(columns, row["parts"].values(), strict=True)) for row in rows)
        output.write_csv([*_CSV_COLUMNS, *columns], flat)
        return
    names = gathered.digest.name_rows()
    notable = [loop for loop in loops if loop["blocked_seconds"] >= _SMALLEST_SHARE * loop["loop_seconds"]]
    warnings = gathered.warnings + [_unknown_arrivals(loop) for loop in notable if loop["unknown_arrivals"]][:1]
    if output_format == "json":
        output.write_json_with_rows({"warnings": warnings, "names": names, "blocked_loops": loops}, rows)
    else:
        _print_text(gathered, names, notable, warnings)


def _unknown_arrivals(loop: Row) -> str:
    return (
        f"Clients waited longer than these latencies say. {_describe_loop(loop)}, most of all by "
        f"{_describe_function(loop['rows'][0])}, and for {loop['unknown_arrivals']:,} of its requests perflat could "
        "not see the wait before the handler started."
    )


def _describe_loop(loop: Row) -> str:
    share = format_percent(loop["blocked_seconds"], loop["loop_seconds"])
    time = format_duration(loop["blocked_seconds"])
    return f"The event loop of thread {loop['tid']} was blocked for {time}, {share} of its time"


def _print_text(gathered: Gathered, names: list[Row], loops: list[Row], warnings: list[str]) -> None:
    console, run, rows = output.make_console(), gathered.run, gathered.rows
    wall = format_duration((run.window.end_ns - run.window.start_ns) / 1e9)
    print_text(
        console,
        f"{len(rows):,} of {len(run.requests):,} requests, recorded over {wall}"
        if len(rows) < len(run.requests)
        else f"Requests: {len(rows):,}, recorded over {wall}",
        "bold",
    )
    output.print_warnings(console, warnings)
    if not names:
        return
    if len(rows) > 1:
        _print_names(console, names)
    for loop in loops[:_NAMES_EXPLAINED]:
        _print_blocked_loop(console, loop)
    if len(rows) > 1:
        for summary in names[:_NAMES_EXPLAINED]:
            _print_tail(console, summary)
    slowest = rows[np.argsort(-run.latency_seconds[rows], kind="stable")[:_ROWS_SHOWN]]
    _print_requests(console, list(gathered.digest.request_rows(slowest)))
    for summary in names[:_NAMES_EXPLAINED]:
        _print_stacks(console, summary)
        _print_instead(console, summary)
    console.line()
    print_text(
        console,
        "Look closer with --request NAME or --request-id ID. `perflat report` takes both, and --tail 99.",
        "dim",
    )


def _split(row: Row, whole: float) -> list[str]:
    return [format_percent(row["parts"][part], whole) for part in PARTS]


def _print_names(console: Console, names: list[Row]) -> None:
    listed = names[:_NAMES_LISTED]
    times = ["p50", "p90", "p99", "max"]
    unusual = [status for status in STATUSES[1:] if any(row["statuses"][status] for row in listed)]
    print_heading(console, "Latency")
    cells = [
        [
            f"{row['count']:,}",
            *(format_duration(row[f"{time}_seconds"]) for time in times),
            *(f"{row['statuses'][status]:,}" for status in unusual),
            row["name"],
        ]
        for row in listed
    ]
    print_table(console, ["Count", "p50", "p90", "p99", "Max", *map(str.capitalize, unusual), "Name"], cells)
    print_heading(console, "Average split")
    cells = [[format_duration(row["avg_seconds"]), *_split(row, row["avg_seconds"]), row["name"]] for row in listed]
    print_table(console, ["Avg", *_PART_TITLES, "Name"], cells)
    if len(names) > len(listed):
        print_text(console, f"{len(names) - len(listed):,} more names are in --format json.", "dim")


def _print_blocked_loop(console: Console, loop: Row) -> None:
    print_heading(console, _describe_loop(loop))
    cells = [
        [format_duration(row["seconds"]), format_percent(row["seconds"], loop["loop_seconds"]), _describe_function(row)]
        for row in loop["rows"][:_ROWS_SHOWN]
        if row["seconds"] >= _SMALLEST_SHARE * loop["blocked_seconds"]
    ]
    print_table(console, ["Time", "Share", "Blocked by"], cells)


def _print_tail(console: Console, summary: Row) -> None:
    tail = summary["tail"]
    print_heading(console, f"Tail of {summary['name']}: the slowest against the median")
    if tail is None:
        print_text(console, f"There is no tail: that takes {FEWEST_REQUESTS} requests, of different latencies.")
        return
    cells = [
        [
            f"{group['count']:,}",
            format_duration(group["avg_seconds"]),
            *(format_duration(group["parts"][part]) for part in PARTS),
            label,
        ]
        for label, group in ((f"p{tail['percentile']:g}+", tail["slowest"]), ("median", tail["median"]))
    ]
    print_table(console, ["Count", "Avg", *_PART_TITLES, "Group"], cells)
    console.line()
    gap = tail["slowest"]["avg_seconds"] - tail["median"]["avg_seconds"]
    extras = [row for row in tail["rows"][:_ROWS_SHOWN] if row["extra_seconds"] >= _SMALLEST_SHARE * gap]
    cells = [
        [
            format_duration(row["extra_seconds"]),
            format_duration(row["instead_seconds"]),
            row["part"],
            _describe_extra(row),
        ]
        for row in extras
    ]
    print_table(console, ["Extra", "Ran instead", "Mostly", "Function"], cells, name_columns=(2, 3))


def _describe_function(row: Row) -> str:
    place = f" ({os.path.basename(row['file'])}:{row['line']})" if row["line"] else ""
    return f"{row['function']}{place}"


def _describe_extra(row: Row) -> str:
    inner = f" in {row['stack'][-1]}" if row["stack"][-1] != row["function"] else ""
    return _describe_function(row) + inner


def _print_requests(console: Console, rows: list[Row]) -> None:
    print_heading(console, "Slowest requests" if len(rows) > 1 else "Request")
    cells = [
        [
            str(row["id"]),
            format_duration(row["latency_seconds"]),
            *_split(row, row["latency_seconds"]),
            _title(row),
        ]
        for row in rows
    ]
    print_table(console, ["Id", "Latency", *_PART_TITLES, "Name"], cells)


def _title(row: Row) -> str:
    if row["status"] == "ok":
        return str(row["name"])
    return f"{row['name']} ({' '.join(filter(None, [row['status'], row['error']]))})"


def _chain(stack: Sequence[str]) -> str:
    return " > ".join(stack if len(stack) <= _FRAMES_SHOWN else ["...", *stack[-_FRAMES_SHOWN:]])


def _print_stacks(console: Console, summary: Row) -> None:
    print_heading(console, f"Stacks of {summary['name']}, per request")
    whole = summary["avg_seconds"]
    cells, styles = [], []
    for part, seconds in summary["parts"].items():
        if seconds < _SMALLEST_SHARE * whole:
            continue
        stacks = [row for row in summary["stacks"] if row["part"] == part][:_STACKS_PER_PART]
        lines = [(seconds, part)] + [
            (row["seconds"], "  " + _chain(row["stack"]))
            for row in stacks
            if row["seconds"] >= _SMALLEST_SHARE * seconds
        ]
        cells += [[format_duration(time), format_percent(time, whole), text] for time, text in lines]
        styles += ["bold"] + [""] * (len(lines) - 1)
    print_table(console, ["Time", "Share", "Part and stack"], cells, row_styles=styles)


def _print_instead(console: Console, summary: Row) -> None:
    smallest = _SMALLEST_SHARE * summary["avg_seconds"]
    rows = [row for row in summary["instead"] if row["seconds"] >= smallest]
    if not rows:
        return
    # A long queue must not crowd out who held the GIL.
    shown = [row for row in rows if row["waited_for"] != "gil"][:_ROWS_SHOWN]
    shown += [row for row in rows if row["waited_for"] == "gil"][:_STACKS_PER_PART]
    labels = {None: "no request", summary["name"]: "same name"}
    print_heading(console, f"What ran instead of {summary['name']}, per request")
    cells = [
        [
            format_duration(row["seconds"]),
            row["waited_for"],
            labels.get(row["ran_for"], row["ran_for"]),
            _chain(row["stack"]),
        ]
        for row in shown
    ]
    print_table(console, ["Time", "Waited for", "Ran for", "Stack"], cells, name_columns=(1, 2, 3))
