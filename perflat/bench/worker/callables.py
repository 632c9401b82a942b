"""A Python function as a target: one that does the work, or one that sets up and returns it."""

from __future__ import annotations

import difflib
import importlib
import importlib.util
import inspect
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import Any

from . import TargetError
from .devices import finish
from .timing import Prepared, cpu_seconds, take_own_peak_bytes

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def load_callable(job: dict[str, Any]) -> Prepared:
    start = time.perf_counter()
    function = _find_function(_import(job["source"]), job["source"], job["function"])
    arguments, notes = _choose_arguments(function, job["function"], job["params"], job["used_params"])
    finish(None)
    import_seconds, import_peak_bytes = time.perf_counter() - start, take_own_peak_bytes()

    call = partial(function, **arguments) if arguments else function
    cpu_before, start_ns = cpu_seconds(), time.monotonic_ns()
    result = call()
    complete = _COMPLETERS.get(type(result))
    close = None
    if inspect.isgenerator(result):
        generator, result = result, next(result, None)
        if _can_be_timed(result):
            close = partial(_drain, generator)
        else:
            _drain(generator)
    elif complete:
        result = complete(result)
    finish(result)
    call_ns, call_cpu_seconds = time.monotonic_ns() - start_ns, cpu_seconds() - cpu_before

    if _can_be_timed(result):
        peak_bytes = max(import_peak_bytes, take_own_peak_bytes())
        return Prepared(_to_the_end(result), import_seconds + call_ns / 1e9, peak_bytes, notes, close=close)
    run = _to_the_end(call) if complete else call
    return Prepared(run, import_seconds, import_peak_bytes, notes, call_ns, call_cpu_seconds)


def _import(source: str) -> ModuleType:
    sys.argv[:] = [source]
    if not source.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        return importlib.import_module(source)
    if not os.path.isfile(source):
        raise TargetError(f"{source} does not exist. Check the path.")
    folder, file_name = os.path.split(os.path.abspath(source))
    parts = [file_name[: -len(".py")]]
    root = folder
    while os.path.isfile(os.path.join(root, "__init__.py")) and os.path.basename(root).isidentifier():
        root, package = os.path.split(root)  # A file of a package may use relative imports.
        parts.insert(0, package)
    sys.path.insert(0, folder)
    sys.path.extend([root, os.getcwd()])
    name = ".".join(parts)
    if name in sys.modules:
        name += "_target"
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, file_name))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _find_function(module: ModuleType, source: str, name: str) -> Callable[..., Any]:
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
            own = [key for key in names if getattr(vars(module)[key], "__module__", "") == module.__name__]
            offers = difflib.get_close_matches(part, names) or own[:10]
            advice = f"Did you mean {' or '.join(offers)}?" if offers else "Define it at the top level."
            raise TargetError(f"{source} has no function {name}. {advice}")
        found = getattr(found, part)
    if not callable(found):
        raise TargetError(f"{name} in {source} is of type {type(found).__name__}. Name a function.")
    function: Callable[..., Any] = found
    return function


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        # Every torch module accepts any arguments; its forward() tells the truth.
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):  # Built-in functions may have no signature.
        return []


def _required(function: Callable[..., Any]) -> list[str]:
    return [p.name for p in _parameters(function) if p.default is p.empty and p.kind not in _VARIADIC]


def _choose_arguments(
    function: Callable[..., Any], name: str, params: dict[str, Any], used: list[str]
) -> tuple[dict[str, Any], list[str]]:
    parameters = _parameters(function)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    named = {parameter.name for parameter in parameters if parameter.kind in _NAMED}
    arguments = {key: value for key, value in params.items() if key in named or (takes_any and key not in used)}
    if missing := [key for key in _required(function) if key not in arguments]:
        flags = " ".join(f"--param {key}=VALUE" for key in missing)
        raise TargetError(f"{name}() needs a value for {', '.join(missing)}. Give it with {flags}.")
    unused = [key for key in params if key not in arguments and key not in used]
    return arguments, [f"{name}() has no argument {key}, so --param {key} changes nothing." for key in unused]


def _can_be_timed(result: object) -> bool:
    """Whether a function's result is the work to time, and the function only its set-up."""
    if not callable(result) or inspect.isclass(result) or _required(result):
        return False
    # An object that takes just (*args, **kwargs) is a model, and its loading was the work.
    is_function = inspect.isroutine(result) or isinstance(result, partial)
    return is_function or all(parameter.kind not in _VARIADIC for parameter in _parameters(result))


def _drain(generator: Any) -> None:
    deque(generator, maxlen=0)


async def _drain_asynchronously(generator: Any) -> None:
    async for _ in generator:
        pass


_loops: list[Any] = []


def _await(awaitable: Any) -> Any:
    """All runs share one event loop, which connections made during set-up belong to."""
    if not _loops:
        _loops.append(importlib.import_module("asyncio").new_event_loop())
    return _loops[0].run_until_complete(awaitable)


# The results of a call that has done nothing yet, and what runs each to its end.
_COMPLETERS: dict[type, Callable[[Any], Any]] = {
    GeneratorType: _drain,
    CoroutineType: _await,
    AsyncGeneratorType: lambda generator: _await(_drain_asynchronously(generator)),
}


def _to_the_end(function: Callable[[], Any]) -> Callable[[], Any]:
    """Any function may return a generator or a coroutine, as `lambda: generate(prompt)` does."""

    def run() -> Any:
        result = function()
        return _COMPLETERS[type(result)](result) if type(result) in _COMPLETERS else result

    return run
