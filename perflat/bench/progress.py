"""The progress bar, on standard error."""

import contextlib
import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from perflat.bench.process import Round
from perflat.bench.worker.timing import Limits
from perflat.text import printable

_REFRESH_SECONDS = 0.2


class Bar:
    """Drawn only when told to: a thread that redraws it would compete with the target."""

    def __init__(self, progress: Progress, steps: int) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=steps, stage="")
        self._steps_done = 0
        self._drawn_at = 0.0

    def show(self, title: str, result: Round, limits: Limits) -> None:
        if self._progress.disable or time.monotonic() - self._drawn_at < _REFRESH_SECONDS:
            return
        self._drawn_at = time.monotonic()
        runs = len(result.measured.durations_ns)
        seconds = self._drawn_at - result.warmup.end_ns / 1e9 if result.warmup.end_ns else 0.0
        by_minimums = min(runs / limits.min_runs, seconds / limits.min_seconds if limits.min_seconds else 1)
        share = min(1.0, max(by_minimums, seconds / limits.max_seconds))
        stage = "set-up" if result.init_seconds is None else f"run {runs:,}" if seconds else "warm-up"
        self._progress.update(
            self._task,
            description=printable(title),
            stage=stage,
            completed=self._steps_done + share,
            refresh=True,
        )

    def finish_step(self) -> None:
        self._steps_done += 1


@contextlib.contextmanager
def progress_bar(steps: int, visible: bool) -> Iterator[Bar]:
    console = Console(stderr=True)
    title = Column(no_wrap=True, overflow="ellipsis", max_width=max(10, console.width - 48))
    with Progress(
        TextColumn("{task.description}", markup=False, table_column=title),
        BarColumn(20),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[stage]}"),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (visible and console.is_terminal),
    ) as progress:
        yield Bar(progress, steps)
