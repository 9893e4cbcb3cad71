"""A short way through FastAPI, taken while nothing could tell it from the whole way.

With no routes, all that its middleware does is answer exceptions, so it runs only where there is or
may be one. This relies on the insides of the installed FastAPI, so a package's own is served by
`fastapi_app` alone.
"""

import inspect
from types import CoroutineType

import anyio._backends._asyncio  # noqa: F401 - or the first call on a thread would import it
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.applications import Starlette
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.routing import Router

from . import fastapi_app
from .asgi import Message, Receive, Send, add_forwarded
from .fastapi_shortcuts import is_plain, render
from .framework import ImportFunction
from .snapshot import Snapshot

_UNPATCHED = Snapshot(FastAPI, Starlette, Router, ExceptionMiddleware, Response, JSONResponse)
_JSON = (b"content-type", b"application/json")
_FAILURE = "fissile.failure"
_RESULT = "fissile.result"


class App(fastapi_app.App):
    _plain = False

    def load(self, root: str | None, import_function: ImportFunction, *, overlapping: bool) -> None:
        super().load(root, import_function, overlapping=overlapping)
        self._plain = _UNPATCHED.is_current()

    async def asgi(self, scope: Message, receive: Receive, send: Send) -> None:
        api = self._api
        add_forwarded(scope)
        if not self._plain or api.router.routes:
            await api(scope, receive, send)
            return
        scope["app"], scope["router"] = api, api.router
        try:
            result = self._function(Request(scope, receive, send))
            if type(result) is CoroutineType or inspect.isawaitable(result):
                result = await result
            body = render(result) if is_plain(result) else None
        except Exception as error:
            scope[_FAILURE] = error
        else:
            if body is not None:
                headers = ((b"content-length", b"%d" % len(body)), _JSON)
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": body})
                return
            if type(result) in (Response, JSONResponse) and result.background is None:
                await result(scope, receive, send)
                return
            # Sending it may fail in ways that the middleware answers.
            scope[_RESULT] = result
        await api(scope, receive, send)

    async def _call_function(self, scope: Message, receive: Receive, send: Send) -> None:
        """The middleware ends here, also for a function that the short way has called already."""
        if _FAILURE in scope:
            raise scope.pop(_FAILURE)
        if _RESULT in scope:
            await fastapi_app.as_response(scope.pop(_RESULT))(scope, receive, send)
        else:
            await super()._call_function(scope, receive, send)
