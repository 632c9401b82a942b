"""Seeded random inputs for a model, in the shapes that it declares or the user gives."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from . import TargetError

MAX_INPUT_ELEMENTS = 1 << 31


class Input(NamedTuple):
    name: str
    dimensions: list[int | str | None]  # A size, a symbolic name, or None where it is dynamic and nameless.
    dtype: Any

    def describe(self) -> str:
        return f"{self.name} [{', '.join('?' if size is None else str(size) for size in self.dimensions)}]"

    @property
    def is_dynamic(self) -> bool:
        return not all(isinstance(size, int) for size in self.dimensions)


def name_by_position(inputs: list[Input], job: dict[str, Any]) -> list[str]:
    """Gives the job's shapes and ranges the model's own names, and returns a note on each name that differs.

    As in benchmark_model, an --input_layer that lists all inputs goes by position.
    """
    if len(job["layers"]) != len(inputs):
        return []
    names = {layer: item.name for layer, item in zip(job["layers"], inputs) if layer != item.name}
    for key in ("shapes", "ranges"):
        job[key] = {names.get(name, name): value for name, value in job[key].items()}
    return [f"--input_layer goes by position, so {layer} is the input {name}." for layer, name in names.items()]


def choose_shapes(inputs: list[Input], job: dict[str, Any]) -> tuple[dict[str, list[int]], list[str]]:
    """Each input's shape, and notes on what had to be assumed or went unused.

    job["shapes"] maps an input's name, a dimension's name, or "" (every dynamic input of that rank) to sizes.
    """
    given: dict[str, list[int]] = job["shapes"]
    listing = ", ".join(item.describe() for item in inputs) or "none"
    symbols = {size for item in inputs for size in item.dimensions if isinstance(size, str)}
    for name in [*given, *job["ranges"]]:
        if name and name not in symbols and all(item.name != name for item in inputs):
            raise TargetError(f"The model has no input or dimension {name}. Its inputs are: {listing}.")

    sizes = {name: [value] for name, value in job["params"].items() if name in symbols}
    sizes.update({name: value for name, value in given.items() if name in symbols})
    for name, value in sizes.items():
        if len(value) != 1 or not isinstance(value[0], int) or value[0] < 0:
            raise TargetError(f"{name} is one dimension of the model. Give it one whole number.")

    shapes = {item.name: given[item.name] for item in inputs if item.name in given}
    if "" in given:
        same_rank = [item for item in inputs if len(item.dimensions) == len(given[""])]
        takers = [item for item in same_rank if item.is_dynamic] or same_rank
        if not takers:
            raise TargetError(f"No input has the {len(given[''])} dimensions of --shape. They are: {listing}.")
        shapes = {**{item.name: given[""] for item in takers}, **shapes}
    for item in inputs:  # Sizing input_ids also sizes the mask that shares its dimensions' names.
        for symbol, size in zip(item.dimensions, shapes.get(item.name, [])):
            if isinstance(symbol, str):
                sizes.setdefault(symbol, [size])

    assumed = []
    for item in inputs:
        if item.name not in shapes:
            known = [sizes.get(size, [None])[0] if isinstance(size, str) else size for size in item.dimensions]
            shapes[item.name] = [1 if size is None else size for size in known]
            unknown = [axis for axis, size in enumerate(known) if size is None]
            assumed += [str(item.dimensions[axis] or f"axis {axis} of {item.name}") for axis in unknown]
        if math.prod(shapes[item.name]) > MAX_INPUT_ELEMENTS:
            raise TargetError(f"{item.name} would have over {MAX_INPUT_ELEMENTS:,} elements. Make it smaller.")

    notes = [
        f"The model has no dimension {name}, so --param {name} changes nothing. Its inputs are: {listing}."
        for name in job["params"]
        if name not in symbols and name not in job["used_params"]
    ]
    if assumed:
        names = ", ".join(dict.fromkeys(assumed))
        notes.append(f"These dynamic dimensions were set to 1: {names}. Choose their sizes with --shape.")
    return shapes, notes


def draw_inputs(inputs: list[Input], shapes: dict[str, list[int]], job: dict[str, Any]) -> dict[str, Any]:
    import numpy as np  # Every runtime brings it along.

    generator = np.random.default_rng(job["seed"])
    arrays = {}
    for item in inputs:
        dtype, shape = np.dtype(item.dtype), shapes[item.name]
        bounds = job["ranges"].get(item.name)
        if dtype.kind in "OSU":
            values = generator.integers(10**6, size=shape).astype(str)
            arrays[item.name] = values.astype(object if dtype.kind == "O" else dtype.kind)
            continue
        if bounds is None and "mask" in item.name.lower():
            values = np.ones(shape)  # Random masks would let a runtime skip work.
        elif dtype.kind in "fc":
            low, high = bounds or (-0.5, 0.5)
            values = generator.uniform(low, high, size=shape)
        else:
            # Bytes are pixels or quantised values. Wider integers are indices: 0 and 1 fit any table.
            is_byte = dtype.kind in "iu" and dtype.itemsize == 1
            low, high = bounds or ((np.iinfo(dtype).min, np.iinfo(dtype).max) if is_byte else (0, 1))
            values = generator.integers(int(low), int(high), size=shape, endpoint=True)
        arrays[item.name] = np.asarray(values).astype(dtype)
    return arrays
