"""The object that `perflat.load()` and `perflat.profile()` both give."""

import io
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, Protocol, Self

import numpy as np
import pandas as pd

from perflat.analysis.advice.findings import findings
from perflat.analysis.advice.path_trust import all_warnings
from perflat.analysis.core.profile import Profile
from perflat.analysis.query import operators, regions
from perflat.analysis.query.keys import charge_labels, checked_keys
from perflat.analysis.query.rows import Measure, sorted_rows, tabulate
from perflat.api.averages import Averages, key_averages
from perflat.api.notebook import inline_html
from perflat.errors import PerflatError
from perflat.files.kinds import RECORDING
from perflat.files.writing import OutputFile
from perflat.loading import add_source_lines, load_profile
from perflat.report.selection import select
from perflat.report.terminal.views import View, print_report
from perflat.report.writing.output import make_console

_SAMPLE_KEYS = (
    "pid",
    "tid",
    "comm",
    "cpu",
    "kind",
    "function",
    "line",
    "region",
    "op",
    "dso",
    "symbol",
    "parallelism",
)


@dataclass(frozen=True)
class Source:
    """A finished recording: its profile, and its bytes, kept open since the path may be reused or gone."""

    profile: Profile
    file: BinaryIO | None

    def __del__(self) -> None:
        if self.file is not None:
            self.file.close()


class Recorder(Protocol):
    def start(self) -> None: ...
    def stop(self) -> Source | None: ...


class Recorded:
    """A profile, as pandas DataFrames. One from `perflat.profile()` can be read once it has stopped."""

    def __init__(self, source: Source | None = None, recorder: Recorder | None = None) -> None:
        self._source = source
        self._recorder = recorder

    def start(self) -> None:
        if self._recorder is None:
            raise PerflatError("This profile is finished. Call perflat.profile() for a new one.")
        self._recorder.start()

    def stop(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is not None:
            self._source = recorder.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.stop()
        except (PerflatError, OSError) as failure:
            if error is None:
                raise
            error.add_note(f"perflat could not finish its profile: {failure}")

    @property
    def _profile(self) -> Profile:
        if self._source is None:
            raise PerflatError("The profile is not finished. Read it after the `with` block, or after stop().")
        return self._source.profile

    @property
    def wall_seconds(self) -> float:
        return self._profile.wall_seconds

    @property
    def warnings(self) -> list[str]:
        """What perflat could not see or had to estimate."""
        return all_warnings(self._profile)

    @property
    def findings(self) -> list[str]:
        """What the report says in words."""
        return findings(self._profile)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A row for each weighted stack, in order of time. Latency and critical time add up to the wall time."""
        profile = operators.cut_at_operators(regions.cut_at_regions(self._profile))
        charges = profile.charges
        columns = {
            "start_seconds": (charges.start_ns - profile.start_ns) / 1e9,
            "end_seconds": (charges.end_ns - profile.start_ns) / 1e9,
            "latency_seconds": charges.latency_seconds,
            "cpu_seconds": charges.cpu_seconds,
        }
        for key in _SAMPLE_KEYS:
            codes, values = charge_labels(profile, key)
            columns[key] = np.array(values, object if len(values) and isinstance(values[0], str) else int)[codes]
        stacks, stack_of_row = np.unique(charges.stack, return_inverse=True)
        paths = pd.Series(
            [tuple(frame.symbol for frame in profile.stack_frames(stack)) for stack in stacks], dtype=object
        )
        samples = pd.DataFrame(
            {**columns, "stack": paths.to_numpy()[stack_of_row], "critical_seconds": charges.critical_seconds}
        )
        return samples.sort_values("start_seconds", kind="stable", ignore_index=True)

    @cached_property
    def regions(self) -> pd.DataFrame:
        """The rows of `perflat regions`."""
        return self.region_table()

    @cached_property
    def region_calls(self) -> pd.DataFrame:
        """A row for each call of a region."""
        return regions.call_table(self._profile)

    @cached_property
    def operators(self) -> pd.DataFrame:
        """The rows of `perflat ops`."""
        return self.operator_table()

    def region_table(self, *, region: str | None = None, warmup: int = 0) -> pd.DataFrame:
        """`perflat regions`, with its flags."""
        return regions.region_table(self._profile, region, warmup)

    def operator_table(self, view: str = "name", *, region: str | None = None, warmup: int = 0) -> pd.DataFrame:
        """`perflat ops`, with its flags."""
        if view not in operators.VIEWS:
            raise PerflatError(f"There is no view {view!r}. Choose from: {', '.join(operators.VIEWS)}.")
        _check_warmup(region, warmup)
        return operators.operator_table(self._profile, view, region, warmup)

    def report(
        self,
        sort: str | Sequence[str] = "line",
        *,
        children: bool = False,
        critical_path: bool = False,
        region: str | None = None,
        warmup: int = 0,
    ) -> pd.DataFrame:
        """The rows of `perflat report --latency`, or `--critical-path`. `sort` lists keys, also as one string."""
        keys = checked_keys([key.strip() for key in (sort.split(",") if isinstance(sort, str) else sort)])
        if not keys:
            raise PerflatError("Name at least one sort key, such as 'line'.")
        _check_warmup(region, warmup)
        profile = self._profile
        if "srcline" in keys and not profile.source_lines:
            add_source_lines(profile)
        if "op" in keys:
            profile = operators.cut_at_operators(profile)
        if "region" in keys and region is None:
            profile = regions.cut_at_regions(profile)
        if region is not None:
            profile = regions.narrow_to_region(profile, region, warmup)
        return sorted_rows(tabulate(profile, keys, children), Measure.CRITICAL if critical_path else Measure.LATENCY)

    def key_averages(self, group_by_input_shape: bool = False) -> Averages:
        """Operators and regions in one list, as torch.profiler gives them."""
        return key_averages(self._profile, group_by_input_shape)

    def save(self, path: str | os.PathLike[str] = "perflat.data", *, force: bool = False) -> None:
        """Write the recording, for the `perflat` commands or for `perflat.load`.

        It replaces an earlier recording, and with `force` any file.
        """
        name = self._profile.recording.name
        if self._source is None or self._source.file is None:
            raise PerflatError(f"{name} is no regular file, so it cannot be saved. Copy it yourself.")
        self._source.file.seek(0)
        with OutputFile(os.fspath(path), RECORDING, force, "force=True").open() as file:
            shutil.copyfileobj(self._source.file, file)

    def __str__(self) -> str:
        """What `perflat report` prints."""
        if self._source is None:
            return "<perflat profile, not finished>"
        text = io.StringIO()
        print_report(make_console(text), select(self._profile), View())
        return text.getvalue()

    def __repr__(self) -> str:
        return str(self) if self._source is None else f"<perflat profile of {self.wall_seconds:.3f} s>"

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str | None:
        if self._source is None:
            return None
        return inline_html(self._profile, str(self), {"Regions": self.regions, "Operators": self.operators})


def _check_warmup(region: str | None, warmup: int) -> None:
    if warmup and region is None:
        raise PerflatError("warmup counts the calls of a region. Name it with region=.")


def load(path: str | os.PathLike[str] = "perflat.data", *, event: str | None = None) -> Recorded:
    """Read a recording made by `perflat record`, by `save`, or by Linux perf, in whose files `event` chooses one."""
    profile = load_profile(path, event=event)
    return Recorded(Source(profile, open(path, "rb") if os.path.isfile(path) else None))
