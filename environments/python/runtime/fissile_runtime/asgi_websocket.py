"""Serves a WebSocket with an ASGI application.

As for a request, the application runs on the event loop and the connection's thread does the
writing, so a slow client never holds up the loop.
"""

import asyncio
import contextlib
import queue
from concurrent.futures import Future
from functools import partial

from . import event_loop
from .asgi import AsgiApplication, Message, request_scope
from .tracebacks import log_failure
from .websocket import INTERNAL_ERROR, NORMAL, WebSocket, WebSocketClosed
from .wsgi import Environ, StartResponse, plain_text

_ENDED = "fissile.ended"


class Session:
    def __init__(self, application: AsgiApplication, environ: Environ) -> None:
        self._application = application
        self._environ = environ
        self._loop = event_loop.running_loop()
        self._changed = asyncio.Event()
        self._socket = WebSocket(
            environ, partial(self._loop.call_soon_threadsafe, self._changed.set)
        )
        self._errands: queue.SimpleQueue[tuple[Message, Future[None]]] = queue.SimpleQueue()
        self._has_connected = self._is_accepted = self._has_ended = False
        #: The HTTP response of an application that refuses the socket.
        self._refusal: list[Message] = []

    def serve(self, start_response: StartResponse) -> list[bytes]:
        """Returns when the application does, with the body of its refusal if it made one."""
        event_loop.unfinished.add(self)
        # The loop refers to a task only weakly.
        self._task = asyncio.run_coroutine_threadsafe(self._run(), self._loop)
        while (errand := self._errands.get())[0]["type"] != _ENDED:
            message, outcome = errand
            if not outcome.set_running_or_notify_cancel():
                continue
            try:
                self._perform(message)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)
        has_failed = errand[0]["has_failed"]
        if self._is_accepted:
            self._socket.close(INTERNAL_ERROR if has_failed else NORMAL)
            self._socket.finish()
            return []
        if self._refusal:
            head, *pieces = self._refusal
            start_response(head["status"], head.get("headers", ()))
            return [piece.get("body", b"") for piece in pieces]
        if has_failed:
            return plain_text(start_response, 500, "Internal Server Error")
        return plain_text(start_response, 403, "The application did not accept the WebSocket.")

    def _perform(self, message: Message) -> None:
        kind, socket = message["type"].removeprefix("websocket."), self._socket
        if kind == "close":  # Before the handshake it sends nothing, and `serve` answers 403.
            socket.close(message.get("code") or NORMAL, message.get("reason") or "")
        elif socket.closed:
            raise WebSocketClosed("The WebSocket is closed.")
        elif kind == "send" and self._is_accepted:
            text = message.get("text")
            socket.send(message["bytes"] if text is None else text)
        elif kind == "accept" and not (self._is_accepted or self._refusal):
            socket.accept(message.get("subprotocol"), message.get("headers") or ())
            self._is_accepted = True
        elif kind.startswith("http.response.") and not self._is_accepted:
            self._refusal.append(message)
        else:
            raise RuntimeError(f'The ASGI message "{message["type"]}" is not expected now.')

    async def _run(self) -> None:
        has_failed = False
        try:
            await self._application(self._scope(), self._receive, self._send)
        except WebSocketClosed:
            pass
        except BaseException as error:  # `sys.exit()` fails only its socket.
            has_failed = True
            log_failure(self._environ, error)
        finally:
            self._has_ended = True
            self._errands.put(({"type": _ENDED, "has_failed": has_failed}, Future()))
            event_loop.unfinished.discard(self)

    def _scope(self) -> Message:
        scope = request_scope(self._environ)
        del scope["method"]
        offered = self._environ.get("HTTP_SEC_WEBSOCKET_PROTOCOL", "").split(",")
        scope["type"] = "websocket"
        scope["subprotocols"] = list(filter(None, map(str.strip, offered)))
        scope["extensions"] = {"websocket.http.response": {}}
        return scope

    async def _receive(self) -> Message:
        if not self._has_connected:
            self._has_connected = True
            return {"type": "websocket.connect"}
        while True:
            self._changed.clear()
            with contextlib.suppress(queue.Empty):
                data = self._socket.receive_nowait()
                break
            await self._changed.wait()
        if data is None:
            code, reason = self._socket.ending
            return {"type": "websocket.disconnect", "code": code, "reason": reason}
        return {"type": "websocket.receive", "text" if isinstance(data, str) else "bytes": data}

    async def _send(self, message: Message) -> None:
        if self._has_ended:  # Another task has kept the socket, and no thread would answer it.
            raise WebSocketClosed("The WebSocket is closed.")
        outcome: Future[None] = Future()
        self._errands.put((message, outcome))
        await asyncio.wrap_future(outcome)
