"""What people type out of habit from perf and python: it is accepted, or answered with what to type instead."""

import os
import re
import shlex
from typing import Any

import click

from perflat.text import printable

MAX_HZ = 10_000  # A sample takes tens of microseconds, so beyond this the profile would be mostly of perflat.
_KERNEL_MAX_HZ = "/proc/sys/kernel/perf_event_max_sample_rate"
_CALL_GRAPH_WORD = re.compile(
    r"graph|flat|fractal|folded|none|caller|callee|function|address|srcline|percent|period|count|\d+\.?\d*|\.\d+"
)


class Frequency(click.types.IntParamType):
    name = "rate"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip().lower()
        if text == "max":
            return _highest_hz()
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(k?)(?:hz)?", text)
        hz = round(float(match[1]) * (1000 if match[2] else 1)) if match else 0
        if not 1 <= hz <= MAX_HZ:
            self.fail(f"{printable(str(value))} is not a rate from 1 to {MAX_HZ}, such as 999, 2k or max.", param, ctx)
        return hz


def _highest_hz() -> int:
    try:
        with open(_KERNEL_MAX_HZ) as file:
            return min(int(file.read()), MAX_HZ)
    except OSError:  # A kernel without perf events.
        return MAX_HZ


class RecordingCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as error:
            if advice := _instead_of(error.option_name, args, ctx.command_path):
                raise click.UsageError(printable(advice)) from None
            raise


def _instead_of(flag: str, args: list[str], command: str) -> str:
    if flag in ("-a", "--all-cpus", "-C", "--cpu"):
        return (
            f"perflat records a program and its descendants, not whole CPUs. Leave out {flag}, and type "
            f"`{command} -- COMMAND`, or `{command} -p PID,PID` for processes that already run."
        )
    if flag in ("-e", "--event"):
        return (
            f"perflat always samples by the clock, and counts no other event. Leave out {flag}. "
            "For hardware counters, use `perf stat -e`."
        )
    if flag not in ("-m", "--mmap-pages"):
        return ""
    at = next((index for index, word in enumerate(args) if word.startswith(flag)), len(args))
    if flag != "-m" or re.match(r"-m ?[\d,]", " ".join(args[at:])):
        return f"perflat sizes its own buffers, within `ulimit -l`. Leave out {flag}."
    words = shlex.join([*args[:at], "--", "python", *args[at:]])
    return f"-m is Python's flag, so name the interpreter: `{command} {words}`."


class ReportCommand(click.Command):
    """Takes perf's `-g` and `--call-graph`, with or without a value such as `graph,0.5,callee`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        translated, remaining = [], list(args)
        while remaining:
            argument = remaining.pop(0)
            name, _, value = argument.partition("=")
            if name not in ("-g", "--call-graph"):
                translated.append(argument)
                continue
            if not value and remaining and _is_call_graph(remaining[0]) and not os.path.exists(remaining[0]):
                value = remaining.pop(0)
            if value and not _is_call_graph(value):
                raise click.UsageError(f"{name} cannot use {value!r}. Give none, caller or callee, or use --tree.")
            translated += _tree_flags(value.split(","))
        return super().parse_args(ctx, translated)


def _is_call_graph(text: str) -> bool:
    return all(map(_CALL_GRAPH_WORD.fullmatch, text.split(",")))


def _tree_flags(words: list[str]) -> list[str]:
    if "none" in words:
        return []
    thresholds = [f"--percent-limit={word}" for word in words if word and not word.isalpha()]
    return ["--inverted" if "callee" in words else "--tree", *thresholds[:1]]
