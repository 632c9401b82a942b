"""Shows how far the analysis of a large recording has come."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from perflat.analysis.build import STEP_COUNT

_LARGE_BYTES = 20_000_000


@contextmanager
def analysis_progress(paths: Sequence[str]) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each step. The bar goes to a terminal only, and vanishes when done."""
    size_bytes = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
    if size_bytes < _LARGE_BYTES or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Weighing samples", total=STEP_COUNT * len(paths))
        yield lambda: progress.advance(task)
