"""speedscope's JSON: for each recording, a profile for each measure."""

import json
from collections.abc import Sequence
from itertools import product
from typing import Any, BinaryIO

import numpy as np

from perflat import __version__
from perflat.analysis.compare.ranks import rank_titles
from perflat.analysis.core.columns import sum_by
from perflat.analysis.core.profile import Frame, Profile
from perflat.analysis.query.rows import Measure
from perflat.export.stacks import frames_from_leaf, measures_of, relabelled

_Function = tuple[str, str, int]
_TITLES = {Measure.LATENCY: "Latency", Measure.CPU: "CPU", Measure.CRITICAL: "Critical time"}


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
    ranks = list(zip(profiles, rank_titles(profiles), strict=True))
    # Critical time comes last, so that the others' places do not depend on the model.
    for measures in ([Measure.LATENCY, Measure.CPU], measures_of(profiles[0])[2:]):
        for (profile, title), measure in product(ranks, measures):
            tree, node_of = relabelled(profile, _function, functions)
            seconds = sum_by(node_of[profile.charges.stack], measure.of(profile.charges), len(tree))
            stacks = np.flatnonzero(seconds)
            fields = {
                "type": "sampled",
                "name": f"{_TITLES[measure]}, {title}" if len(profiles) > 1 else _TITLES[measure],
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
