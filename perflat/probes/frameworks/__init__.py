"""Collects operator events from the frameworks that the program imports, and imports none itself."""

from __future__ import annotations

import atexit
import os
from importlib import import_module

from .. import transport
from ..hooks import Hooks
from .kineto import GPU_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from .adapter import Adapter

# The module that a program imports, and our module that adapts it.
_ADAPTERS = {
    "torch": "pytorch",
    "onnxruntime": "onnx_runtime",
    "ai_edge_litert.interpreter": "litert",
    "tflite_runtime.interpreter": "litert",
    "tensorflow.lite.python.interpreter": "litert",
}


class Collection:
    """The adapters of one process, from `start` to `stop`."""

    def __init__(self, shapes: bool = True, memory: bool = True, gpu: bool = False) -> None:
        self.shapes = shapes
        self.memory = memory
        self.gpu = gpu
        self._hooks = Hooks()
        self._adapters: list[Adapter] = []

    def start(self) -> None:
        _running.append(self)
        atexit.register(self.stop)
        for name in _ADAPTERS:
            self._hooks.when_imported(name, lambda module, name=name: self._adapt(name, module))  # type: ignore[misc]

    def stop(self) -> None:
        if self in _running:
            _running.remove(self)
            atexit.unregister(self.stop)
            self._hooks.remove()
            for adapter in self._adapters:
                adapter.attempt(adapter.stop)

    def step_back(self, cause: str) -> None:
        for adapter in self._adapters:
            adapter.step_back(cause)
        self.stop()

    def after_fork(self) -> None:
        for adapter in self._adapters:
            adapter.attempt(adapter.after_fork)

    def _adapt(self, name: str, module: ModuleType) -> None:
        if not self._adapters:
            # multiprocessing's children leave by os._exit, and a pool kills its workers once it has their results.
            self._hooks.wrap(os, "_exit", self._stop_before_exit)
            self._hooks.when_imported("multiprocessing.pool", self._watch_pools)
        try:
            adapter_class = import_module(f".{_ADAPTERS[name]}", __name__).ADAPTER
            if self.gpu and name == "torch":
                adapter_class = import_module(".pytorch_gpu", __name__).adapter_for(module)
        except Exception as error:
            transport.warn(f"No operators of {name} were collected: its adapter failed to load ({error!r}).")
            return
        adapter = adapter_class(module, self.shapes, self.memory)
        self._adapters.append(adapter)
        adapter.attempt(adapter.start)

    def _stop_before_exit(self, leave: Callable[..., None], *arguments: Any, **options: Any) -> None:
        try:
            self.stop()
        finally:
            leave(*arguments, **options)

    def _watch_pools(self, pool: ModuleType) -> None:
        # A worker calls no public function between its task and its reply.
        self._hooks.wrap(import_module("multiprocessing.queues").SimpleQueue, "put", self._hand_over_first)

    def _hand_over_first(self, put: Callable[..., None], *arguments: Any, **options: Any) -> None:
        if import_module("multiprocessing").parent_process() is not None:
            for adapter in self._adapters:
                adapter.attempt(adapter.before_reply)
        put(*arguments, **options)


_running: list[Collection] = []


def collect_until_exit() -> None:
    Collection(gpu=bool(os.environ.get(GPU_VARIABLE))).start()


def make_way(cause: str) -> None:
    """Stop this copy of the package's collections. `record --ops` loads a copy of its own."""
    for collection in _running.copy():
        collection.step_back(cause)


def _after_fork() -> None:
    for collection in _running:
        collection.after_fork()


os.register_at_fork(after_in_child=_after_fork)
