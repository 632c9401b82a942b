"""speedscope's JSON: for each recording, one profile of latency and one of CPU time."""

import json
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from perflat import __version__
from perflat.analysis.compare.ranks import rank_titles
from perflat.analysis.core.columns import sum_by
from perflat.analysis.core.profile import Frame, Profile
from perflat.export.stacks import frames_from_leaf, relabelled

_Function = tuple[str, str, int]


def _function(frame: Frame) -> _Function:
    return frame.symbol, frame.file or frame.dso, frame.first_line


def _frame(function: _Function) -> dict[str, Any]:
    name, file, line = function
    return {"name": name, **({"file": file} if file else {}), **({"line": line} if line else {})}


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def write(profiles: Sequence[Profile], file: BinaryIO) -> None:
    functions: dict[_Function, int] = {}
    # The samples are written as they are made: as one document they would take many times the file's size.
    separator = b'{"$schema":"https://www.speedscope.app/file-format-schema.json","profiles":['
    for profile, title in zip(profiles, rank_titles(profiles), strict=True):
        tree, node_of = relabelled(profile, _function, functions)
        charges = profile.charges
        for metric, charged in (("Latency", charges.latency_seconds), ("CPU", charges.cpu_seconds)):
            seconds = sum_by(node_of[charges.stack], charged, len(tree))
            stacks = np.flatnonzero(seconds)
            fields = {
                "type": "sampled",
                "name": f"{metric}, {title}" if len(profiles) > 1 else metric,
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
        "name": profiles[0].recording.name if len(profiles) == 1 else f"{len(profiles)} recordings",
        "exporter": f"perflat@{__version__}",
        "activeProfileIndex": 0,
    }
    file.write(b"]," + _json(rest).removeprefix(b"{") + b"\n")
