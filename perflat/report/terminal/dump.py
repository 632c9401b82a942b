"""Prints a snapshot of a live process. It uses click's styles, as a dump cannot wait for rich to be imported."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import decode_source
from typing import Any

import click

from perflat.live.dump_reader import StackFrame
from perflat.live.progress import Progress, awaited, rough_duration
from perflat.live.snapshot import Snapshot, ThreadState
from perflat.symbols.files import open_regular
from perflat.text import printable

_MOST_NAMED = 6
_MAX_SOURCE_BYTES = 4_000_000
_MAX_CHARACTERS = 160  # Of a command, or a line of source.


def dump_document(snapshot: Snapshot, progress: Progress) -> dict[str, Any]:
    def row(thread: ThreadState) -> dict[str, Any]:
        wait = thread.wait
        return {
            "pid": thread.pid,
            "tid": thread.tid,
            "name": thread.name,
            "state": thread.state,
            "waits_for": wait and wait.reason.name.lower(),
            "waited_seconds": wait and wait.seconds,
            "timeout_seconds": wait and wait.timeout_seconds,
            "holds_gil": thread.holds_gil,
            "has_native_stack": thread.has_native_stack,
            "stack": [frame._asdict() for frame in thread.stack],
            "tasks": [{"name": task.name, "stack": [frame._asdict() for frame in task.stack]} for task in thread.tasks],
        }

    return {
        "progress": progress.verdict,
        "findings": progress.sentences,
        "warnings": snapshot.warnings,
        "processes": [{"pid": pid, "command": command} for pid, command in snapshot.commands.items()],
        "rows": [row(thread) for thread in snapshot.threads],
    }


def dump_lines(snapshot: Snapshot, progress: Progress) -> Iterator[str]:
    """The verdict comes last, where it stays on the screen."""
    for pid, command in snapshot.commands.items():
        words = shlex.join(command)
        yield _styled(f"Process {pid}: {words[:_MAX_CHARACTERS]}{'...' * (len(words) > _MAX_CHARACTERS)}", bold=True)
        alike = defaultdict(list)
        for thread in snapshot.threads:
            if thread.pid == pid:
                alike[_state(thread), tuple(thread.stack), thread.tid if thread.tasks else 0].append(thread)
        for threads in alike.values():
            yield ""
            yield from _thread_lines(threads)
        yield ""
    for warning in snapshot.warnings:
        yield _styled(f"Warning: {warning}", fg="yellow")
    for sentence in progress.sentences:
        yield _styled(sentence, bold=True)


def _styled(text: str, **style: Any) -> str:
    return click.style(printable(text), **style)


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _state(thread: ThreadState) -> str:
    state = f"waiting for {awaited(thread, thread.wait)}" if thread.wait else thread.state
    return state + ", holds the GIL" * thread.holds_gil


def _thread_lines(threads: Sequence[ThreadState]) -> Iterator[str]:
    """They are all in one state, at one place."""
    first, waits = threads[0], [thread.wait for thread in threads if thread.wait]
    state = _state(first)
    if waits and (seconds := min(wait.seconds for wait in waits)):
        state += f", for {rough_duration(seconds)}"
    if timeouts := [wait.timeout_seconds for wait in waits if wait.timeout_seconds is not None]:
        state += f", at most {rough_duration(min(timeouts))} more"
    names = _listed([f'{thread.tid} "{thread.name}"' for thread in threads])
    yield _styled(f"Thread{'s' * (len(threads) > 1)} {names}: {state}", bold=True)
    yield from _stack_lines(first.pid, first.stack, "  ")
    if not first.has_native_stack:
        yield _styled("  [its native frames could not be read without stopping it]", dim=True)
    alike = defaultdict(list)
    for task in sorted(first.tasks, key=lambda task: (len(task.name), task.name)):
        alike[tuple(task.stack)].append(f'"{task.name}"')
    for stack, task_names in alike.items():
        yield _styled(f"  Task{'s' * (len(task_names) > 1)} {_listed(task_names)}: awaiting", bold=True)
        yield from _stack_lines(first.pid, stack, "    ")


def _stack_lines(pid: int, stack: Sequence[StackFrame], indent: str) -> Iterator[str]:
    innermost = max((level for level, frame in enumerate(stack) if frame.line is not None), default=None)
    for level, frame in enumerate(stack):
        if frame.line is None:
            library = os.path.basename(frame.file)
            yield _styled(
                indent + frame.symbol + ("" if frame.symbol.startswith(library) else f"  {library}"), dim=True
            )
            continue
        yield printable(f"{indent}{frame.symbol}  {frame.file}:{frame.line}")
        if level == innermost and (source := _source_lines(pid, frame.file)[frame.line - 1 : frame.line]):
            yield _styled(f"{indent}    {source[0].strip()[:_MAX_CHARACTERS]}", fg="cyan")


@cache
def _source_lines(pid: int, name: str) -> list[str]:
    """As the process sees the file. It can name any, and we may be root, so only Python source is read."""
    path = f"/proc/{pid}/root{name}" if os.path.isabs(name) else f"/proc/{pid}/cwd/{name}"
    try:
        file = open_regular(os.fsencode(path), follow_links=False) if name.endswith(".py") else None
        if file is None:
            return []
        with file:
            return decode_source(file.read(_MAX_SOURCE_BYTES)).split("\n")
    except (OSError, ValueError, SyntaxError, LookupError):
        return []
