"""`perflat report`."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from perflat.cli.habits import ReportCommand
from perflat.cli.options import (
    NO_CRITICAL_TIME,
    TAIL_PERCENTILE,
    FiniteRange,
    check_warmup,
    event_option,
    format_option,
    input_paths,
    inputs_option,
    interpreter_frames_option,
    model_option,
    more_inputs_argument,
    request_id_option,
    spin_option,
    split_list,
    time_option,
    warmup_option,
)
from perflat.errors import PerflatError

if TYPE_CHECKING:
    from perflat.report.terminal.views import View


@click.command("report", cls=ReportCommand)
@inputs_option
@more_inputs_argument
@click.option("--latency", is_flag=True, help="Sort by latency rather than by CPU time.")
@click.option("--critical-path", is_flag=True, help="Sort by critical time: what held the run up.")
@click.option(
    "-s", "--sort", metavar="KEYS",
    help="One row per value of these keys: comm, pid, tid, dso, symbol, srcline, cpu, parallelism, kind, reason, "
    "function, line, package, import, layer, block, region, op, rank.",
)  # fmt: skip
@click.option("--children/--no-children", help="Include in each row all that it calls.")
@click.option("-H", "--hierarchy", is_flag=True, help="Nest the rows, one level for each key.")
@click.option("-g", "--tree", is_flag=True, help="Show the call tree.")
@click.option("-G", "--inverted", is_flag=True, help="Show the call tree from the leaves up.")
@click.option("--unfold", is_flag=True, help="Show the calls within libraries, and each of a model's repeated blocks.")
@click.option("-T", "--threads", is_flag=True, help="Show how each thread and process spent its time.")
@click.option("--percent-limit", type=FiniteRange(0, 100), metavar="PERCENT", help="Hide smaller rows in text.")
@format_option
@click.option("--stdio", is_flag=True, help="Plain text, even on a terminal.")
@time_option
@click.option("--no-imports", is_flag=True, help="Leave out imports, and the interpreter's start-up and shutdown.")
@click.option("--region", metavar="NAME", help="Only the time within this region.")
@warmup_option
@click.option("--request", "request_name", metavar="NAME", help="Only the critical paths of these requests.")
@request_id_option
@click.option("--tail", type=TAIL_PERCENTILE, metavar="PERCENTILE", help="Only the requests from this percentile up.")
@click.option("--parallelism", metavar="LIST", help="Only the time with this many CPUs at work, as in 1 or 1,64-128.")
@click.option("--kind", metavar="LIST", help="Only these kinds, as in python,wait.")
@click.option("-c", "--comms", metavar="LIST", help="Only these command names.")
@click.option("-d", "--dsos", metavar="LIST", help="Only these libraries.")
@click.option("-S", "--symbols", metavar="LIST", help="Only these symbols.")
@click.option("--pid", metavar="LIST", help="Only these processes.")
@click.option("--tid", metavar="LIST", help="Only these threads.")
@click.option("-C", "--cpu", metavar="LIST", help="Only the time on these CPUs.")
@event_option
@model_option
@spin_option
@interpreter_frames_option
def command(**flags: Any) -> None:
    """Show where the wall-clock and CPU time went.

    With no flags: findings, the top lines and layers, the split by kind and the time at each level of parallelism.
    Where work overlaps, it adds critical time, which is what held the run up, and leads with that.
    """
    from perflat.analysis.query.keys import checked_keys
    from perflat.loading import open_analysis
    from perflat.report.gathering import gather
    from perflat.report.narrowing import Narrowing
    from perflat.report.terminal.views import View, print_report, write_data
    from perflat.report.writing.output import make_console, print_warnings
    from perflat.report.writing.progress import analysis_progress

    sort = split_list(flags["sort"])
    view = View(
        keys=checked_keys(sort),
        unfold=flags["unfold"],
        **{name: flags[name] for name in ("children", "hierarchy", "tree", "inverted", "threads", "percent_limit")},
    )
    view = _ordered(view, flags, sort)
    if sum(map(bool, (view.keys or view.hierarchy, view.tree or view.inverted, view.threads))) > 1:
        raise PerflatError("--sort or --hierarchy, --tree and --threads are different views. Choose one.", 2)
    check_warmup(flags["warmup"], flags["region"])
    filters = _filters(flags)
    paths = input_paths(flags["paths"], flags["more_paths"])
    question = view.question(filters, flags["output_format"], len(paths) == 1)
    narrowing = Narrowing(**{field.name: flags[field.name] for field in fields(Narrowing)})
    how = {name: flags[name] for name in ("model", "interpreter_frames", "event")}
    with analysis_progress(paths) as step_done:
        selection = gather(
            paths, partial(open_analysis, spin_rules=flags["spin"], **how), narrowing, question, step_done
        )

    if flags["output_format"] == "text":
        print_report(make_console(plain=flags["stdio"]), selection, view)
        return
    write_data(selection, view, flags["output_format"])
    if flags["output_format"] == "csv":
        print_warnings(make_console(sys.stderr), selection.warnings)


def _ordered(view: View, flags: dict[str, Any], sort: Collection[str]) -> View:
    """As in perf, rows go by CPU time unless a flag or a sort key names another measure. `run` prefers latency."""
    from perflat.analysis.query.rows import Measure

    if flags["critical_path"] or "critical" in sort:
        if flags["latency"]:
            raise PerflatError("--latency and --critical-path are different orders. Choose one.", 2)
        if flags["model"] == "perf":
            raise PerflatError(NO_CRITICAL_TIME, 2)
        return replace(view, order=Measure.CRITICAL, may_reorder=False)
    if flags["latency"] or "latency" in sort:
        return replace(view, order=Measure.LATENCY, may_reorder=False)
    if flags.get("follows_recording"):
        return replace(view, order=Measure.LATENCY)
    return replace(view, order=Measure.CPU, may_reorder=view.is_overview and "overhead" not in sort)


def _filters(flags: dict[str, Any]) -> dict[str, Collection[str | int]]:
    from perflat.analysis.core.profile import Kind
    from perflat.analysis.query.filters import number_list

    filters: dict[str, Collection[str | int]] = {}
    for flag, key in (("comms", "comm"), ("dsos", "dso"), ("symbols", "symbol"), ("kind", "kind")):
        if flags[flag] is not None:
            filters[key] = {flags[flag], *split_list(flags[flag])}  # A C++ name may hold a comma.
    kinds = [kind.name.lower() for kind in Kind]
    for kind in split_list(flags["kind"]):
        if kind not in kinds:
            raise PerflatError(f"There is no kind {kind!r}. Choose from: {', '.join(kinds)}.", 2)
    for key in ("pid", "tid"):
        if flags[key] is not None:
            try:
                filters[key] = {int(item) for item in flags[key].split(",")}
            except ValueError:
                raise PerflatError(f"--{key} takes numbers, as in 1234,1240. --threads lists them.", 2) from None
    if flags["parallelism"] == "0":  # perf refuses it too.
        raise PerflatError("--parallelism takes numbers from 1. For idle time, use --kind wait,gil,runnable.", 2)
    for key, lowest in (("parallelism", 1), ("cpu", 0)):
        if flags[key] is not None:
            filters[key] = number_list(flags[key], f"--{key}", lowest)
    return filters
