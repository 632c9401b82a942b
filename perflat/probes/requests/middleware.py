"""Marks the requests of a WSGI or ASGI application, named by method and route."""

from __future__ import annotations

from .. import mailbox, transport
from ..mailbox import ALERT
from . import events
from .arrival import note_asgi_arrival, note_wsgi_arrival
from .path_names import PathNames
from .request import Request, follow_requests, new_request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
    from typing import Any

_paths, _prefixes = PathNames(), PathNames()


def _name_by_route(method: str, path: str, scope: MutableMapping[str, Any]) -> str | None:
    """Starlette and FastAPI leave the route in the scope, without the prefix of its mount or router."""
    route = scope.get("route")
    template = getattr(route, "path", None)
    if not isinstance(template, str):
        return None
    if hasattr(route, "routes"):  # A mounted application of another kind, such as static files.
        return _prefixes.name(method, scope.get("root_path", "")) + "/{path}"
    prefix = scope.get("root_path", "") if ":path}" in template else path.rsplit("/", template.count("/"))[0]
    return _prefixes.name(method, prefix) + template


def _finish(request: Request, status: str) -> None:
    """A framework answers 500 for an exception that it has caught."""
    if status.startswith("5"):
        request.finish(events.RAISED, f"status {status}")
    else:
        request.finish()


class ASGIMiddleware:
    """Marks each HTTP request, up to the end of its response: `app.add_middleware(perflat.ASGIMiddleware)`"""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self.app = app
        if transport.folder is not None:
            follow_requests()

    async def __call__(self, scope: MutableMapping[str, Any], receive: Any, send: Any) -> None:
        if not (mailbox.page[ALERT] and mailbox.is_recording()) or scope.get("type") != "http":
            return await self.app(scope, receive, send)
        method, path, status = scope.get("method", "GET"), scope.get("path", ""), ""
        request = new_request(_paths.name(method, path))

        async def send_and_watch(message: MutableMapping[str, Any]) -> None:
            nonlocal status
            await send(message)
            if message.get("type") == "http.response.start":
                status = str(message.get("status"))
                request.name = _name_by_route(method, path, scope) or request.name
            elif message.get("type") == "http.response.body" and not message.get("more_body"):
                _finish(request, status)  # Background tasks follow, and the client does not wait for them.

        with request:
            note_asgi_arrival(request, receive, send)
            try:
                return await self.app(scope, receive, send_and_watch)
            finally:
                if not status:
                    request.name = _name_by_route(method, path, scope) or request.name


class WSGIMiddleware:
    """Marks each request, up to the end of its response: `app = perflat.WSGIMiddleware(app)`"""

    def __init__(self, app: Callable[..., Iterable[bytes]]) -> None:
        self.app = app
        if transport.folder is not None:
            follow_requests()

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if not (mailbox.page[ALERT] and mailbox.is_recording()):
            return self.app(environ, start_response)
        response = _Response(environ, start_response)
        try:
            response.body = self.app(environ, response.start)
        except BaseException as error:
            response.end(type(error))
            raise
        # Servers treat lists and their own file wrappers specially, and no application code runs for those.
        if hasattr(response.body, "__len__") or type(response.body) is environ.get("wsgi.file_wrapper"):
            response.end()
            return response.body
        return response


class _Response:
    """Keeps a WSGI request open while the server reads its body."""

    body: Iterable[bytes]

    def __init__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> None:
        self._environ = environ
        self._start_response = start_response
        self._status = ""
        self._method = environ.get("REQUEST_METHOD", "GET")
        path = environ.get("PATH_INFO", "").encode("latin-1", "replace").decode("utf-8", "replace")
        self._request = new_request(_paths.name(self._method, path))
        self._request.__enter__()
        note_wsgi_arrival(self._request, environ)

    def start(self, status: str, *arguments: Any, **options: Any) -> Any:
        self._status = str(status)[:3]
        flask_route = getattr(self._environ.get("werkzeug.request"), "url_rule", None)
        template = getattr(flask_route, "rule", None)
        if isinstance(template, str):
            self._request.name = f"{self._method} {template}"
        return self._start_response(status, *arguments, **options)

    def end(self, error_type: type[BaseException] | None = None) -> None:
        if error_type is None:
            _finish(self._request, self._status)
        self._request.__exit__(error_type, None, None)

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self.body:  # noqa: UP028 - `yield from` would close the body a second time.
                yield chunk
        except BaseException as error:
            self.end(type(error))
            raise
        self.end()

    def close(self) -> None:
        try:
            if hasattr(self.body, "close"):
                self.body.close()
        finally:
            self.end(GeneratorExit)  # It is still open only if the server gave up on the body.
