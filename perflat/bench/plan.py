"""The points of a sweep, and what each one's process is asked to do."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from perflat.bench.params import THREADS, Scalar, Value, check_threads, parse_shapes
from perflat.bench.targets import Target, fill
from perflat.bench.worker.timing import Limits
from perflat.errors import PerflatError
from perflat.recording.masking import masked_command
from perflat.text import decode_argument

MAX_POINTS = 10_000
MAX_RUNS = 10_000_000  # For each phase of a point. Every duration is kept.
SWEEP_ROUNDS = 4
_Key = TypeVar("_Key", bound=Hashable)

# The runtimes read these once, as they load, which is one reason for a fresh process.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)  # fmt: skip


@dataclass(frozen=True)
class Settings:
    """The names and defaults of the first six are benchmark_model's."""

    warmup_runs: int = 1
    warmup_min_secs: float = 0.5
    num_runs: int = 50
    min_secs: float = 1.0
    max_secs: float = 150.0
    run_delay: float = 0.0
    rounds: int | None = None
    timeout: float | None = None
    shapes: Sequence[str] = ()
    layers: Sequence[str] = ()  # What the flags call a model's inputs, in their order.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int = 0
    use_xnnpack: bool = True
    show_output: bool = False
    profile_dir: str | None = None
    force: bool = False  # Replace files that perflat did not write.
    op_profiling: bool = False

    def round_count(self, point_count: int) -> int:
        if self.rounds:
            return self.rounds
        return 1 if point_count == 1 else max(1, min(SWEEP_ROUNDS, self.num_runs))


@dataclass(frozen=True)
class Point:
    target: Target
    values: Mapping[str, Value]
    masks: Mapping[str, str] = field(default_factory=dict)  # What to show of the values that hold a secret.

    @property
    def params(self) -> dict[str, Scalar]:
        typed = {name: self.masks.get(name, value.typed) for name, value in self.values.items()}
        return {name: decode_argument(v) if isinstance(v, str) else v for name, v in typed.items()}

    @property
    def texts(self) -> dict[str, str]:
        return {name: value.text for name, value in self.values.items()}

    @property
    def shown_texts(self) -> dict[str, str]:
        return {**self.texts, **self.masks}

    @property
    def title(self) -> str:
        params = (f"{name}={decode_argument(text)}" for name, text in self.shown_texts.items())
        return " ".join([self.target.label, *params])

    @property
    def threads(self) -> int | None:
        """A model gets one thread, as in benchmark_model. Other targets choose for themselves."""
        if THREADS in self.values:
            return int(self.values[THREADS].typed)
        return 1 if self.target.is_model else None

    def environment(self) -> dict[str, str]:
        return dict.fromkeys(_THREAD_VARIABLES, str(self.threads)) if self.threads else {}

    def job(self, settings: Settings, warmup: Limits, measured: Limits) -> dict[str, Any]:
        used = {THREADS, *self.target.placeholders}
        if self.target.is_model:
            used |= {name for name in self.values if any(f"{{{name}}}" in text for text in settings.shapes)}
        return {
            **self.target.job_fields(self.texts),
            "params": {name: value.typed for name, value in self.values.items()},
            "used_params": sorted(used),
            "threads": self.threads,
            "shapes": parse_shapes([fill(shape, self.texts) for shape in settings.shapes]),
            "layers": list(settings.layers),
            "ranges": dict(settings.ranges),
            "seed": settings.seed,
            "use_xnnpack": settings.use_xnnpack,
            "delay_seconds": settings.run_delay,
            "warmup": asdict(warmup),
            "measured": asdict(measured),
        }


def make_points(targets: Sequence[Target], params: Mapping[str, Sequence[Value]], settings: Settings) -> list[Point]:
    """Every combination. The targets vary fastest, so that those being compared run close together."""
    if not targets:
        raise PerflatError(
            "Name something to time: MODEL.onnx, MODEL.tflite, FILE.py:FUNCTION, or a command after `--`."
        )
    check_threads(params.get(THREADS, ()))
    count = len(targets) * math.prod(map(len, params.values()))
    if not 0 < count <= MAX_POINTS:
        raise PerflatError(f"The sweep has {count:,} points. Give it from 1 to {MAX_POINTS:,}.")
    labels = _told_apart({target: target.label for target in targets})
    masks = {name: _masks(name, values) for name, values in params.items()}
    points = []
    for values in itertools.product(*params.values()):
        named = dict(zip(params, values, strict=True))
        masked = {name: masks[name][value] for name, value in named.items() if value in masks[name]}
        points += [Point(replace(target, label=labels[target]), named, masked) for target in targets]
    for point in points:
        parse_shapes([fill(shape, point.texts) for shape in settings.shapes])  # Refuse before anything runs.
    return points


def _masks(name: str, values: Sequence[Value]) -> dict[Value, str]:
    """A number is a setting, whatever its name."""
    words = {value: f"{name}={value.text}" for value in values if isinstance(value.typed, str)}
    masked = {value: masked_command([word])[0] for value, word in words.items()}
    return _told_apart({value: word.partition("=")[2] for value, word in masked.items() if word != words[value]})


def _told_apart(texts: Mapping[_Key, str]) -> dict[_Key, str]:
    """Numbers the texts that masking has made alike, or their points would pass for one."""
    counts, seen, numbered = Counter(texts.values()), Counter[str](), {}
    for key, text in texts.items():
        seen[text] += 1
        numbered[key] = f"{text} #{seen[text]}" if counts[text] > 1 else text
    return numbered


def round_order(point_count: int, round_index: int) -> range:
    """Forwards, then backwards: over each two rounds, a steady drift costs every point the same."""
    return range(point_count)[:: -1 if round_index % 2 else 1]


def warmup_limits(settings: Settings, rounds: int) -> Limits:
    """Each process warms up in full, but the rounds share the maximum time."""
    return Limits(settings.warmup_runs, settings.warmup_min_secs, MAX_RUNS // rounds, settings.max_secs / rounds)


def measured_limits(settings: Settings, rounds_left: int, runs_done: int, seconds_done: float) -> Limits:
    """An equal share of what the point still has to do."""
    return Limits(
        min_runs=max(1, math.ceil((settings.num_runs - runs_done) / rounds_left)),
        min_seconds=max(0.0, settings.min_secs - seconds_done) / rounds_left,
        max_runs=max(1, (MAX_RUNS - runs_done) // rounds_left),
        max_seconds=(settings.max_secs - seconds_done) / rounds_left,
    )
