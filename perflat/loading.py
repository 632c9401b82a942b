"""From a file to a profile."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from perflat.analysis.build import build_profile
from perflat.analysis.core.profile import Profile
from perflat.analysis.query.stack_keys import shown_locations
from perflat.recording import tables
from perflat.recording.file import Recording, read_recording

_PERF_MAGICS = (b"PERFILE2", b"2ELIFREP", b"PERFFILE")


def open_recording(path: str | os.PathLike[str]) -> Recording:
    """A recording with its names, from perflat's own file or from Linux perf's."""
    if _is_perf_data(path):
        from perflat.record.perf_data.conversion import convert

        return convert(path)
    recording = read_recording(path)
    if not recording.documents(tables.NAMES_TAG) and len(recording.table(tables.NODES)):
        # `record` was killed before it added them. Files that are still the same can give them now.
        from perflat.symbols import add_names

        add_names(recording)
    return recording


def load_profile(
    path: str | os.PathLike[str],
    model: str = "wall",
    spin_rules: Sequence[str] = (),
    interpreter_frames: bool = False,
    step_done: Callable[[], None] = lambda: None,
) -> Profile:
    return build_profile(open_recording(path), model, spin_rules, interpreter_frames, step_done)


def load_profiles(
    paths: Sequence[str],
    model: str = "wall",
    spin_rules: Sequence[str] = (),
    interpreter_frames: bool = False,
    step_done: Callable[[], None] = lambda: None,
) -> list[Profile]:
    """The recordings of one job. Unless each has a rank of its own, their order gives it."""
    profiles = [load_profile(path, model, spin_rules, interpreter_frames, step_done) for path in paths]
    ranks = {profile.recording.meta.get("rank") for profile in profiles}
    if len(profiles) > 1 and (None in ranks or len(ranks) < len(profiles)):
        for rank, profile in enumerate(profiles):
            profile.recording.meta["rank"] = rank
    return profiles


def add_source_lines(profile: Profile) -> None:
    """Native lines are too slow to find for every recording, so they are read from the files on demand."""
    from perflat.symbols import source_lines

    profile.source_lines = source_lines(profile.recording, set(np.unique(shown_locations(profile)).tolist()))


def _is_perf_data(path: str | os.PathLike[str]) -> bool:
    if os.path.isdir(path):
        path = os.path.join(path, "data")  # What `perf record --threads` makes.
    if not os.path.isfile(path) or not os.access(path, os.R_OK, effective_ids=True):
        return False
    with open(path, "rb") as file:
        return file.read(8) in _PERF_MAGICS
