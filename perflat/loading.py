"""From a file to a profile."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial

import numpy as np

from perflat.analysis.build import Analysis, build_profile
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.stack_keys import shown_locations
from perflat.errors import PerflatError
from perflat.progress import StepDone, unwatched
from perflat.record.torch_trace.parsing import looks_like_trace
from perflat.recording import chunks, tables
from perflat.recording.file import Recording, open_input, parse_recording
from perflat.recording.tables import Table
from perflat.recording.windows import HELPERS_TABLES, PROBES_TABLES
from perflat.text import decode_argument

_PERF_MAGICS = (b"PERFILE2", b"2ELIFREP", b"PERFFILE")
_TIMED_TABLES = (*HELPERS_TABLES, *PROBES_TABLES)


def open_recording(
    path: str | os.PathLike[str],
    event: str | None = None,
    like_perf: bool = False,
    step_done: StepDone = unwatched,
    left_in_file: Collection[Table] = (),
) -> Recording:
    """A recording with its names, from perflat's own file, Linux perf's or torch.profiler's. `-` is standard input."""
    path = "/dev/stdin" if path == "-" else path
    name = decode_argument(os.fspath(path))
    if os.path.isfile(head := os.path.join(path, "data")):  # The folder that `perf record --threads` makes.
        path = head
    with open_input(path) as file:
        if file.peek(8)[:8] in _PERF_MAGICS:
            from perflat.record.perf_data.conversion import convert

            return convert(file, name, event, like_perf)
        if event is not None:
            raise PerflatError(f"--event chooses among the events of a perf.data file, and {name} is not one.", 2)
        if looks_like_trace(file):
            from perflat.record.torch_trace.conversion import convert as convert_trace

            return convert_trace(file, name, step_done)
        recording = parse_recording(file, name, left_in_file)
    if not recording.documents(tables.NAMES_TAG) and len(recording.table(tables.NODES)):
        # `record` was killed before it added them. Files that are still the same can give them now.
        from perflat.symbols.naming import add_names

        add_names(recording)
    return recording


def load_profile(
    path: str | os.PathLike[str],
    model: str = "wall",
    spin_rules: Sequence[str] = (),
    interpreter_frames: bool = False,
    step_done: StepDone = unwatched,
    event: str | None = None,
) -> Profile:
    recording = open_recording(path, event, model == "perf", step_done)
    return build_profile(recording, model, spin_rules, interpreter_frames, step_done)


def open_analysis(
    path: str | os.PathLike[str],
    model: str = "wall",
    spin_rules: Sequence[str] = (),
    interpreter_frames: bool = False,
    step_done: StepDone = unwatched,
    event: str | None = None,
) -> Analysis:
    """For a command that goes window by window. The rows stay in the file until their window comes."""
    recording = open_recording(path, event, model == "perf", step_done, _TIMED_TABLES)
    return Analysis(recording, model, spin_rules, interpreter_frames)


def openers_of(
    paths: Sequence[str], model: str = "wall", step_done: StepDone = unwatched, event: str | None = None
) -> list[Callable[[], Recording]]:
    """For a command that must look at all recordings before it goes through one at a time.

    Each call opens its file anew. Pipes and other tools' files are read once, and stay in memory.
    """
    openers: list[Callable[[], Recording]] = []
    for path in paths:
        opener = partial(open_recording, path, event, model == "perf", step_done, _TIMED_TABLES)
        openers.append(opener if len(paths) > 1 and _is_cheap_to_open(path) else cache(opener))
    return openers


def _is_cheap_to_open(path: str) -> bool:
    if path == "-" or not os.path.isfile(path):
        return False
    with open_input(path) as file:
        return file.peek().startswith(chunks.MAGIC)


def rank_numbers(recordings: Iterable[Recording]) -> list[int]:
    """Unless each has a rank of its own, their order gives it."""
    ranks: list[int] = [recording.meta.get("rank", -1) for recording in recordings]
    return list(range(len(ranks))) if -1 in ranks or len(set(ranks)) < len(ranks) else ranks


def number_ranks(recordings: Sequence[Recording]) -> None:
    if len(recordings) > 1:
        for recording, rank in zip(recordings, rank_numbers(recordings), strict=True):
            recording.meta["rank"] = rank


def add_source_lines(profile: Profile) -> None:
    """Native lines are too slow to find for every recording, so they are read from the files on demand."""
    from perflat.symbols.source_lines import source_lines

    profile.source_lines = source_lines(profile.recording, set(np.unique(shown_locations(profile)).tolist()))
