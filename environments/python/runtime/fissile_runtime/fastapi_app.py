"""The FastAPI application around one function, which takes every path and method."""

import asyncio
import inspect
import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse

from . import event_loop, forks
from .asgi import Message, Receive, Send, add_forwarded
from .asgi_http import Exchange
from .framework import ImportFunction
from .function_log import logger_at
from .wsgi import Environ, StartResponse


class App:
    def __init__(self) -> None:
        self._api = FastAPI(openapi_url=None)
        self._api.router.redirect_slashes = False
        self._api.router.default = self._call_function

    def load(self, root: str | None, import_function: ImportFunction, *, overlapping: bool) -> None:
        logger_at(_log_level())
        # What module-level code binds to `asyncio.get_event_loop()` then works in requests.
        asyncio.set_event_loop(event_loop.loop())
        function = import_function()
        blocks_others = overlapping and not inspect.iscoroutinefunction(function)
        self._function = _on_a_thread(function) if blocks_others else function

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        return Exchange(self.asgi, environ, start_response)

    async def asgi(self, scope: Message, receive: Receive, send: Send) -> None:
        add_forwarded(scope)
        await self._api(scope, receive, send)

    async def _call_function(self, scope: Message, receive: Receive, send: Send) -> None:
        result = self._function(Request(scope, receive, send))
        if inspect.isawaitable(result):
            result = await result
        await as_response(result)(scope, receive, send)


def _on_a_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    async def call(request: Request) -> Any:
        result = await run_in_threadpool(forks.ending_children(function), request)
        # A decorator's plain wrapper passes on the coroutine of an `async def`.
        return await result if inspect.isawaitable(result) else result

    return call


def as_response(result: object) -> Response:
    return result if isinstance(result, Response) else JSONResponse(jsonable_encoder(result))


def _log_level() -> int:
    name = os.environ.get("LOG_LEVEL") or "INFO"
    level = logging.getLevelName(name.upper())
    # The function may have a LOG_LEVEL of its own, with other words.
    return level if isinstance(level, int) else logging.INFO
