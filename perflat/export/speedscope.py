"""speedscope's JSON: for each recording, a profile for each measure."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from perflat import __version__
from perflat.analysis.core.columns import Floats, sum_by
from perflat.analysis.core.profile import Frame
from perflat.analysis.core.tree import StackTree
from perflat.analysis.query.rows import Measure
from perflat.export.job import Job
from perflat.export.stacks import frames_from_leaf, measures_of, relabelled

KEYS = ()
_Function = tuple[str, str, int]
_TITLES = {Measure.LATENCY: "Latency", Measure.CPU: "CPU", Measure.CRITICAL: "Critical time"}


def _function(frame: Frame) -> _Function:
    return frame.symbol, frame.file or frame.dso, frame.first_line


def _frame(function: _Function) -> dict[str, Any]:
    name, file, line = function
    return {"name": name, **({"file": file} if file else {}), **({"line": line} if line else {})}


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


class _Sums(NamedTuple):
    """One profile of the file."""

    name: str
    tree: StackTree
    seconds: Floats  # Per node.


def _all_sums(job: Job, functions: dict[_Function, int], names: list[str]) -> Iterator[_Sums]:
    """Adds to `functions`, and to the recordings' `names`."""
    # Critical time comes last, so that the others' places do not depend on the model.
    last: list[_Sums] = []
    for open_rank in job:
        rank = open_rank()
        names.append(rank.recording.name)
        profile, suffix = rank.sums().profile(), f", {rank.title}" * (len(job) > 1)
        tree, node_of = relabelled(profile, _function, functions)
        for measure in measures_of(profile):
            seconds = sum_by(node_of[profile.charges.stack], measure.of(profile.charges), len(tree))
            if measure == Measure.CRITICAL:
                last.append(_Sums(_TITLES[measure] + suffix, tree, seconds))
            else:
                yield _Sums(_TITLES[measure] + suffix, tree, seconds)
        del rank, profile
    yield from last


def write(job: Job, file: BinaryIO) -> None:
    functions, names = dict[_Function, int](), list[str]()
    # The samples are written as they are made: as one document they would take many times the file's size.
    separator = b'{"$schema":"https://www.speedscope.app/file-format-schema.json","profiles":['
    for name, tree, seconds in _all_sums(job, functions, names):
        stacks = np.flatnonzero(seconds)
        fields = {
            "type": "sampled",
            "name": name,
            "unit": "seconds",
            "startValue": 0,
            "endValue": float(seconds.sum()),
            "weights": seconds[stacks].tolist(),
        }
        file.write(separator + _json(fields).removesuffix(b"}") + b',"samples":[')
        for number, frames in enumerate(frames_from_leaf(tree, stacks)):
            file.write(f"{',' * (number > 0)}[{','.join(map(str, reversed(frames)))}]".encode())
        file.write(b"]}")
        separator = b","
    rest = {
        "shared": {"frames": [_frame(function) for function in functions]},
        "name": names[0] if len(names) == 1 else f"{len(names)} recordings",
        "exporter": f"perflat@{__version__}",
        "activeProfileIndex": 0,
    }
    file.write(b"]," + _json(rest).removeprefix(b"{") + b"\n")
