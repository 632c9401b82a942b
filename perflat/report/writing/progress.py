"""Shows how far the analysis of a large recording has come."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from perflat.analysis.build import STEP_COUNT
from perflat.progress import StepDone, unwatched
from perflat.record.torch_trace.parsing import READ_STEPS, looks_like_trace
from perflat.recording.file import open_input

_LARGE_BYTES = 5_000_000
_LARGE_TRACE_BYTES = 2_000_000  # Gzipped, that is a second's reading.


@contextmanager
def analysis_progress(paths: Sequence[str]) -> Iterator[StepDone]:
    """Yields the function to call after each step. The bar goes to a terminal only, and vanishes when done."""
    files = [path for path in paths if os.path.isfile(path)]
    trace_count = sum(map(_is_trace, files))
    if (
        sum(map(os.path.getsize, files)) < (_LARGE_TRACE_BYTES if trace_count else _LARGE_BYTES)
        or not sys.stderr.isatty()
    ):
        yield unwatched
        return
    from rich.console import Console
    from rich.progress import Progress

    # Without a thread to refresh it, the command can fork.
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False) as progress:
        task = progress.add_task(
            "Reading the trace" if trace_count else "Weighing samples",
            total=STEP_COUNT * len(paths) + READ_STEPS * trace_count,
        )
        yield lambda steps=1: progress.update(task, advance=steps, refresh=True)


def _is_trace(path: str) -> bool:
    with open_input(path) as file:
        return looks_like_trace(file)
