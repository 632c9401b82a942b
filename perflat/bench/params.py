"""Reads --param, --threads and the flags that shape a model's inputs."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from perflat.errors import PerflatError
from perflat.text import decode_argument

MAX_THREADS = 4096
THREADS = "threads"

Scalar = bool | int | float | str


class Value(NamedTuple):
    """A function gets `typed`. A placeholder gets `text`, so that 3.10 does not become 3.1."""

    typed: Scalar
    text: str


def read_value(text: str) -> Value:
    if text.lower() in ("true", "false"):
        return Value(text.lower() == "true", text)
    for number_type in (int, float):
        try:
            number = number_type(text)
            if math.isfinite(number):
                return Value(number, text)
        except (ValueError, OverflowError):
            continue
    return Value(text, text)


def _values(flag: str, text: str) -> list[Value]:
    items = [item.strip() for item in text.split(",")]
    if not all(items):
        raise PerflatError(f"{flag} has an empty value. Write NAME=VALUE,VALUE, as in tokens=8,16.")
    return [read_value(item) for item in dict.fromkeys(items)]


def parse_params(params: Sequence[str], threads: str | None) -> dict[str, list[Value]]:
    parsed: dict[str, list[Value]] = {}
    for param in params:
        flag = f"--param {decode_argument(param)}"
        name, equals, values = (part.strip() for part in param.partition("="))
        if not equals or not name.isidentifier():
            cause = "has no `=`" if not equals else "needs a name of letters, digits and underscores"
            raise PerflatError(f"{flag} {cause}. Write NAME=VALUE,VALUE, as in tokens=8,16.")
        if name in parsed:
            raise PerflatError(f"--param {name} is given twice. List all its values in one, as in {name}=1,2.")
        if "=" in values and re.search(r",\s*\w+=", values) and "=" not in values.split(",")[0]:
            raise PerflatError(f"{flag} holds two parameters. Give each its own --param.")
        parsed[name] = _values(flag, values)
    if threads is not None:
        if THREADS in parsed:
            raise PerflatError("--threads and --param threads say the same thing. Give one of them.")
        parsed[THREADS] = [read_value(item.strip()) for item in dict.fromkeys(threads.split(","))]
    return parsed


def check_threads(values: Sequence[Value]) -> None:
    for value in values:
        if type(value.typed) is not int or not 1 <= value.typed <= MAX_THREADS:
            raise PerflatError(
                f"--threads takes whole numbers from 1 to {MAX_THREADS}, as in 1,2,4, and not '{value.text}'."
            )


def parse_shapes(shapes: Sequence[str]) -> dict[str, list[int]]:
    """Each [NAME=]1x3x224x224, by name. A shape without one is under ""."""
    parsed = {}
    for shape in shapes:
        name, _, sizes = shape.rpartition("=")
        if not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18})*", sizes):
            cause = "has a {placeholder} that no --param fills" if "{" in sizes else "is no list of sizes"
            raise PerflatError(
                f"The shape {decode_argument(shape)} {cause}. Write it as 1x128, or input_ids=1x{{tokens}}."
            )
        parsed[name] = [int(size) for size in re.split("[x,]", sizes)]
    return parsed


def layer_shapes(layers: str | None, shapes: str | None) -> list[str]:
    """benchmark_model's --input_layer=a,b --input_layer_shape=1,8:1,4, in the form of --shape."""
    if shapes is None:
        return []
    names, sizes = (layers or "").split(","), shapes.split(":")
    if len(names) != len(sizes):
        raise PerflatError(f"--input_layer_shape has {len(sizes)} shapes. Name as many inputs with --input_layer=A,B.")
    return [f"{name}={size}" for name, size in zip(names, sizes, strict=True)]


def parse_ranges(text: str | None) -> Mapping[str, tuple[float, float]]:
    """benchmark_model's --input_layer_value_range=a,0,255:b,1,2. A name may itself hold a colon."""
    number = r"-?[0-9]{1,18}(?:\.[0-9]+)?"
    item = rf"([^,]+),({number}),({number})(?::|$)"
    ranges = {name: (float(low), float(high)) for name, low, high in re.findall(item, text or "")}
    if re.sub(item, "", text or "") or any(low > high for low, high in ranges.values()):
        raise PerflatError(
            "--input_layer_value_range takes NAME,LOW,HIGH for each input, with colons between, "
            "as in input_ids,0,30000:image,0,1."
        )
    return ranges
