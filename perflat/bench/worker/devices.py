"""Waits for work that a call has only queued, so that the clock stops when the work does."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

Wait = Callable[[], object]


def _torch_waits(torch: Any) -> list[Wait]:
    waits: list[Wait] = []
    for backend in (getattr(torch, name, None) for name in ("cuda", "xpu")):
        if backend is not None and backend.is_initialized():
            # Synchronising a device that the target never used would create a context on it.
            used = [device for device in range(backend.device_count()) if backend.memory_reserved(device)]
            waits += [partial(backend.synchronize, device) for device in used or [backend.current_device()]]
    return waits


def _tensorflow_waits(tensorflow: Any) -> list[Wait]:
    if not tensorflow.config.list_physical_devices("GPU"):
        return []
    return [tensorflow.test.experimental.sync_devices]


def _cupy_waits(cupy: Any) -> list[Wait]:
    return [cupy.cuda.runtime.deviceSynchronize] if cupy.cuda.is_available() else []


_FINDERS = {"torch": _torch_waits, "tensorflow": _tensorflow_waits, "cupy": _cupy_waits}


def device_waits() -> list[Wait]:
    """One wait for each device in use. No framework is imported or started on this account."""
    return [wait for name, find in _FINDERS.items() if sys.modules.get(name) for wait in find(sys.modules[name])]


def finish(result: object) -> None:
    """Wait for all that a call which returned `result` has queued."""
    synchronised(lambda: result)()


def synchronised(run: Callable[[], Any]) -> Callable[[], Any]:
    """`run`, followed by the waits. Where there are none, `run` itself, at no cost."""
    waits = device_waits()
    jax = sys.modules.get("jax")  # JAX is asynchronous on a CPU too, and waits by result.
    if not waits and not jax:
        return run

    def run_and_wait() -> None:
        result = run()
        if jax:
            jax.block_until_ready(result)
        for wait in waits:
            wait()

    return run_and_wait
