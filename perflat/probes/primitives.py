"""The interpreter's own threads, locks and waits, also where gevent or eventlet has patched them.

A patched thread is a greenlet on the program's thread, and a patched wait runs the program's other greenlets
in the middle of our work. So the probes take all of these from here.
"""

from __future__ import annotations

import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _thread import _local as local
    from typing import Any


def _original(module: str, name: str) -> Any:
    # Either library may be half imported, and has then patched nothing.
    gevent: Any = sys.modules.get("gevent.monkey")
    if hasattr(gevent, "is_object_patched") and gevent.is_object_patched(module, name):
        return gevent.get_original(module, name)
    eventlet: Any = sys.modules.get("eventlet.patcher")
    if getattr(eventlet, "already_patched", None):
        return getattr(eventlet.original(module), name)
    return getattr(import_module(module), name)


if not TYPE_CHECKING:
    local = _original("_thread", "_local")
allocate_lock = _original("_thread", "allocate_lock")
get_ident = _original("_thread", "get_ident")
get_native_id = _original("_thread", "get_native_id")
other_thread_count = _original("_thread", "_count")
sleep = _original("time", "sleep")
start_new_thread = _original("_thread", "start_new_thread")

__all__ = ["allocate_lock", "get_ident", "get_native_id", "local", "other_thread_count", "sleep", "start_new_thread"]
