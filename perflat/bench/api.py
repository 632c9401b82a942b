"""`perflat.benchmark()`: the command's sweep, as a DataFrame."""

import os
from collections.abc import Iterable, Mapping

import pandas as pd

from perflat.bench.params import THREADS, Scalar, Value
from perflat.bench.plan import Settings, make_points
from perflat.bench.results import flatten
from perflat.bench.sweep import run_sweep
from perflat.bench.targets import parse_target
from perflat.errors import PerflatError


def benchmark(
    *targets: str | os.PathLike[str],
    params: Mapping[str, Scalar | Iterable[Scalar]] | None = None,
    threads: int | Iterable[int] | None = None,
    shapes: Iterable[str] = (),
    rounds: int | None = None,
    num_runs: int = Settings.num_runs,
    min_secs: float = Settings.min_secs,
    max_secs: float = Settings.max_secs,
    warmup_runs: int = Settings.warmup_runs,
    warmup_min_secs: float = Settings.warmup_min_secs,
    profile_dir: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Time targets as `perflat bench` does, and return a row for each point, with the columns of its CSV.

    A point that fails has its message under `error`. An interrupt returns the runs made so far.
    """
    if not all(isinstance(target, str | os.PathLike) for target in targets):
        raise PerflatError('Each target runs in a fresh process, so name it as text: "file.py:function".')
    if not max_secs > 0 or (rounds is not None and rounds < 1):
        raise PerflatError("max_secs and rounds must be above zero.")
    swept = {**(params or {}), **({} if threads is None else {THREADS: threads})}
    settings = Settings(
        shapes=[shapes] if isinstance(shapes, str) else list(shapes),
        rounds=rounds,
        num_runs=num_runs,
        min_secs=min_secs,
        max_secs=max_secs,
        warmup_runs=warmup_runs,
        warmup_min_secs=warmup_min_secs,
        profile_dir=os.fspath(profile_dir) if profile_dir else None,
    )
    values = {name: _values(name, given) for name, given in swept.items()}
    points = make_points([parse_target(os.fspath(target)) for target in targets], values, settings)
    columns, rows = flatten([result.row() for result in run_sweep(points, settings).results])
    return pd.DataFrame(rows, columns=columns)


def _values(name: str, given: Scalar | Iterable[Scalar]) -> list[Value]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    plain = [item.item() if hasattr(item, "item") else item for item in items]  # numpy's scalars.
    if not all(isinstance(item, Scalar) for item in plain):
        raise PerflatError(f"The values of {name} go to another process. Make them numbers, text or booleans.")
    return [Value(item, str(item)) for item in plain]
