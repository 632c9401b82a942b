"""Calls small WSGI and ASGI applications through perflat's middleware, and checks what a server would see."""

import asyncio
import contextlib
import io
import sys
import time
from wsgiref.handlers import SimpleHandler
from wsgiref.util import setup_testing_defaults

import perflat

NAP_SECONDS = 0.06


def far_side():
    time.sleep(NAP_SECONDS)
    return b"42"


class Body:
    closes = 0

    def __iter__(self):
        yield b"answer "
        yield far_side()

    def close(self):
        Body.closes += 1


def plain_wsgi(environ, start_response):
    path = environ["PATH_INFO"]
    if path == "/raises":
        raise KeyError(far_side())
    start_response("503 Busy" if path == "/busy" else "200 OK", [])
    return Body() if path.startswith("/stream") else [far_side()]


def serve_wsgi(app, path):
    environ, sent = {"PATH_INFO": path, "QUERY_STRING": ""}, io.BytesIO()
    setup_testing_defaults(environ)
    SimpleHandler(io.BytesIO(), sent, io.StringIO(), environ).run(app)
    return sent.getvalue()


async def plain_asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        return
    answer = await asyncio.to_thread(far_side)
    if scope["path"] == "/raises":
        raise KeyError
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": answer})
    with perflat.request("background"):
        far_side()


async def serve_asgi(app, path):
    sent, requests = [], asyncio.Queue()
    requests.put_nowait({"type": "http.request"})

    async def send(message):
        sent.append(message.get("body", b""))

    await app(
        {"type": "http", "method": "PUT", "path": path, "headers": [], "query_string": b""},
        requests.get,
        send,
    )
    return b"".join(sent)


def plain():
    app = perflat.WSGIMiddleware(plain_wsgi)
    assert b"Content-Length: 2\r\n" in serve_wsgi(app, "/users/17/v2")
    assert serve_wsgi(app, "/stream/3f2a9c1e-77b0-4c1d-9a55-0123456789ab").endswith(b"answer 42")
    assert Body.closes == 1
    assert b" 503 " in serve_wsgi(app, "/busy")
    assert b" 500 " in serve_wsgi(app, "/raises")
    abandoned = app({"PATH_INFO": "/stream/abandoned"}, lambda *_: far_side())
    next(iter(abandoned))
    abandoned.close()

    app = perflat.ASGIMiddleware(plain_asgi)
    asyncio.run(app({"type": "lifespan"}, None, None))
    assert asyncio.run(serve_asgi(app, "/items/5")) == b"42"
    with contextlib.suppress(KeyError):
        asyncio.run(serve_asgi(app, "/raises"))
        raise AssertionError("the error was swallowed")


def frameworks():
    import fastapi
    import flask
    import uvloop

    site = flask.Flask("site")
    site.add_url_rule("/users/<name>", "user", lambda name: far_side())
    site.wsgi_app = perflat.WSGIMiddleware(site.wsgi_app)
    assert serve_wsgi(site, "/users/ada").endswith(b"42")

    api, mounted, router = fastapi.FastAPI(), fastapi.FastAPI(), fastapi.APIRouter()
    api.add_middleware(perflat.ASGIMiddleware)
    for holder in (api, mounted, router):
        holder.put("/items/{name}")(lambda name: far_side())
    api.mount("/old", mounted)
    api.include_router(router, prefix="/new")
    for path in ("/items/nut", "/old/items/nut", "/new/items/nut"):
        assert uvloop.run(serve_asgi(api, path)) == b'"42"'


{"plain": plain, "frameworks": frameworks}[sys.argv[1]]()
