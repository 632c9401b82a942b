"""An ONNX or TFLite model as a target."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import time
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

from . import TargetError
from .inputs import Input, choose_shapes, draw_inputs, name_by_position
from .timing import Prepared, take_own_peak_bytes

_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "object"}
# For each TFLite runtime: its module, and the paths from there to two of its names.
_TFLITE_RUNTIMES = [
    ("ai_edge_litert.interpreter", "Interpreter", "OpResolverType"),
    ("tflite_runtime.interpreter", "Interpreter", "OpResolverType"),
    ("tensorflow", "lite.Interpreter", "lite.experimental.OpResolverType"),
]


def _import_runtime(path: str, modules: list[str], package: str) -> Any:
    if not os.path.isfile(path):
        raise TargetError(f"{path} does not exist. Check the path.")
    for module in modules:
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if (error.name or "").split(".")[0] != module.split(".")[0]:
                raise
    raise TargetError(
        f"{path} needs {package}, which is not installed in {sys.executable}. "
        f"Run `pip install {package}` there, or name another interpreter with --python."
    )


@contextlib.contextmanager
def _explained(failure: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtimes' exceptions share no other base.
        raise TargetError(f"{failure}: {' '.join(str(error).split()).rstrip('.')}. {advice}") from None


def _loading(path: str) -> contextlib.AbstractContextManager[None]:
    return _explained(f"Cannot load the model {path}", "It is damaged, or this runtime does not support it.")


def _onnx_input(declared: Any) -> Input:
    import numpy as np

    element = declared.type.removeprefix("tensor(").removesuffix(")")
    try:
        dtype = np.dtype(_ONNX_TYPES.get(element, element))
    except TypeError:
        raise TargetError(
            f"perflat cannot make up a {declared.type} for the input {declared.name}. "
            "Feed the model from a function, and time that: FILE.py:FUNCTION."
        ) from None
    return Input(declared.name, list(declared.shape), dtype)


def load_onnx(job: dict[str, Any]) -> Prepared:
    runtime = _import_runtime(job["source"], ["onnxruntime"], "onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    start = time.perf_counter()
    with _loading(job["source"]):
        session = runtime.InferenceSession(job["source"], options, providers=["CPUExecutionProvider"])
    init_seconds = time.perf_counter() - start
    inputs = [_onnx_input(declared) for declared in session.get_inputs()]
    renamed = name_by_position(inputs, job)
    shapes, notes = choose_shapes(inputs, job)
    run = partial(session.run, None, draw_inputs(inputs, shapes, job))
    return Prepared(run, init_seconds, take_own_peak_bytes(), renamed + notes, advice=_advice(inputs, shapes))


def load_tflite(job: dict[str, Any]) -> Prepared:
    runtime = _import_runtime(job["source"], [entry[0] for entry in _TFLITE_RUNTIMES], "ai-edge-litert")
    paths = next(entry[1:] for entry in _TFLITE_RUNTIMES if entry[0] == runtime.__name__)
    interpreter_class, resolvers = (reduce(getattr, path.split("."), runtime) for path in paths)
    resolver = resolvers.AUTO if job["use_xnnpack"] else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    start = time.perf_counter()
    with _loading(job["source"]):
        interpreter = interpreter_class(
            model_path=job["source"], num_threads=job["threads"], experimental_op_resolver_type=resolver
        )
        details = interpreter.get_input_details()
    inputs = [
        Input(item["name"], [None if size < 0 else int(size) for size in item["shape_signature"]], item["dtype"])
        for item in details
    ]
    renamed = name_by_position(inputs, job)
    shapes, notes = choose_shapes(inputs, job)
    advice = _advice(inputs, shapes)
    with _explained(f"Cannot prepare the model {job['source']}", advice):
        for item in details:
            if list(item["shape"]) != shapes[item["name"]]:
                interpreter.resize_tensor_input(item["index"], shapes[item["name"]])
        interpreter.allocate_tensors()
    init_seconds = time.perf_counter() - start
    arrays = draw_inputs(inputs, shapes, job)
    for item in details:
        interpreter.set_tensor(item["index"], arrays[item["name"]])
    return Prepared(interpreter.invoke, init_seconds, take_own_peak_bytes(), renamed + notes, advice=advice)


def _advice(inputs: list[Input], shapes: dict[str, list[int]]) -> str:
    fed = ", ".join(f"{item.describe()} as {shapes[item.name]}" for item in inputs)
    return f"It was fed {fed or 'nothing'}; --shape and --input_layer_value_range change that."
