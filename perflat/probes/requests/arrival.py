"""Says when a request reached the server. A blocked event loop or a busy worker starts its handler long after that."""

from __future__ import annotations

import sys
import time

from .. import loops
from . import events

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_IPPROTO_TCP, _TCP_INFO, _CLOCK_MONOTONIC_COARSE = 6, 11, 6
_LAST_DATA_RECEIVED = slice(52, 56)  # In struct tcp_info: so many milliseconds ago.
# The kernel counts in scheduler ticks, and one may pass in no time at all.
_LEAST_AGE_MS = 1.5e3 * time.clock_getres(_CLOCK_MONOTONIC_COARSE)


def _received_ns(connection: Any) -> int:
    """When the last data came, which is no earlier than the request's start. 0 if that is unknown."""
    try:
        info = connection.getsockopt(_IPPROTO_TCP, _TCP_INFO, _LAST_DATA_RECEIVED.stop)
    except (AttributeError, OSError):
        return 0
    age_ms = int.from_bytes(info[_LAST_DATA_RECEIVED], sys.byteorder)
    return time.monotonic_ns() - (age_ms * 1_000_000 if age_ms > _LEAST_AGE_MS else 0)


def note_asgi_arrival(request: events.Identity, receive: Any, send: Any) -> None:
    """uvicorn's callables are methods of an object that has the connection, and each request gets a new task."""
    for method in (receive, send):
        stream = getattr(getattr(method, "__self__", None), "transport", None)
        if stream is not None and hasattr(stream, "get_extra_info"):
            received_ns = _received_ns(stream.get_extra_info("socket"))
            ready_ns = getattr(loops.this_thread.step, "ready_ns", 0)
            if received_ns or ready_ns:
                events.note_arrival(request, min(filter(None, (received_ns, ready_ns))), bool(received_ns), events.LOOP)
            return


def note_wsgi_arrival(request: events.Identity, environ: dict[str, Any]) -> None:
    connection = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    if connection is None:  # gevent's and eventlet's servers, and wsgiref, read the body from the socket's file.
        body = environ.get("wsgi.input")
        connection = getattr(getattr(getattr(body, "rfile", body), "raw", None), "_sock", None)
    if received_ns := _received_ns(connection):
        queue = events.SERVER if loops.this_thread.step is None else events.LOOP
        events.note_arrival(request, received_ns, True, queue)
